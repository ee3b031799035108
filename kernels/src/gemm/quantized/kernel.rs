//! The GEMM with 4-bit weights: persistent and warp-specialised, like the dense one.
//!
//! Scheduled by hand, since it is twice as fast as a tile program, which cannot pack weights in the order of its registers.

use warploom::group::GroupScheduler;
use warploom::prelude::*;
use warploom::{Float, PartialSums, TileStore, WorkScheduler, blocks_per_sm, target, wait_for_previous_kernel};

use super::PackedWeights;
use super::choice::require_config;
use super::packed_loop::PackedLoop;
use crate::GemmConfig;
use crate::gemm::Setting;
use crate::parts::{Fusion, TileOrigin};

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
    let settings = [Setting::Splits, Setting::BlocksPerSm, Setting::Cluster];
    let config = config.limited_to("a 4-bit GEMM", &settings[..2 + usize::from(target().has(Feature::Clusters))]);
    require_config(config);
    require(a.rank() == 2 && d.rank() == 2, SHAPES);
    let ([one, m, n], k) = (fusion.product_extents([1.into(), d.dim(0), d.dim(1)]), a.dim(1));
    weights.require_shape([one, k, n], SHAPES);
    require(a.dim(0) == m, SHAPES);
    let [rows, tokens, depth] = config.tile();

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
                packed_loop.load(&producers, (&weights, &a), [work.row, work.column], work.first_step, work.steps);
            }
        }
        wait_for_previous_kernel();
    };
    block.roles(|roles| {
        roles.loader(if config.blocks_per_sm > 1 { 24 } else { 40 }, produce);
        roles.rest(|consumers| {
            let (warpgroup, own_rows) = (consumers.warpgroup(), rows / config.parts());
            let acc = warpgroup.accumulator((own_rows, tokens));
            let partial_sums = PartialSums::new(&works, &acc, warpgroup.index(), config.parts());
            let output = output_for(&acc, &warpgroup, &d, &fusion);
            wait_for_previous_kernel();
            for work in &works {
                packed_loop.multiply(&warpgroup, &acc, work.steps);
                if partial_sums.complete(&acc, &work) {
                    let column = work.row * rows + warpgroup.index() * own_rows;
                    let origin = TileOrigin { batch: 0.into(), row: work.column * tokens, column };
                    finish(&acc, &output, (&d, origin), &fusion);
                }
            }
            output.finish();
        });
    });
    cluster.leave();
}

/// [`quantized_gemm`] of the first `counts[0]` rows of `a` by the first expert's weights, of the next `counts[1]` by the
/// second's, and so on. The rows of `a` must be contiguous, and the config has neither a cluster nor splits.
#[kernel]
pub fn grouped_quantized_gemm<T: Real + Float, D: Element, const N: usize>(
    a: In<T>,
    weights: PackedWeights<T>,
    #[unaligned] counts: In<u32>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    const SHAPES: &str = "`a`, `weights`, `counts` and `d` must be M×K, G×K×N, G and M×N, with K positive";
    let config = config.limited_to("a grouped 4-bit GEMM", &[Setting::BlocksPerSm]);
    require_config(config);
    require([a.rank(), counts.rank(), d.rank()] == [2, 1, 2], SHAPES);
    let ([experts, m, n], k) = (fusion.product_extents([counts.dim(0), d.dim(0), d.dim(1)]), a.dim(1));
    weights.require_shape([experts, k, n], SHAPES);
    require(a.dim(0) == m, SHAPES);
    let [rows, tokens, depth] = config.tile();

    let block = threads(config.threads());
    blocks_per_sm(config.blocks_per_sm);
    let (cluster, steps, zero) = (block.cluster(1), k.div_ceil(depth), Val::from(0usize));
    let tiles = GroupScheduler::new(&cluster, &counts, (m, n), (tokens, rows), config.band_rows());
    let packed_loop = PackedLoop::new(&cluster, &weights, &a, config);
    wait_for_previous_kernel();

    // A tile at an edge loads the next expert's weights or rows too. They only reach accumulators that are never stored.
    let produce = |producers: Group| {
        if packed_loop.loads(&producers) {
            tiles.for_each(|tile| {
                let (weights, own) = (weights.of_expert(tile.group), a.skip(0, tile.first_row));
                packed_loop.load(&producers, (&weights, &own), [tile.column, zero], zero, steps);
            });
        }
    };
    block.roles(|roles| {
        roles.loader(if config.blocks_per_sm > 1 { 32 } else { 40 }, produce);
        roles.rest(|consumers| {
            let (warpgroup, own_rows) = (consumers.warpgroup(), rows / config.parts());
            let acc = warpgroup.accumulator((own_rows, tokens));
            let output = output_for(&acc, &warpgroup, &d.narrow(0, 0, m), &fusion);
            tiles.for_each(|tile| {
                packed_loop.multiply(&warpgroup, &acc, steps);
                let column = tile.column * rows + warpgroup.index() * own_rows;
                let origin = TileOrigin { batch: tile.group, row: tile.first_row, column };
                finish(&acc, &output, (&d.narrow(0, 0, tile.end_row), origin), &fusion);
            });
            output.finish();
        });
    });
}

/// The accumulator is that of the transposed product.
#[device]
fn output_for<D: Element, const N: usize>(
    acc: &Tile<f32>,
    warpgroup: &Group,
    d: &InOut<D>,
    fusion: &Fusion<D, N>,
) -> TileStore<D> {
    let [tokens, columns] = fusion.result_shape(acc.transposed().shape());
    TileStore::new(warpgroup, &d.transposed(), (columns, tokens))
}

#[device]
fn finish<D: Element, const N: usize>(
    acc: &Tile<f32>,
    output: &TileStore<D>,
    (d, origin): (&InOut<D>, TileOrigin),
    fusion: &Fusion<D, N>,
) {
    let result = fusion.apply(&acc.transposed(), origin, d);
    output.store(&result.transposed(), &fusion.result_origin(origin).tile(d, result.shape()).transposed());
}
