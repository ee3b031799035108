//! The 2:4 product on Hopper: the dense GEMM, with half of A and its metadata in each stage.
//!
//! Scheduled by hand, since it is 1.5 times as fast as a tile program, which has only dense products.

use warploom::group::RegisterBudget;
use warploom::prelude::*;
use warploom::{TileScheduler, TileStore, wait_for_previous_kernel};

use super::compress::WORD_COLUMNS;
use super::require_operands;
use crate::GemmConfig;
use crate::gemm::Setting;
use crate::parts::Fusion;
use crate::sparse::product::origin;

/// `d = fusion(a * b)` for the `values` and `metadata` of a [`TwoFour`](super::TwoFour), and a `b` that is aligned to
/// 16 bytes and not empty.
#[kernel]
pub fn two_four_hopper<T: Element, D: Element, const N: usize>(
    values: In<T>,
    metadata: In<u64>,
    b: In<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config = config.limited_to("the 2:4 product", &[Setting::Cluster]);
    require_operands((&values, &metadata), &b, &d, &fusion, config);
    let ([tile_m, tile_n, tile_k], stages, b) = (config.tile(), config.stages(), b.transposed());
    let (a, metadata) = (values.sparse::<2>(), metadata.sparse::<64>());
    let k_tiles = b.dim(1).div_ceil(tile_k).max(1);
    let warpgroups = if tile_m.is_multiple_of(128) { 2 } else { tile_m / 64 };
    let block = threads(128 + 128 * warpgroups);
    let widest = 2 * RegisterBudget::new(block.size(), 1, RegisterBudget::LEAST).max_wgmma_acc();
    require(tile_n <= widest, format!("a 2:4 tile of {tile_m} rows has registers for {widest} columns, not {tile_n}"));
    let cluster = block.cluster(config.cluster());
    let tiles =
        TileScheduler::new(&cluster, (d.dim(0).div_ceil(tile_m), d.dim(1).div_ceil(tile_n)), config.band_rows());
    let a_stages = operand_stages(a.stored(), (tile_m, tile_k / 2), stages);
    let b_stages = operand_stages(&b, (tile_n, tile_k), stages);
    let metadata_stages = smem::<u64>(Layout::col_major((tile_m, tile_k / WORD_COLUMNS, stages)));
    let pipeline = Pipeline::across(&cluster, stages, 1, 128 * warpgroups);
    wait_for_previous_kernel();

    block.roles(|roles| {
        roles.loader(RegisterBudget::LEAST, |producer| {
            if producer.elect() {
                for (i, j) in &tiles {
                    for step in 0..k_tiles {
                        pipeline.produce(|stage| {
                            stage.load(a.tile((tile_m, tile_k), (i, step)).stored(), &a_stages);
                            stage.load(metadata.tile((tile_m, tile_k), (i, step)).stored(), &metadata_stages);
                            stage.load_for(cluster.column(), &b.tile((tile_n, tile_k), (j, step)), &b_stages);
                        });
                    }
                }
            }
        });

        roles.rest(|consumers| {
            let warpgroup = consumers.warpgroup();
            let (rows, part) = (tile_m / warpgroups, warpgroup.index());
            let (a_rows, metadata_rows) = (a_stages.tile(rows, part), metadata_stages.tile(rows, part));
            let acc = warpgroup.accumulator((rows, tile_n));
            let output = TileStore::new(&warpgroup, &d, (rows, tile_n));
            for (i, j) in &tiles {
                for step in 0..k_tiles {
                    // While this warpgroup waits, the other keeps the tensor cores busy.
                    pipeline.consume(|stage| {
                        let (a, metadata) = (stage.of(&a_rows).sparse(), stage.of(&metadata_rows).sparse());
                        warpgroup.start_sparse_gemm(&acc, &a, &metadata, &stage.of(&b_stages), step > 0);
                        warpgroup.wait_gemm(0);
                    });
                }
                let origin = origin(i * tile_m + part * rows, j * tile_n);
                output.store(&fusion.apply(&acc, origin, &d), &origin.tile(&d, acc.shape()));
            }
            output.finish();
        });
    });
    cluster.leave();
}
