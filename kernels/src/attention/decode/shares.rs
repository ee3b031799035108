//! Cutting sequences whose lengths only the device knows into shares of equal work.
//!
//! The steps of all sequences are laid end to end, and each share is a stretch of that line. A long sequence is then
//! split along its keys and short ones are taken several at a time, however the lengths are mixed.

use warploom::prelude::*;

const WARP: usize = 32;
/// A shorter share costs more to merge than it saves.
const LEAST_STEPS: u32 = 2;

/// What one share has of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) sequence: Val<usize>,
    /// Counted from the sequence's first step.
    pub(super) first_step: Val<usize>,
    pub(super) steps: Val<usize>,
    /// How many shares have a piece of the sequence.
    pub(super) sharers: Val<u32>,
}

/// Runs `body` on each piece of share number `share`, of `shares`; a number past those has none. `steps_of` gives a sequence's steps: at least one,
/// and fewer than 2³¹ in all.
#[device]
pub(super) fn for_each_piece(
    warp: &Group,
    [share, shares]: [Val<usize>; 2],
    sequences: Val<usize>,
    steps_of: impl Fn(Val<usize>) -> Val<usize>,
    body: impl Fn(Piece),
) {
    let add = |a: Val<u32>, b: Val<u32>| a + b;
    let steps_in_lane = |chunk: Val<usize>| {
        let sequence = chunk * WARP + warp.lane();
        if sequence < sequences { steps_of(sequence) as u32 } else { 0u32 }
    };
    let mut counted = 0u32;
    for chunk in 0..sequences.div_ceil(WARP) {
        counted += steps_in_lane(chunk);
    }
    let total = warp.reduce(counted, add);
    let length = total.div_ceil((shares as u32).max(1)).max(LEAST_STEPS);
    let from = (share * length as usize).min(total as usize) as u32;
    let to = (from + length).min(total);

    // Pass over the sequences that end before the share begins.
    let (mut sequence, mut start, mut chunk_start) = (0u32, 0u32, 0u32);
    for chunk in 0..sequences.div_ceil(WARP) {
        let steps = steps_in_lane(chunk);
        let end = chunk_start + warp.scan(steps, add);
        sequence += instr::ballot(end <= from).count_ones();
        start += warp.reduce((end <= from).select(steps, 0u32), add);
        chunk_start = instr::shuffle(end, WARP - 1);
    }
    while start < to {
        let end = start + steps_of(sequence as usize) as u32;
        let (first, sharers) = (from.max(start), (end - 1) / length - start / length + 1);
        let (first_step, steps) = ((first - start) as usize, (to.min(end) - first) as usize);
        body(Piece { sequence: sequence as usize, first_step, steps, sharers });
        (sequence, start) = (sequence + 1, end);
    }
}
