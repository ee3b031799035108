//! Asynchronous copies: `cp.async`, `st.async`, bulk copies and TMA.

use super::{Address, CacheHint, Mention, Mentions};
use crate::ir::{Operands, TensorMapId, ValueId};

/// The global side of a bulk copy.
#[derive(Clone, Debug)]
pub enum BulkGlobal {
    /// One box of a tensor map, at `I32` coordinates, innermost first.
    Tensor { map: TensorMapId, coordinates: Operands },
    /// A run of `bytes` (a `U32`); its length and both its addresses are multiples of 16.
    Bytes { address: Address, bytes: ValueId },
}

#[derive(Clone, Debug)]
pub enum CopyOp {
    /// `cp.async` of 4, 8 or 16 bytes. With `source_bytes` (a `U32`), only that many are read and the rest are zeros.
    Async {
        shared: Address,
        global: Address,
        bytes: u32,
        source_bytes: Option<ValueId>,
        cache: CacheHint,
    },
    AsyncCommit,
    /// Waits until at most `pending` of this thread's committed groups are incomplete.
    AsyncWait {
        pending: u32,
    },
    /// `cp.async.mbarrier.arrive`: the phase waits for this thread's earlier `cp.async`s. With `counts` (`.noinc`),
    /// their end is one of the arrivals that the barrier was set up for.
    AsyncArrive {
        barrier: Address,
        counts: bool,
    },
    /// `st.async` of 1, 2 or 4 `U32`s to a block of the cluster. It completes its bytes on `barrier`, in that block.
    StoreAsync {
        values: Operands,
        shared: Address,
        barrier: Address,
    },
    /// Completes its bytes on `barrier`. With `multicast` (a `U16` mask of ranks) it does both in each of those blocks.
    BulkLoad {
        shared: Address,
        global: BulkGlobal,
        barrier: Address,
        multicast: Option<ValueId>,
        cache: CacheHint,
    },
    /// Joins this thread's bulk group. With `add` (tensors only) it is `cp.reduce.async.bulk`.
    BulkStore {
        global: BulkGlobal,
        shared: Address,
        add: bool,
        cache: CacheHint,
    },
    BulkCommit,
    /// With `reads_only`, waits only until the groups have read their shared memory.
    BulkWait {
        pending: u32,
        reads_only: bool,
    },
    /// Asks for the data to be brought into L2.
    BulkPrefetch(BulkGlobal),
    PrefetchTensorMap(TensorMapId),
}

impl BulkGlobal {
    fn mentions<'m, 'a>(&self, m: &'m mut Mentions<'a>) -> &'m mut Mentions<'a> {
        match self {
            BulkGlobal::Tensor { map, coordinates } => m.one(Mention::TensorMap(*map)).operands(coordinates),
            BulkGlobal::Bytes { address, bytes } => m.address(address).operands([bytes]),
        }
    }
}

impl CopyOp {
    pub(super) fn mentions<'m, 'a>(&self, m: &'m mut Mentions<'a>) -> &'m mut Mentions<'a> {
        match self {
            CopyOp::Async { shared, global, source_bytes, .. } => {
                m.address(shared).address(global).operands(source_bytes)
            }
            CopyOp::AsyncArrive { barrier, .. } => m.address(barrier),
            CopyOp::StoreAsync { values, shared, barrier } => m.operands(values).address(shared).address(barrier),
            CopyOp::BulkLoad { shared, global, barrier, multicast, .. } => {
                global.mentions(m).address(shared).address(barrier).operands(multicast)
            }
            CopyOp::BulkStore { global, shared, .. } => global.mentions(m).address(shared),
            CopyOp::BulkPrefetch(global) => global.mentions(m),
            CopyOp::PrefetchTensorMap(map) => m.one(Mention::TensorMap(*map)),
            CopyOp::AsyncCommit | CopyOp::AsyncWait { .. } | CopyOp::BulkCommit | CopyOp::BulkWait { .. } => m,
        }
    }
}
