//! A model of the nanoseconds that Hopper's GEMM takes with a config. It only has to rank configs.
//!
//! The constants are fitted to times on an H100, of about 30 configs on each of 200 shapes: first by least squares, and
//! then for the least loss from taking each shape's favourite, with common shapes counting more.

use super::GemmConfig;
use super::config::WARPGROUP_ROWS;
use super::repack::LINE_BYTES;
use super::shape::Shape;

/// One cycle of the tensor cores, and the part of that by which power slows them when all are busy.
const CYCLE: f32 = 0.559;
const THROTTLING: f32 = 0.0627;
/// What a step costs more for each row of A, which makes a tall tile slower than a wide one.
const ROW_OF_A: f32 = 0.141;
/// One row of a stage: into its multiprocessor, and out of L2 when every multiprocessor asks for one.
const ROW_DELIVERY: f32 = 0.515;
const ROW_REQUEST: f32 = 1.94;
/// The part of the requests' time that nothing hides, and more if all the bytes that move are the result's.
const CONTENTION: f32 = 0.0105;
const CONTENTION_OF_RESULT: f32 = 0.124;
/// What a row costs more if it straddles two lines, and more again if it starts inside a sector.
const STRADDLING_ROW: f32 = 0.0523;
const ROW_INSIDE_SECTOR: f32 = 0.815;
/// What a row costs if it lies past the edge, and if L2 can merge it with other blocks' requests for the same line, in A
/// and in B.
const ROW_OF_ZEROS: f32 = 4.64;
const MERGED_ROW_OF_A: f32 = 0.62;
const MERGED_ROW_OF_B: f32 = 0.61;
const LATENCY: f32 = 758.0;
const MEMORY_BYTES: f32 = 3140.0;
/// What memory takes longer over writes in the shortest runs than in the longest.
const SCATTERED_WRITES: f32 = 0.08;
/// Storing two bytes of the result, and what it costs more: in narrow parts, transposed, off the lines, or fused.
const STORE: f32 = 0.0386;
const NARROW_STORE: f32 = 0.88;
const TRANSPOSED_STORE: f32 = 0.0479;
const STRADDLING_STORE: f32 = 0.24;
const HEAVY_EPILOGUE: f32 = 1.53;
/// The part of a store that still shows when it is deferred.
const DEFERRED_STORE: f32 = 0.199;
/// The part that still shows in a ping-pong whose turns are too short to hide it, and at its end.
const PING_PONG_STORE: f32 = 0.753;
const PING_PONG_LAST_STORE: f32 = 0.0253;
/// A split: in all, for each sum of each share, for each sum of a whole wave, and for each sum if registers spill.
const SPLIT_K_REDUCTION: f32 = 716.0;
const REDUCTION_PER_SHARE: f32 = 0.041;
const REDUCTION_PER_WAVE: f32 = 0.159;
const REDUCTION_WITH_SPILLS: f32 = 0.0583;
const MAX_UNSPILLED_ACC_REGISTERS: usize = 96;
/// Starting clusters, and more where their multicast saves less than it seems to.
const CLUSTER_START: f32 = 108.0;
const CLUSTER_START_ON_WHOLE_LINES: f32 = 116.0;
/// Starting only once the kernel before has ended, and more for clusters.
const LATE_START: f32 = 214.0;
const LATE_CLUSTER_START: f32 = 326.0;
/// What a late start costs more in a product so thin that only memory counts, which idles meanwhile. Timed, not fitted.
const IDLE_MEMORY: f32 = 1100.0;
const MAX_THIN_SIZE: usize = 16;

/// The clusters of a product, each with its tiles.
pub(super) struct Waves {
    /// Those that run at once.
    resident: usize,
    pub(super) full: usize,
    /// The clusters of a last wave that is not full.
    last: usize,
}

impl Waves {
    pub(super) fn new(shape: &Shape, config: GemmConfig) -> Self {
        let [rows, columns] = [0, 1].map(|mode| shape.sizes[mode].div_ceil(config.tile[mode] * config.cluster[mode]));
        // A group's last tile is half empty on average.
        let rows = if shape.is_grouped { rows + shape.batches.min(shape.sizes[0]) / 2 } else { rows * shape.batches };
        // Large clusters leave some of each group of multiprocessors over.
        let reached = if config.cluster() > 2 { shape.sm_count * 10 / 11 } else { shape.sm_count };
        let (tiles, resident) = (rows * columns, (reached / config.cluster()).max(1));
        Waves { resident, full: tiles / resident, last: tiles % resident }
    }

    fn count(&self) -> usize {
        self.full + usize::from(self.last > 0)
    }

    /// Whether some cluster has a second tile.
    pub(super) fn are_several(&self) -> bool {
        self.count() > 1
    }

    /// The most shares that there are blocks for, of each tile of the last wave.
    pub(super) fn room(&self) -> usize {
        self.resident.checked_div(self.last).unwrap_or(1)
    }
}

fn when(condition: bool, cost: f32) -> f32 {
    if condition { cost } else { 0.0 }
}

/// The part of rows with this alignment that straddle two lines.
fn straddlers(align_bytes: usize) -> f32 {
    1.0 - align_bytes as f32 / LINE_BYTES as f32
}

