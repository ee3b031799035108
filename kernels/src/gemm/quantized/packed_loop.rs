//! A ring of stages with packed weights and activations, and the products over it.

use warploom::group::{Cluster, MulticastGroup, Stage, Work};
use warploom::layout::Operand;
use warploom::prelude::*;
use warploom::{Float, target, u4};

use super::PackedWeights;
use super::packing::{BLOCK, Strip};
use crate::GemmConfig;
use crate::gemm::config::WARPGROUP;
use crate::gemm::main_loop::PREFETCHED_STEPS;

/// The activations are M by K.
pub(super) struct PackedLoop<'a, T: Element> {
    config: GemmConfig,
    weights: &'a PackedWeights<T>,
    code_stages: Shared<u4>,
    scale_stages: Shared<T>,
    zero_stages: Option<Shared<T>>,
    activation_stages: Shared<T>,
    pipeline: Pipeline,
    multicast: MulticastGroup,
}

/// Shared memory for row-major copies of `tile`, with a last mode that counts them.
#[track_caller]
fn stages_of<T: Element>(tile: &In<T>, stages: usize) -> Shared<T> {
    let copies = smem(Layout::row_major([vec![stages], tile.extents()].concat()));
    copies.permuted(&(1..=tile.rank()).chain([0]).collect::<Vec<_>>())
}

fn has_tma() -> bool {
    target().has(Feature::Tma)
}

#[device]
impl<'a, T: Real + Float> PackedLoop<'a, T> {
    /// Every thread of the block must call this.
    pub(super) fn new(
        cluster: &Cluster,
        weights: &'a PackedWeights<T>,
        activations: &In<T>,
        config: GemmConfig,
    ) -> Self {
        let ([rows, tokens, depth], stages) = (config.tile(), config.stages());
        let tile = weights.tile([rows, depth], 0.into(), 0.into());
        let activation_stages = operand_stages(activations, (tokens, depth), stages);
        let code_stages = stages_of(&tile.codes, stages);
        let scale_stages = stages_of(&tile.scales, stages);
        let zero_stages = tile.zeros.as_ref().map(|zeros| stages_of(zeros, stages));
        let producers = if has_tma() { 1 } else { WARPGROUP };
        let pipeline = Pipeline::across(cluster, stages, producers, WARPGROUP * config.parts());
        let multicast = cluster.column();
        PackedLoop { config, weights, code_stages, scale_stages, zero_stages, activation_stages, pipeline, multicast }
    }

    /// Whether this thread of the warpgroup that loads has a part in it.
    pub(super) fn loads(&self, producers: &Group) -> Val<bool> {
        if has_tma() { producers.elect() } else { Val::from(true) }
    }

    /// Starts bringing the weights for the first stages of `work` into L2, while the kernel before this one still runs.
    pub(super) fn prefetch(&self, work: &Work) {
        let [rows, _, depth] = self.config.tile();
        if has_tma() {
            for step in work.first_step..work.first_step + work.steps.min(PREFETCHED_STEPS) {
                let weights = self.weights.tile([rows, depth], work.row, step);
                instr::tma_prefetch(&weights.codes, &self.code_stages.slice((.., .., .., .., 0)));
                for (tile, stages) in self.columns(&weights) {
                    instr::tma_prefetch(tile, &stages.slice((.., .., 0)));
                }
            }
        }
    }

