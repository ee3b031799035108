//! The plan: every choice that lowering a program takes, as a function of its outline, the target, its costs and the hints.

mod cluster_rows;
mod exchanges;
mod loads;
mod overlap;
mod products;
mod rings;
mod split;
mod stages;
mod stores;
mod tv_layouts;

pub(super) use exchanges::{EXCHANGE_BUFFERS, Exchange};
pub(super) use loads::{Loader, Runs, SHORTEST_RUN, Staging, derived_view, view_of};
pub(super) use overlap::Overlap;
pub(super) use products::reads_a_in_place;
pub(super) use rings::{Batch, Multistage, Ring};
use rustc_hash::FxHashMap;
pub(super) use split::Split;
pub(super) use stores::{BufferedStore, StoreBuffers};
pub(super) use tv_layouts::TvLayouts;
use warploom_codegen::lang::{require, target};
use warploom_codegen::{Feature, Hints};
use warploom_layout::Operand;

use super::dependence::Dependence;
use super::failures::Failures;
use super::outline::{Outline, Position, Variable};
use crate::RegisterBudget;
use crate::group::{WARP, WARPGROUP};
use crate::record::TileId;
use crate::register_tile::{Multiplier, Product, widest_wgmma};

const MAX_WARPS: usize = 28;
const MAX_STAGES: usize = 16;
const ENOUGH_STAGES: usize = 3;
/// For mbarriers and alignment.
const SPARE_BYTES: usize = 1 << 10;

const TMA_LOADER_REGISTERS: usize = 40;
/// Each thread computes the addresses of its own copies.
const CP_ASYNC_LOADER_REGISTERS: usize = 88;
/// With more accumulators than these in all its products, a thread that computes needs every register that it can get.
const CROWDED_ACCUMULATORS: usize = 160;

/// Whether the target has a feature that the hints leave to the plan.
fn can_use(hints: Hints, feature: Feature) -> bool {
    target().has(feature) && !hints.portable
}

/// What a plan gives up for shared memory.
#[derive(Clone, Copy, Default)]
pub(super) struct SharedSavings {
    max_stages: Option<usize>,
    spares_store_buffers: bool,
    spares_add_buffers: bool,
    spares_exchanges: bool,
    spares_stages: bool,
    spares_wgmma: bool,
}

pub(super) struct Plan {
    /// Those that hold tiles.
    pub(super) warps: usize,
    pub(super) loader_registers: usize,
    pub(super) blocks_per_sm: usize,
    pub(super) cluster: usize,
    /// How many blocks hold each tile together. They are a cluster, which shares no loads.
    pub(super) blocks_per_row: usize,
    /// How many rows of `tiles_of` the blocks walk down before they move across.
    pub(super) band_rows: usize,
    /// Of each ring that is filled more than once.
    pub(super) stages: usize,
    pub(super) staging: Staging,
    /// If there are any, a warpgroup of its own fills them.
    pub(super) rings: Vec<Ring>,
    pub(super) batches: Vec<Batch>,
    pub(super) multistages: Vec<Multistage>,
    pub(super) products: FxHashMap<Position, Product>,
    /// The variables in whose registers products are summed.
    pub(super) acc_variables: FxHashMap<Position, Variable>,
    /// The products whose accumulators nothing reads before their loop has ended, each with that loop.
    pub(super) lone_accumulators: FxHashMap<Position, Position>,
    pub(super) overlaps: Vec<Overlap>,
    pub(super) exchanges: Vec<Exchange>,
    pub(super) rescales: FxHashMap<Position, (Variable, TileId)>,
    pub(super) split: Option<Split>,
    pub(super) tv_layouts: TvLayouts,
    pub(super) buffered_stores: FxHashMap<Position, BufferedStore>,
    pub(super) store_buffers: Vec<StoreBuffers>,
    /// Whether the other stores may pass through shared memory, to be coalesced.
    pub(super) coalesces_stores: bool,
    /// On tiles and written memory.
    pub(super) dependence: Dependence,
    pub(super) failures: Failures,
    /// Why an operation takes a slower way.
    pub(super) obstacles: FxHashMap<Position, String>,
    hints: Hints,
    savings: SharedSavings,
}

