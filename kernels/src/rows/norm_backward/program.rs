//! The main kernel. With `n` for the normalised row and `g` for `dy * weight`:
//!
//! ```text
//! dx = (g - mean(g) - n * mean(g * n)) / deviation      dweight = Σ dy * n      dbias = Σ dy
//! ```
//!
//! RMSNorm has no `mean(g)`.

use warploom::prelude::*;
use warploom::{DType, blocks_per_sm};

use super::row_sums::{Chunk, RowSums};
use crate::modes::{Tiling, require_same_shape};
use crate::rows::moments::{Measure, least_normal};
use crate::rows::{Norm, RowTile};

/// Each then has 128 registers, for two tiles of the inputs and its sums.
pub(super) const THREADS_PER_SM: usize = 512;

/// Each block takes one chunk of the columns, and every so many tiles of rows.
#[kernel(tiles)]
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub(super) fn norm_gradients<T: Real, C: Real>(
    [x, dy]: [In<T>; 2],
    weight: In<T>,
    epsilon: Val<f32>,
    dsum: Option<In<T>>,
    row_sums: Option<In<C>>,
    dx: Out<T>,
    partial_sums: Out<C>,
    (measure, tile, has_bias): (Measure, RowTile, bool),
) {
    dsum.iter().chain([&dy]).for_each(|other| require_same_shape(&x, other));
    require_same_shape(&x, &dx);
    let (tiling, len, blocks) = (Tiling::of_rows(&x, &[tile.rows]), x.dim(x.rank() - 1), partial_sums.dim(1));
    require((weight.dim(0) == len) & (partial_sums.dim(2) == len), "the weight and its sums must be as long as a row");
    require(tile.is_whole || row_sums.is_some(), "these rows are too long for one kernel");
    measure.require_epsilon::<T>(epsilon);
    tile.declare(len);
    blocks_per_sm(THREADS_PER_SM / tile.threads);

    let (chunk, block) = grid((if tile.is_whole { Val::from(1usize) } else { len.div_ceil(tile.columns) }, blocks));
    let read = |x: &In<T>, number: Val<usize>| load(tile.chunk(&tiling.tile(x, number), chunk));
    let (weight, share) = (load(weight.tile(tile.columns, chunk)), (len as C).recip());
    let mut dweight = zeros::<C>((tile.rows, tile.columns));
    let mut dbias = zeros::<C>((tile.rows, tile.columns));
    // Few blocks fit on a multiprocessor, so each has its next tile on the way while it computes.
    let (mut next_x, mut next_dy) = (read(&x, block), read(&dy, block));
    for number in (block..tiling.count()).step_by(blocks.max(1)) {
        let exists = arange(tile.columns) + chunk * tile.columns < len;
        let inputs = Chunk { x: next_x.cast::<C>(), dy: next_dy.cast(), weight: weight.cast(), exists };
        let dsum = dsum.as_ref().map(|dsum| read(dsum, number));
        next_x = read(&x, number + blocks);
        next_dy = read(&dy, number + blocks);

        let sums = match &row_sums {
            Some(stored) => RowSums::load(stored, number, tile.rows),
            None => RowSums::of(&inputs, share, measure),
        };
        let (normalized, gradient) = gradient(&inputs, &sums, share, epsilon as C, measure.norm);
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
    RowSums { scale, base, sums }: &RowSums<C>,
    share: Val<C>,
    epsilon: Val<C>,
    norm: Norm,
) -> (Tile<C>, Tile<C>) {
    let [mean_square, mean_product, offset, mean_g] = sums.each_ref().map(|sum| sum * share);
    let distances = inputs.distances(scale, base, norm);
    let (variance, covariance) = match norm {
        Norm::Rms => (mean_square, mean_product),
        Norm::Layer => (mean_square - &offset * &offset, mean_product - &offset * &mean_g),
    };
    let factor = variance.zip(scale, |variance, scale| inverse_root(variance + epsilon * scale * scale));
    let (normalized, along_n) = match norm {
        Norm::Rms => (distances * &factor, -covariance * &factor),
        Norm::Layer => (distances.mul_add(&factor, -offset * &factor), -covariance * &factor),
    };
    let gradient = normalized.mul_add(along_n, inputs.dy.mul_add(&inputs.weight, -mean_g)) * (factor * scale);
    (normalized, gradient)
}

/// Finite at zero, so that a row of zeros adds nothing to the weight's gradient. The exact root of an f32 has a
/// branch, across which registers would spill.
#[device]
fn inverse_root<C: Real>(x: Val<C>) -> Val<C> {
    let x = (x < least_normal::<C>()).select(least_normal::<C>(), x);
    if C::DTYPE == DType::F64 { x.sqrt().recip() } else { x.rsqrt_approx() }
}
