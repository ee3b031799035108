//! Tensor-core instructions and the loads and stores of their fragments. Operands are in the PTX ISA's order.

use super::{Address, Mention, Mentions, Register};
use crate::ir::{DType, Operands, ValueId};

/// The type in which the tensor cores sum products of `a` and `b`, if they multiply them.
pub fn acc_type(a: DType, b: DType) -> Option<DType> {
    use DType::{BF16, E4M3, E5M2, F16, F32, I8, I32, TF32, U8};
    match (a, b) {
        (F16, F16) | (BF16, BF16) | (TF32, TF32) | (E4M3 | E5M2, E4M3 | E5M2) => Some(F32),
        (I8 | U8, I8 | U8) => Some(I32),
        _ => None,
    }
}

/// `mma.sync.aligned.m16n8kK.row.col`. `a` and `b` are packed `U32`s; `c` and `d` are four `F32`s, or `I32`s for
/// 8-bit integers. With two of those it is `m8n8k16`.
#[derive(Clone, Debug)]
pub struct Mma {
    pub k: u32,
    pub a_type: DType,
    pub b_type: DType,
    pub a: Operands,
    pub b: Operands,
    pub c: Operands,
    pub d: Operands,
    /// For `mma.sp`, whose `a` holds half of K: the `U32` of metadata and the selector.
    pub sparsity: Option<(ValueId, u32)>,
}

#[derive(Clone, Debug)]
pub enum WgmmaA {
    /// A `U64` matrix descriptor.
    Descriptor(ValueId),
    /// Four `U32` or `TF32` registers, which stay in use until the wait.
    Registers([Register; 4]),
}

/// `wgmma.mma_async.sync.aligned.m64nNkK`, where K spans 32 bytes, or 64 if it is sparse.
#[derive(Clone, Debug)]
pub struct Wgmma {
    pub n: u32,
    pub a_type: DType,
    pub b_type: DType,
    pub a: WgmmaA,
    /// A `U64` matrix descriptor.
    pub b: ValueId,
    /// Whether the operand is MN-major in shared memory.
    pub transpose_a: bool,
    pub transpose_b: bool,
    /// `n / 2` registers: `F32`, or `I32` for 8-bit integers.
    pub accumulator: Vec<Register>,
    /// A `Bool`; where it is false the accumulator is not read.
    pub accumulate: ValueId,
    /// For `wgmma.mma_async.sp`: the `U32` of metadata and the selector.
    pub sparsity: Option<(Register, u32)>,
}

#[derive(Clone, Debug)]
pub enum MatrixOp {
    /// `ldmatrix.m8n8.b16` of 1, 2 or 4 matrices into `U32`s; `row` is this lane's row address.
    Load {
        results: Operands,
        row: Address,
        transpose: bool,
    },
    /// `stmatrix.m8n8.b16`.
    Store {
        values: Operands,
        row: Address,
        transpose: bool,
    },
    Mma(Box<Mma>),
    Wgmma(Box<Wgmma>),
    /// The C++ compiler must move no write of a wgmma's registers below this.
    WgmmaFence,
    WgmmaCommit,
    /// These f32 values are computed before any later wait. It has no other effect.
    WgmmaCover(Vec<ValueId>),
    /// The C++ compiler must move no access to a wgmma's registers above this.
    WgmmaWait {
        pending: u32,
    },
}

impl MatrixOp {
    pub(super) fn mentions<'m, 'a>(&self, m: &'m mut Mentions<'a>) -> &'m mut Mentions<'a> {
        match self {
            MatrixOp::Load { results, row, .. } => m.address(row).results(results),
            MatrixOp::Store { values, row, .. } => m.address(row).operands(values),
            MatrixOp::Mma(mma) => {
                m.operands(&mma.a).operands(&mma.b).operands(&mma.c);
                m.operands(mma.sparsity.iter().map(|(metadata, _)| metadata)).results(&mma.d)
            }
            MatrixOp::Wgmma(wgmma) => {
                match &wgmma.a {
                    WgmmaA::Descriptor(a) => m.operands([a]),
                    WgmmaA::Registers(a) => a.iter().fold(&mut *m, |m, &register| m.one(Mention::Reads(register))),
                };
                for &register in &wgmma.accumulator {
                    m.one(Mention::Reads(register)).one(Mention::Writes(register));
                }
                if let Some((metadata, _)) = wgmma.sparsity {
                    m.one(Mention::Reads(metadata));
                }
                m.operands([&wgmma.b, &wgmma.accumulate])
            }
            MatrixOp::WgmmaCover(values) => m.operands(values),
            MatrixOp::WgmmaFence | MatrixOp::WgmmaCommit | MatrixOp::WgmmaWait { .. } => m,
        }
    }
}
