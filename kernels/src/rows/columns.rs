//! A vector with a value for each column, such as a norm's weight, beside rows of any alignment.
//!
//! After a row's head, each of a thread's runs lies across two aligned runs of the vector. Loading its elements one by
//! one would cost more than the row does. So the block's part waits in shared memory, and is shifted in registers.

use warploom::prelude::*;
use warploom::target;

use super::row::{DisplacedChunk, Part, Row, VECTOR_BITS};

const RUN_WORDS: usize = VECTOR_BITS / 32;
const MAX_STAGED_BYTES: usize = 48 << 10;
/// The shared memory that is left to the row's reductions.
const SPARE_BYTES: usize = 1 << 10;

pub(super) struct Columns<'a, T, Y> {
    row: &'a Row<T, Y>,
    vector: &'a In<T>,
    staged: Option<(Shared<T>, DisplacedChunk)>,
}

/// The run that starts `bits`, under 128, into two runs of words. A branch for each offset would spill registers.
fn shifted(words: Vec<Val<u32>>, bits: Val<u32>) -> Vec<Val<u32>> {
    let words = [2, 1].into_iter().fold(words, |words, step| {
        let skips = (bits & (32 * step as u32)).ne(0u32);
        words.iter().zip(&words[step..]).map(|(&kept, &later)| skips.select(later, kept)).collect()
    });
    let across = |pair: &[Val<u32>]| ((pair[1].cast::<u64>() << 32u32 | pair[0].cast::<u64>()) >> (bits % 32)).cast();
    words.windows(2).map(across).collect()
}

fn run_of<T: Element>() -> usize {
    VECTOR_BITS / T::DTYPE.bits() as usize
}

#[device]
impl<'a, T: Element, Y: Element> Columns<'a, T, Y> {
    /// Starts fetching the block's part, which [`Columns::wait`] completes. The kernel has so many `vectors` in all.
    pub(super) fn fetch(row: &'a Row<T, Y>, vector: &'a In<T>, vectors: usize) -> Self {
        require(vector.rank() == 1 && vector.dim(0) == row.len(), "the weight and the bias must be as long as a row");
        let (block, run) = (&row.block, run_of::<T>());
        let is_aligned = vector.narrow(0, 0, vector.dim(0) / run * run).vector_len(0) == run;
        // Elements of 64 bits are few enough to load one by one.
        let is_shifted = is_aligned && run >= RUN_WORDS;
        let room = usize::min(MAX_STAGED_BYTES, (target().max_shared_bytes() - SPARE_BYTES) / vectors);
        let chunk = row.displaced_chunk().filter(|chunk| is_shifted && chunk.len * size_of::<T>() <= room);
        let Some(chunk) = chunk else { return Columns { row, vector, staged: None } };
        let (staged, runs) = (smem::<T>(Layout::col_major(chunk.len + run)), chunk.len / run + 1);
        for first in (0..runs).step_by(block.size()) {
            let number = first + block.thread();
            if number < runs {
                let source = vector.tile(run, chunk.first / run + number);
                // SAFETY: the condition is that of the first element.
                unsafe { instr::cp_async_if(source.contains(0), &source, &staged.tile(run, number)) };
            }
        }
        instr::cp_async_commit();
        Columns { row, vector, staged: Some((staged, chunk)) }
    }

    pub(super) fn wait(&self) {
        if self.staged.is_some() {
            instr::cp_async_wait(0);
            self.row.block.sync();
        }
    }

    /// The values that go with this thread's elements of a part of the row.
    pub(super) fn load(&self, part: Part) -> Fragment<T> {
        let (Some((staged, chunk)), Part::Chunk(_)) = (&self.staged, part) else {
            return self.row.share(self.vector, part).load();
        };
        let words_after = |skipped: usize| {
            self.row.share_of_chunk(&staged.narrow(0, skipped, chunk.len), 0.into()).load().recast::<u32>()
        };
        let [low, high] = [0, run_of::<T>()].map(|skipped| words_after(skipped).values());
        let (pairs, bits) = (low.chunks(RUN_WORDS).zip(high.chunks(RUN_WORDS)), chunk.by as u32 * T::DTYPE.bits());
        Fragment::from_values(pairs.flat_map(|(low, high)| shifted([low, high].concat(), bits))).recast()
    }
}