impl Plan {
    pub(super) fn new(outline: &Outline, hints: Hints, savings: SharedSavings) -> Self {
        require(
            hints.warps.is_none_or(|warps| (1..=MAX_WARPS).contains(&warps)),
            format_args!("a hint gives 1 to {MAX_WARPS} warps"),
        );
        require(
            hints.stages.is_none_or(|n| (1..=MAX_STAGES).contains(&n)),
            format_args!("a hint gives 1 to {MAX_STAGES} stages"),
        );
        require(hints.band_rows != Some(0), "a hint gives bands of 1 row or more");
        require(
            hints.band_rows.is_none() || outline.tile_loop.is_some(),
            "bands are hinted, and only a loop over `tiles_of` has them",
        );
        let mut dependence = Dependence::new(outline, outline.positions(), &[]);
        let failures = Failures::new(outline, &mut dependence);
        let mut obstacles = FxHashMap::default();
        let mut staging =
            Staging::new(outline, &dependence, can_use(hints, Feature::Tma), savings.spares_stages, &mut obstacles);
        let (warps, acc_per_thread) = products::warps(outline, &staging, hints, savings);
        let (blocks_per_row, warps) = cluster_rows::blocks_and_warps(outline, hints).unwrap_or((1, warps));
        let products = products::choose(outline, &staging, warps, hints, savings, &mut obstacles);
        let cluster = staging.share_in_cluster(outline, hints.cluster.filter(|_| blocks_per_row == 1));
        let multistages = rings::multistages(outline, &staging, &mut obstacles);
        let tv_layouts = TvLayouts::new(outline, &staging, &products, blocks_per_row * warps * WARP);
        let acc_variables = products::acc_variables(outline, &products, &tv_layouts);
        let has_roles = staging.has_tma && !staging.loads.is_empty();
        let (buffered_stores, store_buffers) =
            if has_roles { stores::buffered(outline, &tv_layouts, warps * WARP, savings) } else { Default::default() };
        let loader_registers = loader_registers(&staging, &products, hints);
        let registers = RegisterBudget::new(warps * WARP + WARPGROUP, 1, loader_registers).compute;
        let overlaps = if savings.max_stages == Some(1) || hints.stages == Some(1) {
            Vec::new()
        } else {
            overlap::overlaps(outline, &staging, &products, &acc_variables, registers)
        };
        let split = Split::new(outline, &staging, &tv_layouts, hints.splits);
        require(split.is_none() || cluster == 1, "splits are hinted, and so are clusters");

        let mut batches = rings::batches(outline, &staging, &multistages);
        let rings = if has_roles {
            rings::share(outline, &staging, &mut batches, &overlaps, !savings.spares_store_buffers)
        } else {
            Vec::new()
        };
        rings::wait_early(outline, &mut batches, &overlaps);
        let streams = rings.iter().any(|ring| ring.is_streamed) || !multistages.is_empty();
        require(streams || hints.stages.is_none(), "stages are hinted, and no load of this program is pipelined");
        let mut plan = Plan {
            warps,
            loader_registers,
            blocks_per_sm: 1,
            cluster,
            blocks_per_row,
            band_rows: hints.band_rows.unwrap_or_else(|| staging.band_rows(outline)),
            stages: 1,
            staging,
            rings,
            batches,
            multistages,
            products,
            lone_accumulators: products::lone_accumulators(outline, &acc_variables),
            rescales: overlap::rescales(outline, &acc_variables, &tv_layouts),
            acc_variables,
            overlaps,
            exchanges: Vec::new(),
            split,
            tv_layouts,
            buffered_stores,
            store_buffers,
            coalesces_stores: !savings.spares_store_buffers,
            dependence,
            failures,
            obstacles,
            hints,
            savings,
        };
        if !savings.spares_exchanges {
            plan.exchanges = exchanges::exchanges(outline, &plan);
        }
        // What a loop has for itself is free afterwards.
        plan.coalesces_stores |= plan.has_add_buffers() || !plan.exchanges.is_empty();
        plan.fill_shared_memory(acc_per_thread);
        if blocks_per_row > 1 {
            plan.blocks_per_sm = cluster_rows::blocks_per_sm(warps, plan.tv_layouts.registers_kept(outline));
        }
        // A long loop gains more from another stage than its end does from buffers.
        let has_long_loop = plan.batches.iter().any(|batch| outline.sequential_loop_round(batch.start()).is_some());
        let is_short = plan.stages < ENOUGH_STAGES && plan.overlaps.is_empty() && savings.max_stages.is_none();
        if is_short && has_long_loop && plan.store_buffers.iter().any(|buffers| buffers.owner.is_none()) {
            let spared = Plan::new(outline, hints, SharedSavings { spares_store_buffers: true, ..savings });
            if spared.stages > plan.stages && spared.blocks_per_sm >= plan.blocks_per_sm {
                return spared;
            }
        }
        plan
    }

