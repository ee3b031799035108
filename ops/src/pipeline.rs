//! A ring of stages in shared memory, which producers fill and consumers empty.
//!
//! Each stage has two mbarriers. `full` completes when its data has arrived, and `empty` when every consumer that the
//! data reached has released it. Each thread keeps its own place in the ring, and flips a parity at every lap.

use std::cell::Cell;
use std::rc::Rc;

use warploom_codegen::__private::stage::{Named, Naming};
use warploom_codegen::lang::instr::{self, Mbarrier, Mbarriers};
use warploom_codegen::lang::{Readable, Shared, Tensor, Val, Var, require, rolled};
use warploom_layout::Gmem;
use warploom_macros::device;

use crate::group::{WARP, last_mode_at};
use crate::{Cluster, Group, MulticastGroup};

/// The barriers and positions of a ring of stages. The stages' data lives in shared tensors whose last mode counts
/// the stages.
pub struct Pipeline {
    cluster: Cluster,
    full: Mbarriers,
    producer: Rc<Producer>,
    reading: Cursor,
    releasing: Cursor,
}

/// A thread's part in filling the ring, with the barriers on which the consumers give stages back to it.
struct Producer {
    empty: Mbarriers,
    filling: Cursor,
    has_filled: Var<bool>,
}

/// A place in the ring.
pub(crate) struct Cursor {
    stages: usize,
    stage: Var<u32>,
    parity: Var<u32>,
}

/// A stage whose data has arrived.
#[derive(Clone, Copy)]
pub struct Stage {
    index: Val<usize>,
}

/// A stage that a producer is filling. Ordinary stores to it count too.
pub struct ProducerStage {
    stage: Stage,
    full: Mbarrier,
    bytes: Var<u32>,
    /// It holds if any path copies. The box keeps it from being taken for a user's plain state.
    uses_cp_async: Box<Cell<bool>>,
}

#[device]
impl Cursor {
    /// `names` are those of its stage and its parity in the generated source.
    pub(crate) fn new(stages: usize, first_parity: u32, names: [&'static str; 2]) -> Self {
        let [stage, parity] =
            [(0, names[0]), (first_parity, names[1])].map(|(first, name)| Naming(Var::new(first)).named(name));
        Cursor { stages, stage, parity }
    }

    /// Goes back to the first stage, with whatever parity.
    pub(crate) fn rewind(&self) {
        self.stage.set(0u32);
    }

    /// The place, which it then leaves for the next.
    pub(crate) fn advance(&self) -> (Stage, Val<u32>) {
        self.advance_if(true.into())
    }

    fn advance_if(&self, condition: Val<bool>) -> (Stage, Val<u32>) {
        let (stage, parity) = (self.stage.get(), self.parity.get());
        let wraps = stage + condition as u32 == self.stages as u32;
        self.stage.set(wraps.select(0, stage + condition as u32));
        self.parity.set(parity ^ wraps as u32);
        // SAFETY: the stage starts at zero and goes back there on reaching `stages`.
        let index = unsafe { stage.assume_below(self.stages as u32) };
        (Stage { index: index as usize }, parity)
    }

    fn skip(&self, count: Val<u32>) {
        let (stages, ahead) = (self.stages as u32, self.stage.get() + count);
        self.stage.set(ahead % stages);
        self.parity.set(self.parity.get() ^ ((ahead / stages) & 1));
    }
}

#[device]
impl Producer {
    /// Waits until the next stage is empty.
    fn acquire(&self) -> Stage {
        let (stage, parity) = self.filling.advance();
        self.empty.at(stage.index).wait(parity);
        self.has_filled.set(true);
        stage
    }

    fn drain(&self) {
        if self.has_filled.get() {
            let (next, parity) = (self.filling.stage.get(), self.filling.parity.get());
            // The stages before the next are a lap ahead.
            for stage in rolled(0..self.filling.stages as u32) {
                self.empty.at(stage).wait(parity ^ (stage < next) as u32);
            }
        }
    }
}

#[device]
impl Pipeline {
    /// A ring that `producers` threads fill, one being enough for TMA, and `consumers` threads, in whole warps, empty.
    /// Every thread of the block must call this.
    pub fn new(block: &Group, stages: usize, producers: usize, consumers: usize) -> Self {
        Pipeline::across(&Cluster::of_one(block), stages, producers, consumers)
    }

