//! Rust's operators and comparisons on [`Val`].

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use warploom_layout::{Element, bf16, f16};

use super::{Arithmetic, Bits, Integer, IntoVal, Val};
use crate::Error;
use crate::ir::{DType, Scalar};
use crate::trace;

#[track_caller]
fn binary<T: Element>(op: Scalar, a: Val<T>, b: Val<T>) -> Val<T> {
    if matches!(op, Scalar::Div | Scalar::Rem) && T::DTYPE.is_integer() {
        trace::check(b.ne(T::default()).node(), || "division by zero".to_owned());
    }
    Val::pure(op, &[a.node(), b.node()])
}

macro_rules! operators {
    ($bound:ident, $types:tt: $($op:ident $method:ident $scalar:ident),*) => {$(
        impl<T: $bound> $op for Val<T> {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self, other: Val<T>) -> Val<T> {
                binary(Scalar::$scalar, self, other)
            }
        }

        impl<T: $bound> $op<T> for Val<T> {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self, other: T) -> Val<T> {
                binary(Scalar::$scalar, self, other.into())
            }
        }

        operators!(@plain_on_the_left $op $method $scalar $types);
    )*};
    (@plain_on_the_left $op:ident $method:ident $scalar:ident [$($ty:ty)*]) => {$(
        impl $op<Val<$ty>> for $ty {
            type Output = Val<$ty>;

            #[track_caller]
            fn $method(self, other: Val<$ty>) -> Val<$ty> {
                binary(Scalar::$scalar, self.into(), other)
            }
        }
    )*};
}

operators!(Arithmetic, [u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64]:
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(Bits, [u8 u16 u32 u64 usize i8 i16 i32 i64 isize bool]: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

macro_rules! shifts {
    ($op:ident $method:ident: $($ty:ty)*) => {
        impl<T: Integer, Count: IntoVal<Element: Integer>> $op<Count> for Val<T> {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self, count: Count) -> Val<T> {
                Val::pure(Scalar::$op, &[self.node(), count.into_val().cast::<u32>().node()])
            }
        }

        $(impl<Count: Integer> $op<Val<Count>> for $ty {
            type Output = Val<$ty>;

            #[track_caller]
            fn $method(self, count: Val<Count>) -> Val<$ty> {
                Val::from(self).$method(count)
            }
        })*
    };
}

shifts!(Shl shl: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
shifts!(Shr shr: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

impl<T: Arithmetic> Neg for Val<T> {
    type Output = Val<T>;

    #[track_caller]
    fn neg(self) -> Val<T> {
        if T::DTYPE.is_integer() && !T::DTYPE.is_signed() {
            trace::fail(Error::new(format!("{} cannot be negated", T::DTYPE)).with_help("use `wrapping_neg`"));
        }
        Val::pure(Scalar::Neg, &[self.node()])
    }
}

impl<T: Bits> Not for Val<T> {
    type Output = Val<T>;

    #[track_caller]
    fn not(self) -> Val<T> {
        Val::pure(Scalar::Not, &[self.node()])
    }
}

macro_rules! comparisons {
    ($($method:ident $symbol:literal => $op:ident($a:tt, $b:tt);)*) => {
        impl<T: Element> Val<T> {$(
            #[doc = concat!("`self ", $symbol, " other`, which is how a kernel's body may write it.")]
            #[track_caller]
            pub fn $method(self, other: impl Into<Val<T>>) -> Val<bool> {
                let pair = (self, other.into());
                compare(Scalar::$op, pair.$a, pair.$b)
            }
        )*}
    };
}

comparisons! {
    eq "==" => Eq(0, 1);
    ne "!=" => Ne(0, 1);
    lt "<" => Lt(0, 1);
    le "<=" => Le(0, 1);
    gt ">" => Lt(1, 0);
    ge ">=" => Le(1, 0);
}

/// The IR compares only the types that have arithmetic, so the others are widened, which is exact.
#[track_caller]
fn compare<T: Element>(op: Scalar, a: Val<T>, b: Val<T>) -> Val<bool> {
    let ty = match T::DTYPE {
        ty @ (DType::F16 | DType::BF16 | DType::F64) => ty,
        ty if ty.is_float() => DType::F32,
        ty if ty.is_integer() && ty.bits() >= 8 => ty,
        _ => DType::I32,
    };
    let (a, b) = (trace::pure(Scalar::Cast, ty, &[a.node()]), trace::pure(Scalar::Cast, ty, &[b.node()]));
    Val::pure(op, &[a, b])
}
