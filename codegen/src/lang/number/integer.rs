//! Division, powers and distances of integers.

use crate::ir::{Facts, Scalar};
use crate::lang::{Integer, Val};
use crate::trace;

impl<T: Integer> Val<T> {
    /// The quotient, rounded up.
    #[track_caller]
    pub fn div_ceil(self, divisor: impl Into<Val<T>>) -> Self {
        let (divisor, zero) = (divisor.into(), T::default());
        let (a, b) = (self.node().facts(), divisor.node().facts());
        if a.min >= 0 && b.min > 0 && a.max + b.max - 1 <= Facts::of_type(T::DTYPE).max {
            return (self + (divisor - Self::whole(1))) / divisor;
        }
        let remainder = self % divisor;
        let rounds_up = remainder.gt(zero) & divisor.ge(zero) | remainder.lt(zero) & divisor.lt(zero);
        self / divisor + rounds_up.cast::<T>()
    }

    /// The nearest multiple of `step` in the direction of `step`, which may be `self`.
    #[track_caller]
    pub fn next_multiple_of(self, step: impl Into<Val<T>>) -> Self {
        let step = step.into();
        self.div_ceil(step) * step
    }

    /// Whether `divisor` divides this. Only zero is a multiple of zero.
    #[track_caller]
    pub fn is_multiple_of(self, divisor: impl Into<Val<T>>) -> Val<bool> {
        let (divisor, zero) = (divisor.into(), T::default());
        let remainder = Self::pure(Scalar::Rem, &[self.node(), divisor.node()]);
        divisor.eq(zero).select(self, remainder).eq(zero)
    }

    /// `self` to the power `exponent`.
    #[track_caller]
    pub fn pow(self, exponent: impl Into<Val<u32>>) -> Self {
        self.raised(exponent.into())
    }

    /// The high half of the full product, whose low half is `self * other`.
    #[track_caller]
    pub fn mul_high(self, other: impl Into<Val<T>>) -> Self {
        Val::pure(Scalar::MulHigh, &[self.node(), other.into().node()])
    }

    /// The distance between the two, which always fits.
    #[track_caller]
    pub fn abs_diff(self, other: impl Into<Val<T>>) -> Val<T::Unsigned> {
        let other = other.into();
        (self.max(other) - self.min(other)).cast()
    }

    /// The absolute value, which always fits.
    #[track_caller]
    pub fn unsigned_abs(self) -> Val<T::Unsigned> {
        self.abs().cast()
    }

    /// The mean of the two, rounded towards zero, with no overflow.
    #[track_caller]
    pub fn midpoint(self, other: impl Into<Val<T>>) -> Self {
        let other = other.into();
        let floor = (self & other) + ((self ^ other) >> 1);
        floor + (floor.is_negative().cast::<T>() & (self ^ other))
    }

    /// Whether this is below zero.
    #[track_caller]
    pub fn is_negative(self) -> Val<bool> {
        self.lt(T::default())
    }

    /// Whether this is above zero.
    #[track_caller]
    pub fn is_positive(self) -> Val<bool> {
        self.gt(T::default())
    }

    /// Whether this is 1, 2, 4 and so on.
    #[track_caller]
    pub fn is_power_of_two(self) -> Val<bool> {
        self.is_positive() & self.count_ones().eq(1)
    }

    /// The least power of two that is at least this.
    #[track_caller]
    pub fn next_power_of_two(self) -> Self {
        let one = Self::whole(1);
        self.le(one).select(one, Self::whole(2) << (T::DTYPE.bits() - 1 - (self - one).leading_zeros()))
    }

    /// The logarithm to base 2, rounded down. The launch fails unless this is positive.
    #[track_caller]
    pub fn ilog2(self) -> Val<u32> {
        trace::check(self.is_positive().node(), || "`ilog2` of a number that is not positive".into());
        T::DTYPE.bits() - 1 - self.max(Self::whole(1)).leading_zeros()
    }

    /// The square root, rounded down. The launch fails if this is negative.
    #[track_caller]
    pub fn isqrt(self) -> Self {
        trace::check(self.ge(T::default()).node(), || "`isqrt` of a negative number".into());
        let root = self.cast::<f64>().sqrt().cast::<u32>().cast::<T>();
        if T::DTYPE.bits() < 64 {
            return root;
        }
        // An `f64` may round a number up to the next square, but never down past one.
        root - (root * root).gt(self.max(T::default())).cast::<T>()
    }
}