    /// [`Pipeline::new`] in each block of a cluster, whose producers may fill the stages of their row and column. The
    /// consumers must release every stage that was filled, and the kernel must end with [`Cluster::leave`].
    pub fn across(cluster: &Cluster, stages: usize, producers: usize, consumers: usize) -> Self {
        require(stages > 0, "a pipeline needs a stage");
        require(consumers.is_multiple_of(WARP), "the consumers of a pipeline are whole warps");
        let [down, across] = cluster.shape();
        let full = Mbarriers::new(stages);
        let empty = Mbarriers::new(stages);
        if cluster.block.thread() == 0 {
            Mbarriers::init_all(&[(&full, producers), (&empty, consumers / WARP * (down + across - 1))]);
        }
        cluster.sync_relaxed();
        // On the first lap, a wait for parity 1 passes at once: every stage starts empty.
        let filling = Cursor::new(stages, 1, ["fill_stage", "fill_parity"]);
        let reading = Cursor::new(stages, 0, ["read_stage", "read_parity"]);
        let releasing = Cursor::new(stages, 0, ["release_stage", "release_parity"]);
        let has_filled = Var::new(false);
        let producer = Rc::new(Producer { empty, filling, has_filled });
        let leaving = Rc::clone(&producer);
        cluster.before_leaving(move || leaving.drain());
        Pipeline { cluster: cluster.clone(), full, producer, reading, releasing }
    }

    /// Waits until the next stage is empty, runs `fill`, and hands the stage over for when its copies have arrived.
    /// Each producer thread calls it.
    pub fn produce(&self, fill: impl FnOnce(&ProducerStage)) {
        let stage = self.producer.acquire();
        let full = self.full.at(stage.index);
        let filling = ProducerStage { stage, full, bytes: Var::new(0u32), uses_cp_async: Box::default() };
        fill(&filling);
        filling.finish();
    }

    /// Starts bringing into L2 what [`ProducerStage::load_for`] would read. It may come before `wait_for_previous_kernel`.
    pub fn prefetch_for<T, A: Readable>(
        &self,
        multicast: MulticastGroup,
        source: &Tensor<T, Gmem, A>,
        stages: &Shared<T>,
    ) {
        let (source, destination) = share_of(multicast, source, &last_mode_at(stages, 0.into()));
        instr::tma_prefetch(&source, &destination);
    }

    /// Starts a TMA load for the ring's very first lap, before its turn at [`Pipeline::produce`], which must then pass it to
    /// [`ProducerStage::load_unless`]. A settled tensor may be loaded so before `wait_for_previous_kernel`.
    pub fn load_early<T, A: Readable>(&self, stage: Val<usize>, source: &Tensor<T, Gmem, A>, stages: &Shared<T>) {
        instr::tma_load(source, &last_mode_at(stages, stage), &self.full.at(stage));
    }

    /// [`Pipeline::produce`] for a ring of accumulators in tensor memory: the stage is handed over once the products
    /// that `multiply` starts are complete.
    pub fn produce_in_tmem(&self, multiply: impl FnOnce(Stage)) {
        let stage = self.producer.acquire();
        multiply(stage);
        instr::tmem_commit(&self.full.at(stage.index));
    }

    /// Waits until the stages that this thread filled are empty. It ends a producer whose stages
    /// [`Pipeline::release_after_products`] releases, since those arrivals may otherwise outlive the block.
    pub fn drain(&self) {
        self.producer.drain();
    }

    /// Waits until the next stage is full. Each consumer thread calls it, and [`Pipeline::release`] later.
    pub fn wait(&self) -> Stage {
        let (stage, parity) = self.reading.advance();
        self.full.at(stage.index).wait(parity);
        stage
    }

    /// Gives back the oldest stage that this warp still holds. Its loads from the stage end first, but its products
    /// must have been waited for.
    pub fn release(&self) {
        self.release_if(true.into());
    }

    /// [`Pipeline::release`] where `condition`, which the whole warp shares, holds. It needs no branch, and one between
    /// wgmmas that read registers can make ptxas serialise them.
    pub fn release_if(&self, condition: Val<bool>) {
        let (stage, _) = self.releasing.advance_if(condition);
        let (empty, lane) = (self.producer.empty.at(stage.index), self.cluster.block.lane());
        self.full.fence_for_refill();
        instr::sync_warp();
        if condition & self.cluster.is_in_line_with(lane) {
            if self.cluster.size() == 1 { empty.arrive() } else { empty.arrive_at_block(lane) }
        }
    }

    /// Passes over `count` stages that other consumers take. A parity tells only two laps apart, so this thread may
    /// wait again only once they have waited for all of them.
    pub fn skip(&self, count: Val<usize>) {
        self.reading.skip(count as u32);
        self.releasing.skip(count as u32);
    }

    /// [`Pipeline::release`] by one thread for its warp, once its products in tensor memory are complete.
    pub fn release_after_products(&self) {
        require(self.cluster.shape().contains(&1), "with tensor memory, a cluster is one row or one column");
        let empty = self.producer.empty.at(self.releasing.advance().0.index);
        self.full.fence_for_refill();
        match self.cluster.size() {
            1 => instr::tmem_commit(&empty),
            blocks => instr::tmem_commit_multicast(&empty, (1 << blocks) - 1),
        }
    }

