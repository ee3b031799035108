//! The gradient of softmax: `dx = y * (dy - sum(y * dy))`.

use warploom::prelude::*;
use warploom::{DType, Result};

use super::RowTile;
use crate::modes::{MergedModes, Tiling, require_one_shape, require_same_shape, rows_of};

/// The gradient of [`softmax`](super::softmax)'s `x`, from its result `y` and the gradient of that.
pub fn softmax_backward<T: Real>(
    device: &Device,
    y: &DeviceTensor<T>,
    dy: &DeviceTensor<T>,
    dx: &mut DeviceTensor<T>,
) -> Result<()> {
    require_one_shape(("y", y.shape()), &[("dy", dy.shape()), ("dx", dx.shape())])?;
    let (leading, len) = rows_of(y.shape())?;
    let modes = MergedModes::new(leading, &[dx.strides(), y.strides(), dy.strides()]);
    let tile = RowTile::for_length::<T>(len);
    softmax_backward_rows(&modes.view(y)?, &modes.view(dy)?, &mut modes.view_mut(dx)?, tile).launch(device)
}

/// The kernel of [`softmax_backward`].
#[kernel(tiles)]
pub fn softmax_backward_rows<T: Real>(y: In<T>, dy: In<T>, dx: Out<T>, tile: RowTile) {
    require_same_shape(&y, &dy);
    require_same_shape(&y, &dx);
    let tiling = Tiling::of_rows(&y, &[tile.rows]);
    tile.declare(y.dim(y.rank() - 1));
    let number = grid(tiling.count());
    let (inputs, dx) = ([&y, &dy].map(|x| tiling.tile(x, number)), tiling.tile(&dx, number));
    if T::DTYPE == DType::F64 { gradient::<T, f64>(&inputs, &dx, tile) } else { gradient::<T, f32>(&inputs, &dx, tile) }
}

/// Computes in `C`.
#[device]
fn gradient<T: Real, C: Real>(inputs: &[In<T>; 2], dx: &Out<T>, tile: RowTile) {
    let read = |chunk: Val<usize>| inputs.each_ref().map(|x| load(tile.chunk(x, chunk)).cast::<C>());
    if tile.is_whole {
        let [y, dy] = read(0.into());
        store(tile.chunk(dx, 0), &y * (&dy - (&y * &dy).sum_along(1)));
    } else {
        let chunks = dx.dim(1).div_ceil(tile.columns);
        let mut products = zeros::<C>((tile.rows, tile.columns));
        for chunk in 0..chunks {
            let [y, dy] = read(chunk);
            products += y * dy;
        }
        let total = products.sum_along(1);
        // The last chunks are the likeliest to be in the cache still.
        for chunk in (0..chunks).rev() {
            let [y, dy] = read(chunk);
            store(tile.chunk(dx, chunk), y * (dy - &total));
        }
    }
}
