//! The second kernel of decode attention: a warp merges some columns of the parts of one head of one sequence.

use warploom::prelude::*;
use warploom::wait_for_previous_kernel;

use crate::attention::softmax::averaged;

/// The sums, and the tops, that a warp loads at once.
const CHUNK: usize = 1024;
const TOPS: usize = 256;

#[kernel]
pub(super) fn merge_parts<T: Element>(parts: (In<f32>, In<f32>, In<u32>), out: Out<T>, columns: usize) {
    let (sums, statistics, spans) = parts;
    let (column, head, sequence) = grid((out.dim(2).div_ceil(columns), out.dim(1), out.dim(0)));
    let warp = threads(32);
    wait_for_previous_kernel();
    let count = spans[(sequence, 1)] as usize;
    let [sums, statistics] =
        [sums, statistics].map(|all| all.slice((.., head, ..)).narrow(0, spans[(sequence, 0)], count));

    let mut greatest = f32::MIN;
    for chunk in 0..count.div_ceil(TOPS) {
        let tops = warp.load_or(&statistics.tile((TOPS, 1), (chunk, 0)), f32::MIN);
        greatest = greatest.max(tops.fragment().reduce_all(Val::max));
    }
    let top = warp.reduce(greatest, Val::max);

    let rows = CHUNK / columns;
    let chunk_of = |chunk: Val<usize>| sums.tile((rows, columns), (chunk, column));
    let merged = warp.tile_for(&chunk_of(0.into()));
    merged.fill(0.0);
    let total = merged.filled_alike([rows, 1], 0.0f32);
    for chunk in 0..count.div_ceil(rows) {
        let [tops, totals] = [0, 1].map(|which| merged.load_alike(&statistics.tile((rows, 1), (chunk, which))));
        // The tops past the last part read as zero, which may be above `top`.
        let fading = tops.map(|own| (own - top).min(0.0).exp2_approx());
        merged += &merged.load_alike(&chunk_of(chunk)).zip(&fading, |sum, fading| sum * fading);
        total += &totals.zip(&fading, |total, fading| total * fading);
    }
    let [merged, total] = [merged, total].map(|tile| tile.reduce(0, |a, b| a + b));
    let row = out.slice((sequence, .., ..)).tile((1, columns), (head, column));
    averaged(&merged, &total).cast::<T>().store(&row);
}