    /// A tile's scales and zero points, each with its stages.
    fn columns<'b>(&'b self, tile: &'b PackedWeights<T>) -> impl Iterator<Item = (&'b In<T>, &'b Shared<T>)> {
        [(&tile.scales, &self.scale_stages)].into_iter().chain(tile.zeros.iter().zip(&self.zero_stages))
    }

    /// Fills a stage for each of `steps` steps of one tile of these operands. A cluster's blocks share the activations.
    pub(super) fn load(
        &self,
        producers: &Group,
        (weights, activations): (&PackedWeights<T>, &In<T>),
        [row, column]: [Val<usize>; 2],
        first_step: Val<usize>,
        steps: Val<usize>,
    ) {
        let [rows, tokens, depth] = self.config.tile();
        for step in first_step..first_step + steps {
            let weights = weights.tile([rows, depth], row, step);
            let activations = activations.tile((tokens, depth), (column, step));
            self.pipeline.produce(|stage| {
                if has_tma() {
                    stage.load(&weights.codes, &self.code_stages);
                    self.columns(&weights).for_each(|(tile, stages)| stage.load(tile, stages));
                    stage.load_for(self.multicast, &activations, &self.activation_stages);
                } else {
                    stage.copy(producers, &weights.codes, &self.code_stages);
                    self.columns(&weights).for_each(|(tile, stages)| stage.copy(producers, tile, stages));
                    stage.copy(producers, &activations, &self.activation_stages);
                }
            });
        }
    }

    /// Multiplies the next `steps` stages into `acc`, this warpgroup's rows of the tile.
    pub(super) fn multiply(&self, warpgroup: &Group, acc: &Tile<f32>, steps: Val<usize>) {
        let [rows, tokens] = acc.shape();
        let strips: Vec<_> = (0..rows / BLOCK).map(|i| acc.part([BLOCK, tokens], [i, 0])).collect();
        if target().has(Feature::Wgmma) {
            self.multiply_with_wgmma(warpgroup, &strips, steps);
        } else {
            acc.fill(0.0);
            for _ in 0..steps {
                self.pipeline.consume(|stage| self.step_with_mma_sync(warpgroup, &strips, stage));
            }
        }
    }

    /// A step goes in pieces along K. Each is unpacked while the tensor cores still read the one before from other
    /// registers, which takes two pieces to a step or more.
    fn multiply_with_wgmma(&self, warpgroup: &Group, acc: &[Tile<f32>], steps: Val<usize>) {
        let step_depth = self.config.tile()[2];
        let depth = BLOCK.min(step_depth / 2).min(self.weights.group_size);
        let pieces = acc.len() * step_depth / depth;
        let pending = (BLOCK / depth).min(pieces / 2);
        for step in 0..steps {
            let stage = self.pipeline.wait();
            let strips = self.strips(warpgroup, stage, acc.len());
            for piece in 0..pieces {
                let (i, j) = (piece % acc.len(), piece / acc.len());
                let weights = strips[i].unpack(depth, j);
                warpgroup.start_gemm(&acc[i], &weights, &self.activations(stage, depth, j), (step > 0) | (j > 0));
                warpgroup.wait_gemm(pending as u32);
                // From here on, nothing reads the stage before.
                if piece + 1 == pending {
                    self.pipeline.release_if(step > 0);
                }
            }
        }
        warpgroup.wait_gemm(0);
        self.pipeline.release();
    }

    fn step_with_mma_sync(&self, warpgroup: &Group, acc: &[Tile<f32>], stage: Stage) {
        let (strips, depth) = (self.strips(warpgroup, stage, acc.len()), self.weights.group_size.min(BLOCK / 2));
        for piece in 0..self.config.tile()[2] / depth {
            let activations = warpgroup.load_operand(Operand::B, &self.activations(stage, depth, piece));
            for (acc, strip) in acc.iter().zip(&strips) {
                warpgroup.gemm(acc, &strip.unpack(depth, piece), &activations);
            }
        }
    }

    /// The activations of one piece along K.
    fn activations(&self, stage: Stage, depth: usize, piece: usize) -> Shared<T> {
        stage.of(&self.activation_stages).tile((.., depth), (0, piece))
    }

    /// Loads this warpgroup's `count` strips of a stage.
    fn strips(&self, warpgroup: &Group, stage: Stage, count: usize) -> Vec<Strip<T>> {
        let strip = |i: usize| {
            let number = warpgroup.index() * count + i;
            let columns = |stages: &Shared<T>| stage.of(stages).tile((.., BLOCK), (0, number));
            let blocks = stage.of(&self.code_stages).slice((number, .., .., ..));
            let (scales, zeros) = (columns(&self.scale_stages), self.zero_stages.as_ref().map(columns));
            Strip::load(warpgroup, self.weights.format, &blocks, &scales, zeros)
        };
        (0..count).map(strip).collect()
    }
}
