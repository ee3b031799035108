//! Every operator and method of the floats. The bounds here are those that the manual states.

use warploom::layout::{DType, Element, Float, bf16, f16};

use super::differential::{Bound, Case, Table, case};

/// The smaller of two numbers, where Rust leaves the order of the zeros open.
fn ordered_min<T: Float>(a: T, b: T) -> T {
    let (x, y) = (a.to_f64(), b.to_f64());
    if y.is_nan() || !x.is_nan() && x.total_cmp(&y).is_le() { a } else { b }
}

/// `function` in `f64`, rounded to `T`.
fn via<T: Float>(a: T, function: fn(f64) -> f64) -> T {
    T::from_f64(function(a.to_f64()))
}

/// What the `half` crate's types share with Rust's own.
macro_rules! arithmetic {
    () => {
        vec![
            case!(|a: T, b: T| a + b),
            case!(|a: T, b: T| a - b),
            case!(|a: T, b: T| a * b),
            case!(|a: T, b: T| a / b),
            case!(|a: T, b: T| a % b),
            case!(|a: T, b: T| a * a - b),
            case!(|a: T| -a),
            case!(|a: T, b: T| a == b),
            case!(|a: T, b: T| a != b),
            case!(|a: T, b: T| a < b),
            case!(|a: T, b: T| a <= b),
            case!(|a: T, b: T| a > b),
            case!(|a: T, b: T| !(a >= b)),
            case!(|a: T, b: T| a.min(b), plain: ordered_min(a, b)),
            case!(|a: T, b: T| a.max(b), plain: -ordered_min(-a, -b)),
            case!(|a: T, b: T| a.clamp(-b, b), if -b <= b),
            case!(|a: T, b: T| a.copysign(b)),
            case!(|a: T| a.signum()),
            case!(|a: T| a.is_nan()),
            case!(|a: T| a.is_infinite()),
            case!(|a: T| a.is_finite()),
            case!(|a: T| a.is_normal()),
            case!(|a: T| a.is_sign_negative()),
            case!(|a: T| a.is_sign_positive()),
            case!(|a: T| a.to_bits()),
            case!(|a: T| a.abs(), plain: via(a, f64::abs)),
            case!(|a: T| a.sqrt(), plain: via(a, f64::sqrt)),
            case!(|a: T| a.recip(), plain: via(a, f64::recip)),
            case!(|a: T| a.floor(), plain: via(a, f64::floor)),
            case!(|a: T| a.ceil(), plain: via(a, f64::ceil)),
            case!(|a: T| a.trunc(), plain: via(a, f64::trunc)),
            case!(|a: T| a.fract(), plain: via(a, f64::fract)),
            case!(|a: T| a.round(), plain: via(a, f64::round)),
            case!(|a: T| a.round_ties_even(), plain: via(a, f64::round_ties_even)),
            case!(|a: T| a.is_subnormal(), plain: a.classify() == std::num::FpCategory::Subnormal),
        ]
    };
}

macro_rules! primitive {
    () => {
        [
            case!(|a: T, b: T, c: T| a.mul_add(b, c)),
            case!(|a: T, b: T| a.div_euclid(b)),
            case!(|a: T, b: T| a.rem_euclid(b)),
            case!(|a: T| a.to_degrees()),
            case!(|a: T| a.to_radians()),
            case!(|a: T| a.min(T::NAN).max(T::NEG_INFINITY)),
            case!(|a: T| a * -0.0),
            case!(|a: T| a + T::MIN_POSITIVE / 8.0),
            case!(|a: T| a * 0.1 - T::MAX),
            case!(|a: T| a as u8),
            case!(|a: T| a as i8),
            case!(|a: T| a as u16),
            case!(|a: T| a as i16),
            case!(|a: T| a as u32),
            case!(|a: T| a as i32),
            case!(|a: T| a as u64),
            case!(|a: T| a as i64),
            case!(|a: T| a as f32),
            case!(|a: T| a as f64),
            case!(|a: T| a.powi(3), within Bound::Ulps(2)),
            case!(|a: T, b: i8| a.powi(b as i32), within Bound::Ulps(2)),
            case!(|a: T| a.exp(), within FUNCTION),
            case!(|a: T| a.exp2(), within FUNCTION),
            case!(|a: T| a.exp_m1(), within FUNCTION),
            case!(|a: T| a.ln(), within FUNCTION),
            case!(|a: T| a.ln_1p(), within FUNCTION),
            case!(|a: T| a.log2(), within FUNCTION),
            case!(|a: T| a.log10(), within FUNCTION),
            case!(|a: T| a.log(3.0), within FUNCTION),
            case!(|a: T| a.cbrt(), within FUNCTION),
            case!(|a: T| a.sin(), within FUNCTION),
            case!(|a: T| a.sin_cos().1, within FUNCTION),
            case!(|a: T| a.tan(), within FUNCTION),
            case!(|a: T| a.asin(), within FUNCTION),
            case!(|a: T| a.acos(), within FUNCTION),
            case!(|a: T| a.atan(), within FUNCTION),
            case!(|a: T| a.sinh(), within FUNCTION),
            case!(|a: T| a.cosh(), within FUNCTION),
            case!(|a: T| a.tanh(), within FUNCTION),
            case!(|a: T| a.erf(), plain: via(a, libm::erf), within FUNCTION),
            case!(|a: T, b: T| a.powf(b), within FUNCTION),
            case!(|a: T, b: T| a.atan2(b), within FUNCTION),
            case!(|a: T, b: T| a.hypot(b), within FUNCTION),
        ]
    };
}

