//! Storing a warp's accumulator in whole vectors, with no shared memory.
//!
//! Each lane has two neighbours of a row, so a plain store of 16-bit elements writes half of each sector that it touches.

use warploom::layout::layout;
use warploom::prelude::*;

const VECTOR: usize = 8;
/// The four lanes that share a row have a vector each of so many columns.
const PART: [usize; 2] = [16, 4 * VECTOR];

/// Turns the 4 by 4 `words` of four neighbouring lanes about their diagonal.
#[device]
fn transposed_in_quads(warp: &Group, mut words: Vec<Val<u32>>) -> Vec<Val<u32>> {
    for (distance, firsts) in [(1, [0, 2]), (2, [0, 1])] {
        let is_second = warp.lane() & distance != 0;
        for first in firsts {
            let (low, high) = (words[first], words[first + distance]);
            let other = instr::shuffle_xor(is_second.select(low, high), distance);
            (words[first], words[first + distance]) = (is_second.select(other, low), is_second.select(high, other));
        }
    }
    words
}

/// Stores a `result` that was made element by element from the accumulator `acc`.
#[device]
pub(super) fn store_wide<D: Element>(warp: &Group, acc: &Tile<f32>, result: &Tile<D>, d: &InOut<D>) {
    if D::DTYPE.bits() != 16 || d.vector_len(1) < VECTOR || result.thread_values() != acc.thread_values() {
        return result.store(d);
    }
    let [rows, columns] = result.shape();
    let in_vectors = layout!(((4, 8), (VECTOR, 2)):((VECTOR * PART[0], 1), (PART[0], 8)));
    for (i, j) in (0..rows / PART[0]).flat_map(|i| (0..columns / PART[1]).map(move |j| (i, j))) {
        // The words take turns between a row and the one 8 below.
        let words = Fragment::from_values(result.part(PART, [i, j]).fragment().values()).recast::<u32>().values();
        let row = |first: usize| transposed_in_quads(warp, words[first..].iter().step_by(2).copied().collect());
        let vectors = Fragment::from_values([row(0), row(1)].concat()).recast::<D>();
        Tile::from_fragment(warp, PART, &in_vectors, &vectors).store(&d.tile(PART, (i, j)));
    }
}
