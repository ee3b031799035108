//! Single instructions, the lowest level of the language. Each acts for the calling thread, or for its warp or
//! warpgroup where the hardware says so, and takes its addresses and descriptors from its operands' layouts.
//!
//! An instruction that the target lacks is an error while specialising, unless its [`Feature`] names a substitute.

mod atomic;
mod copy;
mod descriptor;
mod matrix;
mod mbarrier;
mod mma;
mod random;
mod sync;
mod tma;
mod tmem;
mod tmem_mma;
mod warp;
mod wgmma;

pub use atomic::{Atomic, fence, proxy_fence, proxy_fence_global};
pub use copy::{
    bulk_commit, bulk_load, bulk_prefetch, bulk_store, bulk_wait, bulk_wait_for_reads, cp_async, cp_async_arrive,
    cp_async_commit, cp_async_hold, cp_async_if, cp_async_wait, store_async,
};
pub use matrix::{ldmatrix, stmatrix};
pub use mbarrier::{Mbarrier, Mbarriers};
pub use mma::{mma_sparse, mma_sync};
pub use random::philox;
pub use sync::{
    NamedBarriers, cluster_arrive, cluster_arrive_relaxed, cluster_wait, give_up_registers, registers_at_launch, sleep,
    sync_block, take_registers,
};
pub use tma::{tma_load, tma_multicast, tma_prefetch, tma_prepare_store, tma_reduce_add, tma_store};
pub use tmem::{
    TmemAllocation, tmem_fence_after_sync, tmem_fence_before_sync, tmem_load, tmem_stop_allocating, tmem_store,
    tmem_wait_for_loads, tmem_wait_for_stores,
};
pub use tmem_mma::{tmem_commit, tmem_commit_multicast, tmem_mma};
pub use warp::{ballot, elect, shuffle, shuffle_down, shuffle_node, shuffle_up, shuffle_xor, sync_warp, warp_uniform};
pub use wgmma::{wgmma, wgmma_commit, wgmma_fence, wgmma_sparse, wgmma_wait};

pub use super::launch::{cluster_rank, thread_index};
use crate::{Error, Feature, trace};

/// Fails unless the target has the feature that `instruction` is part of.
#[track_caller]
pub(super) fn require_feature(feature: Feature, instruction: &str) {
    if !trace::arch().has(feature) {
        let others: Vec<_> = feature.archs().map(|arch| arch.name()).collect();
        let error = Error::new(format!("{instruction} does not exist on {}", trace::arch()));
        trace::fail(error.with_help(format!("it needs {}; `target()` tells which this is", others.join(" or "))));
    }
}
