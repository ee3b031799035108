//! The 2:4 product with `mma.sp`: all threads fill a ring of stages with `cp.async`, and all warps multiply.
//!
//! Scheduled by hand, since tile programs have no sparse product.

use warploom::group::{CopyRing, Stage};
use warploom::layout::Operand;
use warploom::prelude::*;
use warploom::{PredicatedTiles, TileScheduler, TileStore, smem_scope, wait_for_previous_kernel};

use super::compress::WORD_COLUMNS;
use super::require_operands;
use crate::GemmConfig;
use crate::parts::Fusion;
use crate::sparse::product::origin;

/// The M, N and K of one instruction.
const UNIT: [usize; 3] = [16, 8, 32];
/// The most rows, and the most columns, that a warp has registers for.
const WARP_SIDE: usize = 64;
/// The first two of each four, for rows past the edge.
const FIRST_PLACES: u16 = 0x4444;

/// [`two_four_hopper`](super::two_four_hopper) for every GPU that has `mma.sp`.
#[kernel]
pub fn two_four_multistage<T: Element, D: Element, const N: usize>(
    values: In<T>,
    metadata: In<u64>,
    b: In<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config = config.limited_to("the 2:4 product with `mma.sp`", &[]);
    require_operands((&values, &metadata), &b, &d, &fusion, config);
    let ([tile_m, tile_n, tile_k], stages, b) = (config.tile(), config.stages(), b.transposed());
    let [down, across] = [tile_m, tile_n].map(|side| side.div_ceil(WARP_SIDE).max(2));
    let (rows, columns) = (tile_m / down, tile_n / across);
    let is_shared = down * across <= 8 && tile_n > 0 && tile_n.is_multiple_of(across * UNIT[1]);
    require(
        is_shared,
        format!("4 to 8 warps cannot share a 2:4 tile of {tile_m} by {tile_n}, in parts of up to 64 by 64"),
    );
    let block = threads(32 * down * across);
    let (warp, k_tiles) = (block.warp(), b.dim(1).div_ceil(tile_k).max(1));
    let counts = (d.dim(0).div_ceil(tile_m), d.dim(1).div_ceil(tile_n));
    let tiles = TileScheduler::new(&block.cluster(1), counts, config.band_rows());
    let (a_stages, b_stages) = smem_scope(|| {
        (operand_stages(&values, (tile_m, tile_k / 2), stages), operand_stages(&b, (tile_n, tile_k), stages))
    });
    let (top, left) = (warp.index() % down * rows, warp.index() / down * columns);
    let acc = warp.accumulator((rows, columns));
    wait_for_previous_kernel();

    for (i, j) in &tiles {
        let a_tiles = PredicatedTiles::new(&block, &values.skip(0, i * tile_m), (tile_m, tile_k / 2));
        let b_tiles = PredicatedTiles::new(&block, &b.skip(0, j * tile_n), (tile_n, tile_k));
        let copy = |step: Val<usize>, stage: Stage| {
            a_tiles.copy_async(step, &stage.of(&a_stages), 0..a_tiles.vectors());
            b_tiles.copy_async(step, &stage.of(&b_stages), 0..b_tiles.vectors());
        };
        let own_metadata = metadata.skip(0, i * tile_m + top);
        let words_at =
            |step: Val<usize>| lane_words(&own_metadata.tile((rows, tile_k / WORD_COLUMNS), (0, step)), &warp);

        let ring = CopyRing::start(&block, stages, copy);
        acc.fill(0.0);
        let words = words_at(0.into());
        for step in 0..k_tiles {
            let stage = ring.next(|free| copy(step + (stages - 1), free));
            let next_words = words_at(step + 1);
            let a = stage.of(&a_stages).tile(rows, warp.index() % down);
            let b = stage.of(&b_stages).tile(columns, warp.index() / down);
            multiply(&warp, &acc, (&a, &words), &b);
            words.store(&next_words);
        }
        // The stores' buffers take turns with the stages.
        ring.finish();
        let origin = origin(i * tile_m + top, j * tile_n + left);
        let output = TileStore::new(&warp, &d, (rows, columns));
        output.store(&fusion.apply(&acc, origin, &d), &origin.tile(&d, acc.shape()));
        output.finish();
        block.sync();
    }
}

/// Each of four lanes gives a quarter of a word, which covers two instructions. These are a lane's, as `(upper or lower row,
/// instruction along M, word along K)`.
fn lane_words(metadata: &In<u64>, warp: &Group) -> Fragment<u16> {
    let [rows, words] = metadata.shape();
    let shape = (2, rows / UNIT[0], words);
    let layout = Layout::col_major((32, shape));
    metadata.recast::<u16>().partition(&layout, warp.thread()).load().reshape(shape)
}

/// Adds `a * bᵀ` to a warp's accumulators.
fn multiply<T: Element>(warp: &Group, acc: &Tile<f32>, (a, words): (&Shared<T>, &Fragment<u16>), b: &Shared<T>) {
    let ([m, n, k], [rows, columns], [_, depth]) = (UNIT, acc.shape(), b.shape());
    let parts = acc.fragment().reshape((4, rows / m, columns / n));
    for slice in 0..depth / k {
        let places = |row: usize, i: usize| {
            let quarter = words.get((row, i, slice / 2));
            quarter.eq(0).select(FIRST_PLACES, quarter).cast::<u32>()
        };
        let a: Vec<_> = (0..rows / m).map(|i| warp.load_operand(Operand::A, &a.tile((m, k / 2), (i, slice)))).collect();
        for j in 0..columns / n {
            let b = warp.load_operand(Operand::B, &b.tile((n, k), (j, slice)));
            for (i, a) in a.iter().enumerate() {
                let metadata = (places(0, i) | places(1, i) << 16u32, slice as u32 % 2);
                instr::mma_sparse(&parts.slice((.., i, j)), a.fragment(), metadata, b.fragment());
            }
        }
    }
}
