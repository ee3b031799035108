//! Transposing a matrix through shared memory, so that both the reads and the writes are coalesced.

use warploom::prelude::*;

/// Writes the transpose of `x` to `y`, in square tiles of side `tile`.
#[kernel]
pub fn transpose<T: Element>(x: In<T>, y: Out<T>, tile: usize) {
    require((y.dim(0) == x.dim(1)) & (y.dim(1) == x.dim(0)), "`y` must have the shape of `x`, transposed");
    let (i, j) = grid((x.dim(0).div_ceil(tile), x.dim(1).div_ceil(tile)));
    let block = threads(256);
    let staged = smem::<T>(Layout::row_major((tile, tile)).swizzled_for::<T>());
    block.copy(&x.tile((tile, tile), (i, j)), &staged);
    block.sync();
    block.copy(&staged.transposed(), &y.tile((tile, tile), (j, i)));
}
