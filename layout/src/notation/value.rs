//! What an expression stands for, and reading one kind of value as another.

use std::fmt;

use crate::{
    Coord, CoordLayout, CopyAtom, IntTuple, Layout, MmaAtom, Operand, Swizzle, SwizzledLayout, Tiler,
    error::{Error, Result, error},
    generic::{self, Tree},
};

/// The result of [`evaluate`](crate::evaluate). It prints in plain notation, on one line, and
/// converts with `try_into` to any type that it can stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// An integer or a tuple of them.
    Tuple(IntTuple),
    /// A tuple that keeps a mode.
    Coord(Coord),
    /// `<3:3,4:1>`.
    Tiler(Tiler),
    /// `(4,8):(8,1)`.
    Layout(Layout),
    /// `layout@offset`.
    Slice(Layout, i64),
    /// `Sw<3,3,3>`.
    Swizzle(Swizzle),
    /// `Sw<3,3,3> o 0 o (8,64):(64,1)`.
    Swizzled(SwizzledLayout),
    /// A coordinate tensor.
    Coords(CoordLayout),
    /// A matrix instruction, by its name in CuTe.
    Mma(Box<MmaAtom>),
    /// A copy instruction, by its name in CuTe.
    Copy(Box<CopyAtom>),
}

impl Value {
    /// The narrowest kind of tuple that holds `members`.
    pub(super) fn tuple(members: Vec<Self>) -> Result<Self> {
        fn all<T: TryFrom<Value, Error = Error>>(members: Vec<Value>) -> Result<Vec<T>> {
            members.into_iter().map(T::try_from).collect()
        }
        Ok(if members.iter().all(|member| matches!(member, Self::Tuple(_))) {
            Self::Tuple(all::<IntTuple>(members)?.into())
        } else if members.iter().all(|member| matches!(member, Self::Tuple(_) | Self::Coord(_))) {
            Self::Coord(all::<Coord>(members)?.into())
        } else {
            Self::Tiler(all::<Tiler>(members)?.into())
        })
    }

    pub(super) fn integer<T: TryFrom<i64>>(&self) -> Result<T> {
        let integer = if let Self::Tuple(tuple) = self { tuple.as_int() } else { None };
        let integer = integer.ok_or_else(|| self.is_not("an integer"))?;
        T::try_from(integer)
            .map_err(|_| error!(OutOfRange, "{integer} is {}", if integer < 0 { "negative" } else { "too large" }))
    }

    pub(super) fn is_not(&self, wanted: &str) -> Error {
        error!(Invalid, "expected {wanted}, found {self}")
    }
}

fn tiler_of(coord: &generic::Coord<i64>) -> Tiler {
    match coord {
        Tree::Leaf(Some(extent)) => (*extent).into(),
        Tree::Leaf(None) => (..).into(),
        Tree::Tuple(modes) => modes.iter().map(tiler_of).collect(),
    }
}

macro_rules! conversions {
    ($($type:ty, $name:literal { $($pattern:pat => $result:expr,)* })*) => {$(
        impl TryFrom<Value> for $type {
            type Error = Error;

            fn try_from(value: Value) -> Result<Self> {
                match value {
                    $($pattern => Ok($result),)*
                    _ => Err(value.is_not($name)),
                }
            }
        }
    )*};
}

conversions! {
    IntTuple, "an integer or a tuple of integers" {
        Value::Tuple(tuple) => tuple,
    }
    Coord, "a coordinate" {
        Value::Tuple(tuple) => tuple.into(),
        Value::Coord(coord) => coord,
    }
    Tiler, "a plain layout or a tiler" {
        Value::Tuple(shape) => shape.into(),
        Value::Coord(shape) => tiler_of(&shape.0),
        Value::Layout(layout) | Value::Slice(layout, 0) => layout.into(),
        Value::Tiler(tiler) => tiler,
    }
    Layout, "a plain layout" {
        Value::Tuple(shape) => {
            let layout = Layout::col_major(shape);
            layout.check().map(|()| layout)?
        },
        Value::Layout(layout) | Value::Slice(layout, 0) => layout,
    }
    Swizzle, "a swizzle" {
        Value::Swizzle(swizzle) => swizzle,
    }
    SwizzledLayout, "a layout" {
        Value::Tuple(shape) => Layout::try_from(Value::Tuple(shape))?.into(),
        Value::Layout(layout) => layout.into(),
        Value::Slice(layout, offset) => SwizzledLayout::new(Swizzle::IDENTITY, offset, layout),
        Value::Swizzled(layout) => layout,
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tuple(tuple) => tuple.fmt(f),
            Self::Coord(coord) => coord.fmt(f),
            Self::Tiler(tiler) => tiler.fmt(f),
            Self::Layout(layout) => layout.fmt(f),
            Self::Slice(layout, offset) => write!(f, "{layout}@{offset}"),
            Self::Swizzle(swizzle) => swizzle.fmt(f),
            Self::Swizzled(layout) => layout.fmt(f),
            Self::Coords(layout) => layout.fmt(f),
            Self::Mma(atom) => {
                let [a, b, c] = [Operand::A, Operand::B, Operand::C].map(|operand| atom.layout(operand));
                write!(f, "mnk {}, A {a}, B {b}, C {c}", IntTuple::from(atom.shape()))
            }
            Self::Copy(atom) => {
                write!(f, "src {}, dst {}", atom.source(), atom.destination())?;
                atom.tmem_addresses().map_or(Ok(()), |addresses| write!(f, ", addr {addresses}"))
            }
        }
    }
}
