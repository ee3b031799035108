//! The methods of floats. `f16` and `bf16` compute the mathematical functions in `f32` and round the result.

use smallvec::SmallVec;

use crate::ir::{Approximate, DType, Math, Scalar};
use crate::lang::{Arithmetic, Real, Val};
use crate::trace::{self, Node};

impl<T: Arithmetic> Val<T> {
    #[track_caller]
    fn computed_in(ty: DType, op: Scalar, operands: &[Self]) -> Self {
        let mut widened = SmallVec::<[Node; 2]>::new();
        for operand in operands {
            widened.push(trace::pure(Scalar::Cast, ty, &[operand.node()]));
        }
        Val::pure(Scalar::Cast, &[trace::pure(op, ty, &widened)])
    }

    #[track_caller]
    fn math(function: Math, operands: &[Self]) -> Self {
        let ty = if T::DTYPE == DType::F64 { DType::F64 } else { DType::F32 };
        Self::computed_in(ty, Scalar::Math(function), operands)
    }

    #[track_caller]
    pub(super) fn truncated(self) -> Self {
        Self::math(Math::Trunc, &[self])
    }
}

macro_rules! functions {
    ($($name:ident($($other:ident)?) $function:ident $doc:literal;)*) => {
        impl<T: Real> Val<T> {$(
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self $(, $other: impl Into<Val<T>>)?) -> Self {
                Self::math(Math::$function, &[self $(, $other.into())?])
            }
        )*}
    };
}

functions! {
    sqrt() Sqrt "The square root, correctly rounded.";
    floor() Floor "The greatest whole number that is not above this.";
    ceil() Ceil "The least whole number that is not below this.";
    trunc() Trunc "The whole part.";
    round() Round "The nearest whole number, with ties away from zero.";
    round_ties_even() RoundTiesEven "The nearest whole number, with ties to even. It is quicker than `round`.";
    exp() Exp "e to this power.";
    exp2() Exp2 "2 to this power.";
    exp_m1() ExpM1 "`exp() - 1`, accurate near zero.";
    ln() Ln "The natural logarithm.";
    ln_1p() Ln1p "`(1 + self).ln()`, accurate near zero.";
    log2() Log2 "The logarithm to base 2.";
    log10() Log10 "The logarithm to base 10.";
    cbrt() Cbrt "The cube root.";
    sin() Sin "The sine of an angle in radians.";
    cos() Cos "The cosine of an angle in radians.";
    tan() Tan "The tangent of an angle in radians.";
    asin() Asin "The inverse sine, in radians.";
    acos() Acos "The inverse cosine, in radians.";
    atan() Atan "The inverse tangent, in radians.";
    sinh() Sinh "The hyperbolic sine.";
    cosh() Cosh "The hyperbolic cosine.";
    tanh() Tanh "The hyperbolic tangent.";
    erf() Erf "The error function.";
    powf(exponent) Pow "`self` to the power `exponent`.";
    atan2(x) Atan2 "The angle of the point `(x, self)`, in radians.";
    hypot(other) Hypot "The distance of the point `(self, other)` from the origin.";
}

macro_rules! approximations {
    ($($name:ident $function:ident $doc:literal;)*) => {
        impl<T: Real> Val<T> {$(
            #[doc = $doc]
            ///
            /// It is one instruction of the special function unit, in `f32` whatever the type, and may take a
            /// subnormal operand or result for zero.
            #[track_caller]
            pub fn $name(self) -> Self {
                Self::computed_in(DType::F32, Scalar::Approximate(Approximate::$function), &[self])
            }
        )*}
    };
}

approximations! {
    exp2_approx Exp2 "2 to this power, with a relative error of at most 2⁻²¹.";
    log2_approx Log2 "The logarithm to base 2, with an absolute or relative error of at most 2⁻²¹.";
    recip_approx Rcp "`1 / self`, with a relative error of at most 2⁻²¹.";
    sqrt_approx Sqrt "The square root, with a relative error of at most 2⁻²¹.";
    rsqrt_approx Rsqrt "`1 / self.sqrt()`, with a relative error of at most 2⁻²¹.";
    sin_approx Sin "The sine, with an absolute error of at most 2⁻²⁰ from −π to π, and more beyond.";
    cos_approx Cos "The cosine, with an absolute error of at most 2⁻²⁰ from −π to π, and more beyond.";
    tanh_approx Tanh "The hyperbolic tangent, with a relative error of at most 2⁻¹⁰.";
}

