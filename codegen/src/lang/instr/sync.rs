//! Barriers of blocks and clusters, and register budgets.

use super::require_feature;
use crate::ir::{Op, SyncOp};
use crate::lang::view::check_below;
use crate::lang::{Coordinate, Val, require, tensor};
use crate::trace;
use crate::{Error, Feature};

/// Barrier 0 is the block's own.
const NAMED_BARRIERS: usize = 15;

#[track_caller]
pub(super) fn emit(op: SyncOp) {
    trace::emit(Op::Sync(op));
}

/// Waits for every thread of the block, whose earlier writes are then visible.
#[track_caller]
pub fn sync_block() {
    emit(SyncOp::Block);
}

/// Hardware barriers for some of a block's warps. A block has 15.
#[derive(Clone, Copy, Debug)]
pub struct NamedBarriers {
    first: usize,
    count: usize,
    threads: usize,
}

impl NamedBarriers {
    /// Reserves `count` barriers, each of which completes when `threads` threads, in whole warps, have reached it.
    #[track_caller]
    pub fn new(count: usize, threads: usize) -> Self {
        require(threads > 0 && threads.is_multiple_of(32), format_args!("{threads} threads are no whole warps"));
        let taken = trace::with(|builder| builder.declared.named_barriers) as usize;
        if count > NAMED_BARRIERS - taken {
            let cause = format!("{count} more named barriers are needed, and {} are left", NAMED_BARRIERS - taken);
            trace::fail(Error::new(cause).with_help("synchronise fewer, larger groups, or use mbarriers"));
        }
        trace::with(|builder| builder.declared.named_barriers += count as u32);
        NamedBarriers { first: taken + 1, count, threads }
    }

    /// Reaches barrier `index` and waits for it; the other threads' earlier writes are then visible.
    #[track_caller]
    pub fn sync(&self, index: impl Coordinate) {
        self.reach(index, true);
    }

    /// Reaches barrier `index` and goes on.
    #[track_caller]
    pub fn arrive(&self, index: impl Coordinate) {
        self.reach(index, false);
    }

    #[track_caller]
    fn reach(&self, index: impl Coordinate, wait: bool) {
        let index = tensor::integer(index);
        let ok = check_below(index, self.count.into(), || "the named barriers".to_owned());
        let id: Val<u32> = (ok.select(index.val(), 0usize) + self.first).cast();
        emit(SyncOp::Named { id: id.node().id(), threads: self.threads as u32, wait });
    }
}

/// Arrives on the cluster's barrier, publishing this thread's writes. Every thread of the cluster must.
#[track_caller]
pub fn cluster_arrive() {
    require_feature(Feature::Clusters, "barrier.cluster");
    emit(SyncOp::ClusterArrive { release: true });
}

/// [`cluster_arrive`] that publishes nothing, and so waits for no earlier write, nor for a read of another block.
#[track_caller]
pub fn cluster_arrive_relaxed() {
    require_feature(Feature::Clusters, "barrier.cluster");
    emit(SyncOp::ClusterArrive { release: false });
}

/// Waits until every thread of the cluster has arrived.
#[track_caller]
pub fn cluster_wait() {
    require_feature(Feature::Clusters, "barrier.cluster");
    emit(SyncOp::ClusterWait);
}

/// `setmaxnreg.inc`: waits until each thread of this warpgroup can have `count` registers.
#[track_caller]
pub fn take_registers(count: usize) {
    set_registers(count, true);
}

/// `setmaxnreg.dec`: leaves each thread of this warpgroup `count` registers.
#[track_caller]
pub fn give_up_registers(count: usize) {
    set_registers(count, false);
}

#[track_caller]
fn set_registers(count: usize, increase: bool) {
    require_feature(Feature::RegisterBudgets, "setmaxnreg");
    let is_valid = (24..=256).contains(&count) && count.is_multiple_of(8);
    require(is_valid, format_args!("a register budget is a multiple of 8 from 24 to 256, not {count}"));
    // ptxas ignores the instruction unless it knows how many registers the kernel starts with.
    trace::with(|builder| _ = builder.kernel.launch.min_blocks_per_sm.get_or_insert(1));
    emit(SyncOp::SetRegisters { count: count as u32, increase });
}

/// The registers that each thread starts with in a kernel that sets budgets, as its launch is declared so far.
#[doc(hidden)]
pub fn registers_at_launch() -> usize {
    let threads =
        trace::with(|builder| builder.kernel.launch.threads * builder.kernel.launch.min_blocks_per_sm.unwrap_or(1));
    ((1 << 16) / threads as usize / 8 * 8).min(248)
}

/// Lets other warps run for about this long, as a loop that polls memory should.
#[track_caller]
pub fn sleep(nanoseconds: u32) {
    emit(SyncOp::Sleep { nanoseconds });
}