    /// The bytes that one more stage takes, and those that the loads and stores take besides.
    fn bytes(&self) -> (usize, usize) {
        let of = |loads: &[Position]| loads.iter().map(|load| self.staging.loads[load].bytes()).sum::<usize>();
        let of_rings = |streamed: bool| {
            let bytes = |ring: &Ring| of(&ring.model) * if streamed { 1 } else { self.stages_of(ring) };
            self.rings.iter().filter(|ring| ring.is_streamed == streamed).map(bytes).sum::<usize>()
        };
        if self.rings.is_empty() {
            let most = |bytes: &mut dyn Iterator<Item = usize>| bytes.max().unwrap_or(0);
            return (
                most(&mut self.multistages.iter().map(|it| of(&it.loads))),
                most(&mut self.batches.iter().map(|it| of(&it.loads))),
            );
        }
        let buffers =
            self.store_buffers.iter().map(|store| store.bytes).chain(self.exchanges.iter().map(Exchange::bytes));
        (of_rings(true), of_rings(false) + buffers.sum::<usize>() + SPARE_BYTES)
    }

    fn has_add_buffers(&self) -> bool {
        self.store_buffers.iter().any(|buffers| buffers.owner.is_some())
    }

    /// A few warps leave room for a second block, whose arithmetic then overlaps their products.
    fn fill_shared_memory(&mut self, acc_per_thread: usize) {
        let ((stage_bytes, other_bytes), whole) = (self.bytes(), target().max_shared_bytes());
        let fitting = |bytes: usize| bytes.saturating_sub(other_bytes) / stage_bytes.max(1);
        let half = target().shared_bytes_per_sm() / 2 - (target().shared_bytes_per_sm() - whole);
        let is_small = self.warps * WARP <= WARPGROUP && !self.hints.tensor_memory;
        let has_roles = !self.rings.is_empty();
        let widest = widest_wgmma(RegisterBudget::new(2 * WARPGROUP, 2, 0));
        let is_narrow = |product: &Product| product.multiplier != Multiplier::Wgmma || product.columns() <= widest;
        let has_registers = acc_per_thread <= 128 && self.overlaps.is_empty() && self.products.values().all(is_narrow);
        let is_one_of_two = is_small && (!has_roles || (fitting(half) >= 2 && has_registers));
        // Loads that are needed one after the other hide each other's latency with one stage.
        let fewest =
            if is_one_of_two && !has_roles && self.multistages.iter().all(|it| it.phases.len() > 1) { 1 } else { 2 };
        let stages = fitting(if is_one_of_two { half } else { whole }).min(self.useful_stages(stage_bytes)).max(fewest);
        self.stages = self.hints.stages.unwrap_or(stages.min(self.savings.max_stages.unwrap_or(stages)));
        self.blocks_per_sm = if is_one_of_two && has_roles && fitting(half) >= self.stages { 2 } else { 1 };
    }

