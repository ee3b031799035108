//! The second kernel of decode attention, which merges the parts of each sequence that was split.

use warploom::prelude::*;

use crate::attention::softmax::{Denominator, inverse, weight, with_sinks};

/// The elements of a tile for each warp.
const WARP_ELEMENTS: usize = 1024;

/// A block takes some `columns` of some `heads` of one token, and so many `parts` at a time.
#[kernel(tiles)]
pub(super) fn merge_parts<T: Element>(
    #[unaligned] spans: In<u32>,
    (means, statistics): (In<f32>, In<f64>),
    out: Out<T>,
    #[unaligned] lse: Option<Out<f32>>,
    #[unaligned] sinks: Option<In<f32>>,
    [columns, heads, parts]: [usize; 3],
) {
    hint(Hints::new().warps((columns * heads * parts).div_ceil(WARP_ELEMENTS)));
    let (j, i, token, sequence) =
        grid((out.dim(3).div_ceil(columns).max(1), out.dim(2).div_ceil(heads), out.dim(1), out.dim(0)));
    // If the first kernel failed a check, the spans may hold anything.
    let first = (spans[(sequence, 0)] as usize).min(means.dim(0));
    let count = (spans[(sequence, 1)] as usize).min(means.dim(0) - first);
    if count == 1 {
        return;
    }
    let means = means.slice((.., token, .., ..)).narrow(0, first, count).permuted(&[2, 1, 0]);
    let statistics = statistics.slice((.., token, .., ..)).narrow(0, first, count).permuted(&[2, 1, 0]);

    // It keeps a mean, since a sum of means times weights could overflow.
    let mut mean = zeros::<f32>((columns, heads, 1));
    let (mut row_max, mut total) = (full((1, heads, 1), f64::MIN), zeros::<f32>((1, heads, 1)));
    for chunk in 0..count.div_ceil(parts) {
        let means = load(means.tile((columns, heads, parts), (j, i, chunk)));
        let [part_maxes, totals] = [0, 1].map(|which| load(statistics.tile((1, heads, parts), (which, i, chunk))));
        // A part with no weight has no maximum either, and past the last part both read as zero.
        let part_maxes = totals.eq(0.0).select(f64::MIN, part_maxes);
        let new_max = part_maxes.max_along(2).max(&row_max);
        let (kept, weights) =
            (total * row_max.zip(&new_max, weight), totals.cast::<f32>() * part_maxes.zip(&new_max, weight));
        (row_max, total) = (new_max, &kept + weights.sum_along(2));
        mean = mean * (kept * total.map(inverse)) + (means * (weights * total.map(inverse))).sum_along(2);
    }

    let sinks = sinks.map(|sinks| load(sinks.tile(heads, i)));
    let [result, row_lse] =
        with_sinks(mean.squeeze(2), Denominator::Exact(&row_max.squeeze(2), &total.squeeze(2)), sinks);
    store(out.slice((sequence, token, .., ..)).transposed().tile((columns, heads), (j, i)), result);
    if let Some(lse) = &lse {
        store(lse.slice((sequence, token, ..)).tile(heads, i).masked(j == 0), row_lse.squeeze(0));
    }
}
