//! Clusters: blocks that run together and can reach each other's shared memory.

use std::cell::RefCell;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use warploom_codegen::lang::instr::{Mbarrier, Mbarriers};
use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::{Fragment, Shared, Val, instr, require, sm_count, smem};
use warploom_codegen::trace;
use warploom_layout::{Element, Layout};

use crate::{Group, enter};

/// What each SM keeps on its way into L2.
const PREFETCH_DISTANCE_BYTES: usize = 24 << 10;

/// The cluster that this block belongs to. One of a single block works on every architecture.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) block: Group,
    size: usize,
    rank: Val<usize>,
    /// The blocks in a column, whose ranks are consecutive.
    down: usize,
    waits_before_leaving: Rc<RefCell<Vec<Wait>>>,
}

type Wait = Box<dyn Fn()>;

/// Some of a cluster's blocks, this one among them, that share their loads of a tile.
#[derive(Clone, Copy)]
pub struct MulticastGroup {
    pub(crate) size: usize,
    pub(crate) index: Val<usize>,
    /// A bit for each one's rank.
    pub(crate) members: Val<u16>,
}

impl Group {
    /// Launches the blocks in clusters of `size`, one above the other. Call it on the block, before the grid is declared.
    #[track_caller]
    pub fn cluster(&self, size: usize) -> Cluster {
        let _call = enter();
        Cluster { size, rank: instr::cluster_rank(size), down: size, ..Cluster::of_one(self) }
    }
}

impl Cluster {
    /// The block as a cluster of its own, whatever cluster it is launched in.
    pub(crate) fn of_one(block: &Group) -> Self {
        Cluster { block: block.clone(), size: 1, rank: 0.into(), down: 1, waits_before_leaving: Rc::default() }
    }

    /// All the cluster's threads. Such a group can hold tiles, and reduce and convert them, but has no parts.
    pub(crate) fn threads(&self) -> Group {
        Group::of_blocks(self.rank * self.block.size() + self.block.thread(), self.block.size(), self.size)
    }

    /// The number of blocks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This block's number in the cluster.
    pub fn rank(&self) -> Val<usize> {
        self.rank
    }

    /// How many clusters ahead to prefetch into L2, if each loads so many `bytes` into its registers and then syncs with the others.
    /// Such clusters wait too long to keep memory busy by themselves.
    pub fn prefetch_distance(bytes: usize) -> Val<usize> {
        (sm_count() * PREFETCH_DISTANCE_BYTES).div_ceil(bytes.max(1))
    }

    /// The same blocks as a grid of `[down, across]`, in which a scheduler gives them neighbouring tiles.
    #[track_caller]
    pub fn arranged(&self, [down, across]: [usize; 2]) -> Cluster {
        let size = self.size;
        require(down.checked_mul(across) == Some(size), format_args!("{size} blocks make no grid of {down}×{across}"));
        Cluster { down, ..self.clone() }
    }

    /// `[down, across]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.down, self.size / self.down]
    }

    /// This block's `[row, column]` in the grid.
    pub fn place(&self) -> [Val<usize>; 2] {
        [self.rank % self.down, self.rank / self.down]
    }

    /// The blocks in this one's row, which in a product share A.
    pub fn row(&self) -> MulticastGroup {
        let ([row, column], [down, across]) = (self.place(), self.shape());
        let first_row: u16 = (0..across).map(|column| 1 << (column * down)).sum();
        MulticastGroup { size: across, index: column, members: Val::from(first_row) << row.cast::<u32>() }
    }

    /// The blocks in this one's column, which in a product share B.
    pub fn column(&self) -> MulticastGroup {
        let ([row, column], first_column) = (self.place(), ((1u32 << self.down) - 1) as u16);
        MulticastGroup {
            size: self.down,
            index: row,
            members: Val::from(first_column) << (column * self.down).cast::<u32>(),
        }
    }

    /// Whether there is a block of this rank, in this one's row or column.
    pub(crate) fn is_in_line_with(&self, rank: Val<usize>) -> Val<bool> {
        let ([row, column], exists) = (self.place(), rank.lt(self.size));
        if self.shape().contains(&1) {
            exists
        } else {
            exists & ((rank % self.down).eq(row) | (rank / self.down).eq(column))
        }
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

    /// Waits for every thread of the cluster. Between blocks it publishes only the initialisation of mbarriers, which
    /// spares it a fence.
    pub(crate) fn sync_relaxed(&self) {
        let _call = enter();
        if self.size == 1 {
            return self.block.sync();
        }
        instr::cluster_arrive_relaxed();
        instr::cluster_wait();
    }

    /// The `values` of every block, combined in the order of their ranks; each thread gets the result. A block's threads
    /// must all bring the same values, as they have after [`Group::reduce`].
    ///
    /// A loop round this needs a [`Cluster::sync`].
    #[track_caller]
    pub fn reduce<T: Element, const N: usize>(
        &self,
        values: [Val<T>; N],
        combine: impl Fn([Val<T>; N], [Val<T>; N]) -> [Val<T>; N],
    ) -> [Val<T>; N] {
        self.start_reduce_with(0).reduce(values, combine)
    }

    /// The first half of [`Cluster::reduce`], which tells the other blocks that this one has started. Called early, it costs
    /// no time, and outside loops and branches it spares the second half a fence. No other barrier of the cluster may come between them.
    #[track_caller]
    pub fn start_reduce(&self) -> PendingReduce {
        self.start_reduce_with(usize::from(trace::is_top_level()))
    }

    /// With so many mbarriers for `st.async`.
    #[track_caller]
    pub(crate) fn start_reduce_with(&self, receive_barriers: usize) -> PendingReduce {
        let _call = enter();
        let mut all = Vec::new();
        if self.size > 1 && receive_barriers > 0 {
            let received = Mbarriers::new(receive_barriers);
            received.name("received");
            trace::when(self.block.thread().eq(0).node(), || received.init(1));
            all.extend((0..receive_barriers).rev().map(|number| received.at(number)));
        }
        if self.size > 1 {
            instr::cluster_arrive_relaxed();
        }
        PendingReduce { cluster: self.clone(), receive_barriers: all.into() }
    }

    /// Has [`Cluster::leave`] run `wait`, for arrivals from other blocks that its barrier could overtake.
    pub(crate) fn before_leaving(&self, wait: impl Fn() + 'static) {
        self.waits_before_leaving.borrow_mut().push(Box::new(wait));
    }

    /// Keeps this block, and so its shared memory, until the others have read it and have released the stages of its
    /// pipelines. It ends a kernel whose blocks reach each other in those ways. It waits for no write: after other
    /// stores or arrivals that nobody awaits, end with [`Cluster::sync`].
    #[track_caller]
    pub fn leave(&self) {
        let _call = enter();
        if self.size > 1 {
            self.waits_before_leaving.borrow().iter().for_each(|wait| wait());
            // A relaxed barrier would overtake a read whose result is not yet needed.
            if trace::reads_other_blocks() { self.sync() } else { self.sync_relaxed() }
        }
    }
}

