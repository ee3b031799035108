//! The Blocked-ELL product for blocks of 16 and more: the dense GEMM's main loop, with its K coordinate looked up.
//!
//! Scheduled by hand, since it skips padding, and is 3% faster than a tile program for blocks of 64.

use warploom::prelude::*;
use warploom::{CacheHint, TileScheduler, wait_for_previous_kernel};

use super::EllOperand;
use crate::GemmConfig;
use crate::gemm::Setting::{BlocksPerSm, Cluster, DeferredStores, PingPong, SwappedOperands};
use crate::parts::{Fusion, MainLoop, Output};
use crate::sparse::product::{SHAPES, origin};

/// How many tiles the producer may be ahead of the consumers.
const TILES_AHEAD: usize = 4;

fn in_order<X>(is_swapped: bool, [a, b]: [X; 2]) -> [X; 2] {
    if is_swapped { [b, a] } else { [a, b] }
}

/// `d = fusion(a * b)` on Hopper, for blocks that the tile's M and K divide; with swapped operands, its N and K. `b`
/// and the stored values must be aligned to 16 bytes, and not empty.
#[kernel]
pub fn ell_gather<T: Element, I: Integer, D: Element, const N: usize>(
    a: EllOperand<T, I>,
    b: In<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config =
        config.limited_to("`EllConfig::Gather`", &[Cluster, PingPong, BlocksPerSm, DeferredStores, SwappedOperands]);
    require(b.rank() == 2 && d.rank() == 2, SHAPES);
    a.require_product([b.dim(0), b.dim(1)], &d);
    fusion.require_shape([1.into(), d.dim(0), d.dim(1)]);
    let (size, b, is_swapped) = (a.block, b.transposed(), config.is_swapped);
    let [tile_m, tile_n] = in_order(is_swapped, [config.tile()[0], config.tile()[1]]);
    let tile_k = config.tile()[2];
    fusion.require_config(config);
    let fits = size.is_multiple_of(tile_m) && size.is_multiple_of(tile_k);
    require(fits, format_args!("blocks of {size} are not made of tiles of {tile_m}×{tile_k}"));
    let block = threads(config.threads());
    let cluster = block.cluster(config.cluster());
    // A cluster's tiles lie in one block row, so they take the same steps and share the sparse operand. The bands
    // are of columns, which keeps their part of B in L2.
    let counts = (d.dim(1).div_ceil(tile_n), d.dim(0).div_ceil(tile_m));
    let tiles = TileScheduler::new(&cluster, counts, config.band_rows());
    let [first, second] = in_order(is_swapped, [&a.values, &b]);
    let main_loop = MainLoop::new(&cluster.arranged(in_order(is_swapped, [1, cluster.size()])), first, second, config);
    // Only the producer reads indices. It tells the consumers how many steps each tile takes.
    let lengths = Pipeline::new(&block, TILES_AHEAD, 1, config.threads() - 128);
    let step_counts = smem::<u32>(Layout::col_major(TILES_AHEAD));
    wait_for_previous_kernel();

    block.roles(|roles| {
        roles.loader(56, |producers| {
            let warp = producers.warp();
            if warp.index() == 0 {
                let is_leader = warp.elect();
                for (j, i) in &tiles {
                    let load_from = |a_rows: &In<T>, offset: Val<usize>| {
                        let b_rows = b.tile(tile_n, j).skip(1, offset / tile_k * tile_k);
                        // A band reads each block once, and it must not push that band's part of B out of L2.
                        let a_rows = a_rows.with_cache(CacheHint::Streaming);
                        let [first, second] = in_order(is_swapped, [&a_rows, &b_rows]);
                        main_loop.load(first, second, 0.into(), 1.into());
                    };
                    let load = |position: Val<usize>, offset: Val<usize>| {
                        load_from(&a.values.tile(tile_m, i).skip(1, position / tile_k * tile_k), offset)
                    };
                    // What is stored past the last column may be NaN, so TMA must fill zeros there as it does for B.
                    let load_block = |position: Val<usize>, offset: Val<usize>| {
                        let Some(cut_values) = &a.cut_values else { return load(position, offset) };
                        if offset + tile_k <= b.dim(1) {
                            load(position, offset);
                        } else {
                            let cut = cut_values.tile((tile_m, 1), (i, position / size)).slice((.., 0, ..));
                            load_from(&cut.skip(1, position % size / tile_k * tile_k), offset);
                        }
                    };
                    let walk = a.row(i / (size / tile_m), b.dim(1)).walk(&warp, tile_k);
                    let steps = walk.steps();
                    if is_leader {
                        lengths.produce(|stage| step_counts.set(stage.stage().index(), steps.max(1) as u32));
                        if steps == 0 {
                            // Past the edges there are only zeros.
                            load(a.values.dim(1), b.dim(1).next_multiple_of(tile_k));
                        }
                    }
                    for (position, offset) in &walk {
                        if is_leader {
                            load_block(position, offset);
                        }
                    }
                }
            }
        });

        roles.rest(|consumers| {
            let consumer = main_loop.consumer(&consumers);
            let acc = consumer.acc();
            let stored = if is_swapped { d.transposed() } else { d.clone() };
            let output = Output::new(&consumer, &stored, &fusion, config, config.tile()[0] / config.parts());
            for (j, i) in &tiles {
                let steps = lengths.consume(|stage| step_counts.get(stage.index())) as usize;
                let [row, column] = in_order(is_swapped, [i * tile_m, j * tile_n]);
                output.flush(steps);
                let store_more = || output.advance();
                consumer.multiply(&fusion, origin(row, column), (0.into(), steps), store_more, |part| {
                    let result = match is_swapped {
                        true => fusion.apply(&acc.transposed(), origin(part.column, part.row), &d).transposed(),
                        false => fusion.apply(acc, part, &d),
                    };
                    // The next tile's steps are not known yet. The flush before it stores what they will not.
                    output.put(&result, part, usize::MAX.into());
                });
            }
            output.flush(0.into());
            output.finish();
        });
    });
    cluster.leave();
}
