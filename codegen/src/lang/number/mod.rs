//! The methods of Rust's numbers, on [`Val`]. Those that integers and floats share are here.
//!
//! Where Rust would panic on overflow, these wrap, as the operators do. Where it would panic on a bad argument, such
//! as a zero divisor, the launch fails with the caller's line.

mod bits;
mod integer;
mod overflow;
mod real;

pub use overflow::Checked;

use super::{Arithmetic, Val};
use crate::ir::Scalar;
use crate::trace;

impl<T: Arithmetic> Val<T> {
    /// A small whole number, in any type.
    fn whole(number: i32) -> Self {
        Val::from(number).cast()
    }

    /// The smaller of the two. A NaN loses to a number, and −0 is below +0.
    #[track_caller]
    pub fn min(self, other: impl Into<Val<T>>) -> Self {
        Val::pure(Scalar::Min, &[self.node(), other.into().node()])
    }

    /// The larger of the two. A NaN loses to a number, and −0 is below +0.
    #[track_caller]
    pub fn max(self, other: impl Into<Val<T>>) -> Self {
        Val::pure(Scalar::Max, &[self.node(), other.into().node()])
    }

    /// The nearest value in `min..=max`; a NaN stays one. The launch fails unless `min <= max`.
    #[track_caller]
    pub fn clamp(self, min: impl Into<Val<T>>, max: impl Into<Val<T>>) -> Self {
        let (min, max) = (min.into(), max.into());
        trace::check(min.le(max).node(), || "`clamp` needs min <= max".into());
        if T::DTYPE.is_integer() {
            return self.max(min).min(max);
        }
        self.lt(min).select(min, self.gt(max).select(max, self))
    }

    /// The absolute value. That of the least signed integer is itself.
    #[track_caller]
    pub fn abs(self) -> Self {
        if self.node().facts().min >= 0 { self } else { Val::pure(Scalar::Abs, &[self.node()]) }
    }

    /// −1, 0 or 1 for an integer. A float gives −1 or 1 by its sign bit, or NaN.
    #[track_caller]
    pub fn signum(self) -> Self {
        if T::DTYPE.is_integer() {
            return self.gt(T::default()).cast::<T>() - self.lt(T::default()).cast::<T>();
        }
        self.ne(self).select(self, self.has_sign_bit().select(Self::whole(-1), Self::whole(1)))
    }

    /// The quotient `q` for which `self - q * divisor` is [`rem_euclid`](Self::rem_euclid).
    #[track_caller]
    pub fn div_euclid(self, divisor: impl Into<Val<T>>) -> Self {
        let (divisor, one) = (divisor.into(), Self::whole(1));
        let quotient = if T::DTYPE.is_integer() { self / divisor } else { (self / divisor).truncated() };
        let corrected = divisor.gt(T::default()).select(quotient - one, quotient + one);
        (self % divisor).lt(T::default()).select(corrected, quotient)
    }

    /// The remainder that is not negative.
    #[track_caller]
    pub fn rem_euclid(self, divisor: impl Into<Val<T>>) -> Self {
        let divisor = divisor.into();
        let remainder = self % divisor;
        remainder.lt(T::default()).select(remainder + divisor.abs(), remainder)
    }

    #[track_caller]
    fn has_sign_bit(self) -> Val<bool> {
        match T::DTYPE.bits() {
            8 => self.bitcast::<i8>().lt(0),
            16 => self.bitcast::<i16>().lt(0),
            32 => self.bitcast::<i32>().lt(0),
            _ => self.bitcast::<i64>().lt(0),
        }
    }

    /// `self` to the power `exponent`, by squaring. A constant exponent costs only the products that it needs.
    #[track_caller]
    fn raised(self, exponent: Val<u32>) -> Self {
        let (mut square, mut power) = (self, None);
        for bit in 0..128 - exponent.node().facts().max.leading_zeros() {
            let is_set = (exponent & (1 << bit)).ne(0);
            power = match (power, is_set.as_constant()) {
                (_, Some(false)) => power,
                (None, _) => Some(is_set.select(square, Self::whole(1))),
                (Some(power), _) => Some(is_set.select(power * square, power)),
            };
            square = square * square;
        }
        power.unwrap_or(Self::whole(1))
    }
}
