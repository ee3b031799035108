//! Cancels packing against extraction, so that narrow elements that are only moved stay in their words, and
//! those that are computed alike are computed in pairs.

use super::Values;
use crate::ir::{DType, Def, Facts, Operands, Paired, Scalar, ValueId};

/// Pairing recurses into the operands, so only this much of a longer chain is paired.
const MAX_PAIRED_DEPTH: u32 = 64;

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
        if let (DType::F16 | DType::BF16, &[low, high]) = (field_ty, fields)
            && let Some(pair) = self.paired(low, high, MAX_PAIRED_DEPTH).or_else(|| self.widened(low, high))
        {
            return Some(pair);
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

    /// The word that holds `low` and `high`, if one instruction can compute both.
    fn paired(&mut self, low: ValueId, high: ValueId, depth: u32) -> Option<ValueId> {
        let ((op, lows), (other, highs)) = (self.pure_operands(low)?, self.pure_operands(high)?);
        let op = Paired::ALL.into_iter().find(|paired| paired.scalar() == op && op == other)?;
        if let Some(&pair) = self.pairs.get(&[low, high]) {
            return Some(pair);
        }
        if depth == 0 {
            let unpaired = Def::Pure(Scalar::Pack, Operands::from_slice(&[low, high]));
            return Some(self.intern(DType::U32, unpaired, Facts::of_type(DType::U32)));
        }
        let pack = |(low, high)| {
            self.paired(low, high, depth - 1).unwrap_or_else(|| self.pure(Scalar::Pack, DType::U32, &[low, high]))
        };
        let words: Operands = lows.into_iter().zip(highs).map(pack).collect();
        let pair = self.pure(Scalar::Paired(op, self[low].ty), DType::U32, &words);
        self.pairs.insert([low, high], pair);
        Some(pair)
    }

    /// The word that holds `low` and `high`, if both are casts of `e4m3`. Those are exact in `f16`.
    fn widened(&mut self, low: ValueId, high: ValueId) -> Option<ValueId> {
        let source = |field| self.operands_of(field, Scalar::Cast).map(|[x]| x).filter(|&x| self[x].ty == DType::E4M3);
        let sources = [source(low)?, source(high)?];
        let bytes = self.pure(Scalar::Pack, DType::U16, &sources);
        let halves = self.pure(Scalar::WidenPair, DType::U32, &[bytes]);
        if self[low].ty == DType::F16 {
            return Some(halves);
        }
        let floats = [0, 1].map(|field| {
            let half = self.pure(Scalar::Extract(field), DType::F16, &[halves]);
            self.pure(Scalar::Cast, DType::F32, &[half])
        });
        Some(self.pure(Scalar::CastPair(DType::BF16), DType::U32, &floats))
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
