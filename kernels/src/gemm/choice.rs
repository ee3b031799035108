//! Choosing a config: the ones that suit a shape, the best by the model, or the best by timing.

use warploom::prelude::*;
use warploom::{DType, Error, Result};

use super::config::WARPGROUP;
use super::fusion::fits_blocks;
use super::repack::stays_transposed;
use super::{Engine, Epilogue, GemmConfig, model, other_choices};

/// A step along K fills the widest swizzle.
const STEP_BYTES: usize = 128;
const STORE_BYTES_PER_WARPGROUP: usize = 16 << 10;
const BARRIER_BYTES: usize = 1 << 10;
const MAX_STAGES: usize = 12;
/// How many of the model's favourites a search times.
const TUNED_CANDIDATES: usize = 24;

const TILES: [[usize; 2]; 16] = [
    [128, 256],
    [256, 128],
    [192, 192],
    [128, 224],
    [128, 192],
    [128, 160],
    [128, 128],
    [128, 112],
    [128, 96],
    [128, 64],
    [128, 32],
    [128, 16],
    [64, 128],
    [64, 64],
    [64, 32],
    [64, 16],
];
const PING_PONG_TILES: [[usize; 2]; 3] = [[128, 128], [64, 256], [128, 160]];
const SPLITS: [usize; 6] = [1, 2, 3, 4, 8, 16];

#[derive(Clone, Copy, Default)]
pub(super) enum Choice {
    #[default]
    Modelled,
    Tuned,
    Fixed(GemmConfig),
}

/// All that the choice depends on. Pairs are for A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) engine: Engine,
    pub(super) arch: Arch,
    pub(super) operands: DType,
    /// Or groups.
    pub(super) batches: usize,
    pub(super) sizes: [usize; 3],
    pub(super) operand_bytes: usize,
    pub(super) result_bytes: usize,
    pub(super) is_k_major: [bool; 2],
    pub(super) block_rows: [Option<usize>; 2],
    pub(super) is_grouped: bool,
    pub(super) promotes: bool,
    pub(super) has_heavy_epilogue: bool,
    pub(super) has_aligned_result: bool,
}

impl Shape {
    /// Both operands have K as their last mode.
    pub(super) fn new<A: Element, B: Element, D: Element, const N: usize>(
        a: &DeviceTensor<A>,
        b: &DeviceTensor<B>,
        d: &DeviceTensor<D>,
        is_grouped: bool,
        epilogue: &Epilogue<D, N>,
        (engine, arch): (Engine, Arch),
    ) -> Self {
        let (m, n, k) = (a.shape()[a.rank() - 2], b.shape()[b.rank() - 2], a.shape()[a.rank() - 1]);
        Shape {
            engine,
            arch,
            operands: A::DTYPE,
            batches: if is_grouped { b.shape()[0] } else { d.len() / (m * n) },
            sizes: [m, n, k],
            operand_bytes: size_of::<A>(),
            result_bytes: size_of::<D>(),
            // A group can start at any row, which along a contiguous mode would not be aligned.
            is_k_major: [is_grouped || !stays_transposed(a), !stays_transposed(b)],
            block_rows: epilogue.scales.map(|scales| scales.block_rows()),
            is_grouped,
            promotes: epilogue.promotes,
            has_heavy_epilogue: epilogue.is_heavy(),
            has_aligned_result: d.row_align_bytes() >= 16,
        }
    }

    fn swapped(mut self) -> Self {
        self.sizes.swap(0, 1);
        self.is_k_major.reverse();
        self.block_rows.reverse();
        self
    }

    /// Calls `visit` with each config that can run this shape as it is.
    fn for_each_config(&self, mut visit: impl FnMut(GemmConfig)) {
        let tiles = TILES.map(|tile| (tile, false)).into_iter().chain(PING_PONG_TILES.map(|tile| (tile, true)));
        for ([m, n], is_ping_pong) in tiles {
            let config =
                GemmConfig::default().with_tile(m, n, STEP_BYTES / self.operand_bytes).with_ping_pong(is_ping_pong);
            let reserved = BARRIER_BYTES + STORE_BYTES_PER_WARPGROUP * (config.threads() / WARPGROUP - 1);
            let stages = (Arch::Sm90.max_shared_bytes() - reserved) / ((m + n) * STEP_BYTES);
            let config = config.with_stages(stages.min(MAX_STAGES));
            // Rows narrower than the widest swizzle would take many small copies.
            let is_loadable = self.is_k_major[1] || n.is_multiple_of(64) || n < 64;
            if is_loadable && config.is_valid(1 + usize::from(self.promotes)) && fits_blocks(config, self.block_rows) {
                visit(config.with_cluster(1));
                if self.sizes[0] > m && !self.is_grouped {
                    visit(config.with_cluster(2));
                }
                if self.sizes[1] > n {
                    visit(config.with_cluster_shape(1, 2));
                }
            }
        }
    }

    /// Calls `visit` with each config that is worth a thought, and its cost by the model.
    fn for_each_candidate(&self, sm_count: usize, mut visit: impl FnMut(GemmConfig, f32)) {
        if self.engine != Engine::Wgmma {
            return other_choices::for_each_candidate(self, sm_count, visit);
        }
        let may_swap = !self.is_grouped && self.sizes[0] < self.sizes[1].min(256);
        for (shape, is_swapped) in [(*self, false), (self.swapped(), true)].into_iter().take(1 + usize::from(may_swap))
        {
            shape.for_each_config(|config| {
                let useful = if self.is_grouped { 1 } else { model::useful_splits(&shape, config, sm_count) };
                for splits in SPLITS {
                    let config = config.with_splits(splits).with_swapped_operands(is_swapped);
                    visit(config, model::cost(&shape, config, sm_count));
                    if splits >= useful {
                        break;
                    }
                }
            });
        }
    }

    fn best(&self, sm_count: usize) -> GemmConfig {
        let mut best = (GemmConfig::default(), f32::INFINITY);
        self.for_each_candidate(sm_count, |config, cost| best = if cost < best.1 { (config, cost) } else { best });
        best.0
    }

    /// The model's favourites, best first.
    pub(super) fn favourites(&self, sm_count: usize) -> Vec<GemmConfig> {
        let mut all = Vec::new();
        self.for_each_candidate(sm_count, |config, cost| all.push((config, cost)));
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all.into_iter().take(TUNED_CANDIDATES).map(|(config, _)| config).collect()
    }
}

/// Calls `launch` with the config that `choice` gives for `shape`.
pub(super) fn run(
    device: &Device,
    choice: Choice,
    shape: Shape,
    launch: &mut dyn FnMut(&Device, GemmConfig) -> Result<()>,
) -> Result<()> {
    match choice {
        Choice::Fixed(config) if shape.is_grouped && (config.is_swapped || config.splits > 1) => {
            Err(Error::argument("a grouped GEMM can neither swap its operands nor split K"))
        }
        Choice::Fixed(config) => launch(device, config),
        Choice::Modelled => launch(device, shape.best(device.sm_count())),
        Choice::Tuned => device.autotune("gemm", shape, shape.favourites(device.sm_count()), launch).map(drop),
    }
}
