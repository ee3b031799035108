//! The scalars that an operator takes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarType {
    Bool,
    Integer,
    Float,
}

/// A scalar as a framework passes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Integer(i128),
    Float(f64),
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Bool(value) => value.fmt(f),
            Number::Integer(value) => value.fmt(f),
            Number::Float(value) => write!(f, "{value:?}"),
        }
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of an operator",
    note = "one is `&DeviceTensor<_>`, `&mut DeviceTensor<_>`, `bool`, an integer, `f32`, `f64`, or an `Option` of these"
)]
pub trait Scalar: Sized {
    const TYPE: ScalarType;
    const NAME: &str;

    fn number(self) -> Number;

    /// `None` if the type cannot hold it.
    fn of(number: Number) -> Option<Self>;
}

macro_rules! scalars {
    ($($variant:ident: $($ty:ident)*, $of:expr;)*) => {$($(
        impl Scalar for $ty {
            const TYPE: ScalarType = ScalarType::$variant;
            const NAME: &str = stringify!($ty);

            fn number(self) -> Number {
                Number::$variant(self as _)
            }

            fn of(number: Number) -> Option<Self> {
                if let Number::$variant(value) = number { $of(value) } else { None }
            }
        }
    )*)*};
}

scalars! {
    Bool: bool, Some;
    Integer: i8 i16 i32 i64 isize u8 u16 u32 u64 usize, |value| Self::try_from(value).ok();
    Float: f32 f64, |value: f64| Some(value as Self).filter(|rounded| rounded.is_finite() == value.is_finite());
}
