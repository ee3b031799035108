//! A model of the kernel's time in nanoseconds, fitted to an H100. It only has to rank configs.

use super::choice::Shape;
use super::packing::BLOCK;
use crate::GemmConfig;

/// Bytes in a nanosecond: from memory, and into one multiprocessor.
const MEMORY_BYTES: f32 = 2900.0;
const PORT_BYTES: f32 = 105.0;
/// The K of one wgmma.
const INSTRUCTION_DEPTH: usize = 16;

/// One step of each of the `blocks` on a multiprocessor.
fn step_time(shape: &Shape, config: GemmConfig, blocks: usize) -> f32 {
    let [rows, tokens, depth] = config.tile;
    let (unpacking, multiplying) = (15.5 + 0.125 * tokens as f32, 5.0 + 0.26 * tokens as f32);
    // A warpgroup that is alone has nothing to hide its latencies behind.
    let instruction = unpacking.max(multiplying) + if blocks * rows == BLOCK { 3.0 } else { 0.0 };
    let computing = (blocks * rows / BLOCK * depth / INSTRUCTION_DEPTH) as f32 * instruction + 60.0;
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
        steps as f32 * step_time(shape, config, (busy * config.cluster()).div_ceil(sm_count)) + 120.0 + elements / 120.0
    };
    let last = if last_wave > 0 { wave(steps.div_ceil(splits), last_wave * splits) } else { 0.0 };
    let busy = waves as f32 * wave(steps, resident) + last;
    let (m, n, k) = (m as f32, n as f32, k as f32);
    let memory = (0.53 * n * k + 2.0 * m * (n + k)) / MEMORY_BYTES;
    let meeting = if splits > 1 { 2100.0 + splits as f32 * elements / 20.0 } else { 0.0 };
    Some(busy.max(memory) + 0.18 * busy.min(memory) + meeting + 700.0 * (config.cluster() - 1) as f32)
}
