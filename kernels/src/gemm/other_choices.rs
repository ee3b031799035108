//! The configs that suit a shape on the engines other than wgmma.

use warploom::Feature;

use super::cost::Candidate;
use super::engine::Operands;
use super::shape::Shape;
use super::{Engine, GemmConfig};

const TILES: [[usize; 2]; 10] =
    [[128, 256], [256, 128], [128, 128], [128, 64], [64, 128], [64, 64], [32, 128], [128, 32], [16, 128], [32, 64]];
/// A tile in tensor memory has a row for each of its lanes.
const TMEM_ROWS: usize = 128;
/// What 8 warps have registers for, and half as many if they multiply f32 or keep each step apart.
const MAX_ACC_REGISTERS: usize = 128 * 256;
/// The barriers or tickets, and for tensor memory the stores' buffers.
const RESERVED_BYTES: usize = 2 << 10;
const TMEM_STORE_BYTES: usize = 32 << 10;
/// More stages than this many bytes' worth, or than the most, only keep other blocks off the multiprocessor.
const RING_BYTES: usize = 96 << 10;
const MIN_STAGES: usize = 3;
const MAX_STAGES: usize = 6;
const MIN_SPLIT_STEPS: usize = 4;
const MAX_SPLITS: usize = 8;

pub(super) fn candidates(shape: &Shape) -> Vec<Candidate> {
    let (sm_count, mut all) = (shape.sm_count, Vec::new());
    for [m, n] in TILES {
        // The widest swizzle, if there is room. The CUDA cores gain less from it than from a second block.
        let has_room = 2 * (MIN_STAGES * (m + n) * 128 + RESERVED_BYTES) <= shape.arch.shared_bytes_per_sm();
        let step_bytes = if shape.engine == Engine::Fma && !has_room { &[64][..] } else { &[128, 64] };
        let config_for = |bytes: &usize| config_for(shape, [m, n, bytes / shape.operand_bytes]);
        let Some(config) = step_bytes.iter().find_map(config_for) else { continue };
        let tiles = shape.batches * shape.sizes[0].div_ceil(m) * shape.sizes[1].div_ceil(n);
        let tiles = if shape.is_grouped { tiles / shape.batches } else { tiles };
        let steps = shape.sizes[2].div_ceil(config.tile[2]);
        let may_split =
            !shape.is_grouped && shape.engine != Engine::TensorMemory && shape.operands != Operands::Integers;
        let splits = if may_split { (sm_count / tiles).min(steps / MIN_SPLIT_STEPS).clamp(1, MAX_SPLITS) } else { 1 };
        for splits in [1].into_iter().chain(Some(splits).filter(|&splits| splits > 1)) {
            all.push(Candidate { workload: shape.workload(), config: config.with_splits(splits) });
        }
    }
    all
}

fn config_for(shape: &Shape, [m, n, k]: [usize; 3]) -> Option<GemmConfig> {
    let (stage_bytes, room) = ((m + n) * k * shape.operand_bytes, shape.arch.max_shared_bytes() - RESERVED_BYTES);
    let config = GemmConfig::default().with_tile(m, n, k).with_cluster(1);
    if shape.engine == Engine::TensorMemory {
        let stages = ((room - TMEM_STORE_BYTES) / stage_bytes).min(MAX_STAGES);
        let config = if shape.sizes[0] > m { GemmConfig::default().with_tile(m, n, k) } else { config };
        return (m == TMEM_ROWS).then(|| config.with_stages(stages));
    }
    let has_registers =
        m * n <= if shape.engine == Engine::Fma || shape.promotes { MAX_ACC_REGISTERS / 2 } else { MAX_ACC_REGISTERS };
    // A copy that passes through registers is never more than one step ahead, so a second block must hide its latency.
    let is_async = shape.arch.has(Feature::AsyncCopy);
    let stages = if is_async { (RING_BYTES / stage_bytes).clamp(MIN_STAGES, MAX_STAGES) } else { 2 };
    let room = if is_async { room } else { shape.arch.shared_bytes_per_sm() / 2 };
    (has_registers && stages * stage_bytes <= room).then(|| config.with_stages(stages))
}
