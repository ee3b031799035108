//! Choosing a config: the ones that suit a shape, and the best of them by the model.

use std::rc::Rc;

use warploom::prelude::*;

use super::shape::{Shape, Types};
use crate::GemmConfig;
use crate::gemm::choice::{Rankings, remembered};
use crate::gemm::config::SPARE_BYTES;
use crate::gemm::cost::{Candidate, ranked};
use crate::gemm::hopper_choices::SPLITS;

const ROWS: [usize; 4] = [64, 128, 192, 256];
/// The rows of activations in a tile, each with the longest step that leaves room for a few stages.
const TOKENS: [(usize, usize); 9] =
    [(8, 256), (16, 256), (32, 256), (48, 256), (64, 256), (96, 128), (128, 128), (192, 64), (256, 64)];
const DEPTHS: [usize; 3] = [64, 128, 256];
/// With fewer rows, the activations are too small a part of the loads for a cluster to pay.
const MIN_SHARED_TOKENS: usize = 128;
const MIN_STAGES: usize = 3;
const MAX_STAGES: usize = 8;
const STORE_BYTES_PER_WARPGROUP: usize = 16 << 10;
/// The accumulators leave this many registers to the packed and the unpacked weights.
const MAX_ACC_REGISTERS: usize = 128;
/// With more, two blocks' registers would not fit on a multiprocessor.
const MAX_ACC_REGISTERS_OF_TWO_BLOCKS: usize = 16;
const TUNED_CANDIDATES: usize = 16;

fn is_valid(config: GemmConfig) -> bool {
    config.is_valid(1) && DEPTHS.contains(&config.tile[2])
}

/// Refuses to specialise with a config that the kernel cannot follow.
#[track_caller]
pub(super) fn require_config(config: GemmConfig) {
    require(config.is_valid(1), config.rules(1));
    require(is_valid(config), format_args!("with 4-bit weights, a tile's K is 64, 128 or 256, unlike in {config:?}"));
}

impl Types {
    fn stages_that_fit(self, config: GemmConfig, arch: Arch) -> usize {
        let result_bytes = config.tile[0] * config.tile[1] * self.result_bytes;
        let reserved = SPARE_BYTES + (2 * result_bytes).min(config.parts() * STORE_BYTES_PER_WARPGROUP);
        (arch.max_shared_bytes() / config.blocks_per_sm).saturating_sub(reserved) / self.stage_bytes(config)
    }
}

impl Shape {
    /// From a quarter of M, where that is small, up to the first that holds it all.
    fn tiles(&self) -> impl Iterator<Item = GemmConfig> {
        let m = self.sizes[0];
        let count = 1 + TOKENS.iter().take_while(|(tokens, _)| *tokens < m).count();
        let tokens = TOKENS.into_iter().take(count).filter(move |(tokens, _)| 4 * tokens >= m.min(256));
        let steps = tokens.flat_map(|(tokens, depth)| [(tokens, depth), (tokens, depth / 2)]);
        let tiles =
            steps.flat_map(|(tokens, depth)| ROWS.map(|rows| GemmConfig::default().with_tile(rows, tokens, depth)));
        tiles.filter(|&config| is_valid(config) && config.acc_registers() <= MAX_ACC_REGISTERS)
    }

    /// Every config that suits it, the model's favourite first.
    pub(super) fn candidates(&self, device: &Device) -> Vec<Candidate> {
        let (arch, workload, mut all) = (device.arch(), self.workload(device.sm_count()), Vec::new());
        for tile in self.tiles().flat_map(|tile| [tile.with_blocks_per_sm(2), tile]) {
            let staged = tile.with_stages(self.types.stages_that_fit(tile, arch).min(MAX_STAGES));
            // With room for two blocks, a kernel starts while the one before it ends.
            let fits_twice = arch.has(Feature::Wgmma)
                && staged.parts() <= 2
                && staged.acc_registers() <= MAX_ACC_REGISTERS_OF_TWO_BLOCKS
                && staged.stages <= self.types.stages_that_fit(staged.with_blocks_per_sm(2), arch);
            let fewest = if arch.has(Feature::AsyncCopy) { MIN_STAGES } else { 2 };
            if staged.stages < fewest || fits_twice != (staged.blocks_per_sm == 2) {
                continue;
            }
            for cluster in 1..=if arch.has(Feature::Wgmma) && tile.tile[1] >= MIN_SHARED_TOKENS { 2 } else { 1 } {
                for config in SPLITS.map(|splits| staged.with_cluster(cluster).with_splits(splits)) {
                    let is_used = config.splits < 2 * workload.waves(config).max_splits();
                    if is_used && (!self.is_grouped || (cluster, config.splits) == (1, 1)) {
                        all.push(Candidate { workload, config });
                    }
                }
            }
        }
        ranked(all)
    }

    fn rank(&self, device: &Device) -> Rc<[GemmConfig]> {
        self.candidates(device).iter().take(TUNED_CANDIDATES).map(Candidate::config).collect()
    }

    /// The model's favourites, best first.
    pub(super) fn favourites(&self, device: &Device) -> Rc<[GemmConfig]> {
        thread_local!(static RANKINGS: Rankings<(Shape, Arch, usize)> = Rankings::default());
        RANKINGS.with(|rankings| remembered(rankings, (*self, device.arch(), device.sm_count()), || self.rank(device)))
    }
}
