//! Rewrites that hold for every value of the operands. Float arithmetic has none: `x + 0.0` is not `x` at −0.

use super::{Values, is_counted, is_unsigned};
use crate::ir::{DType, Scalar, ValueId, raw_of};

impl Values {
    pub(super) fn by_identity(&mut self, op: Scalar, ty: DType, operands: &[ValueId]) -> Option<ValueId> {
        match (op, operands) {
            (Scalar::Pack, _) => self.simplify_pack(ty, operands),
            (Scalar::Extract(field), &[word]) => self.simplify_extract(field, ty, word),
            (Scalar::Cast | Scalar::Bitcast, &[x]) => self.simplify_cast(op, ty, x),
            (Scalar::Select, &[condition, yes, no]) => match self.raw(condition) {
                Some(taken) => Some(if taken == 1 { yes } else { no }),
                None if yes == no => Some(yes),
                None if ty == DType::Bool && self.raw(no) == Some(0) => Some(self.binary(Scalar::And, condition, yes)),
                None if ty == DType::Bool && self.raw(yes) == Some(1) => Some(self.binary(Scalar::Or, condition, no)),
                None => None,
            },
            (Scalar::Not, &[x]) => self.simplify_not(x),
            (_, &[a, b]) if is_counted(ty) && self[a].ty == ty => self.simplify_binary(op, a, b),
            _ => None,
        }
    }

    fn simplify_cast(&mut self, op: Scalar, ty: DType, x: ValueId) -> Option<ValueId> {
        if self[x].ty == ty {
            return Some(x);
        }
        let [source] = self.operands_of(x, op)?;
        let kept_its_value =
            is_counted(self[source].ty) && is_counted(self[x].ty) && self[source].facts.fits(self[x].ty);
        (op == Scalar::Bitcast || kept_its_value && ty.is_integer()).then(|| self.pure(op, ty, &[source]))
    }

    fn simplify_not(&mut self, x: ValueId) -> Option<ValueId> {
        let (op, operands) = self.pure_operands(x)?;
        let (opposite, a, b) = match (op, &operands[..]) {
            (Scalar::Not, &[inner]) => return Some(inner),
            (Scalar::Eq, &[a, b]) => (Scalar::Ne, a, b),
            (Scalar::Ne, &[a, b]) => (Scalar::Eq, a, b),
            (Scalar::Lt, &[a, b]) if is_counted(self[a].ty) => (Scalar::Le, b, a),
            (Scalar::Le, &[a, b]) if is_counted(self[a].ty) => (Scalar::Lt, b, a),
            _ => return None,
        };
        Some(self.pure(opposite, DType::Bool, &[a, b]))
    }

    fn simplify_binary(&mut self, op: Scalar, a: ValueId, b: ValueId) -> Option<ValueId> {
        use Scalar::{Add, And, Div, Max, Min, Mul, Or, Shl, Shr, Sub, Xor};
        let ty = self[a].ty;
        if matches!(op, Add | Mul | And | Or | Xor | Min | Max) && self.raw(a).is_some() {
            return Some(self.binary(op, b, a));
        }
        let all_ones = if ty == DType::Bool { 1 } else { raw_of(ty, -1) };
        match (op, self.raw(b)) {
            (Add | Sub | Or | Xor | Shl | Shr, Some(0)) | (Mul | Div, Some(1)) => Some(a),
            (Mul | And, Some(0)) => Some(b),
            (And, Some(mask)) if mask == all_ones => Some(a),
            (Or, Some(mask)) if mask == all_ones => Some(b),
            (And | Or, _) if a == b || self.operands_of::<2>(a, op).is_some_and(|pair| pair.contains(&b)) => Some(a),
            (Sub | Xor, _) if a == b => Some(self.integer(ty, 0)),
            (Min | Max, _) if self.is_at_most(a, b) => Some(if op == Min { a } else { b }),
            (Min | Max, _) if self.is_at_most(b, a) => Some(if op == Min { b } else { a }),
            _ if is_unsigned(ty) => self.simplify_index(op, a, b),
            _ => None,
        }
    }
}
