//! Every operator and method of the integers and of `bool`.

use super::differential::{Case, Table, case};
use warploom::layout::{DType, Element};

/// The cases of one type. `$signed` and `$unsigned` are the methods that Rust gives only to such types.
macro_rules! integers {
    ($kind:ident: $($module:ident)*) => {$(
        mod $module {
            use super::*;

            type T = core::primitive::$module;

            #[allow(unused_comparisons, clippy::unnecessary_cast, reason = "one text serves all types")]
            fn cases(_: DType) -> Vec<Case> {
                let mut cases = vec![
                    case!(|a: T, b: T| a + b, plain: a.wrapping_add(b)),
                    case!(|a: T, b: T| a - b, plain: a.wrapping_sub(b)),
                    case!(|a: T, b: T| a * b, plain: a.wrapping_mul(b)),
                    case!(|a: T, b: T| a / b, plain: a.wrapping_div(b), if b != 0),
                    case!(|a: T, b: T| a % b, plain: a.wrapping_rem(b), if b != 0),
                    case!(|a: T, b: T| a & b),
                    case!(|a: T, b: T| a | b),
                    case!(|a: T, b: T| a ^ b),
                    case!(|a: T| !a),
                    case!(|a: T, b: T| a << b, plain: a.wrapping_shl(b as u32)),
                    case!(|a: T, b: T| a >> b, plain: a.wrapping_shr(b as u32)),
                    case!(|a: T, b: T| a == b),
                    case!(|a: T, b: T| a != b),
                    case!(|a: T, b: T| a < b),
                    case!(|a: T, b: T| a <= b),
                    case!(|a: T, b: T| a > b),
                    case!(|a: T, b: T| a >= b),
                    case!(|a: T| (3 * a) % 3, plain: a.wrapping_mul(3) % 3),
                    case!(|a: T| (a ^ T::MIN) / 7 + (a & T::MAX) % 8),
                    case!(|a: T, b: T| a.min(b)),
                    case!(|a: T, b: T| a.max(b)),
                    case!(|a: T, b: T| a.clamp(3, b), if b >= 3),
                    case!(|a: T, b: T| a.midpoint(b)),
                    case!(|a: T, b: T| a.abs_diff(b)),
                    case!(|a: T, b: T| a.div_euclid(b), plain: a.wrapping_div_euclid(b), if b != 0),
                    case!(|a: T, b: T| a.rem_euclid(b), plain: a.wrapping_rem_euclid(b), if b != 0),
                    case!(|a: T, b: T| a.mul_high(b), plain: ((a as i128).wrapping_mul(b as i128) >> T::BITS) as T),
                    case!(|a: T, b: u8| a.wrapping_pow(b as u32)),
                    case!(|a: T| a.pow(5), plain: a.wrapping_pow(5)),
                    case!(|a: T| a.pow(0)),
                    case!(|a: T| a.isqrt(), if a >= 0),
                    case!(|a: T| a.ilog2(), if a > 0),
                    case!(|a: T| a.count_ones()),
                    case!(|a: T| a.count_zeros()),
                    case!(|a: T| a.leading_zeros()),
                    case!(|a: T| a.leading_ones()),
                    case!(|a: T| a.trailing_zeros()),
                    case!(|a: T| a.trailing_ones()),
                    case!(|a: T| a.reverse_bits()),
                    case!(|a: T| a.swap_bytes()),
                    case!(|a: T, b: u32| a.rotate_left(b)),
                    case!(|a: T, b: u32| a.rotate_right(b)),
                    case!(|a: T, b: u32| a.unbounded_shl(b)),
                    case!(|a: T, b: u32| a.unbounded_shr(b)),
                    case!(|a: T| a.wrapping_neg()),
                    case!(|a: T, b: T| a.wrapping_add(b).wrapping_mul(a).wrapping_sub(b).wrapping_shl(67)),
                    case!(|a: T, b: T| a.wrapping_div(b).wrapping_shr(65) ^ a.wrapping_rem(b), if b != 0),
                    case!(|a: T, b: T| a.overflowing_add(b).1),
                    case!(|a: T, b: T| a.overflowing_sub(b).1),
                    case!(|a: T, b: T| a.overflowing_mul(b).1),
                    case!(|a: T, b: T| a.checked_add(b).unwrap_or(42)),
                    case!(|a: T, b: T| a.checked_sub(b).is_some()),
                    case!(|a: T, b: T| a.checked_mul(b).unwrap(), if a.checked_mul(b).is_some()),
                    case!(|a: T, b: T| a.checked_div(b).unwrap_or(42)),
                    case!(|a: T, b: T| a.checked_rem(b).unwrap_or(42)),
                    case!(|a: T| a.checked_neg().unwrap_or(42)),
                    case!(|a: T, b: T| a.saturating_add(b)),
                    case!(|a: T, b: T| a.saturating_sub(b)),
                    case!(|a: T, b: T| a.saturating_mul(b)),
                    case!(|a: T| a as u8),
                    case!(|a: T| a as i16),
                    case!(|a: T| a as u32),
                    case!(|a: T| a as i64),
                    case!(|a: T| a as usize),
                    case!(|a: T| a as f32),
                    case!(|a: T| a as f64),
                ];
                cases.extend($kind!());
                cases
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

macro_rules! unsigned {
    () => {
        [
            case!(|a: T, b: T| a.div_ceil(b), if b != 0),
            case!(|a: T| (a / 2).div_ceil(7)),
            case!(|a: T, b: T| a.next_multiple_of(b), if a.checked_next_multiple_of(b).is_some()),
            case!(|a: T, b: T| a.is_multiple_of(b)),
            case!(|a: T| a.is_power_of_two()),
            case!(|a: T| a.next_power_of_two(), plain: a.checked_next_power_of_two().unwrap_or(0)),
            case!(|a: T| a.cast_signed()),
        ]
    };
}

macro_rules! signed {
    () => {
        [
            case!(|a: T| -a, plain: a.wrapping_neg()),
            case!(|a: T| a.abs(), plain: a.wrapping_abs()),
            case!(|a: T| a.wrapping_abs()),
            case!(|a: T| a.unsigned_abs()),
            case!(|a: T| a.checked_abs().unwrap_or(42)),
            case!(|a: T| a.saturating_abs()),
            case!(|a: T| a.saturating_neg()),
            case!(|a: T| a.signum()),
            case!(|a: T| a.is_negative()),
            case!(|a: T| a.is_positive()),
            case!(|a: T| a.cast_unsigned()),
            case!(|a: T, b: T| a.div_ceil(b), plain: div_ceil(a as i128, b as i128) as T, if b != 0),
        ]
    };
}

/// Rust's own is not stable for signed types.
fn div_ceil(a: i128, b: i128) -> i128 {
    -(-a * b.signum()).div_euclid(b.abs())
}

mod of {
    use super::*;

    integers!(unsigned: u8 u16 u32 usize);
    integers!(signed: i8 i16 i32 i64);
}

#[test]
fn bool_agrees_with_rust() {
    let table = Table(
        |_| {
            vec![
                case!(|a: bool, b: bool| a & b),
                case!(|a: bool, b: bool| a | b),
                case!(|a: bool, b: bool| a ^ b),
                case!(|a: bool, b: bool| a && !b),
                case!(|a: bool, b: bool| !a || b),
                case!(|a: bool, b: bool| a == b),
                case!(|a: bool, b: bool| a.lt(b), plain: !a & b),
                case!(|a: bool| a as i8),
                case!(|a: bool, b: i64| if a { b } else { i64::MIN }),
            ]
        },
        DType::Bool,
    );
    table.check();
    table.compile();
}
