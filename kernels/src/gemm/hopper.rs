//! The GEMM for Hopper: persistent, warp-specialised, with TMA in and out.
//!
//! Scheduled by hand, since it is 6% faster than the tile program where K is short.

use warploom::prelude::*;
use warploom::{PartialSums, WorkScheduler, wait_for_previous_kernel};

use super::Setting::{BlocksPerSm, Cluster, ClusterAcross, DeferredStores, PingPong, Splits};
use super::batch::sizes_before;
use super::{Fusion, GemmConfig, MainLoop, Output, TileOrigin, matrix_of};

/// `d = fusion(a * b)`, for `a` of M by K and `b` of K by N, with K positive. Each may have a batch mode in front.
///
/// The operands' rows or columns must be contiguous and aligned to 16 bytes; [`Gemm`](super::Gemm) takes any.
#[kernel]
pub fn hopper_gemm<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config =
        config.limited_to("`hopper_gemm`", &[Cluster, ClusterAcross, Splits, PingPong, BlocksPerSm, DeferredStores]);
    fusion.require_config(config);
    let [batches, m, n, k] = sizes_before(&a, &b, &d, |extents| fusion.product_extents(extents));
    let [tile_m, tile_n, tile_k] = config.tile();
    let (a_of, b_of) = (|batch| matrix_of(&a, batch), |batch| matrix_of(&b, batch).transposed());

    let block = threads(config.threads());
    let cluster = block.cluster(config.cluster()).arranged(config.cluster_shape());
    let tiles = [batches, m.div_ceil(tile_m), n.div_ceil(tile_n)];
    let works = WorkScheduler::new(&cluster, tiles, k.div_ceil(tile_k), config.band_rows(), config.splits());
    let main_loop = MainLoop::new(&cluster, &a_of(0.into()), &b_of(0.into()), config);

    block.roles(|roles| {
        // One thread keeps the stages full.
        roles.loader(config.producer_registers(), |producer| {
            if producer.elect() {
                for work in &works {
                    // A cluster can have a block past the edge, which stores nothing. Zeros take TMA longer than the last tile does.
                    let [row, column] = [(work.row, 0), (work.column, 1)].map(|(own, mode): (Val<usize>, usize)| {
                        if config.cluster[mode] > 1 { own.min(tiles[1 + mode].saturating_sub(1)) } else { own }
                    });
                    let (a_rows, b_rows) = (a_of(work.batch).tile(tile_m, row), b_of(work.batch).tile(tile_n, column));
                    let early = fusion.early_steps(&work, config);
                    if work.is_first {
                        main_loop.load_a_early(&a_rows, work.first_step, early);
                        main_loop.prefetch(&a_rows, &b_rows, work.first_step, work.steps);
                        wait_for_previous_kernel();
                    }
                    main_loop.load_rest(&a_rows, &b_rows, (work.first_step, work.steps), early);
                }
            }
            wait_for_previous_kernel();
        });

        // The other warpgroups multiply. Of those that had a share of a tile's K, the last to finish stores it.
        roles.rest(|consumers| {
            let consumer = main_loop.consumer(&consumers);
            let acc = consumer.acc();
            let partial_sums = PartialSums::new(&works, acc, consumer.part(), config.parts());
            let output = Output::new(&consumer, &d, &fusion, config, tile_m / config.parts());
            wait_for_previous_kernel();
            for work in &works {
                let origin = TileOrigin { batch: work.batch, row: work.row * tile_m, column: work.column * tile_n };
                let (steps, store_more) = ((work.first_step, work.steps), || output.advance());
                consumer.multiply(&fusion, origin, steps, store_more, |origin| {
                    if partial_sums.complete(acc, &work) {
                        output.put(&fusion.apply(acc, origin, &d), fusion.result_origin(origin), work.steps_after);
                    }
                });
            }
            output.finish();
        });
    });
    cluster.leave();
}