impl<T: Real> Val<T> {
    /// e to this power: a product and [`exp2_approx`](Self::exp2_approx). Its error grows with the operand's size.
    #[track_caller]
    pub fn exp_approx(self) -> Self {
        (self.cast::<f32>() * std::f32::consts::LOG2_E).exp2_approx().cast()
    }

    /// The natural logarithm: [`log2_approx`](Self::log2_approx) and a product.
    #[track_caller]
    pub fn ln_approx(self) -> Self {
        (self.cast::<f32>().log2_approx() * std::f32::consts::LN_2).cast()
    }

    /// `self * factor + addend`, rounded once. It is one instruction, where the operators are two.
    #[track_caller]
    pub fn mul_add(self, factor: impl Into<Val<T>>, addend: impl Into<Val<T>>) -> Self {
        Val::pure(Scalar::MulAdd, &[self.node(), factor.into().node(), addend.into().node()])
    }

    /// `1 / self`.
    #[track_caller]
    pub fn recip(self) -> Self {
        Self::whole(1) / self
    }

    /// `self - self.trunc()`.
    #[track_caller]
    pub fn fract(self) -> Self {
        self - self.trunc()
    }

    /// `self` to a whole power, by repeated multiplication.
    #[track_caller]
    pub fn powi(self, exponent: impl Into<Val<i32>>) -> Self {
        let exponent = exponent.into();
        let power = self.raised(exponent.unsigned_abs());
        exponent.is_negative().select(power.recip(), power)
    }

    /// The logarithm to any base.
    #[track_caller]
    pub fn log(self, base: impl Into<Val<T>>) -> Self {
        self.ln() / base.into().ln()
    }

    /// The sine and the cosine.
    #[track_caller]
    pub fn sin_cos(self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    /// Radians as degrees.
    #[track_caller]
    pub fn to_degrees(self) -> Self {
        self * T::from_f64(1.0_f64.to_degrees())
    }

    /// Degrees as radians.
    #[track_caller]
    pub fn to_radians(self) -> Self {
        self * T::from_f64(1.0_f64.to_radians())
    }

    /// The bits, as an unsigned integer.
    #[track_caller]
    pub fn to_bits(self) -> Val<T::Bits> {
        self.bitcast()
    }

    /// The float with these bits.
    #[track_caller]
    pub fn from_bits(bits: impl Into<Val<T::Bits>>) -> Self {
        bits.into().bitcast()
    }

    /// The magnitude of `self` with the sign of `sign`.
    #[track_caller]
    pub fn copysign(self, sign: impl Into<Val<T>>) -> Self {
        let sign_bit = Val::from(T::from_f64(-0.0)).to_bits();
        Self::from_bits(self.to_bits() & !sign_bit | sign.into().to_bits() & sign_bit)
    }

    /// Whether this is NaN.
    #[track_caller]
    pub fn is_nan(self) -> Val<bool> {
        self.ne(self)
    }

    /// Whether this is an infinity of either sign.
    #[track_caller]
    pub fn is_infinite(self) -> Val<bool> {
        self.abs().eq(T::from_f64(f64::INFINITY))
    }

    /// Whether this is neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(self) -> Val<bool> {
        self.abs().lt(T::from_f64(f64::INFINITY))
    }

    /// Whether this is neither zero, subnormal, infinite nor NaN.
    #[track_caller]
    pub fn is_normal(self) -> Val<bool> {
        self.is_finite() & self.has_exponent()
    }

    /// Whether this is not zero, but smaller than every normal number.
    #[track_caller]
    pub fn is_subnormal(self) -> Val<bool> {
        self.ne(T::default()) & !self.has_exponent()
    }

    #[track_caller]
    fn has_exponent(self) -> Val<bool> {
        (self.to_bits() & Val::from(T::from_f64(f64::INFINITY)).to_bits()).is_positive()
    }

    /// Whether the sign bit is set, as it is in −0.
    #[track_caller]
    pub fn is_sign_negative(self) -> Val<bool> {
        self.has_sign_bit()
    }

    /// Whether the sign bit is clear.
    #[track_caller]
    pub fn is_sign_positive(self) -> Val<bool> {
        !self.has_sign_bit()
    }
}
