//! The GEMM with 4-bit weights: persistent and warp-specialised, like the dense one.
//!
//! Scheduled by hand, since it is twice as fast as a tile program, which cannot pack weights in the order of its registers.

use warploom::prelude::*;
use warploom::{Float, PartialSums, TileStore, WorkScheduler, blocks_per_sm, wait_for_previous_kernel};

use super::PackedWeights;
use super::choice::require_config;
use super::packed_loop::PackedLoop;
use super::packing::BLOCK;
use crate::GemmConfig;
use crate::parts::{Corner, Fusion};

/// `d = fusion(a * weights)`, for `a` of M by K with K positive.
///
/// The rows or columns of `a` must be contiguous and aligned to 16 bytes; [`QuantizedGemm`](super::QuantizedGemm) takes
/// any, and says what `config` means here.
#[kernel]
pub fn quantized_gemm<T: Real + Float, D: Element, const N: usize>(
    a: In<T>,
    weights: PackedWeights<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    const SHAPES: &str = "`a`, `weights` and `d` must be M×K, K×N and M×N, with K positive";
    require_config(config);
    require(a.rank() == 2 && d.rank() == 2, SHAPES);
    let ([m, n, k], [rows, tokens, depth]) = ([d.dim(0), d.dim(1), a.dim(1)], config.tile());
    let fits = (n.div_ceil(BLOCK) == weights.codes.dim(0)) & (k.div_ceil(BLOCK) == weights.codes.dim(1));
    require(fits & (weights.k == k) & (weights.n == n) & (a.dim(0) == m) & (k > 0), SHAPES);
    fusion.require_shape([1.into(), m, n]);

    let block = threads(config.threads());
    blocks_per_sm(config.blocks_per_sm);
    let cluster = block.cluster(config.cluster());
    let tiles = [1.into(), n.div_ceil(rows), m.div_ceil(tokens)];
    let works = WorkScheduler::new(&cluster, tiles, k.div_ceil(depth), config.band_rows(), config.splits());
    let packed_loop = PackedLoop::new(&cluster, &weights, &a, config);

    let produce = |producers: Group| {
        if packed_loop.loads(&producers) {
            for work in &works {
                if work.is_first {
                    packed_loop.prefetch(&work);
                    wait_for_previous_kernel();
                }
                packed_loop.load(&producers, &work);
            }
        }
        wait_for_previous_kernel();
    };
    block.roles(|roles| {
        roles.loader(if config.blocks_per_sm > 1 { 24 } else { 40 }, produce);
        roles.rest(|consumers| {
            let (warpgroup, own_rows) = (consumers.warpgroup(), rows / config.parts());
            let sums = warpgroup.accumulator((own_rows, tokens));
            let partial_sums = PartialSums::new(&works, &sums, warpgroup.index(), config.parts());
            let output = TileStore::new(&warpgroup, &d.transposed(), (own_rows, tokens));
            wait_for_previous_kernel();
            for work in &works {
                packed_loop.multiply(&warpgroup, &sums, work.steps);
                if partial_sums.complete(&sums, &work) {
                    let column = work.row * rows + warpgroup.index() * own_rows;
                    let corner = Corner { batch: 0.into(), row: work.column * tokens, column };
                    let result = fusion.apply(&sums.transposed(), corner, &d);
                    output.store(&result.transposed(), &corner.tile(&d, result.shape()).transposed());
                }
            }
            output.finish();
        });
    });
    cluster.leave();
}
