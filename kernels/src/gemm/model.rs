//! A model of the time that Hopper's GEMM takes with a config, in cycles. It only has to rank configs.

use super::GemmConfig;
use super::choice::Shape;
use super::config::WARPGROUP_ROWS;

/// Bytes that a multiprocessor takes in, and that L2 and memory give to each when all ask, in a cycle.
const PORT_BYTES: f32 = 56.0;
const L2_BYTES: f32 = 28.0;
const MEMORY_BYTES: f32 = 16.0;
/// Fewer steps than this do not pay for a split.
const MIN_SPLIT_STEPS: usize = 4;

/// The tiles, each as large as a cluster's.
fn cluster_tiles(shape: &Shape, config: GemmConfig) -> usize {
    let ([m, n, _], [tile_m, tile_n, _]) = (shape.sizes, config.tile);
    let [down, across] = config.cluster;
    let (rows, columns) = (m.div_ceil(tile_m * down), n.div_ceil(tile_n * across));
    // A group's last tile is half empty on average.
    if shape.is_grouped { (rows + shape.batches.min(m) / 2) * columns } else { rows * columns * shape.batches }
}

fn resident_clusters(config: GemmConfig, sm_count: usize) -> usize {
    (sm_count / config.cluster()).max(1)
}

/// The most shares that a tile of the last wave can usefully be cut into.
pub(super) fn useful_splits(shape: &Shape, config: GemmConfig, sm_count: usize) -> usize {
    let resident = resident_clusters(config, sm_count);
    let room = resident.checked_div(cluster_tiles(shape, config) % resident).unwrap_or(1);
    room.min(shape.sizes[2] / config.tile[2] / MIN_SPLIT_STEPS)
}

/// The cycles of one step while `busy` of the multiprocessors, as a fraction, take steps.
fn step_cost(shape: &Shape, config: GemmConfig, busy: f32) -> f32 {
    let ([m, n, _], [tile_m, tile_n, tile_k]) = (shape.sizes, config.tile);
    let step_bytes = (tile_k * shape.operand_bytes) as f32;
    // Each wgmma reads 64 rows of A and all of B from shared memory, which bounds a narrow one.
    let instructions = (tile_m / WARPGROUP_ROWS) as f32 * step_bytes / 32.0;
    let multiply = instructions * (tile_n as f32 / 2.0).max((WARPGROUP_ROWS + tile_n) as f32 / 4.0);
    let (a_rows, b_rows, cluster) = (tile_m.min(m) as f32, tile_n.min(n) as f32, config.cluster() as f32);
    let fetched = if config.cluster[1] > 1 { a_rows / cluster + b_rows } else { a_rows + b_rows / cluster };
    let load = step_bytes * ((tile_m + tile_n) as f32 / PORT_BYTES).max(busy * fetched / L2_BYTES);
    multiply.max(load) + 0.1 * multiply.min(load) + 20.0
}

pub(super) fn cost(shape: &Shape, config: GemmConfig, sm_count: usize) -> f32 {
    let ([m, n, k], [tile_m, tile_n, tile_k]) = (shape.sizes, config.tile);
    let (tiles, resident, steps) =
        (cluster_tiles(shape, config), resident_clusters(config, sm_count), k.div_ceil(tile_k));
    let (waves, last_wave) = (tiles / resident, tiles % resident);
    let splits = (resident / last_wave.max(1)).min(config.splits).min(steps);

    let elements = (tile_m * tile_n) as f32;
    let passes = 1.0 + f32::from(shape.has_heavy_epilogue) + 2.0 * f32::from(!shape.has_aligned_result);
    let store = 400.0 + passes * elements * shape.result_bytes as f32 / 64.0;
    let tile = steps as f32 * step_cost(shape, config, 1.0);
    let mut total =
        waves as f32 * if config.is_ping_pong { tile.max((tile + 2.0 * store) / 2.0) } else { tile + store };
    if last_wave > 0 {
        total +=
            steps.div_ceil(splits) as f32 * step_cost(shape, config, (last_wave * splits) as f32 / resident as f32);
        total += if config.is_ping_pong { 0.0 } else { store };
    }
    let (m, n, k, batches) = (m as f32, n as f32, k as f32, shape.batches as f32);
    let bytes = batches * ((m + n) * k * shape.operand_bytes as f32 + m * n * shape.result_bytes as f32);
    let memory = if shape.is_grouped { 0.0 } else { bytes / (MEMORY_BYTES * sm_count as f32) };
    let meeting = if last_wave > 0 && splits > 1 { 2000.0 + splits as f32 * (600.0 + elements / 16.0) } else { 0.0 };
    let ends = if config.is_ping_pong { 2.0 * store } else { 0.0 } + 400.0 * (config.cluster() - 1) as f32;
    total.max(memory) + 0.1 * total.min(memory) + meeting + ends
}
