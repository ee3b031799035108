//! The integer methods that say what happens on overflow: wrapping, overflowing, checked and saturating.

use warploom_layout::Element;

use crate::ir::{Facts, Scalar, raw_of};
use crate::lang::{Integer, Val};
use crate::trace;

/// The result of a `checked_` method: an `Option` whose variant is known only on the device.
#[derive(Clone, Copy, Debug)]
pub struct Checked<T: Element> {
    value: Val<T>,
    is_none: Val<bool>,
}

impl<T: Element> Checked<T> {
    fn unless((value, is_none): (Val<T>, Val<bool>)) -> Self {
        Checked { value, is_none }
    }

    /// Whether there is a value.
    #[track_caller]
    pub fn is_some(self) -> Val<bool> {
        !self.is_none
    }

    /// Whether the operation overflowed or divided by zero.
    pub fn is_none(self) -> Val<bool> {
        self.is_none
    }

    /// The value, or else `default`.
    #[track_caller]
    pub fn unwrap_or(self, default: impl Into<Val<T>>) -> Val<T> {
        self.is_none.select(default.into(), self.value)
    }

    /// The value. Where there is none, the launch fails with `message` and the thread goes on with zero.
    #[track_caller]
    pub fn expect(self, message: &str) -> Val<T> {
        trace::check(self.is_some().node(), || message.into());
        self.unwrap_or(T::default())
    }

    /// [`expect`](Self::expect), with a standard message.
    #[track_caller]
    pub fn unwrap(self) -> Val<T> {
        self.expect("a checked operation overflowed or divided by zero")
    }
}

macro_rules! by_operator {
    ($($wrapping:ident($other:ty) $operator:tt;)*) => {
        impl<T: Integer> Val<T> {$(
            #[doc = concat!("`self ", stringify!($operator), " other`, which always wraps on the device.")]
            #[track_caller]
            pub fn $wrapping(self, other: impl Into<Val<$other>>) -> Self {
                self $operator other.into()
            }
        )*}
    };
}

by_operator! {
    wrapping_add(T) +;
    wrapping_sub(T) -;
    wrapping_mul(T) *;
    wrapping_div(T) /;
    wrapping_rem(T) %;
    wrapping_shl(u32) <<;
    wrapping_shr(u32) >>;
}

macro_rules! by_overflowing {
    ($($checked:ident $overflowing:ident $operator:literal;)*) => {
        impl<T: Integer> Val<T> {$(
            #[doc = concat!("`self ", $operator, " other`, unless it overflows.")]
            #[track_caller]
            pub fn $checked(self, other: impl Into<Val<T>>) -> Checked<T> {
                Checked::unless(self.$overflowing(other))
            }
        )*}
    };
}

by_overflowing! {
    checked_add overflowing_add "+";
    checked_sub overflowing_sub "-";
    checked_mul overflowing_mul "*";
}

impl<T: Integer> Val<T> {
    /// The least value of the type where `is_least` holds, and elsewhere the greatest.
    #[track_caller]
    fn limit(is_least: Val<bool>) -> Self {
        let Facts { min, max, .. } = Facts::of_type(T::DTYPE);
        is_least.select(T::from_raw(raw_of(T::DTYPE, min)), T::from_raw(raw_of(T::DTYPE, max)))
    }

    /// `0 - self`, for unsigned types too.
    #[track_caller]
    pub fn wrapping_neg(self) -> Self {
        Val::pure(Scalar::Neg, &[self.node()])
    }

    /// [`abs`](Self::abs), which always wraps on the device.
    #[track_caller]
    pub fn wrapping_abs(self) -> Self {
        self.abs()
    }

    /// [`pow`](Self::pow), which always wraps on the device.
    #[track_caller]
    pub fn wrapping_pow(self, exponent: impl Into<Val<u32>>) -> Self {
        self.pow(exponent)
    }

    /// The wrapped sum, and whether it wrapped.
    #[track_caller]
    pub fn overflowing_add(self, other: impl Into<Val<T>>) -> (Self, Val<bool>) {
        let other = other.into();
        let sum = self + other;
        (sum, sum.lt(self) ^ other.is_negative())
    }

    /// The wrapped difference, and whether it wrapped.
    #[track_caller]
    pub fn overflowing_sub(self, other: impl Into<Val<T>>) -> (Self, Val<bool>) {
        let other = other.into();
        let difference = self - other;
        (difference, self.lt(other) ^ difference.is_negative())
    }

    /// The wrapped product, and whether it wrapped.
    #[track_caller]
    pub fn overflowing_mul(self, other: impl Into<Val<T>>) -> (Self, Val<bool>) {
        let other = other.into();
        let product = self * other;
        (product, self.mul_high(other).ne(product.unbounded_shr(T::DTYPE.bits())))
    }

    /// The wrapped negation, and whether it wrapped.
    #[track_caller]
    pub fn overflowing_neg(self) -> (Self, Val<bool>) {
        Self::whole(0).overflowing_sub(self)
    }

    /// `-self`, unless it overflows.
    #[track_caller]
    pub fn checked_neg(self) -> Checked<T> {
        Checked::unless(self.overflowing_neg())
    }

    /// The absolute value, unless it overflows.
    #[track_caller]
    pub fn checked_abs(self) -> Checked<T> {
        Checked::unless((self.abs(), self.abs().is_negative()))
    }

    /// `self / other`, unless `other` is zero or it overflows.
    #[track_caller]
    pub fn checked_div(self, other: impl Into<Val<T>>) -> Checked<T> {
        self.checked_division(Scalar::Div, other.into())
    }

    /// `self % other`, unless `other` is zero or the quotient overflows.
    #[track_caller]
    pub fn checked_rem(self, other: impl Into<Val<T>>) -> Checked<T> {
        self.checked_division(Scalar::Rem, other.into())
    }

    #[track_caller]
    fn checked_division(self, op: Scalar, other: Self) -> Checked<T> {
        let overflows = self.abs().is_negative() & other.eq(Self::whole(-1));
        Checked::unless((Val::pure(op, &[self.node(), other.node()]), other.eq(T::default()) | overflows))
    }

    /// The sum, or the limit of the type that it passes.
    #[track_caller]
    pub fn saturating_add(self, other: impl Into<Val<T>>) -> Self {
        self.checked_add(other).unwrap_or(Self::limit(self.is_negative()))
    }

    /// The difference, or the limit of the type that it passes.
    #[track_caller]
    pub fn saturating_sub(self, other: impl Into<Val<T>>) -> Self {
        let other = other.into();
        if !T::DTYPE.is_signed() {
            // In this form the tracer knows that the result is no greater than `self`.
            return self - self.min(other);
        }
        self.checked_sub(other).unwrap_or(Self::limit(self.is_negative()))
    }

    /// The product, or the limit of the type that it passes.
    #[track_caller]
    pub fn saturating_mul(self, other: impl Into<Val<T>>) -> Self {
        let other = other.into();
        self.checked_mul(other).unwrap_or(Self::limit((self ^ other).is_negative()))
    }

    /// `-self`, or the limit of the type that it passes.
    #[track_caller]
    pub fn saturating_neg(self) -> Self {
        Self::whole(0).saturating_sub(self)
    }

    /// The absolute value, or the greatest value of the type.
    #[track_caller]
    pub fn saturating_abs(self) -> Self {
        self.max(self.saturating_neg())
    }
}
