//! A model of the kernel's time in nanoseconds, fitted to an H100. It only has to rank configs.

use super::packing::BLOCK;
use super::shape::Shape;
use crate::GemmConfig;

/// Bytes in a nanosecond: from memory, and into one multiprocessor.
const MEMORY_BYTES: f32 = 2900.0;
const PORT_BYTES: f32 = 105.0;
/// For one wgmma, at least and for each row of activations: unpacking its weights, and multiplying.
const UNPACKING: f32 = 15.5;
const UNPACKING_PER_TOKEN: f32 = 0.125;
const MULTIPLYING: f32 = 5.0;
const MULTIPLYING_PER_TOKEN: f32 = 0.26;
/// A warpgroup that is alone has nothing to hide its latencies behind.
const LONE_WARPGROUP: f32 = 3.0;
const STEP: f32 = 60.0;
const TILE: f32 = 120.0;
/// Elements in a nanosecond: that a block stores, and that a split-K reduction takes from one share.
const STORED_ELEMENTS: f32 = 120.0;
const REDUCED_ELEMENTS: f32 = 20.0;
const SPLIT_K_REDUCTION: f32 = 2100.0;
const CLUSTER_START: f32 = 700.0;
/// With its part of the scales and zero points.
const WEIGHT_BYTES: f32 = 0.53;
/// The part of the shorter of computing and memory that the longer does not hide.
const UNHIDDEN: f32 = 0.18;
/// The K of one wgmma.
const INSTRUCTION_DEPTH: usize = 16;

/// One step of each of the `blocks` on a multiprocessor.
fn step_time(shape: &Shape, config: GemmConfig, blocks: usize) -> f32 {
    let [rows, tokens, depth] = config.tile;
    let (unpacking, multiplying) =
        (UNPACKING + UNPACKING_PER_TOKEN * tokens as f32, MULTIPLYING + MULTIPLYING_PER_TOKEN * tokens as f32);
    let instruction = unpacking.max(multiplying) + if blocks * rows == BLOCK { LONE_WARPGROUP } else { 0.0 };
    let computing = (blocks * rows / BLOCK * depth / INSTRUCTION_DEPTH) as f32 * instruction + STEP;
    computing.max((blocks * shape.types.stage_bytes(config)) as f32 / PORT_BYTES)
}

/// `None` if the config allows splits that it would not make.
pub(super) fn time(shape: &Shape, config: GemmConfig, sm_count: usize) -> Option<f32> {
    let ([m, n, k], [rows, tokens, depth]) = (shape.sizes, config.tile);
    let (tiles, steps) = (n.div_ceil(rows * config.cluster()).saturating_mul(m.div_ceil(tokens)), k.div_ceil(depth));
    let resident = (sm_count * config.blocks_per_sm / config.cluster()).max(1);
    let (waves, last_wave) = (tiles / resident, tiles % resident);
    let splits = resident.checked_div(last_wave).unwrap_or(1).min(steps).min(config.splits);
    if 2 * splits <= config.splits {
        return None;
    }

    let elements = (rows * tokens) as f32;
    let wave = |steps: usize, busy: usize| {
        steps as f32 * step_time(shape, config, (busy * config.cluster()).div_ceil(sm_count))
            + TILE
            + elements / STORED_ELEMENTS
    };
    let last = if last_wave > 0 { wave(steps.div_ceil(splits), last_wave * splits) } else { 0.0 };
    let busy = waves as f32 * wave(steps, resident) + last;
    let (m, n, k) = (m as f32, n as f32, k as f32);
    let memory = (WEIGHT_BYTES * n * k + 2.0 * m * (n + k)) / MEMORY_BYTES;
    let reduction = if splits > 1 { SPLIT_K_REDUCTION + splits as f32 * elements / REDUCED_ELEMENTS } else { 0.0 };
    Some(busy.max(memory) + UNHIDDEN * busy.min(memory) + reduction + CLUSTER_START * (config.cluster() - 1) as f32)
}
