//! Simplifies unsigned index arithmetic, the kind that evaluating a layout makes.
//!
//! Sums keep their constant outermost, where it can become an instruction's displacement. Division and remainder look
//! into a sum of products only as far as it provably does not wrap.

use smallvec::SmallVec;

use super::{Values, gcd};
use crate::ir::{DType, Scalar, ValueId};

/// Bounds the work of one rewrite, so that tracing stays linear.
const MAX_SUM_DEPTH: u32 = 8;

/// `factor * value`, or the constant `factor`.
#[derive(Clone, Copy)]
struct Term {
    value: Option<ValueId>,
    factor: u64,
}

type Sum = SmallVec<[Term; 8]>;

impl Values {
    pub(super) fn simplify_index(&mut self, op: Scalar, a: ValueId, b: ValueId) -> Option<ValueId> {
        match (op, self.raw(b)) {
            (Scalar::Add, _) => self.simplify_sum(a, b),
            (Scalar::Sub, _) => self.simplify_difference(a, b),
            (Scalar::Mul, Some(factor)) => self.simplify_product(a, factor),
            (Scalar::Div, Some(divisor @ 2..)) => self.simplify_quotient(a, divisor),
            (Scalar::Rem, Some(divisor @ 1..)) => self.simplify_remainder(a, divisor),
            (Scalar::And, Some(mask)) if mask.wrapping_add(1).is_power_of_two() => self.simplify_remainder(a, mask + 1),
            _ => None,
        }
    }

    fn simplify_sum(&mut self, a: ValueId, b: ValueId) -> Option<ValueId> {
        if let Some((x, constant)) = self.by_constant(a, Scalar::Add) {
            if let Some(more) = self.raw(b) {
                return Some(self.with_constant(Scalar::Add, x, constant.wrapping_add(more)));
            }
            let rest = self.binary(Scalar::Add, x, b);
            return Some(self.with_constant(Scalar::Add, rest, constant));
        }
        if let Some((y, constant)) = self.by_constant(b, Scalar::Add) {
            let rest = self.binary(Scalar::Add, a, y);
            return Some(self.with_constant(Scalar::Add, rest, constant));
        }
        // x / d * d + x % d
        [(a, b), (b, a)].into_iter().find_map(|(high, low)| {
            let (x, divisor) = self.by_constant(low, Scalar::Rem)?;
            let (quotient, factor) = self.by_constant(high, Scalar::Mul)?;
            (divisor != 0 && factor == divisor && self.by_constant(quotient, Scalar::Div)? == (x, divisor)).then_some(x)
        })
    }

    fn simplify_difference(&mut self, a: ValueId, b: ValueId) -> Option<ValueId> {
        let [x, y] = self.operands_of(a, Scalar::Add)?;
        match (self.raw(y), self.raw(b)) {
            (Some(added), Some(taken)) if added >= taken => Some(self.with_constant(Scalar::Add, x, added - taken)),
            _ if x == b => Some(y),
            _ => (y == b).then_some(x),
        }
    }

    fn simplify_product(&mut self, a: ValueId, factor: u64) -> Option<ValueId> {
        if let Some((x, inner)) = self.by_constant(a, Scalar::Mul) {
            return Some(self.with_constant(Scalar::Mul, x, inner.wrapping_mul(factor)));
        }
        let (x, constant) = self.by_constant(a, Scalar::Add)?;
        let scaled = self.with_constant(Scalar::Mul, x, factor);
        Some(self.with_constant(Scalar::Add, scaled, constant.wrapping_mul(factor)))
    }

    fn simplify_quotient(&mut self, a: ValueId, divisor: u64) -> Option<ValueId> {
        let ty = self[a].ty;
        if let Some((x, inner)) = self.by_constant(a, Scalar::Div) {
            let both = inner.checked_mul(divisor).filter(|&both| u128::from(both) >> ty.bits() == 0)?;
            return Some(self.with_constant(Scalar::Div, x, both));
        }
        let sum = self.sum_of(a);
        if let Some((whole, rest)) = split_multiples(&sum, divisor) {
            let (whole, rest) = (self.total(ty, &whole), self.total(ty, &rest));
            let carried = self.with_constant(Scalar::Div, rest, divisor);
            return Some(self.binary(Scalar::Add, whole, carried));
        }
        let (unit, units, _) = self.split_digits(&sum, divisor)?;
        let units = self.total(ty, &units);
        Some(self.with_constant(Scalar::Div, units, divisor / unit))
    }