/// A cluster whose blocks have told each other that they run. See [`Cluster::start_reduce`].
#[must_use = "every thread must go on to `reduce`"]
pub struct PendingReduce {
    cluster: Cluster,
    /// Each serves one exchange.
    receive_barriers: RefCell<Vec<Mbarrier>>,
}

impl PendingReduce {
    /// The second half of [`Cluster::reduce`]. Call it once.
    #[track_caller]
    pub fn reduce<T: Element, const N: usize>(
        &self,
        values: [Val<T>; N],
        combine: impl Fn([Val<T>; N], [Val<T>; N]) -> [Val<T>; N],
    ) -> [Val<T>; N] {
        let (_call, cluster @ Cluster { block, size, .. }) = (enter(), &self.cluster);
        if *size == 1 {
            return values;
        }
        // Each access to another block's memory is slow, so constants stay behind and the others go in whole vectors.
        let varying: Vec<_> = (0..N).filter(|&n| values[n].as_constant().is_none()).collect();
        let len = varying.len().next_power_of_two();
        let padded = varying.iter().map(|&n| values[n]).chain(std::iter::repeat(T::default().into())).take(len);
        let (posted, own) = (smem::<T>(Layout::col_major((len, *size))), Fragment::from_values(padded));
        // Each block writes to all. Had they read each other, none could end without another barrier.
        let to_each = |write: &dyn Fn(&Shared<T>)| {
            for rank in (0..*size).step_by(block.size()).map(|first| block.thread() + first) {
                trace::when(rank.lt(*size).node(), || write(&posted.of_block(rank).slice((.., cluster.rank))));
            }
        };
        instr::cluster_wait();
        let send = |barrier: &Mbarrier| to_each(&|place| instr::store_async(place, &own, barrier));
        if !(len * T::DTYPE.bits() as usize >= 32
            && T::DTYPE.bits() >= 16
            && self.exchange(len * size * size_of::<T>(), send))
        {
            to_each(&|place| place.store(&own));
            cluster.sync();
        }
        (0..*size)
            .map(|rank| posted.slice((.., rank)).load())
            .map(|theirs| std::array::from_fn(|n| varying.binary_search(&n).map_or(values[n], |at| theirs.get(at))))
            .reduce(combine)
            .unwrap_or(values)
    }

    /// Has `send` start stores that bring `bytes` to each block, and waits for this block's. With no mbarrier left, it does
    /// nothing and gives false.
    pub(crate) fn exchange(&self, bytes: usize, send: impl FnOnce(&Mbarrier)) -> bool {
        let Some(barrier) = self.receive_barriers.borrow_mut().pop() else { return false };
        trace::when(self.cluster.block.thread().eq(0).node(), || barrier.arrive_expecting(bytes));
        send(&barrier);
        barrier.with_cluster_scope().wait(0u32);
        true
    }
}

// As for a group.
impl UnwindSafe for Cluster {}
impl RefUnwindSafe for Cluster {}
impl UnwindSafe for PendingReduce {}
impl RefUnwindSafe for PendingReduce {}
