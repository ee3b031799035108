//! The tangent of each scalar operation's result.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::{Refusal, Tangent, tangent_type, widened};
use crate::ir::{Approximate, DType, Math, Scalar};
use crate::lang::{Real, Val};
use crate::trace::{self, Node};

/// Some operand's tangent is not zero.
pub(super) fn tangent(op: Scalar, result: Node, operands: &[(Node, Tangent)]) -> Tangent {
    let (ty, (first, of_first)) = (result.ty(), operands[0]);
    let has_bits = operands.iter().any(|(_, tangent)| matches!(tangent, Tangent::Bits(_)));
    match (op, of_first) {
        _ if ty == DType::Bool => Tangent::Zero,
        (Scalar::Cast, Tangent::Value(_)) if !ty.is_float() => Tangent::Zero,
        (Scalar::Cast, Tangent::Value(tangent)) => Tangent::Value(widened(tangent, ty)),
        (Scalar::Bitcast, Tangent::Value(tangent)) if !ty.is_float() => Tangent::Bits(Some([first, tangent])),
        _ if !ty.is_float() => of_bits(op, ty, operands),
        (Scalar::Bitcast, Tangent::Bits(Some([float, tangent]))) if float.ty() == ty => {
            // As floats, the two zeros would be equal.
            let own_bits = trace::pure(Scalar::Bitcast, first.ty(), &[float]);
            let is_same = trace::pure(Scalar::Eq, DType::Bool, &[own_bits, first]);
            let negated = trace::pure(Scalar::Neg, tangent.ty(), &[tangent]);
            Tangent::Value(trace::pure(Scalar::Select, tangent.ty(), &[is_same, tangent, negated]))
        }
        _ if has_bits || op == Scalar::Bitcast => Refusal::FloatOfBits.fail(),
        (Scalar::Select, _) => {
            let [yes, no] = [1, 2].map(|arm| operands[arm].1.or_zero(ty));
            Tangent::new(trace::pure(Scalar::Select, tangent_type(ty), &[first, yes, no]))
        }
        _ if ty == DType::F64 => of_arithmetic::<f64>(op, result, operands),
        _ => of_arithmetic::<f32>(op, result, operands),
    }
}

/// Follows a float through the changes of its sign bit.
fn of_bits(op: Scalar, ty: DType, operands: &[(Node, Tangent)]) -> Tangent {
    let sign = 1u64 << (ty.bits() - 1);
    let ([(_, Tangent::Bits(Some(float))), (other, Tangent::Zero)]
    | [(other, Tangent::Zero), (_, Tangent::Bits(Some(float)))]) = *operands
    else {
        return Tangent::Bits(None);
    };
    let is_sign_or_zero = other.facts().divisor.is_multiple_of(sign);
    match op {
        Scalar::And if is_sign_or_zero => Tangent::Zero,
        Scalar::And if other.as_constant() == Some(sign - 1) => Tangent::Bits(Some(float)),
        Scalar::Rem if other.as_constant() == Some(sign) => Tangent::Bits(Some(float)),
        Scalar::Or | Scalar::Xor | Scalar::Add if is_sign_or_zero => Tangent::Bits(Some(float)),
        _ => Tangent::Bits(None),
    }
}

fn of_arithmetic<T: Real>(op: Scalar, result: Node, operands: &[(Node, Tangent)]) -> Tangent {
    let wide = |node: Node| Val::<T>::from_node(widened(node, T::DTYPE));
    let zero = Val::from(T::default());
    let [x, y] = [0, 1].map(|number| operands.get(number).map_or(zero, |&(node, _)| wide(node)));
    let term = |(&(operand, tangent), partial): (&(Node, Tangent), Val<T>)| {
        let Tangent::Value(tangent) = tangent else { return None };
        let (tangent, is_one) = (wide(tangent), |factor: Val<T>| factor.node() == Val::from(T::from_f64(1.0)).node());
        Some(match op {
            _ if is_one(tangent) => partial,
            _ if is_one(partial) => tangent,
            Scalar::Min | Scalar::Max => partial.eq(zero).select(zero, tangent),
            // What stands still does not move its logarithm or its root, however steep those are there.
            Scalar::Math(Math::Ln | Math::Ln1p | Math::Log2 | Math::Log10) | Scalar::Approximate(Approximate::Log2) => {
                zero_for_nan(tangent.eq(zero), tangent * partial)
            }
            // Nor does an overflow move a function that has levelled off, as the quotient of a sigmoid has.
            Scalar::Div | Scalar::Math(_) | Scalar::Approximate(_) => {
                let is_huge = (wide(operand) * wide(operand)).is_infinite();
                let is_level = is_huge & partial.eq(zero) & wide(result).is_finite();
                zero_for_nan(tangent.eq(zero) | is_level, tangent * partial)
            }
            _ => tangent * partial,
        })
    };
    let terms = operands.iter().zip(partials(op, x, y, wide(result))).filter_map(term);
    terms.reduce(|sum, term| sum + term).map_or(Tangent::Zero, |sum| Tangent::new(sum.node()))
}

