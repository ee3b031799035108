//! The one meaning of every [`Scalar`] operation, shared by folding, the host at launch and the emulator.

use super::{Approximate, DType, Math, Scalar, integer_of, raw_of};

/// Applies `op` to the operands' bits. `ty` is the result's type and `operand_ty` the first operand's.
#[inline]
pub fn eval(op: Scalar, ty: DType, operand_ty: DType, operands: &[u64]) -> u64 {
    let a = operands[0];
    match op {
        Scalar::Select => operands[if a != 0 { 1 } else { 2 }],
        Scalar::Cast => cast(ty, operand_ty, a),
        Scalar::Bitcast => field(ty, a),
        Scalar::Extract(index) => field(ty, a >> (u32::from(index) * ty.bits())),
        Scalar::Pack => operands.iter().zip(0..).fold(0, |word, (part, at)| word | part << (at * operand_ty.bits())),
        Scalar::CastPair(to) => cast(to, DType::F32, a) | cast(to, DType::F32, operands[1]) << to.bits(),
        Scalar::WidenPair => {
            cast(DType::F16, DType::E4M3, a & 0xff) | cast(DType::F16, DType::E4M3, a >> 8 & 0xff) << 16
        }
        Scalar::Paired(op, half) => paired(op.scalar(), half, operands),
        Scalar::Math(function) => ty.encode(math(function, ty.decode(a), ty.decode(operands[operands.len() - 1]))),
        Scalar::Approximate(function) => approximate(function, f32::from_bits(a as u32)).to_bits().into(),
        Scalar::Not if ty == DType::Bool => a ^ 1,
        _ if operand_ty.is_float() => float(op, operand_ty, operands),
        _ => integer(op, operand_ty, a, operands[operands.len() - 1]),
    }
}

/// Whether [`eval`] gives a value for any `count` operands of these types. It may panic where this is false.
pub fn is_defined(op: Scalar, ty: DType, operand_ty: DType, count: usize) -> bool {
    use Scalar::*;
    match op {
        _ if count == 0 => false,
        Select => count == 3,
        MulAdd => count == 3 && operand_ty.is_float(),
        Extract(index) => u32::from(index) * ty.bits() < 64,
        Pack => count <= (64 / operand_ty.bits()) as usize,
        CastPair(to) => count == 2 && to.bits() <= 32,
        Paired(_, half) => half.bits() == 16 && half.is_float(),
        Cast | Bitcast | WidenPair | Math(_) | Approximate(_) => true,
        Add | Sub | Mul | Div | Rem | Neg | Abs | Min | Max | Eq | Ne | Lt | Le => true,
        MulHigh | And | Or | Xor | Not | Shl | Shr | CountOnes | LeadingZeros | ReverseBits => !operand_ty.is_float(),
    }
}

/// The value of type `ty` in the low bits of `word`.
#[inline]
fn field(ty: DType, word: u64) -> u64 {
    if ty == DType::Bool { u64::from(word as u8 != 0) } else { raw_of(ty, word.into()) }
}