    fn simplify_remainder(&mut self, a: ValueId, divisor: u64) -> Option<ValueId> {
        let (ty, facts) = (self[a].ty, self[a].facts);
        if facts.max < divisor.into() {
            return Some(a);
        }
        if facts.divisor.is_multiple_of(divisor) {
            return Some(self.integer(ty, 0));
        }
        if let Some((x, inner)) = self.by_constant(a, Scalar::Rem)
            && inner.is_multiple_of(divisor)
        {
            return Some(self.with_constant(Scalar::Rem, x, divisor));
        }
        let sum = self.sum_of(a);
        if let Some((_, rest)) = split_multiples(&sum, divisor) {
            let rest = self.total(ty, &rest);
            return Some(self.with_constant(Scalar::Rem, rest, divisor));
        }
        let (unit, units, fraction) = self.split_digits(&sum, divisor)?;
        let (units, fraction) = (self.total(ty, &units), self.total(ty, &fraction));
        let digit = self.with_constant(Scalar::Rem, units, divisor / unit);
        let scaled = self.with_constant(Scalar::Mul, digit, unit);
        Some(self.binary(Scalar::Add, scaled, fraction))
    }

    /// Writes `sum` as `unit * units + fraction`, where `unit` divides `divisor` and the fraction stays below `unit`.
    fn split_digits(&self, sum: &Sum, divisor: u64) -> Option<(u64, Sum, Sum)> {
        let units = sum.iter().filter(|term| term.value.is_some()).map(|term| gcd(term.factor, divisor));
        units.filter(|&unit| unit > 1).find_map(|unit| {
            let (units, fraction) = split_multiples(sum, unit)?;
            let most = |term: &Term| i128::from(term.factor) * term.value.map_or(1, |value| self[value].facts.max);
            (fraction.iter().map(most).sum::<i128>() < unit.into()).then_some((unit, units, fraction))
        })
    }

    fn sum_of(&self, id: ValueId) -> Sum {
        let mut sum = Sum::new();
        self.collect_terms(id, 1, MAX_SUM_DEPTH, &mut sum);
        sum
    }

    fn collect_terms(&self, id: ValueId, factor: u64, depth: u32, sum: &mut Sum) {
        let exact = |op| self.operands_of::<2>(id, op).filter(|pair| depth > 0 && self.never_wraps(op, pair));
        if let Some(constant) = self.raw(id) {
            sum.push(Term { value: None, factor: factor * constant });
        } else if let Some(pair) = exact(Scalar::Add) {
            pair.into_iter().for_each(|operand| self.collect_terms(operand, factor, depth - 1, sum));
        } else if let Some((x, Some(inner))) = exact(Scalar::Mul).map(|[x, inner]| (x, self.raw(inner))) {
            self.collect_terms(x, factor * inner, depth - 1, sum);
        } else {
            sum.push(Term { value: Some(id), factor });
        }
    }

    fn total(&mut self, ty: DType, sum: &Sum) -> ValueId {
        sum.iter().fold(self.integer(ty, 0), |total, term| {
            let value = match term.value {
                Some(value) => self.with_constant(Scalar::Mul, value, term.factor),
                None => self.integer(ty, term.factor.into()),
            };
            self.binary(Scalar::Add, total, value)
        })
    }
}

/// Writes `sum` as `divisor * whole + rest`, unless `whole` would be empty.
fn split_multiples(sum: &Sum, divisor: u64) -> Option<(Sum, Sum)> {
    let (mut whole, mut rest) = (Sum::new(), Sum::new());
    for &term in sum {
        if term.factor.is_multiple_of(divisor) || term.value.is_none() && term.factor > divisor {
            whole.push(Term { factor: term.factor / divisor, ..term });
            rest.push(Term { factor: term.factor % divisor, ..term });
        } else {
            rest.push(term);
        }
    }
    (!whole.is_empty()).then_some((whole, rest))
}
