//! The configs that suit a shape on Hopper's tensor cores.

use super::GemmConfig;
use super::block_scales::{fits_blocks, program_fits_blocks};
use super::config::WARPGROUP;
use super::cost::Candidate;
use super::engine::Operands;
use super::repack::LINE_BYTES;
use super::shape::Shape;

/// A tile's rows, whether it is for ping-pong, its least and most columns, and the step between those.
const TILES: [(usize, bool, [usize; 2], usize); 6] = [
    (128, false, [16, 256], 8),
    (256, false, [64, 192], 8),
    (192, false, [48, 192], 8),
    (64, false, [8, 256], 8),
    (128, true, [64, 192], 16),
    (64, true, [128, 256], 64),
];
const CLUSTERS: [[usize; 2]; 7] = [[1, 1], [2, 1], [1, 2], [4, 1], [1, 4], [4, 2], [2, 4]];
pub(super) const SPLITS: [usize; 5] = [1, 2, 4, 8, 16];
/// Fewer steps than this do not pay for a split.
const MIN_SPLIT_STEPS: usize = 4;
/// With more steps than this, a store is too small a part of a tile's time to defer.
const MAX_DEFERRING_STEPS: usize = 48;
/// With more accumulators than this in a thread, a split or a group's ragged edge has too few registers.
const MAX_PLAIN_ACC_REGISTERS: usize = 128;
/// With a scale for each column of a block, a wider tile spills.
const MAX_SCALED_COLUMNS: usize = 128;
/// The largest tiles of which two blocks fit on a multiprocessor with enough stages.
const MAX_LIGHT_TILES: [[usize; 2]; 2] = [[64, 96], [128, 16]];
/// The rows over which a swizzle repeats.
const ATOM_ROWS: usize = 8;
/// With more stages than this, or fewer steps, another stage is not worth a store buffer.
const MAX_SCARCE_STAGES: usize = 6;
const MIN_DEEPENED_STEPS: usize = 16;
/// A B of this size stays in L2 while the blocks walk across all of it, in bands of so many rows. They then write whole rows of D.
const CACHED_BYTES: usize = 16 << 20;
const LOW_BAND_ROWS: usize = 4;

/// Beside so many store `buffers` for each warpgroup.
pub(super) fn with_most_stages(shape: &Shape, config: GemmConfig, buffers: usize) -> GemmConfig {
    let b_bytes = shape.operand_bytes * if shape.operands.are_widened() { 2 } else { 1 };
    let fitting = config.most_stages(shape.arch, [shape.operand_bytes, b_bytes, shape.result_bytes], buffers);
    config.with_stages(fitting.min(if config.blocks_per_sm == 1 { 12 } else { 8 }))
}

fn is_program(shape: &Shape) -> bool {
    shape.is_grouped || !shape.operands.are_like_floats()
}

/// With two store buffers, and with one if that makes room for a stage that may pay.
fn depths(shape: &Shape, tile: GemmConfig) -> impl Iterator<Item = GemmConfig> + use<> {
    let [usual, deeper] = [2, 1].map(|buffers| with_most_stages(shape, tile, buffers));
    let may_pay = usual.stages <= MAX_SCARCE_STAGES && shape.sizes[2] >= MIN_DEEPENED_STEPS * tile.tile[2];
    [usual].into_iter().chain((deeper != usual && may_pay && !is_program(shape)).then_some(deeper))
}

fn tiles(shape: &Shape) -> impl Iterator<Item = GemmConfig> {
    let plain = TILES.into_iter().flat_map(move |(m, is_ping_pong, [least, most], step)| {
        let config = GemmConfig::default().with_ping_pong(is_ping_pong);
        (least..=most).rev().step_by(step).map(move |n| config.with_tile(m, n, LINE_BYTES / shape.operand_bytes))
    });
    let is_light =
        |config: &GemmConfig| MAX_LIGHT_TILES.iter().any(|&[m, n]| config.tile[0] <= m && config.tile[1] <= n);
    let light = plain.clone().filter(is_light).map(|config| config.with_blocks_per_sm(2));
    plain.chain(light).flat_map(move |config| depths(shape, config)).filter(move |&config| suits_tile(shape, config))
}

pub(super) fn suits_tile(shape: &Shape, config: GemmConfig) -> bool {
    // Rows narrower than the widest swizzle would take many small copies.
    let (n, is_crowded) = (config.tile[1], shape.is_grouped || shape.has_heavy_epilogue);
    // A part of the result must have rows of 16 bytes.
    let takes_any_width = !is_program(shape) && !shape.is_gated && shape.result_bytes >= 2;
    (shape.is_k_major[1] || n.is_multiple_of(64) || (n.is_power_of_two() && n > ATOM_ROWS))
        && (takes_any_width || n == ATOM_ROWS || n.is_multiple_of(2 * ATOM_ROWS))
        && (!is_crowded || config.acc_registers() <= MAX_PLAIN_ACC_REGISTERS)
        && !(shape.is_grouped && (config.is_ping_pong || config.blocks_per_sm > 1))
        && config.is_valid(1 + usize::from(shape.promotes))
        && (shape.block_rows[1] != Some(1) || n <= MAX_SCALED_COLUMNS)
        && fits_blocks(config, shape.block_rows)
        && (!is_program(shape) || shape.block_rows == [None; 2] || program_fits_blocks(config.tile))
}