#[inline]
fn integer(op: Scalar, ty: DType, a: u64, b: u64) -> u64 {
    let bits = ty.bits();
    let (x, y) = (integer_of(ty, a), integer_of(ty, b));
    let count = b as u32 & (bits - 1);
    let unwrapped = match op {
        Scalar::Add => a.wrapping_add(b),
        Scalar::Sub => a.wrapping_sub(b),
        Scalar::Mul => a.wrapping_mul(b),
        Scalar::Div | Scalar::Rem if y == 0 => 0,
        Scalar::Div if ty.is_signed() => (x as i64).wrapping_div(y as i64) as u64,
        Scalar::Rem if ty.is_signed() => (x as i64).wrapping_rem(y as i64) as u64,
        Scalar::Div => a / b,
        Scalar::Rem => a % b,
        Scalar::MulHigh => (x.wrapping_mul(y) >> bits) as u64,
        Scalar::Neg => a.wrapping_neg(),
        Scalar::Abs => x.unsigned_abs() as u64,
        Scalar::Min => x.min(y) as u64,
        Scalar::Max => x.max(y) as u64,
        Scalar::And => a & b,
        Scalar::Or => a | b,
        Scalar::Xor => a ^ b,
        Scalar::Not => !a,
        Scalar::Shl => a << count,
        Scalar::Shr => (x >> count) as u64,
        Scalar::ReverseBits => a.reverse_bits() >> (64 - bits),
        Scalar::CountOnes => return a.count_ones().into(),
        Scalar::LeadingZeros => return a.leading_zeros().saturating_sub(64 - bits).into(),
        Scalar::Eq => return (a == b).into(),
        Scalar::Ne => return (a != b).into(),
        Scalar::Lt => return (x < y).into(),
        Scalar::Le => return (x <= y).into(),
        _ => unreachable!("{op:?} is not defined on {ty}"),
    };
    raw_of(ty, unwrapped.into())
}

/// An `f64` has more than twice the digits of the narrower types, so one operation in it and a second rounding give
/// the correctly rounded result.
#[inline]
fn float(op: Scalar, ty: DType, operands: &[u64]) -> u64 {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let (x, y) = (ty.decode(a), ty.decode(b));
    let sign = 1 << (ty.bits() - 1);
    match op {
        Scalar::Add => ty.encode(x + y),
        Scalar::Sub => ty.encode(x - y),
        Scalar::Mul => ty.encode(x * y),
        Scalar::Div => ty.encode(x / y),
        Scalar::Rem => ty.encode(x % y),
        Scalar::MulAdd if ty == DType::F64 => x.mul_add(y, ty.decode(operands[2])).to_bits(),
        Scalar::MulAdd => ty.encode(sum_rounded_to_odd(x * y, ty.decode(operands[2]))),
        Scalar::Neg => a ^ sign,
        Scalar::Abs => a & !sign,
        Scalar::Min if x == y => a | b,
        Scalar::Max if x == y => a & b,
        Scalar::Min if x < y || y.is_nan() => a,
        Scalar::Max if x > y || y.is_nan() => a,
        Scalar::Min | Scalar::Max => b,
        Scalar::Eq => (x == y).into(),
        Scalar::Ne => (x != y).into(),
        Scalar::Lt => (x < y).into(),
        Scalar::Le => (x <= y).into(),
        _ => unreachable!("{op:?} is not defined on {ty}"),
    }
}

#[inline]
fn paired(op: Scalar, ty: DType, words: &[u64]) -> u64 {
    let half = |shift: u32| float(op, ty, &[0, 1, 2].map(|n| words[n.min(words.len() - 1)] >> shift & 0xFFFF)) << shift;
    half(0) | half(16)
}

/// An inexact sum gets an odd last digit, so that rounding it to a narrower type cannot mistake it for a tie.
#[inline]
fn sum_rounded_to_odd(x: f64, y: f64) -> f64 {
    let sum = x + y;
    let y_part = sum - x;
    let lost = (x - (sum - y_part)) + (y - y_part);
    match lost {
        _ if sum.to_bits() & 1 == 1 => sum,
        _ if lost > 0.0 => sum.next_up(),
        _ if lost < 0.0 => sum.next_down(),
        _ => sum,
    }
}

#[inline]
fn cast(to: DType, from: DType, raw: u64) -> u64 {
    if to == from {
        return raw;
    }
    if from.is_float() {
        return to.encode(from.decode(raw));
    }
    let value = integer_of(from, raw);
    if !to.is_float() {
        return raw_of(to, value);
    }
    let mut magnitude = value.unsigned_abs() as u64;
    if to != DType::F64 && magnitude >> 53 != 0 {
        // Fold the digits that an `f64` lacks into one that it keeps, so that only `encode` rounds.
        magnitude = magnitude & !0x7FF | u64::from(magnitude & 0x7FF != 0) << 11;
    }
    to.encode(if value < 0 { -(magnitude as f64) } else { magnitude as f64 })
}

