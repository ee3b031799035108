//! Clusters: blocks that run together and can reach each other's shared memory.

use warploom_codegen::lang::{Fragment, Val, instr, smem};
use warploom_codegen::trace;
use warploom_layout::{Element, Layout};

use crate::{Group, enter};

/// The cluster that this block belongs to. One of a single block works on every architecture.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) block: Group,
    size: usize,
    rank: Val<usize>,
}

impl Group {
    /// Launches the blocks in clusters of `size`. Call it on the block, before the grid is declared.
    #[track_caller]
    pub fn cluster(&self, size: usize) -> Cluster {
        let _call = enter();
        Cluster { block: self.clone(), size, rank: instr::cluster_rank(size) }
    }
}

impl Cluster {
    /// The block as a cluster of its own, whatever cluster it is launched in.
    pub(crate) fn of_one(block: &Group) -> Self {
        Cluster { block: block.clone(), size: 1, rank: 0.into() }
    }

    /// The number of blocks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This block's number in the cluster.
    pub fn rank(&self) -> Val<usize> {
        self.rank
    }

    /// Waits for every thread of the cluster, whose earlier writes are then visible.
    #[track_caller]
    pub fn sync(&self) {
        let _call = enter();
        if self.size == 1 {
            return self.block.sync();
        }
        instr::cluster_arrive();
        instr::cluster_wait();
    }

    /// The `values` of every block, combined in the order of their ranks; each thread gets the result. A block's threads
    /// must all bring the same values, as they have after [`Group::reduce`].
    ///
    /// Blocks read each other, so the kernel must end with [`Cluster::leave`], and a loop round this needs a [`Cluster::sync`].
    #[track_caller]
    pub fn reduce<T: Element, const N: usize>(
        &self,
        values: [Val<T>; N],
        combine: impl Fn([Val<T>; N], [Val<T>; N]) -> [Val<T>; N],
    ) -> [Val<T>; N] {
        let _call = enter();
        if self.size == 1 {
            return values;
        }
        let posted = smem::<T>(Layout::col_major(N));
        trace::when(self.block.thread().eq(0).node(), || posted.store(&Fragment::from_values(values)));
        self.sync();
        let of_block = |rank| posted.of_block(rank).load();
        (0..self.size)
            .map(of_block)
            .map(|theirs| std::array::from_fn(|n| theirs.get(n)))
            .reduce(combine)
            .unwrap_or(values)
    }

    /// Keeps this block, and so its shared memory, until the others are done with it. It ends a kernel whose blocks
    /// reach each other.
    #[track_caller]
    pub fn leave(&self) {
        let _call = enter();
        if self.size > 1 {
            instr::cluster_arrive_relaxed();
            instr::cluster_wait();
        }
    }
}
