//! Adding up the blocks' shares of the gradients of the weight and the bias.

use warploom::prelude::*;

/// Narrow, so that a row of a few thousand gives every multiprocessor a block.
const TILE: (usize, usize) = (128, 32);

/// `partial_sums` is `(1 or 2, blocks, row length)`.
#[kernel(tiles)]
pub(super) fn add_up_partial_sums<T: Real, C: Real>(partial_sums: In<C>, dweight: Out<T>, dbias: Option<Out<T>>) {
    let (column, which) = grid((partial_sums.dim(2).div_ceil(TILE.1), partial_sums.dim(0)));
    let mut sums = zeros::<C>(TILE);
    for step in 0..partial_sums.dim(1).div_ceil(TILE.0) {
        sums += load(partial_sums.slice((which, .., ..)).tile(TILE, (step, column)));
    }
    let totals = sums.sum_along(0).squeeze(0);
    for (number, vector) in [&dweight].into_iter().chain(&dbias).enumerate() {
        store(vector.tile(TILE.1, column).masked(which == number), &totals);
    }
}