/// The time of one step, and of its requests alone, while `busy` of the multiprocessors, as a fraction, take steps.
fn step_time(shape: &Shape, config: GemmConfig, busy: f32) -> [f32; 2] {
    let [tile_m, tile_n, _] = config.tile;
    let (mut delivered, mut requested, mut useful) = (0.0, 0.0, 1.0);
    for (mode, merged_row) in [MERGED_ROW_OF_A, MERGED_ROW_OF_B].into_iter().enumerate() {
        let (size, align_bytes) = (shape.sizes[mode], shape.line_align_bytes[mode]);
        let inside = size as f32 / size.next_multiple_of(config.tile[mode] * config.cluster[mode]) as f32;
        let row = 1.0 + STRADDLING_ROW * straddlers(align_bytes) + when(align_bytes < 32, ROW_INSIDE_SECTOR);
        let rows = config.tile[mode] as f32 * (inside * row + (1.0 - inside) * ROW_OF_ZEROS);
        let share = match config.cluster[1 - mode] {
            1 if align_bytes == LINE_BYTES => merged_row,
            sharers => 1.0 / sharers as f32,
        };
        (delivered, requested, useful) = (delivered + rows, requested + rows * share, useful * inside);
    }
    // Each of a step's four wgmmas reads 64 rows of A and all of B from shared memory, which bounds a narrow one.
    let cycles = (tile_m / WARPGROUP_ROWS * (2 * tile_n).max(WARPGROUP_ROWS + tile_n)) as f32;
    let requests = busy * requested * ROW_REQUEST;
    let multiplying = (cycles * CYCLE + tile_m as f32 * ROW_OF_A) * (1.0 + THROTTLING * busy * useful);
    let bounds = [multiplying, delivered * ROW_DELIVERY, requests, LATENCY / (config.stages - 1) as f32];
    // A soft maximum: bounds that are close get in each other's way.
    [bounds.map(|bound| bound.powi(4)).iter().sum::<f32>().sqrt().sqrt(), requests]
}

/// `is_swapped` aside, `config` describes `shape` as it is.
pub(super) fn time(shape: &Shape, config: GemmConfig) -> f32 {
    let (waves, [tile_m, tile_n, tile_k]) = (Waves::new(shape, config), config.tile);
    let (steps, elements) = (shape.sizes[2].div_ceil(tile_k), (tile_m * tile_n) as f32);
    let splits = waves.room().min(config.splits).min(steps);
    let busy = |clusters: usize| (clusters * config.cluster()) as f32 / shape.sm_count as f32;
    let wave = |steps: usize, clusters| step_time(shape, config, busy(clusters)).map(|time| time * steps as f32);
    let full = wave(steps, waves.resident);
    let last = if waves.last > 0 { wave(steps.div_ceil(splits), waves.last * splits) } else { [0.0; 2] };
    let [stepping, requests] = [0, 1].map(|it| waves.full as f32 * full[it] + last[it]);

    let result_weight = 1.0 + STRADDLING_STORE * straddlers(shape.line_align_bytes[2]);
    let part_bytes = (1 << (tile_n * shape.result_bytes).trailing_zeros()).min(LINE_BYTES);
    let awkward = if config.is_swapped { TRANSPOSED_STORE } else { NARROW_STORE * straddlers(part_bytes) };
    let store = elements * STORE * shape.result_bytes as f32 / 2.0 * (1.0 + awkward) * result_weight;
    let epilogue = when(shape.has_heavy_epilogue, elements * STORE * HEAVY_EPILOGUE);
    let defers = config.can_defer(shape.result_bytes) && !shape.promotes;
    let (between, end) = match config.is_ping_pong {
        true => {
            (((store + epilogue) * PING_PONG_STORE - full[0] / 2.0).max(0.0), (store + epilogue) * PING_PONG_LAST_STORE)
        }
        // Where K is too long to bother deferring, either is a small part of the time.
        false if defers => ((store * DEFERRED_STORE).max(store - full[0] / 2.0) + epilogue, store + epilogue),
        false => (store + epilogue, store + epilogue),
    };
    let working = stepping + (waves.count() - 1) as f32 * between + end;

    let ([m, n, k], batches) = (shape.sizes.map(|size| size as f32), shape.batches as f32);
    let m = if shape.is_grouped { m / batches } else { m };
    let run = if config.is_swapped { tile_m } else { tile_n };
    let write_weight = result_weight + SCATTERED_WRITES * (1.0 - run as f32 / 256.0);
    let bytes = (m + n) * k * shape.operand_bytes as f32 + m * n * shape.result_bytes as f32 * write_weight;
    let contention = (CONTENTION + CONTENTION_OF_RESULT * m * n / ((m + n) * k + m * n)) * requests;
    let spills = when(config.acc_registers() > MAX_UNSPILLED_ACC_REGISTERS, REDUCTION_WITH_SPILLS);
    let reduction = SPLIT_K_REDUCTION
        + elements * (splits as f32 * REDUCTION_PER_SHARE + busy(waves.last * splits) * REDUCTION_PER_WAVE + spills);

    let is_cluster = config.cluster() > 1;
    let is_late = 2.0 * busy(waves.full * waves.resident + waves.last * splits) > config.blocks_per_sm as f32;
    let is_thin = shape.sizes[0].min(shape.sizes[1]) <= MAX_THIN_SIZE;
    let start = when(is_cluster, CLUSTER_START + when(shape.has_whole_lines(), CLUSTER_START_ON_WHOLE_LINES))
        + when(is_late, LATE_START + when(is_cluster, LATE_CLUSTER_START) + when(is_thin, IDLE_MEMORY));
    start + working.hypot(batches * bytes / MEMORY_BYTES) + contention + when(splits > 1, reduction)
}
