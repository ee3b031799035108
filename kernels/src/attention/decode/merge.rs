//! The second kernel of decode attention: a block merges the parts of one head of one sequence.

use warploom::prelude::*;

use super::DecodeConfig;
use crate::attention::softmax::averaged;

const THREADS: usize = 128;
/// The parts that are loaded at once.
const CHUNK: usize = 32;

#[kernel]
pub(super) fn merge_parts<T: Element>(parts: (In<f32>, In<f32>, In<u32>), out: Out<T>, config: DecodeConfig) {
    let (sums, statistics, spans) = parts;
    let (head, sequence) = grid((out.dim(1), out.dim(0)));
    let block = threads(THREADS);
    wait_for_previous_kernel();
    let count = spans[(sequence, 1)] as usize;
    let [sums, statistics] =
        [sums, statistics].map(|all| all.slice((.., head, ..)).narrow(0, spans[(sequence, 0)], count));

    let mut greatest = f32::MIN;
    for part in (block.thread()..count).step_by(THREADS) {
        greatest = greatest.max(statistics[(part, 0)]);
    }
    let top = block.reduce(greatest, Val::max);

    let chunk_of = |chunk: Val<usize>| sums.tile((CHUNK, config.width), (chunk, 0));
    let merged = block.tile_for(&chunk_of(0.into()));
    merged.fill(0.0);
    let total = merged.filled_alike([CHUNK, 1], 0.0f32);
    for chunk in 0..count.div_ceil(CHUNK) {
        let [tops, totals] = [0, 1].map(|column| merged.load_alike(&statistics.tile((CHUNK, 1), (chunk, column))));
        // The tops past the last part read as zero, which may be above `top`.
        let fading = tops.map(|own| (own - top).min(0.0).exp2_approx());
        merged += &merged.load_alike(&chunk_of(chunk)).zip(&fading, |sum, fading| sum * fading);
        total += &totals.zip(&fading, |total, fading| total * fading);
    }
    let [merged, total] = [merged, total].map(|tile| tile.reduce(0, |a, b| a + b));
    let row = out.slice((sequence, .., ..)).tile((1, config.width), (head, 0));
    averaged(&merged, &total).cast::<T>().store(&row);
}
