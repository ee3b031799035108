//! Summing the spans' counts into their starts, in a fixed order.
//!
//! Each block takes one range of the counts. It posts its range's total, waits for those of the blocks before it,
//! and scans from their sum.
//!
//! Scheduled by hand, since single threads post and poll the totals, which a tile program cannot say.

use warploom::prelude::*;
use warploom::{Readable, Result, Tensor, wait_for_previous_kernel};

use super::look_back::Posted;
use crate::sparse::{IndexBase, largest};

const THREADS: usize = 256;
const PER_THREAD: usize = 8;
const CHUNK: usize = THREADS * PER_THREAD;
const MAX_RANGES: usize = 1024;

/// How many totals [`sum_counts`] needs for `len` counts.
pub(super) fn totals_for(len: usize) -> usize {
    len.div_ceil(CHUNK).clamp(1, MAX_RANGES) - 1
}

/// Replaces each count with the sum of the base and those before it. The last is not read, and gets the whole sum.
/// The sums at multiples of `spans` also go to `row_pointers`. `totals` must be zero.
pub(super) fn sum_counts<I: Integer>(
    device: &Device,
    counts: &mut DeviceTensor<I>,
    totals: &mut DeviceTensor<usize>,
    (row_pointers, spans): (Option<&mut DeviceTensor<I>>, usize),
    base: IndexBase,
) -> Result<()> {
    let chunks = counts.len().div_ceil(CHUNK).div_ceil(totals.len() + 1);
    scan_ranges(counts, totals, row_pointers, spans, chunks, base).launch(device)
}

/// This thread's part of a chunk, without the last count.
#[device]
fn counts_at<I: Integer, A: Readable>(
    counts: &Tensor<I, warploom::layout::Gmem, A>,
    part: Val<usize>,
) -> Fragment<usize> {
    counts.narrow(0, 0, counts.dim(0).max(1) - 1).tile(PER_THREAD, part).with_alignment_tests().load().cast()
}

#[kernel]
fn scan_ranges<I: Integer>(
    counts: InOut<I>,
    totals: InOut<usize>,
    row_pointers: Option<Out<I>>,
    spans: Val<usize>,
    chunks: Val<usize>,
    base: IndexBase,
) {
    let range = grid(totals.dim(0) + 1);
    let block = threads(THREADS);
    wait_for_previous_kernel();
    let mut sum = 0usize;
    for chunk in range * chunks..(range + 1) * chunks {
        sum += counts_at(&counts, chunk * THREADS + block.thread()).reduce_all(|a, b| a + b);
    }
    let mut carried = base.first() + Posted::new(&block, &totals, range, block.reduce(sum, |a, b| a + b)).look_back();
    for chunk in range * chunks..(range + 1) * chunks {
        let part = chunk * THREADS + block.thread();
        let own = counts_at(&counts, part);
        let own_total = own.reduce_all(|a, b| a + b);
        let end = carried + block.scan(own_total, |a, b| a + b);
        assert!(end <= largest::<I>(), "more entries are kept than the indices can count; use wider ones");
        let mut start = end - own_total;
        let starts = registers::<I>(PER_THREAD);
        for n in 0..PER_THREAD {
            starts[n] = start as I;
            start += own[n];
        }
        counts.tile(PER_THREAD, part).with_alignment_tests().store(&starts);
        if let Some(row_pointers) = &row_pointers {
            let mut row = (part * PER_THREAD).div_ceil(spans.max(1));
            for n in 0..PER_THREAD {
                if (part * PER_THREAD + n == row * spans) & (row < row_pointers.dim(0)) {
                    row_pointers[row] = starts[n];
                    row += 1;
                }
            }
        }
        carried += block.reduce(own_total, |a, b| a + b);
    }
}

/// `lengths[row]` becomes the number of entries in the row.
#[kernel]
pub(super) fn row_lengths<I: Integer>(row_pointers: In<I>, lengths: Out<I>) {
    let row = grid(lengths.dim(0).div_ceil(THREADS)) * THREADS + threads(THREADS).thread();
    if row < lengths.dim(0) {
        lengths[row] = row_pointers[row + 1] - row_pointers[row];
    }
}
