//! One row times a large matrix, on the CUDA cores. Small blocks fill the card with no split of K, and read whole rows.
//!
//! Scheduled by hand, since it loads its first weights before the previous kernel has ended, which a tile program cannot.

use warploom::prelude::*;
use warploom::{blocks_per_sm, wait_for_previous_kernel};

use super::batch::sizes_before;
use super::{Fusion, TileOrigin};

const THREADS: usize = 256;
/// Each thread takes one vector of each of the block's columns in a step. With more columns, the registers spill.
const COLUMNS: usize = 4;
const DEPTH: usize = THREADS * 8;
const BLOCKS_PER_SM: usize = 5;

/// `d = fusion(a * b)` for an `a` of one row, and a `b` whose columns are contiguous.
#[kernel]
pub(super) fn gemv<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
) {
    let [_, m, n, k] = sizes_before(&a, &b, &d, |extents| fusion.product_extents(extents));
    require(m == 1, "`a` must have one row");
    let (j, block) = (grid(n.div_ceil(COLUMNS)), threads(THREADS));
    blocks_per_sm(BLOCKS_PER_SM);
    let weights_of = |step: Val<usize>| b.transposed().tile((COLUMNS, DEPTH), (j, step));
    let (weights, is_settled) =
        (block.tile_for(&weights_of(0.into())), fusion.has_settled_weights.unwrap_or(false.into()));
    if is_settled {
        weights.assign(&block.load(&weights_of(0.into())));
    }
    wait_for_previous_kernel();

    let mut acc = weights.filled_alike([COLUMNS, DEPTH], 0.0f32).reduce_in_threads(1, |a, b| a + b);
    for step in 0..k.div_ceil(DEPTH) {
        if (step > 0) | !is_settled {
            weights.assign(&block.load(&weights_of(step)));
        }
        let row = weights.load_alike(&a.tile((1, DEPTH), (0, step))).cast::<f32>();
        acc += (weights.cast::<f32>() * row).reduce_in_threads(1, |a, b| a + b);
    }
    let origin = TileOrigin { batch: 0.into(), row: 0.into(), column: j * COLUMNS };
    let result = fusion.apply(&acc.sum_along(1).transposed(), origin, &d).cast::<D>();
    if fusion.old_factor.is_some() {
        // Every warp has read the old result, and one writes the new.
        block.sync();
    }
    result.store(&fusion.result_origin(origin).tile(&d, result.shape()));
}
