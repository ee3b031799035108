//! The range and divisor of an operation's result, from those of its operands.

use super::{Values, gcd, is_counted, is_unsigned};
use crate::ir::{DType, Def, Facts, Scalar, ValueId};

impl Values {
    pub(super) fn facts_of(&self, op: Scalar, ty: DType, operands: &[ValueId]) -> Facts {
        if !is_counted(ty) || !is_counted(self[operands[0]].ty) {
            return Facts::of_type(ty);
        }
        match self.unwrapped_facts(op, ty, operands) {
            Some(facts) if facts.fits(ty) => tightened(facts),
            // Wrapping subtracts a power of two, so only powers of two still divide.
            Some(facts) => {
                let divisor = 1 << facts.divisor.trailing_zeros().min(ty.bits() - 1);
                tightened(Facts { divisor, ..Facts::of_type(ty) })
            }
            None => Facts::of_type(ty),
        }
    }

    /// Whether the operation gives the mathematical result for all the values that its operands can take.
    pub(super) fn never_wraps(&self, op: Scalar, operands: &[ValueId]) -> bool {
        let ty = self[operands[0]].ty;
        self.unwrapped_facts(op, ty, operands).is_some_and(|facts| facts.fits(ty))
    }

    fn unwrapped_facts(&self, op: Scalar, ty: DType, operands: &[ValueId]) -> Option<Facts> {
        let a = self[operands[0]].facts;
        let b = operands.get(1).map_or(a, |&id| self[id].facts);
        let common = gcd(a.divisor, b.divisor);
        let facts = |min, max, divisor| Some(Facts { min, max, divisor });
        let decided = |always: bool, never: bool| facts(always.into(), (!never).into(), 1);
        let shift = || self.raw(operands[1]).map(|count| count as u32 % ty.bits());
        let naturals = a.min >= 0 && b.min >= 0;
        match op {
            Scalar::Add => facts(a.min + b.min, a.max + b.max, common),
            Scalar::Sub if self.is_at_most(operands[1], operands[0]) => {
                facts((a.min - b.max).max(0), a.max - b.min, common)
            }
            Scalar::Sub => facts(a.min - b.max, a.max - b.min, common),
            Scalar::Mul => Some(product(a, b)),
            Scalar::Shl => Some(product(a, Facts::exactly(1 << shift()?))),
            Scalar::Shr if naturals => Some(quotient(a, shift().map_or(Facts::between(1, 1 << 64), power_of_two))),
            Scalar::Div if naturals => Some(quotient(a, b)),
            Scalar::Rem if naturals => facts(0, a.max.min(b.max - 1).max(0), common),
            Scalar::Min => facts(a.min.min(b.min), a.max.min(b.max), common),
            Scalar::Max => facts(a.min.max(b.min), a.max.max(b.max), common),
            Scalar::And if a.min >= 0 || b.min >= 0 => {
                let max = [a, b].iter().filter(|side| side.min >= 0).map(|side| side.max).min()?;
                facts(0, max, 1 << a.divisor.trailing_zeros().max(b.divisor.trailing_zeros()).min(63))
            }
            Scalar::Or | Scalar::Xor if naturals => {
                let all_bits = (a.max.max(b.max) as u128 + 1).next_power_of_two() as i128 - 1;
                facts(0, all_bits.min(a.max + b.max), 1 << common.trailing_zeros().min(63))
            }
            Scalar::CountOnes | Scalar::LeadingZeros => facts(0, self[operands[0]].ty.bits().into(), 1),
            Scalar::Cast => Some(a),
            Scalar::Select => {
                let c = self[operands[2]].facts;
                facts(b.min.min(c.min), b.max.max(c.max), gcd(b.divisor, c.divisor))
            }
            Scalar::Lt => decided(self.is_below(operands[0], operands[1]), self.is_at_most(operands[1], operands[0])),
            Scalar::Le => decided(self.is_at_most(operands[0], operands[1]), self.is_below(operands[1], operands[0])),
            Scalar::Eq => decided(operands[0] == operands[1], a.max < b.min || b.max < a.min),
            Scalar::Ne => decided(a.max < b.min || b.max < a.min, operands[0] == operands[1]),
            _ => None,
        }
    }

    /// Whether the `Bool` `goal` holds wherever `known` does: `t < n` follows from `n == 128` if `t` is below 128.
    pub(crate) fn implies(&self, known: ValueId, goal: ValueId) -> bool {
        let Some([a, b]) = self.operands_of(goal, Scalar::Lt).filter(|&[a, _]| is_counted(self[a].ty)) else {
            return known == goal;
        };
        let encloses = |x, y| self[x].ty == self[a].ty && self.is_at_most(a, x) && self.is_at_most(y, b);
        let encloses_strictly = |x, y| encloses(x, y) && (self.is_below(a, x) || self.is_below(y, b));
        match &self[known].def {
            Def::Pure(Scalar::Lt, pair) => encloses(pair[0], pair[1]),
            Def::Pure(Scalar::Le, pair) => encloses_strictly(pair[0], pair[1]),
            Def::Pure(Scalar::Eq, pair) => encloses_strictly(pair[0], pair[1]) || encloses_strictly(pair[1], pair[0]),
            _ => false,
        }
    }

    pub(super) fn is_at_most(&self, a: ValueId, b: ValueId) -> bool {
        let has = |id, op, operand| self.operands_of::<2>(id, op).is_some_and(|pair| pair.contains(&operand));
        let is_rounded_down = self.by_constant(a, Scalar::Mul).is_some_and(|(quotient, factor)| {
            is_unsigned(self[a].ty) && self.by_constant(quotient, Scalar::Div) == Some((b, factor))
        });
        let is_in_range = self[a].facts.max <= self[b].facts.min;
        a == b || is_in_range || is_rounded_down || has(a, Scalar::Min, b) || has(b, Scalar::Max, a)
    }

    fn is_below(&self, a: ValueId, b: ValueId) -> bool {
        let is_remainder = self.operands_of(a, Scalar::Rem).is_some_and(|[_, divisor]| divisor == b);
        self[a].facts.max < self[b].facts.min || is_remainder && self[b].facts.min > 0
    }
}

fn power_of_two(exponent: u32) -> Facts {
    Facts::exactly(1 << exponent)
}

fn product(a: Facts, b: Facts) -> Facts {
    let corners = [(a.min, b.min), (a.min, b.max), (a.max, b.min), (a.max, b.max)].map(|(x, y)| x.saturating_mul(y));
    let twos = || 1 << (a.divisor.trailing_zeros() + b.divisor.trailing_zeros()).min(63);
    Facts {
        min: corners.into_iter().fold(i128::MAX, i128::min),
        max: corners.into_iter().fold(i128::MIN, i128::max),
        divisor: a.divisor.checked_mul(b.divisor).unwrap_or_else(twos),
    }
}

/// Of natural numbers, where dividing by zero gives zero.
fn quotient(a: Facts, b: Facts) -> Facts {
    let is_exact = b.min == b.max && b.min > 0 && a.divisor.is_multiple_of(b.divisor);
    Facts {
        min: if b.min > 0 { a.min / b.max } else { 0 },
        max: a.max / b.min.max(1),
        divisor: if is_exact { a.divisor / b.divisor } else { 1 },
    }
}

/// Moves the bounds in to multiples of the divisor.
fn tightened(facts: Facts) -> Facts {
    let step = i128::from(facts.divisor.max(1));
    Facts { min: facts.min + (-facts.min).rem_euclid(step), max: facts.max - facts.max.rem_euclid(step), ..facts }
}
