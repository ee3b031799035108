//! Rust's operators and comparisons, with a tile on one side and a tile or a scalar on the other.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use warploom_codegen::Error;
use warploom_codegen::lang::stage::operator::Operator;
use warploom_codegen::lang::stage::{Comparand, Compare, CompareTiles, Comparison, CompoundAssign};
use warploom_codegen::lang::{Arithmetic, Bits, Integer, IntoVal, Val};
use warploom_codegen::trace::{self, Node};
use warploom_layout::{Element, bf16, f16};

use super::Tile;
use super::any::AnyTile;
use crate::register_tile::Visit;

/// A tile, a reference to one, or a scalar of either stage, which stands for a tile full of it.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a tile nor a scalar")]
pub trait TileOperand {
    /// The type of its elements.
    type Element: Element;

    #[doc(hidden)]
    fn tile_or_scalar(&self) -> Result<&Tile<Self::Element>, Val<Self::Element>>;
}

#[diagnostic::do_not_recommend]
impl<V: IntoVal> TileOperand for V {
    type Element = V::Element;

    fn tile_or_scalar(&self) -> Result<&Tile<V::Element>, Val<V::Element>> {
        Err(self.into_val())
    }
}

macro_rules! tile_operands {
    ($($tile:ty),*) => {$(
        impl<T: Element> TileOperand for $tile {
            type Element = T;

            fn tile_or_scalar(&self) -> Result<&Tile<T>, Val<T>> {
                Ok(self)
            }
        }
    )*};
}

tile_operands!(Tile<T>, &Tile<T>, &&Tile<T>);

pub(super) fn untyped<V: TileOperand>(operand: &V) -> Result<&AnyTile, Node> {
    operand.tile_or_scalar().map(|tile| &tile.any).map_err(Val::node)
}

/// A tile with `f` of an element of each operand, of which at least one is a tile.
#[track_caller]
pub(super) fn elementwise<U: Element, const N: usize>(
    operands: [Result<&AnyTile, Node>; N],
    f: impl Fn([Node; N]) -> Val<U>,
) -> Tile<U> {
    let tiles: Vec<_> = operands.iter().flatten().copied().collect();
    Tile::mapped(&tiles, Visit::default(), |elements| {
        let mut taken = 0;
        f(operands.map(|operand| {
            taken += usize::from(operand.is_ok());
            operand.err().unwrap_or_else(|| elements[taken - 1])
        }))
    })
}

#[track_caller]
pub(super) fn binary<L: TileOperand, R: TileOperand, U: Element>(
    left: &L,
    right: &R,
    f: impl Fn(Val<L::Element>, Val<R::Element>) -> Val<U>,
) -> Tile<U> {
    elementwise([untyped(left), untyped(right)], |[a, b]| f(Val::from_node(a), Val::from_node(b)))
}

macro_rules! operator {
    ([$($parameter:tt)*] $op:ident $method:ident ($left:ty, $right:ty) -> $element:ty) => {
        impl<$($parameter)*> $op<$right> for $left {
            type Output = Tile<$element>;

            #[track_caller]
            fn $method(self, right: $right) -> Tile<$element> {
                binary(&self, &right, |a, b| a.$method(b))
            }
        }
    };
}

macro_rules! operators {
    ($bound:ident, $types:tt: $($op:ident $method:ident),*) => {$(
        operator!([T: $bound, R: TileOperand<Element = T>] $op $method (Tile<T>, R) -> T);
        operator!([T: $bound, R: TileOperand<Element = T>] $op $method (&Tile<T>, R) -> T);
        operator!([T: $bound] $op $method (Val<T>, Tile<T>) -> T);
        operator!([T: $bound] $op $method (Val<T>, &Tile<T>) -> T);
        operators!(@plain_on_the_left $op $method $types);
    )*};
    (@plain_on_the_left $op:ident $method:ident [$($ty:ty)*]) => {$(
        operator!([] $op $method ($ty, Tile<$ty>) -> $ty);
        operator!([] $op $method ($ty, &Tile<$ty>) -> $ty);
    )*};
}

operators!(Arithmetic, [u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64]:
    Add add, Sub sub, Mul mul, Div div, Rem rem);
