//! Scalar operations over a whole warp. [`ir::eval`] defines them; the common ones have loops that vectorise.

use warploom_codegen::ir::{self, DType, Scalar};

use crate::lanes::{self, Lanes, Mask};

type AllLanes = fn(&Lanes, &Lanes, &Lanes) -> Lanes;

#[derive(Clone, Copy)]
pub struct Arithmetic {
    op: Scalar,
    ty: DType,
    operand_ty: DType,
    all_lanes: Option<AllLanes>,
}

macro_rules! lanewise {
    (|$a:ident, $b:pat_param, $c:pat_param| $result:expr) => {
        Some(|a, b, c| {
            let mut result = [0; 32];
            for lane in 0..32 {
                let ($a, $b, $c) = (a[lane], b[lane], c[lane]);
                result[lane] = $result;
            }
            result
        })
    };
}

fn single(raw: u64) -> f32 {
    f32::from_bits(raw as u32)
}

fn all_lanes(op: Scalar, ty: DType, operand_ty: DType) -> Option<AllLanes> {
    use DType::{BF16, Bool, F32, I32, I64, U16, U32, U64};
    use Scalar::*;
    const LOW: u64 = u32::MAX as u64;
    match (op, operand_ty) {
        (Select, _) => lanewise!(|a, b, c| if a != 0 { b } else { c }),
        (And, _) => lanewise!(|a, b, _| a & b),
        (Or, _) => lanewise!(|a, b, _| a | b),
        (Xor, _) => lanewise!(|a, b, _| a ^ b),
        (Not, Bool) => lanewise!(|a, _, _| a ^ 1),
        (Add, U64 | I64) => lanewise!(|a, b, _| a.wrapping_add(b)),
        (Sub, U64 | I64) => lanewise!(|a, b, _| a.wrapping_sub(b)),
        (Mul, U64 | I64) => lanewise!(|a, b, _| a.wrapping_mul(b)),
        (Add, U32 | I32) => lanewise!(|a, b, _| a.wrapping_add(b) & LOW),
        (Sub, U32 | I32) => lanewise!(|a, b, _| a.wrapping_sub(b) & LOW),
        (Mul, U32 | I32) => lanewise!(|a, b, _| a.wrapping_mul(b) & LOW),
        (Div, U32 | U64) => lanewise!(|a, b, _| a.checked_div(b).unwrap_or(0)),
        (Rem, U32 | U64) => lanewise!(|a, b, _| a.checked_rem(b).unwrap_or(0)),
        (Shl, U64) => lanewise!(|a, b, _| a << (b & 63)),
        (Shr, U64) => lanewise!(|a, b, _| a >> (b & 63)),
        (Shl, U32) => lanewise!(|a, b, _| a << (b & 31) & LOW),
        (Shr, U32) => lanewise!(|a, b, _| a >> (b & 31)),
        (Min, U32 | U64) => lanewise!(|a, b, _| a.min(b)),
        (Eq, U32 | I32 | U64) => lanewise!(|a, b, _| u64::from(a == b)),
        (Ne, U32 | I32 | U64) => lanewise!(|a, b, _| u64::from(a != b)),
        (Lt, U32 | U64) => lanewise!(|a, b, _| u64::from(a < b)),
        (Le, U32 | U64) => lanewise!(|a, b, _| u64::from(a <= b)),
        (Add, F32) => lanewise!(|a, b, _| (single(a) + single(b)).to_bits().into()),
        (Sub, F32) => lanewise!(|a, b, _| (single(a) - single(b)).to_bits().into()),
        (Mul, F32) => lanewise!(|a, b, _| (single(a) * single(b)).to_bits().into()),
        (MulAdd, F32) => lanewise!(|a, b, c| single(a).mul_add(single(b), single(c)).to_bits().into()),
        (Cast, U32) if ty == U64 => lanewise!(|a, _, _| a),
        (Cast, U64) if matches!(ty, U32 | I32) => lanewise!(|a, _, _| a & LOW),
        (Cast, BF16) if ty == F32 => lanewise!(|a, _, _| a << 16),
        (Bitcast, _) if ty != Bool => lanewise!(|a, _, _| a),
        (Extract(0), _) if ty.bits() == U16.bits() => lanewise!(|a, _, _| a & 0xFFFF),
        (Extract(1), _) if ty.bits() == U16.bits() => lanewise!(|a, _, _| a >> 16 & 0xFFFF),
        _ => None,
    }
}

impl Arithmetic {
    pub fn new(op: Scalar, ty: DType, operand_ty: DType) -> Self {
        Arithmetic { op, ty, operand_ty, all_lanes: all_lanes(op, ty, operand_ty) }
    }

    /// The result in at least the lanes of `mask`.
    #[inline]
    pub fn apply<'v>(self, count: usize, operand: impl Fn(usize) -> &'v Lanes, mask: Mask) -> Lanes {
        if let Some(all_lanes) = self.all_lanes {
            return all_lanes(operand(0), operand(1.min(count - 1)), operand(count - 1));
        }
        let (mut result, mut operands) = ([0; 32], [0; 64]);
        for lane in lanes::each(mask) {
            (0..count).for_each(|index| operands[index] = operand(index)[lane]);
            result[lane] = ir::eval(self.op, self.ty, self.operand_ty, &operands[..count]);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_warp_loops_agree_with_the_definition() {
        use Scalar::*;
        let edges = [0, 1, 31, 33, 0x7F80_0000, 0x8000_0000, 0x3F80_0001, 0xBF80_3F81, 1 << 63, u64::MAX, 0x0040_0001];
        let same = [Add, Sub, Mul, Div, Rem, Shl, Shr, Min, And, Or, Xor, Not, MulAdd];
        let mut cases = Vec::new();
        for &from in DType::ALL {
            let defined = |op: &Scalar| !(from.is_float() && matches!(op, And | Or | Xor));
            cases.extend(same.into_iter().filter(defined).map(|op| (op, from, from)));
            cases.extend([Eq, Ne, Lt, Le].map(|op| (op, DType::Bool, from)));
            cases.extend(DType::ALL.iter().map(|&to| (Cast, to, from)));
        }
        cases.extend([(Extract(0), DType::F16, DType::U32), (Extract(1), DType::U16, DType::U64)]);
        for (op, ty, from) in cases {
            let Some(all_lanes) = all_lanes(op, ty, from) else { continue };
            let count = match op {
                MulAdd => 3,
                Not | Cast | Extract(_) => 1,
                _ => 2,
            };
            let clip = |raw: u64| if from == DType::Bool { raw & 1 } else { ir::raw_of(from, raw.into()) };
            for case in 0..edges.len().pow(3) {
                let operands = [1, 11, 121].map(|step| clip(edges[case / step % edges.len()]));
                let got = all_lanes(&[operands[0]; 32], &[operands[1]; 32], &[operands[2]; 32])[7];
                let expected = ir::eval(op, ty, from, &operands[..count]);
                let both_nan = ty.decode(got).is_nan() && ty.decode(expected).is_nan();
                assert!(got == expected || both_nan, "{op:?} of {from} {operands:x?}: {got:x}, not {expected:x}");
            }
        }
    }
}