/// Whether the tile program for operands of bytes can follow the config.
fn suits_program(shape: &Shape, config: GemmConfig) -> bool {
    let is_plain = !config.is_ping_pong && config.blocks_per_sm == 1 && !config.defers_stores;
    let has_registers = config.acc_registers() <= MAX_PLAIN_ACC_REGISTERS;
    let is_shared_simply = config.cluster == [1, 1] || (config.cluster == [2, 1] && config.splits == 1);
    let suits_types = match shape.operands {
        // A passes through the registers.
        Operands::Widened { operand } => operand == 0 && config.tile[0] <= WARPGROUP && config.stages >= 3,
        _ => config.splits == 1,
    };
    is_plain && has_registers && is_shared_simply && suits_types
}

pub(super) fn fits_cluster(shape: &Shape, config: GemmConfig) -> bool {
    let waves = shape.workload().waves(config);
    let has_tiles = |mode: usize| shape.sizes[mode] > config.tile[mode] * (config.cluster[mode] - 1);
    // Two blocks to a multiprocessor are for making room for the next kernel, not for sharing it.
    let is_spread = config.blocks_per_sm == 1 || (waves.full == 0 && config.cluster() <= 4);
    // Over several waves, only rows that straddle lines repay the multiprocessors that large clusters leave idle.
    let pays = config.cluster() <= 2 || !waves.are_several() || !shape.has_whole_lines();
    // Groups could only share A, which gains nothing.
    let is_within_groups = !shape.is_grouped || config.cluster() == 1;
    (0..2).all(has_tiles)
        && config.tile[1] >= ATOM_ROWS * config.cluster[0]
        && is_spread
        && pays
        && is_within_groups
        && (!config.is_ping_pong || waves.are_several())
}

fn useful_splits(shape: &Shape, config: GemmConfig) -> usize {
    let max_acc = if config.is_ping_pong { MAX_PLAIN_ACC_REGISTERS / 2 } else { MAX_PLAIN_ACC_REGISTERS };
    if shape.is_grouped || config.acc_registers() > max_acc {
        return 1;
    }
    shape.workload().waves(config).max_splits().min(shape.sizes[2] / config.tile[2] / MIN_SPLIT_STEPS)
}

pub(super) fn should_defer(shape: &Shape, config: GemmConfig) -> bool {
    let is_worthwhile = shape.sizes[2] <= MAX_DEFERRING_STEPS * config.tile[2] || shape.has_heavy_epilogue;
    is_worthwhile
        && !shape.is_grouped
        && shape.operands.are_like_floats()
        && config.can_defer(shape.result_bytes)
        && !shape.needs_second_tile
        && shape.workload().waves(config).are_several()
}

fn with_best_bands(shape: &Shape, config: GemmConfig) -> GemmConfig {
    let is_cached =
        shape.batches == 1 && shape.sizes[1].saturating_mul(shape.sizes[2]) <= CACHED_BYTES / shape.operand_bytes;
    // Neighbours in a tall band share B, which suits a cluster that shares A unless the writes bound the kernel.
    let wants_tall = shape.has_heavy_epilogue && config.cluster[1] > 1;
    let are_low =
        is_cached && !wants_tall && !config.is_swapped && !is_program(shape) && shape.workload().waves(config).full > 1;
    if are_low { config.with_band_rows(LOW_BAND_ROWS) } else { config }
}

pub(super) fn candidates(shape: &Shape) -> Vec<Candidate> {
    let mut all = Vec::new();
    // Where the model sees no difference, the first wins.
    let clusters = if shape.has_heavy_epilogue { CLUSTERS.map(|[down, across]| [across, down]) } else { CLUSTERS };
    let ways = [(*shape, false), (shape.swapped(), true)];
    for (shape, is_swapped) in &ways[..if shape.is_grouped { 1 } else { 2 }] {
        let clustered =
            tiles(shape).flat_map(|tile| clusters.map(|[down, across]| tile.with_cluster_shape(down, across)));
        for config in clustered.filter(|&config| fits_cluster(shape, config)) {
            let useful = useful_splits(shape, config);
            for splits in SPLITS.into_iter().take_while(|&splits| splits == 1 || splits / 2 < useful) {
                let config = config.with_splits(splits).with_swapped_operands(*is_swapped);
                let config = with_best_bands(shape, config).with_deferred_stores(should_defer(shape, config));
                if shape.operands.are_like_floats() {
                    all.push(Candidate { workload: shape.workload(), config });
                } else if suits_program(shape, config) {
                    // Only the kernel knows whether every tile has the same B.
                    let config = GemmConfig { is_cluster_given: config.cluster() == 1, ..config };
                    all.push(Candidate { workload: shape.workload(), config });
                }
            }
        }
    }
    all
}
