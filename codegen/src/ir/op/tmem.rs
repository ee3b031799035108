//! Blackwell's tensor memory: the `tcgen05` instructions, all for one block (`cta_group::1`).
//!
//! An address there is a `U32` with the lane in its upper half and the column in its lower.

use super::{Address, Mention, Mentions, Register};
use crate::ir::ValueId;

/// How the registers of a warp lie in tensor memory. Each shape repeats along the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TmemShape {
    /// 32, with 32 bits; or 16, with 128 or 256.
    pub lanes: u32,
    pub bits: u32,
}

/// The `.kind` of a `tcgen05.mma`, which says how to read the types in its instruction descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TmemKind {
    Tf32,
    F16,
    F8,
    I8,
}

#[derive(Clone, Debug)]
pub struct TmemMma {
    pub kind: TmemKind,
    /// An address.
    pub accumulator: ValueId,
    /// A `U64` matrix descriptor, or an address in tensor memory.
    pub a: ValueId,
    /// A `U64` matrix descriptor.
    pub b: ValueId,
    /// The instruction descriptor: types, majors and shape.
    pub instruction: u32,
    /// A `Bool`; where it is false the accumulator is not read.
    pub accumulate: ValueId,
}

#[derive(Clone, Debug)]
pub enum TmemOp {
    /// By a warp. It waits until there is room, and stores the address in `slot`.
    Allocate {
        slot: Address,
        columns: u32,
    },
    /// `tcgen05.dealloc`, by a warp.
    Release {
        address: ValueId,
        columns: u32,
    },
    /// `tcgen05.relinquish_alloc_permit`, by a warp.
    StopAllocating,
    /// By one thread.
    Mma(Box<TmemMma>),
    /// One arrival, once this thread's earlier `Mma`s are complete. With `multicast` (a `U16` mask of ranks) it arrives
    /// in each of those blocks.
    Commit {
        barrier: Address,
        multicast: Option<ValueId>,
    },
    /// By a warp, into consecutive registers of one array. The hardware holds back their readers, so the wait is only
    /// for those who overwrite the memory.
    Load {
        registers: Vec<Register>,
        shape: TmemShape,
        address: ValueId,
    },
    /// By a warp, of `U32`s.
    Store {
        values: Vec<ValueId>,
        shape: TmemShape,
        address: ValueId,
    },
    WaitForLoads,
    WaitForStores,
    FenceBeforeSync,
    FenceAfterSync,
}

impl TmemOp {
    pub(super) fn mentions<'m, 'a>(&self, m: &'m mut Mentions<'a>) -> &'m mut Mentions<'a> {
        match self {
            TmemOp::Allocate { slot, .. } => m.address(slot),
            TmemOp::Release { address, .. } => m.operands([address]),
            TmemOp::Mma(mma) => m.operands([&mma.accumulator, &mma.a, &mma.b, &mma.accumulate]),
            TmemOp::Commit { barrier, multicast } => m.address(barrier).operands(multicast),
            TmemOp::Load { registers, address, .. } => {
                registers.iter().fold(m.operands([address]), |m, &register| m.one(Mention::Writes(register)))
            }
            TmemOp::Store { values, address, .. } => m.operands(values).operands([address]),
            TmemOp::StopAllocating
            | TmemOp::WaitForLoads
            | TmemOp::WaitForStores
            | TmemOp::FenceBeforeSync
            | TmemOp::FenceAfterSync => m,
        }
    }
}
