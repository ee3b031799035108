//! Cancels packing against extraction, so that narrow elements that are only moved stay in their words.

use super::Values;
use crate::ir::{DType, Operands, Scalar, ValueId};

impl Values {
    pub(super) fn simplify_pack(&mut self, ty: DType, fields: &[ValueId]) -> Option<ValueId> {
        let field_ty = self[fields[0]].ty;
        if let [field] = fields
            && field_ty != DType::Bool
        {
            return Some(self.pure(Scalar::Bitcast, ty, &[*field]));
        }
        // A `Bool` drops the other bits of its byte, so packing it again is no identity.
        if let Some(run) = self.extracted_run(fields).filter(|_| field_ty != DType::Bool) {
            let (word, field) = run;
            return Some(self.pure(Scalar::Extract(field), ty, &[word]));
        }
        if !matches!(field_ty, DType::F16 | DType::BF16 | DType::E4M3 | DType::E5M2) {
            return None;
        }
        let source = |&field| self.operands_of(field, Scalar::Cast).map(|[x]| x).filter(|&x| self[x].ty == DType::F32);
        let floats: Operands = fields.iter().map(source).collect::<Option<_>>()?;
        let pair_ty = if field_ty.bits() == 16 { DType::U32 } else { DType::U16 };
        let pairs: Operands = floats.chunks(2).map(|two| self.pure(Scalar::CastPair(field_ty), pair_ty, two)).collect();
        Some(self.pure(Scalar::Pack, ty, &pairs))
    }

    /// The word from which `fields` were all extracted in order, and which field of their joint width they are.
    fn extracted_run(&self, fields: &[ValueId]) -> Option<(ValueId, u8)> {
        let (Scalar::Extract(first), operands) = self.pure_operands(fields[0])? else { return None };
        let count = fields.len() as u8;
        let in_order =
            (first..).zip(fields).all(|(n, &x)| self.operands_of(x, Scalar::Extract(n)) == Some([operands[0]]));
        (in_order && first.is_multiple_of(count)).then(|| (operands[0], first / count))
    }

    pub(super) fn simplify_extract(&mut self, field: u8, ty: DType, word: ValueId) -> Option<ValueId> {
        if ty.bits() == self[word].ty.bits() && ty != DType::Bool {
            return Some(self.pure(Scalar::Bitcast, ty, &[word]));
        }
        let (op, operands) = self.pure_operands(word)?;
        let part_ty = self[operands[0]].ty;
        match op {
            Scalar::Pack if part_ty == ty => Some(operands[usize::from(field)]),
            Scalar::Pack if super::is_unsigned(part_ty) && part_ty.bits().is_multiple_of(ty.bits()) => {
                let per_part = (part_ty.bits() / ty.bits()) as u8;
                Some(self.pure(Scalar::Extract(field % per_part), ty, &[operands[usize::from(field / per_part)]]))
            }
            Scalar::CastPair(pair_of) if pair_of == ty => {
                Some(self.pure(Scalar::Cast, ty, &[operands[usize::from(field)]]))
            }
            Scalar::Extract(outer) => {
                let per_word = (self[word].ty.bits() / ty.bits()) as u8;
                let is_whole = self[word].ty.bits().is_multiple_of(ty.bits());
                is_whole.then(|| self.pure(Scalar::Extract(outer * per_word + field), ty, &operands))
            }
            _ => None,
        }
    }
}