    /// Waits for the next stage, runs `read`, and releases it.
    pub fn consume<R>(&self, read: impl FnOnce(Stage) -> R) -> R {
        let result = read(self.wait());
        self.release();
        result
    }
}

/// The barriers and cursors of a `k_pipeline` are `k_full`, `k_read_stage` and so on.
impl Named for Pipeline {
    fn name(&self, name: &'static str) {
        let owner = name.trim_end_matches("pipeline").trim_end_matches('_');
        if !owner.is_empty() {
            self.full.name_owner(owner);
            self.producer.empty.name_owner(owner);
            let cursors = [&self.producer.filling, &self.reading, &self.releasing];
            cursors.iter().flat_map(|cursor| [&cursor.stage, &cursor.parity]).for_each(|var| var.name_owner(owner));
            self.producer.has_filled.name_owner(owner);
        }
    }
}

#[device]
impl Stage {
    pub(crate) fn new(index: Val<usize>) -> Self {
        Stage { index }
    }

    /// The stage's number.
    pub fn index(&self) -> Val<usize> {
        self.index
    }

    /// This stage's part of a tensor whose last mode counts the stages.
    pub fn of<T, S, A>(&self, stages: &Tensor<T, S, A>) -> Tensor<T, S, A> {
        last_mode_at(stages, self.index)
    }
}

#[device]
impl ProducerStage {
    /// The stage.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The barrier on which a copy that is issued by hand completes its `bytes`.
    pub fn expect(&self, bytes: Val<u32>) -> &Mbarrier {
        self.bytes.set(self.bytes.get() + bytes);
        &self.full
    }

    /// Copies `source` into this stage of `stages` with TMA.
    pub fn load<T, A: Readable>(&self, source: &Tensor<T, Gmem, A>, stages: &Shared<T>) {
        self.load_into(source, &self.stage.of(stages));
    }

    /// [`ProducerStage::load`], unless [`Pipeline::load_early`] has started it.
    pub fn load_unless<T, A: Readable>(&self, is_started: Val<bool>, source: &Tensor<T, Gmem, A>, stages: &Shared<T>) {
        let full = self.expect(bytes_of(source));
        if !is_started {
            instr::tma_load(source, &self.stage.of(stages), full);
        }
    }

    /// [`ProducerStage::load`] into a part of the stage.
    pub(crate) fn load_into<T, A: Readable>(&self, source: &Tensor<T, Gmem, A>, part: &Shared<T>) {
        instr::tma_load(source, part, self.expect(bytes_of(source)));
    }

    /// [`ProducerStage::load`] of a tile that every block of `multicast` loads: each fetches a share for all.
    pub fn load_for<T, A: Readable>(&self, multicast: MulticastGroup, source: &Tensor<T, Gmem, A>, stages: &Shared<T>) {
        if multicast.size == 1 {
            return self.load(source, stages);
        }
        let full = self.expect(bytes_of(source));
        let (source, destination) = share_of(multicast, source, &self.stage.of(stages));
        instr::tma_multicast(&source, &destination, full, multicast.members);
    }

    /// Copies `source` into this stage of `stages` with `cp.async`, shared among the producers.
    pub fn copy<T, A: Readable>(&self, producers: &Group, source: &Tensor<T, Gmem, A>, stages: &Shared<T>) {
        self.copy_with(stages, |stage| producers.copy_async(source, stage));
    }

    /// [`ProducerStage::copy`], for any `cp.async`s that `copy` starts.
    pub(crate) fn copy_with<T>(&self, stages: &Shared<T>, copy: impl FnOnce(&Shared<T>)) {
        copy(&self.stage.of(stages));
        self.uses_cp_async.set(true);
    }

    fn finish(&self) {
        let bytes = self.bytes.get();
        if self.uses_cp_async.get() {
            instr::cp_async_hold(&self.full);
        }
        if bytes.as_constant() == Some(0) { self.full.arrive() } else { self.full.arrive_expecting(bytes) }
    }
}

/// This block's part of a tile that its multicast group loads, and of its place. Cutting across the rows keeps each of them as
/// wide as the swizzle.
#[track_caller]
pub(crate) fn share_of<T, A>(
    multicast: MulticastGroup,
    source: &Tensor<T, Gmem, A>,
    stage: &Shared<T>,
) -> (Tensor<T, Gmem, A>, Shared<T>) {
    let ([rows, columns], blocks, rank) = (source.shape(), multicast.size, multicast.index);
    let (cut, share, coord) = if source.contiguous_mode() == Some(0) {
        (columns, [rows, columns / blocks], [0.into(), rank])
    } else {
        (rows, [rows / blocks, columns], [rank, 0.into()])
    };
    require(
        cut.is_multiple_of(blocks),
        format_args!("{blocks} blocks cannot share the loads of {rows}×{columns} equally"),
    );
    (source.tile(share, coord), stage.tile(share, coord))
}

#[track_caller]
fn bytes_of<T, A>(tile: &Tensor<T, Gmem, A>) -> Val<u32> {
    (tile.size() * tile.dtype().bits() as usize / 8).cast()
}