fn math(function: Math, x: f64, y: f64) -> f64 {
    match function {
        Math::Sqrt => x.sqrt(),
        Math::Floor => x.floor(),
        Math::Ceil => x.ceil(),
        Math::Trunc => x.trunc(),
        Math::Round => x.round(),
        Math::RoundTiesEven => x.round_ties_even(),
        Math::Exp => x.exp(),
        Math::Exp2 => x.exp2(),
        Math::Ln => x.ln(),
        Math::Log2 => x.log2(),
        Math::Sin => x.sin(),
        Math::Cos => x.cos(),
        Math::Tanh => x.tanh(),
        Math::Erf => libm::erf(x),
        Math::ExpM1 => x.exp_m1(),
        Math::Ln1p => x.ln_1p(),
        Math::Log10 => x.log10(),
        Math::Cbrt => x.cbrt(),
        Math::Tan => x.tan(),
        Math::Asin => x.asin(),
        Math::Acos => x.acos(),
        Math::Atan => x.atan(),
        Math::Sinh => x.sinh(),
        Math::Cosh => x.cosh(),
        Math::Pow => x.powf(y),
        Math::Atan2 => x.atan2(y),
        Math::Hypot => x.hypot(y),
    }
}

#[inline]
fn approximate(function: Approximate, operand: f32) -> f32 {
    let flush = |value: f32| if value.is_subnormal() { 0.0_f32.copysign(value) } else { value };
    let x = flush(operand);
    flush(match function {
        Approximate::Exp2 => x.exp2(),
        Approximate::Log2 => x.log2(),
        Approximate::Rcp => x.recip(),
        Approximate::Sqrt => x.sqrt(),
        Approximate::Rsqrt => f64::from(x).sqrt().recip() as f32,
        Approximate::Sin => x.sin(),
        Approximate::Cos => x.cos(),
        // `tanh.approx` has no form that flushes.
        Approximate::Tanh => return operand.tanh(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Paired;

    #[test]
    fn a_divisor_that_is_zero_in_its_type_gives_zero() {
        for op in [Scalar::Div, Scalar::Rem] {
            assert_eq!(eval(op, DType::I32, DType::I32, &[7, 1 << 32]), 0);
        }
    }

    /// A stored plan may pair any operation with any types, and pass it values that are wider than those.
    #[test]
    fn a_defined_operation_has_a_value_for_any_bits() {
        use Scalar::*;
        let plain = [Add, Sub, Mul, Div, Rem, MulHigh, MulAdd, Neg, Abs, Min, Max, And, Or, Xor, Not, Shl, Shr];
        let bitwise = [CountOnes, LeadingZeros, ReverseBits, Eq, Ne, Lt, Le, Select, Cast, Bitcast, Pack, Extract(7)];
        let bits = [0, 1 << 32, 1 << 63, u64::MAX];
        for (&ty, &other) in DType::ALL.iter().flat_map(|ty| DType::ALL.iter().map(move |other| (ty, other))) {
            let typed = [CastPair(other), Paired(self::Paired::MulAdd, other)];
            let functions = [Math(self::Math::Pow), Approximate(self::Approximate::Rcp)];
            for op in plain.into_iter().chain(bitwise).chain(typed).chain(functions) {
                for count in [0, 1, 2, 3, 11].into_iter().filter(|&count| is_defined(op, ty, other, count)) {
                    for (first, rest) in bits.into_iter().flat_map(|first| bits.map(|rest| (first, rest))) {
                        let mut operands = [rest; 11];
                        operands[0] = first;
                        eval(op, ty, other, &operands[..count]);
                    }
                }
            }
        }
    }
}
