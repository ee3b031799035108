//! Barriers in shared memory, which count arrivals and the bytes of asynchronous copies.

use warploom_layout::Layout;

use super::require_feature;
use super::sync::emit;
use crate::Feature;
use crate::ir::{Address, DType, Memory, Op, Scope, SyncOp, Tentative};
use crate::lang::launch::{checked_rank, cluster_size};
use crate::lang::stage::Named;
use crate::lang::tensor::{allocate_shared, integer};
use crate::lang::{Coordinate, Integer, IntoVal, Shared, Tensor, require};
use crate::trace;

/// An array of mbarriers. One thread initialises it, and a barrier of the block or cluster publishes that.
#[derive(Clone)]
pub struct Mbarriers {
    words: Shared<u64>,
}

/// One of an [`Mbarriers`]. A phase of it completes when its arrivals, and the bytes that they announced, are in.
#[derive(Clone)]
pub struct Mbarrier {
    word: Shared<u64>,
    scope: Scope,
}

impl Mbarriers {
    /// Allocates `count` barriers.
    #[track_caller]
    pub fn new(count: usize) -> Self {
        Mbarriers { words: Tensor::new(allocate_shared(DType::U64, Layout::col_major(count).into(), true)) }
    }

    /// Makes every barrier wait for `arrivals` in each phase.
    #[track_caller]
    pub fn init(&self, arrivals: usize) {
        Mbarriers::init_all(&[(self, arrivals)]);
    }

    /// [`Mbarriers::init`] of several arrays. In a cluster, even a relaxed barrier then publishes them.
    #[track_caller]
    pub fn init_all(arrays: &[(&Mbarriers, usize)]) {
        for &(array, arrivals) in arrays {
            array.init_for_block(arrivals);
        }
        if cluster_size() > 1 {
            emit(SyncOp::MbarrierInitFence);
        }
    }

    /// [`Mbarriers::init`] of barriers that no other block reaches.
    #[doc(hidden)]
    #[track_caller]
    pub fn init_for_block(&self, arrivals: usize) {
        require((1..1 << 20).contains(&arrivals), format_args!("an mbarrier cannot count {arrivals} arrivals"));
        for index in 0..self.words.view.len() {
            emit(SyncOp::MbarrierInit { barrier: self.at(index).address(), arrivals: arrivals as u32 });
        }
    }

    /// Lets TMA overwrite what its loads on these barriers brought, once this thread has arrived somewhere. It is a
    /// proxy fence if any ordinary instruction of the kernel touches that memory, and otherwise nothing.
    #[doc(hidden)]
    #[track_caller]
    pub fn fence_for_refill(&self) {
        if let Memory::Shared(piece) = self.at(0).address().memory {
            trace::emit(Op::Tentative(Tentative::FenceForRefill(piece)));
        }
    }

    /// Names what they are a part of, in the generated source.
    #[doc(hidden)]
    pub fn name_owner(&self, owner: &'static str) {
        if let Memory::Shared(piece) = self.at(0).address().memory {
            trace::with(|builder| *builder.kernel[piece].owner.get_or_insert(owner));
        }
    }

    /// The barrier at `index`.
    #[track_caller]
    pub fn at(&self, index: impl Coordinate) -> Mbarrier {
        Mbarrier { word: Tensor::new(self.words.element(index)), scope: Scope::Block }
    }
}

impl Named for Mbarriers {
    fn name(&self, name: &'static str) {
        self.words.name(name);
    }
}

impl Mbarrier {
    #[track_caller]
    pub(super) fn address(&self) -> Address {
        self.word.view.first_place().address
    }

    /// The barrier whose arrivals and waits order memory across the cluster, and not only within the block.
    #[track_caller]
    pub fn with_cluster_scope(&self) -> Self {
        require_feature(Feature::Clusters, "an mbarrier of cluster scope");
        Mbarrier { word: self.word.clone(), scope: Scope::Cluster }
    }

    /// Arrives once, releasing this thread's earlier accesses.
    #[track_caller]
    pub fn arrive(&self) {
        emit(SyncOp::MbarrierArrive { barrier: self.address(), expect_bytes: None, scope: self.scope });
    }

    /// Arrives once on the same barrier of the cluster's block of this rank.
    #[track_caller]
    pub fn arrive_at_block(&self, rank: impl Coordinate) {
        require_feature(Feature::Clusters, "an arrival at another block");
        let barrier = Address { block_rank: Some(checked_rank(integer(rank)).node().id()), ..self.address() };
        emit(SyncOp::MbarrierArrive { barrier, expect_bytes: None, scope: self.scope });
    }

    /// Arrives once, and makes the phase wait for `bytes` more of asynchronous copies.
    #[track_caller]
    pub fn arrive_expecting(&self, bytes: impl IntoVal<Element: Integer>) {
        require_feature(Feature::Tma, "mbarrier.expect_tx");
        let expect_bytes = Some(bytes.into_val().cast::<u32>().node().id());
        emit(SyncOp::MbarrierArrive { barrier: self.address(), expect_bytes, scope: self.scope });
    }

    /// Makes the phase wait for `bytes` more, without arriving.
    #[track_caller]
    pub fn expect(&self, bytes: impl IntoVal<Element: Integer>) {
        require_feature(Feature::Tma, "mbarrier.expect_tx");
        emit(SyncOp::MbarrierExpect { barrier: self.address(), bytes: bytes.into_val().cast::<u32>().node().id() });
    }

    /// Waits until the phase whose number has this parity, 0 or 1, is complete. The first phase has parity 0, and
    /// during it a wait for 1 passes.
    #[track_caller]
    pub fn wait(&self, parity: impl IntoVal<Element: Integer>) {
        let _call = trace::enter();
        let parity = (parity.into_val().cast::<u32>() & 1).node().id();
        emit(SyncOp::MbarrierWait { barrier: self.address(), parity, scope: self.scope });
    }
}
