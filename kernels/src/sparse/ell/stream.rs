//! The Blocked-ELL product for blocks of 16 and 32.
//!
//! Fetching the dense operand for each small block would be bound by L2. Here all of a tile's K streams through shared
//! memory once, for many block rows. Each warp owns one of them, and multiplies its blocks as their columns pass by.
//!
//! Scheduled by hand, since it is 1.3 to 3 times as fast as a tile program, whose warps cannot each follow a row.

use warploom::group::Relay;
use warploom::layout::Operand;
use warploom::prelude::*;
use warploom::{Readable, Tensor, TileScheduler, wait_for_previous_kernel};

use super::EllOperand;
use super::value_ring::{MAX_STORED, ValueRing};
use super::wide_store::store_wide;
use crate::GemmConfig;
use crate::gemm::Setting;
use crate::parts::Fusion;
use crate::sparse::product::{SHAPES, origin};

const MAX_WARP_ROWS: usize = 32;
/// The dense operand passes through the registers this many columns at a time.
const PART_COLUMNS: usize = 32;
/// The place of the square after the last.
const NEVER: u32 = u32::MAX;

/// The side of the squares that a warp multiplies.
pub(super) fn warp_rows(block: usize) -> usize {
    block.min(MAX_WARP_ROWS)
}

#[device]
fn multiply<T: Element, S: warploom::layout::Space, A: Readable>(
    warp: &Group,
    acc: &Tile<f32>,
    a: &Tile<T>,
    b: &Tensor<T, S, A>,
) {
    let [rows, columns] = acc.shape();
    for part in 0..columns / PART_COLUMNS {
        let b = warp.load_operand(Operand::B, &b.tile(PART_COLUMNS, part));
        warp.gemm(&acc.part([rows, PART_COLUMNS], [0, part]), a, &b);
    }
}

/// `d = fusion(a * b)` on Hopper, for blocks of 16 or a multiple of 32. `b` must be aligned to 16 bytes, and not empty.
/// Of the config, the tile, stages, cluster's size and bands count.
#[kernel]
pub fn ell_stream<T: Element, I: Integer, D: Element, const N: usize>(
    a: EllOperand<T, I>,
    b: In<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config = config.limited_to("`EllConfig::Stream`", &[Setting::Cluster]);
    require(b.rank() == 2 && d.rank() == 2, SHAPES);
    a.require_product([b.dim(0), b.dim(1)], &d);
    fusion.require_shape([1.into(), d.dim(0), d.dim(1)]);
    let (size, [tile_m, tile_n, tile_k], stages, b) = (a.block, config.tile(), config.stages(), b.transposed());
    let side = warp_rows(size);
    let multiples = [(side, 16), (size, side), (tile_m, 4 * side), (tile_n, PART_COLUMNS), (tile_k, side)];
    require(
        multiples.iter().all(|&(whole, part)| whole > 0 && whole.is_multiple_of(part)),
        format_args!("blocks of {size} cannot stream through a tile of {tile_m}x{tile_n}x{tile_k}"),
    );
    require(a.values.dim(1) < MAX_STORED, "a row stores more than 2³¹ − 1 values");
    let (warps, k) = (tile_m / side, b.dim(1));
    // A block that the last column cuts short is still walked to its end.
    let k_tiles = k.next_multiple_of(size).div_ceil(tile_k);
    let block = threads(128 + 32 * warps);
    let cluster = block.cluster(config.cluster());
    let tiles =
        TileScheduler::new(&cluster, (d.dim(0).div_ceil(tile_m), d.dim(1).div_ceil(tile_n)), config.band_rows());
    let b_stages = operand_stages(&b, (tile_n, tile_k), stages);
    // A proxy fence at each step would hold up every warp, so an idle one releases the stages for them all.
    let relay = Relay::new(&block, stages, 32 * warps);
    let pipeline = Pipeline::across(&cluster, stages, 1, 32);
    wait_for_previous_kernel();

    block.roles(|roles| {
        roles.loader(32, |producer| {
            if producer.elect() {
                // With the same loop as the consumers', ptxas spills its counter.
                for wave in 0..tiles.waves() {
                    let (_, j) = tiles.tile_of_wave(wave);
                    for step in 0..k_tiles {
                        pipeline.produce(|stage| {
                            stage.load_for(cluster.column(), &b.tile((tile_n, tile_k), (j, step)), &b_stages)
                        });
                    }
                }
            } else if producer.warp().index() == 1 {
                for _ in 0..tiles.waves() {
                    for _ in 0..k_tiles {
                        relay.pass_on(&pipeline);
                    }
                }
            }
        });

        roles.rest(|consumers| {
            let warp = consumers.warp();
            // Through a shuffle, ptxas knows that all lanes take the same branches.
            let own = instr::shuffle(warp.index(), 0);
            for (i, j) in &tiles {
                let rows = i * warps + own;
                // Warps past the last row have no blocks, but still release each stage.
                let walk = a.row(rows / (size / side), k).walk(&warp, side);
                let values = ValueRing::new(&warp, a.values.tile(side, rows), side);
                let acc = warp.accumulator((side, tile_n));

                // In units of `side`: the next square's place in the values, and along K.
                let advance = || {
                    let (more, (position, offset)) = walk.next();
                    ((position / side) as u32, more.select((offset / side) as u32, NEVER))
                };
                let take = |(position, offset): (Val<u32>, Val<u32>)| {
                    let square = values.take(position);
                    let columns = k.saturating_sub(offset as usize * side);
                    // What is stored past the last column may be NaN, which the zeros of B would not cancel.
                    if a.cut_values.is_some() && columns < side {
                        square.assign(&square.map_indexed(|[_, j], value| (j < columns).select(value, T::default())));
                    }
                    square
                };
                let mut next = advance();
                let per_stage = (tile_k / side) as u32;
                for step in 0..k_tiles as u32 {
                    let stage = pipeline.wait();
                    // Counting the iterations spares each of them the vote on whether a lane has failed.
                    for _ in rolled(0..NEVER) {
                        if next.1 / per_stage != step {
                            break;
                        }
                        let current: (Val<u32>, Val<u32>) = next;
                        // Large squares gain from having no branch between their loads and their products.
                        let advances_first = side == MAX_WARP_ROWS;
                        if advances_first {
                            next = advance();
                        }
                        let (square, column) = (take(current), current.1 % per_stage);
                        if !advances_first {
                            next = advance();
                        }
                        multiply(&warp, &acc, &square, &stage.of(&b_stages).tile((tile_n, side), (0, column)));
                    }
                    relay.release(stage);
                }
                // Where the indices are not sorted, a column had passed before its turn. The rest come from global memory.
                for _ in rolled(0..NEVER) {
                    if next.1 == NEVER {
                        break;
                    }
                    let square = take(next);
                    multiply(&warp, &acc, &square, &b.tile((tile_n, side), (j, next.1)));
                    next = advance();
                }
                values.finish();
                let origin = origin(rows * side, j * tile_n);
                let result = fusion.apply(&acc, origin, &d).cast::<D>();
                store_wide(&warp, &acc, &result, &origin.tile(&d, acc.shape()));
            }
        });
    });
    cluster.leave();
}