    /// The next thing to give up, when the plan takes `excess` bytes too many.
    pub(super) fn next_savings(&self, excess: usize) -> Option<SharedSavings> {
        let (savings, stage_bytes) = (self.savings, self.bytes().0);
        let can_shorten = self.hints.stages.is_none() && stage_bytes > 0;
        Some(match () {
            _ if can_shorten && self.stages > 2 => SharedSavings {
                max_stages: Some(self.stages.saturating_sub(excess.div_ceil(stage_bytes)).max(2)),
                ..savings
            },
            _ if !savings.spares_store_buffers => SharedSavings { spares_store_buffers: true, ..savings },
            _ if self.has_add_buffers() => SharedSavings { spares_add_buffers: true, ..savings },
            _ if !self.exchanges.is_empty() => SharedSavings { spares_exchanges: true, ..savings },
            _ if can_shorten && self.stages > 1 => SharedSavings { max_stages: Some(1), ..savings },
            _ if self.hints.stages.is_some() || self.hints.cluster > Some(1) => return None,
            _ if !savings.spares_stages => SharedSavings { spares_stages: true, ..savings },
            _ if !savings.spares_wgmma => SharedSavings { spares_wgmma: true, ..savings },
            _ => return None,
        })
    }

    /// Whether the statement is a product in tensor memory that no thread waits for: it adds to a lone sum, and it alone
    /// reads some rings, whose stages the tensor cores then give back.
    pub(super) fn releases_own_stages(&self, outline: &Outline, dot: Position) -> bool {
        if !self.lone_accumulators.contains_key(&dot) || self.products[&dot].multiplier != Multiplier::TensorMemory {
            return false;
        }
        let is_own = |batch: &Batch| {
            let is_alone =
                batch.ring.is_some() && self.batches.iter().filter(|other| other.ring == batch.ring).count() == 1;
            // A commit would not order a stage's `cp.async` before the next one.
            let is_taken = |&load: &Position| {
                self.staging.loads[&load].loader != Loader::Copy && self.staging.uses(outline, load) == [dot]
            };
            is_alone && batch.loads.iter().all(is_taken)
        };
        let ending = || self.batches.iter().filter(|batch| batch.last_use == dot);
        let is_there = |&tile: &TileId| {
            self.staging.load_of(tile).is_some_and(|load| ending().any(|batch| batch.loads.contains(&load)))
        };
        ending().all(is_own) && outline.inputs(dot)[..2].iter().all(is_there)
    }

    /// Whether ptxas must be told that an SM runs one block. It may otherwise spare registers for a second, and then spill, or
    /// load an exact product's operands too late.
    pub(super) fn needs_all_registers(&self) -> bool {
        let is_exact = self.products.values().any(|product| product.multiplier == Multiplier::Fma);
        self.warps * WARP > WARPGROUP && (is_exact || (self.rings.is_empty() && self.is_crowded()))
    }

    pub(super) fn is_crowded(&self) -> bool {
        is_crowded(&self.products)
    }

    pub(super) fn stages_of(&self, ring: &Ring) -> usize {
        if ring.is_streamed { self.stages } else { 1 + usize::from(ring.is_doubled) }
    }
}

fn is_crowded(products: &FxHashMap<Position, Product>) -> bool {
    products.values().map(|product| product.tv_layout(Operand::C).value_count()).sum::<usize>() > CROWDED_ACCUMULATORS
}

fn loader_registers(staging: &Staging, products: &FxHashMap<Position, Product>, hints: Hints) -> usize {
    match staging.takes_warpgroup() {
        true => CP_ASYNC_LOADER_REGISTERS,
        false if can_use(hints, Feature::Wgmma) && is_crowded(products) => RegisterBudget::LEAST,
        // The code for these targets keeps fewer values in uniform registers. Accumulators from tensor memory leave none to spare.
        false if target().has(Feature::TensorMemory) && !hints.tensor_memory => TMA_LOADER_REGISTERS + 8,
        false => TMA_LOADER_REGISTERS,
    }
}
