//! The second kernel of decode attention: a warp merges some columns of the parts of one query.

use warploom::prelude::*;
use warploom::wait_for_previous_kernel;

use crate::attention::softmax::{inverse, joined, weight};

const WARP: usize = 32;
/// The means that a warp loads at once.
const CHUNK: usize = 1024;

#[kernel]
pub(super) fn merge_parts<T: Element>(
    parts: (In<f32>, In<f64>, In<u32>),
    out: Out<T>,
    lse: Option<Out<f32>>,
    sinks: Option<In<f32>>,
    columns: usize,
) {
    let (means, statistics, spans) = parts;
    let (column, head, token, sequence) =
        grid((out.dim(3).div_ceil(columns).max(1), out.dim(2), out.dim(1), out.dim(0)));
    let warp = threads(WARP);
    wait_for_previous_kernel();
    // If the first kernel failed a check, the spans may hold anything.
    let first = (spans[(sequence, 0)] as usize).min(means.dim(0));
    let count = (spans[(sequence, 1)] as usize).min(means.dim(0) - first);
    let means = means.slice((.., token, head, ..)).narrow(0, first, count);
    let statistics = statistics.slice((.., token, head, ..)).narrow(0, first, count);
    // A part with no weight has no top either, and past the last part both read as zero.
    let top_of = |own: Val<f64>, total: Val<f64>| (total == 0.0).select(f64::MIN, own);
    let weights = |tops: &Tile<f64>, totals: &Tile<f64>, top: Val<f64>| {
        tops.zip(totals, |own, total| total as f32 * weight(top_of(own, total), top))
    };

    let rows = CHUNK / columns;
    let chunk_of = |chunk: Val<usize>| means.tile((rows, columns), (chunk, column));
    // The first means are on their way while the tops are.
    let held = warp.load(&chunk_of(0.into()));

    // Each part's share comes first, since a sum of means times weights could overflow.
    let mut own_top = f64::MIN;
    let mut own_total = 0.0f32;
    for chunk in 0..count.div_ceil(rows.max(WARP)) {
        let [tops, totals] = [0, 1].map(|which| warp.load(&statistics.tile((rows.max(WARP), 1), (chunk, which))));
        let top = tops.zip(&totals, top_of).fragment().reduce_all(Val::max).max(own_top);
        own_total = own_total * weight(own_top, top) + weights(&tops, &totals, top).fragment().reduce_all(|a, b| a + b);
        own_top = top;
    }
    let top = warp.reduce(own_top, Val::max);
    let total = warp.reduce(own_total * weight(own_top, top), |a, b| a + b);
    let of_keys = top as f32 + total.ln_approx();
    let (per_weight, of_all) = sinks.as_ref().map_or((inverse(total), of_keys), |sinks| {
        let ([share, _], of_all) = joined([of_keys, sinks[head]]);
        (inverse(total) * share, of_all)
    });
    if let Some(lse) = &lse {
        lse.slice((sequence, token, ..)).tile(1, head).masked(column + warp.lane() == 0).fill(of_all);
    }

    let merged = held.map(|_| 0.0f32).reduce_in_threads(0, |a, b| a + b);
    for chunk in 0..count.div_ceil(rows) {
        if chunk > 0 {
            held.assign(&warp.load(&chunk_of(chunk)));
        }
        let [tops, totals] = [0, 1].map(|which| held.load_alike(&statistics.tile((rows, 1), (chunk, which))));
        let shares = weights(&tops, &totals, top).map(|weight| weight * per_weight);
        merged += &held.zip(&shares, |mean, share| mean * share).reduce_in_threads(0, |a, b| a + b);
    }
    let row = out.slice((sequence, token, .., ..)).tile((1, columns), (head, column));
    merged.reduce(0, |a, b| a + b).cast::<T>().store(&row);
}