/// `value`, or zero if it is NaN where `condition` holds. To choose by the condition alone would give the same number, but lose
/// its own derivative.
fn zero_for_nan<T: Real>(condition: Val<bool>, value: Val<T>) -> Val<T> {
    (condition & value.is_nan()).select(Val::from(T::default()), value)
}

/// The derivatives of the result `r` by the operands, of which `x` and `y` are the first two. Any that are left out are zero.
fn partials<T: Real>(op: Scalar, x: Val<T>, y: Val<T>, r: Val<T>) -> Vec<Val<T>> {
    let number = |value: f64| Val::from(T::from_f64(value));
    let (zero, one) = (number(0.0), number(1.0));
    match op {
        Scalar::Add => vec![one, one],
        Scalar::Sub => vec![one, -one],
        Scalar::Mul | Scalar::MulAdd => vec![y, x, one],
        Scalar::Div => vec![y.recip(), -r / y],
        Scalar::Rem => vec![one, ((r - x) / y).round()],
        Scalar::Neg => vec![-one],
        Scalar::Abs => vec![x.eq(zero).select(zero, x.signum())],
        Scalar::Min | Scalar::Max => vec![r.eq(x).select(one, zero), r.eq(x).select(zero, one)],
        Scalar::Math(function) => match function {
            Math::Floor | Math::Ceil | Math::Trunc | Math::Round | Math::RoundTiesEven => vec![],
            Math::Sqrt => vec![number(0.5) / r],
            Math::Cbrt => vec![(number(3.0) * r * r).recip()],
            Math::Exp => vec![r],
            Math::Exp2 => vec![r * number(LN_2)],
            Math::ExpM1 => vec![x.exp()],
            Math::Ln => vec![x.recip()],
            Math::Log2 => vec![number(1.0 / LN_2) / x],
            Math::Log10 => vec![number(1.0 / LN_10) / x],
            Math::Ln1p => vec![(x + one).recip()],
            Math::Sin => vec![x.cos()],
            Math::Cos => vec![-x.sin()],
            Math::Tan => vec![r.mul_add(r, one)],
            Math::Asin => vec![x.mul_add(-x, one).sqrt().recip()],
            Math::Acos => vec![-x.mul_add(-x, one).sqrt().recip()],
            Math::Atan => vec![x.mul_add(x, one).recip()],
            Math::Sinh => vec![x.cosh()],
            Math::Cosh => vec![x.sinh()],
            Math::Tanh => vec![r.mul_add(-r, one)],
            Math::Erf => vec![(-x * x).exp() * number(FRAC_2_SQRT_PI)],
            Math::Pow => vec![zero_for_nan(y.eq(zero), y * x.powf(y - one)), zero_for_nan(r.eq(zero), r * x.ln())],
            Math::Atan2 => [y, -x].map(|other| other / x.hypot(y) / x.hypot(y)).into(),
            Math::Hypot => [x, y].map(|own| zero_for_nan(r.eq(zero), own / r)).into(),
        },
        Scalar::Approximate(function) => vec![match function {
            Approximate::Exp2 => r * number(LN_2),
            Approximate::Log2 => x.recip_approx() * number(1.0 / LN_2),
            Approximate::Rcp => -r * r,
            Approximate::Sqrt => x.rsqrt_approx() * number(0.5),
            Approximate::Rsqrt => r * r * r * number(-0.5),
            Approximate::Sin => x.cos_approx(),
            Approximate::Cos => -x.sin_approx(),
            Approximate::Tanh => r.mul_add(-r, one),
        }],
        _ => unreachable!("{op:?} is no arithmetic of floats"),
    }
}
