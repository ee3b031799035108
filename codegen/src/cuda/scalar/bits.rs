//! Bit casts, and the packing of narrow values into words.

use crate::cuda::{Expr, Printer, types};
use crate::ir::{DType, ValueId};

impl Printer<'_> {
    /// The bits of a value, as an unsigned integer.
    fn bits_of(&self, value: ValueId) -> Expr {
        let ty = self.kernel[value].ty;
        match (self.constant(value), ty) {
            (Some(raw), _) => types::literal(types::unsigned(ty), raw),
            (_, DType::F32) => self.helpers.builtin("__float_as_uint", [self.value(value)]),
            (_, DType::F64) => self.helpers.builtin("__double_as_longlong", [self.value(value)]).cast(DType::U64),
            _ if ty.is_signed() && ty.bits() < 8 => self.value(value).binary("&", mask(ty)),
            _ if ty.is_signed() || ty == DType::Bool => self.value(value).cast(types::unsigned(ty)),
            _ => self.exactly(value, ty),
        }
    }

    /// The value whose bits are `bits`, an unsigned integer with no others set.
    pub(in crate::cuda) fn with_bits(&self, ty: DType, bits: Expr) -> Expr {
        match ty {
            DType::F32 => self.helpers.builtin("__uint_as_float", [bits]),
            DType::F64 => self.helpers.builtin("__longlong_as_double", [bits]),
            DType::Bool => bits.binary("!=", Expr::atom(0)),
            _ if ty.is_signed() => self.with_low_bits(ty, bits),
            _ => bits,
        }
    }

    /// The value whose bits are the lowest of `word`, any integer.
    pub(super) fn with_low_bits(&self, ty: DType, word: Expr) -> Expr {
        match ty {
            _ if ty.is_signed() && ty.bits() < 8 => {
                let body = || format!("return (int)(word << {0}) >> {0};", 32 - ty.bits());
                self.helpers.function(&format!("low_{ty}"), ty, [("word", DType::U32, word)], body)
            }
            _ if ty.bits() < 8 => word.binary("&", mask(ty)).cast(ty),
            DType::Bool | DType::F32 | DType::F64 => self.with_bits(ty, word.cast(types::unsigned(ty))),
            _ => word.cast(ty),
        }
    }

    pub(super) fn bitcast(&self, value: ValueId, to: DType) -> Expr {
        self.with_bits(to, self.bits_of(value))
    }

    pub(super) fn pack(&self, parts: &[ValueId], ty: DType) -> Expr {
        let width = u64::from(self.kernel[parts[0]].ty.bits());
        let word = if ty == DType::U64 { DType::U64 } else { DType::U32 };
        let placed = |(&part, index)| match self.constant(part) {
            Some(raw) => types::literal(word, raw << (index * width)),
            None => self.bits_of(part).cast(word).binary("<<", Expr::atom(index * width)),
        };
        let packed =
            parts[1..].iter().zip(1u64..).map(placed).fold(self.bits_of(parts[0]), |low, high| low.binary("|", high));
        if ty == word { packed } else { packed.cast(ty) }
    }

    pub(super) fn extract(&self, word: ValueId, index: u8, ty: DType) -> Expr {
        let shift = u64::from(index) * u64::from(ty.bits());
        self.with_low_bits(ty, self.exactly(word, self.kernel[word].ty).unless_neutral(">>", shift, 0))
    }
}

fn mask(ty: DType) -> Expr {
    Expr::atom(format!("{:#x}", (1 << ty.bits()) - 1))
}