operators!(Bits, [u8 u16 u32 u64 usize i8 i16 i32 i64 isize bool]: BitAnd bitand, BitOr bitor, BitXor bitxor);

macro_rules! shifts {
    ($op:ident $method:ident: $($ty:ty)*) => {
        operator!([T: Integer, R: TileOperand<Element: Integer>] $op $method (Tile<T>, R) -> T);
        operator!([T: Integer, R: TileOperand<Element: Integer>] $op $method (&Tile<T>, R) -> T);
        operator!([T: Integer, Count: Integer] $op $method (Val<T>, Tile<Count>) -> T);
        operator!([T: Integer, Count: Integer] $op $method (Val<T>, &Tile<Count>) -> T);
        $(
            operator!([Count: Integer] $op $method ($ty, Tile<Count>) -> $ty);
            operator!([Count: Integer] $op $method ($ty, &Tile<Count>) -> $ty);
        )*
    };
}

shifts!(Shl shl: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
shifts!(Shr shr: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

macro_rules! unary {
    ($($bound:ident $op:ident $method:ident $tile:ty),*) => {$(
        impl<T: $bound> $op for $tile {
            type Output = Tile<T>;

            #[track_caller]
            fn $method(self) -> Tile<T> {
                self.map(|element| element.$method())
            }
        }
    )*};
}

unary!(Arithmetic Neg neg Tile<T>, Arithmetic Neg neg &Tile<T>, Bits Not not Tile<T>, Bits Not not &Tile<T>);

impl<T: Element, O, R: TileOperand<Element = T>> CompoundAssign<O, R> for Tile<T>
where
    O: Operator<Val<T>, Val<T>, Output = Val<T>>,
{
    #[track_caller]
    fn compound_assign(&self, operator: O, right: R) {
        if let AnyTile::Symbol(_) = self.any {
            let help =
                "declare it with `let mut`, alone or in an array or a tuple; a `Vec` or a struct holds no variables";
            trace::fail(Error::new("this assigns to a tile that is no variable").with_help(help));
        }
        self.assign(&binary(self, &right, |a, b| operator.apply(a, b)));
    }
}

macro_rules! comparisons {
    ($($method:ident $symbol:literal),*) => {
        impl<T: Element> Tile<T> {$(
            #[doc = concat!("`self ", $symbol, " other` of each element, which is how a kernel's body may write it.")]
            #[track_caller]
            pub fn $method(&self, other: impl TileOperand<Element = T>) -> Tile<bool> {
                binary(self, &other, |a, b| a.$method(b))
            }
        )*}
    };
}

comparisons!(eq "==", ne "!=", lt "<", le "<=", gt ">", ge ">=");

macro_rules! comparison_syntax {
    ($($tile:ty),*) => {$(
        impl<T: Element> Comparand<T> for $tile {
            type Output = Tile<bool>;

            fn compare_to(&self, left: Val<T>, comparison: impl Comparison) -> Tile<bool> {
                binary(&left, self, |a, b| comparison.on_device(a, b))
            }
        }

        impl<T: Element, R: TileOperand<Element = T>> CompareTiles<Tile<T>> for Compare<'_, $tile, R> {
            type Output = Tile<bool>;

            fn compare(self, comparison: impl Comparison) -> Tile<bool> {
                binary(self.0, self.1, |a, b| comparison.on_device(a, b))
            }
        }

        impl<T: Element> CompareTiles<Tile<T>> for Compare<'_, T, $tile> {
            type Output = Tile<bool>;

            fn compare(self, comparison: impl Comparison) -> Tile<bool> {
                self.1.compare_to(self.0.into_val(), comparison)
            }
        }
    )*};
}

comparison_syntax!(Tile<T>, &Tile<T>);

impl Tile<bool> {
    /// `yes` where this is true and `no` elsewhere, as NumPy's `where`.
    #[track_caller]
    pub fn select<T: Element>(&self, yes: impl TileOperand<Element = T>, no: impl TileOperand<Element = T>) -> Tile<T> {
        elementwise([Ok(&self.any), untyped(&yes), untyped(&no)], |[condition, yes, no]| {
            Val::<bool>::from_node(condition).select(Val::<T>::from_node(yes), Val::<T>::from_node(no))
        })
    }
}
