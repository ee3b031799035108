//! The main kernel. With `n` for the normalised row and `g` for `dy * weight`:
//!
//! ```text
//! dx = (g - mean(g) - n * mean(g * n)) / deviation      dweight = Σ dy * n      dbias = Σ dy
//! ```
//!
//! RMSNorm has no `mean(g)`.

use warploom::prelude::*;
use warploom::{DType, blocks_per_sm};

use super::row_sums::{Chunk, Measured};
use crate::modes::{Tiling, require_same_shape};
use crate::rows::RowTile;
use crate::rows::moments::{Measure, least_normal};

/// What the blocks of a multiprocessor have on its way from each input. More would leave too few registers.
const BYTES_IN_FLIGHT: usize = 16 << 10;

/// How many blocks of [`norm_gradients`] a multiprocessor is given.
pub(super) fn resident_blocks<T: Real>(tile: RowTile) -> usize {
    (BYTES_IN_FLIGHT / (tile.rows * tile.columns * size_of::<T>())).max(1)
}

/// Each block takes one chunk of the columns, and every so many tiles of rows.
#[kernel(tiles)]
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub(super) fn norm_gradients<T: Real, C: Real>(
    x: In<T>,
    weight: In<T>,
    epsilon: Val<f32>,
    dy: In<T>,
    dsum: Option<In<T>>,
    stored: Option<In<C>>,
    dx: Out<T>,
    partial_sums: Out<C>,
    (measure, tile, has_bias): (Measure, RowTile, bool),
) {
    dsum.iter().chain([&dy]).for_each(|other| require_same_shape(&x, other));
    require_same_shape(&x, &dx);
    let (tiling, len, blocks) = (Tiling::of_rows(&x, &[tile.rows]), x.dim(x.rank() - 1), partial_sums.dim(1));
    require((weight.dim(0) == len) & (partial_sums.dim(2) == len), "the weight and its sums must be as long as a row");
    require(tile.is_whole || stored.is_some(), "these rows are too long for one kernel");
    require(partial_sums.dim(0) == 1 + usize::from(has_bias), "there are sums for the weight, and perhaps the bias");
    measure.require_epsilon::<T>(epsilon);
    tile.declare(len);
    blocks_per_sm(resident_blocks::<T>(tile));

    let (chunk, block) = grid((if tile.is_whole { Val::from(1usize) } else { len.div_ceil(tile.columns) }, blocks));
    let read = |x: &In<T>, number: Val<usize>| load(tile.chunk(&tiling.tile(x, number), chunk));
    let (weight, share) = (load(weight.tile(tile.columns, chunk)), (len as C).recip());
    let mut dweight = zeros::<C>((tile.rows, tile.columns));
    let mut dbias = zeros::<C>((tile.rows, tile.columns));
    // Few blocks fit on a multiprocessor, so each has its next tile on the way while it computes.
    let (mut next_x, mut next_dy) = (read(&x, block), read(&dy, block));
    for number in (block..tiling.count()).step_by(blocks.max(1)) {
        let columns_left = len - chunk * tile.columns;
        let inputs = Chunk { x: next_x.cast::<C>(), dy: next_dy.cast(), weight: weight.cast(), columns_left, measure };
        let dsum = dsum.as_ref().map(|dsum| read(dsum, number));
        next_x = read(&x, number + blocks);
        next_dy = read(&dy, number + blocks);

        let measured = match &stored {
            Some(stored) => inputs.measured_before(stored, number),
            None => inputs.measured(share),
        };
        let (normalized, gradient) = gradient(&inputs, &measured, share, epsilon as C);
        let gradient = dsum.iter().fold(gradient, |gradient, dsum| gradient + dsum.cast::<C>());
        store(tile.chunk(&tiling.tile(&dx, number), chunk), gradient);
        dweight = inputs.dy.mul_add(normalized, &dweight);
        if has_bias {
            dbias += &inputs.dy;
        }
    }
    for (which, sums) in [&dweight, &dbias].into_iter().take(1 + usize::from(has_bias)).enumerate() {
        store(partial_sums.slice((which, .., ..)).tile((1, tile.columns), (block, chunk)), sums.sum_along(0));
    }
}

/// `n` and `dx`, for rows in which an element counts for `share`.
#[device]
fn gradient<C: Real>(
    inputs: &Chunk<C>,
    Measured { x, scale, sums }: &Measured<C>,
    share: Val<C>,
    epsilon: Val<C>,
) -> (Tile<C>, Tile<C>) {
    let [mean_square, offset, mean_product, mean_g] = sums.each_ref().map(|sum| sum * share);
    let (variance, covariance) = (mean_square - &offset * &offset, mean_product - &offset * &mean_g);
    let factor = variance.zip(scale, |variance, scale| inverse_root(variance + epsilon * scale * scale));
    let normalized = x.mul_add(&factor, -offset * &factor);
    let centred = inputs.dy.mul_add(&inputs.weight, -mean_g);
    let gradient = normalized.mul_add(-covariance * &factor, centred) * (factor * scale);
    (normalized, gradient)
}

/// Finite at zero, so that a row of zeros adds nothing to the weight's gradient. The exact root of an f32 has a
/// branch, across which registers would spill.
#[device]
fn inverse_root<C: Real>(x: Val<C>) -> Val<C> {
    let x = (x < least_normal::<C>()).select(least_normal::<C>(), x);
    if C::DTYPE == DType::F64 { x.sqrt().recip() } else { x.rsqrt_approx() }
}