macro_rules! half {
    () => {
        [
            case!(|a: T, b: T| a.mul_add(a, b), plain: fused(a, a, b)),
            case!(|a: T| a.exp(), plain: via(a, f64::exp), within Bound::Ulps(1)),
            case!(|a: T| a.tanh(), plain: via(a, f64::tanh), within Bound::Ulps(1)),
        ]
    };
}

/// A product of 16-bit floats is exact in `f64`, so an addend too small to show can only break a tie.
fn fused<T: Float>(a: T, b: T, c: T) -> T {
    let (product, addend) = (a.to_f64() * b.to_f64(), c.to_f64());
    let sum = product + addend;
    T::from_f64(match addend {
        _ if sum != product || addend == 0.0 || !sum.is_finite() => sum,
        ..0.0 => sum.next_down(),
        _ => sum.next_up(),
    })
}

const FUNCTION: Bound = Bound::Ulps(5);

macro_rules! floats {
    ($($module:ident: $ty:ty, $more:ident;)*) => {$(
        mod $module {
            use super::*;

            type T = $ty;

            #[allow(clippy::unnecessary_cast, clippy::neg_cmp_op_on_partial_ord, reason = "these are under test")]
            fn cases(_: DType) -> Vec<Case> {
                arithmetic!().into_iter().chain($more!()).collect()
            }

            #[test]
            fn agrees_with_rust() {
                Table(cases, T::DTYPE).check();
            }

            #[test]
            fn compiles() {
                Table(cases, T::DTYPE).compile();
            }
        }
    )*};
}

floats! {
    of_f16: f16, half;
    of_bf16: bf16, half;
    of_f32: f32, primitive;
    of_f64: f64, primitive;
}

#[test]
fn approximations_keep_their_bounds() {
    const fn within(relative: i32, absolute: i32) -> Bound {
        let [relative, absolute] = [(1023 + relative as i64) << 52, (1023 + absolute as i64) << 52];
        Bound::Within { relative: f64::from_bits(relative as u64), absolute: f64::from_bits(absolute as u64) }
    }
    const PI: f32 = std::f32::consts::PI;
    let table = Table(
        |_| {
            vec![
                case!(|a: f32| a.exp2_approx(), plain: a.exp2(), if !(127.99..128.0).contains(&a), within within(-21, -126)),
                case!(|a: f32| a.log2_approx(), plain: a.log2(), if !a.is_subnormal(), within within(-21, -21)),
                case!(|a: f32| a.recip_approx(), plain: a.recip(), if !a.is_subnormal(), within within(-21, -126)),
                case!(|a: f32| a.sqrt_approx(), plain: a.sqrt(), if !a.is_subnormal(), within within(-21, -126)),
                case!(|a: f32| a.rsqrt_approx(), plain: a.sqrt().recip(), if !a.is_subnormal(), within within(-21, -126)),
                case!(|a: f32| a.sin_approx(), plain: a.sin(), if a.abs() <= PI, within within(-126, -20)),
                case!(|a: f32| a.cos_approx(), plain: a.cos(), if a.abs() <= PI, within within(-126, -20)),
                case!(|a: f32| a.tanh_approx(), plain: a.tanh(), within within(-10, -126)),
                case!(|a: f32| a.exp_approx(), plain: a.exp(), if a.abs() < 16.0, within within(-19, -126)),
                case!(|a: f32| a.ln_approx(), plain: a.ln(), if !a.is_subnormal(), within within(-20, -21)),
            ]
        },
        DType::F32,
    );
    table.check();
    table.compile();
}
