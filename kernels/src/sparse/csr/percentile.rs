//! The k-th smallest magnitude of a matrix, by radix selection.
//!
//! Magnitudes order as their bits do. Each pass counts the next byte of those that match the bytes found so far, and
//! picks the byte in which rank k falls.

use warploom::prelude::*;
use warploom::{Result, resident_clusters};

use crate::sparse::{matrix_shape, share_of};

const DIGIT_BITS: u32 = 8;
/// Also the number of threads.
const DIGITS: usize = 1 << DIGIT_BITS;
const TILE_ELEMENTS: usize = 16 * DIGITS;
/// The places in the state of a search: the bytes found, and the rank among the magnitudes that start with them.
const PREFIX: usize = 0;
const RANK: usize = 1;

/// The threshold that drops `percent` of `x`: its ⌈len · percent / 100⌉-th smallest magnitude, or zero for none.
///
/// Magnitudes that tie with it are dropped too. NaN counts as infinite. It waits for the device.
pub fn percentile_threshold<T: Real>(device: &Device, x: &DeviceTensor<T>, percent: f64) -> Result<T> {
    matrix_shape(x, "what is pruned")?;
    let rank = share_of(x.len(), percent)?;
    if rank == 0 {
        return Ok(T::default());
    }
    // The order does not matter, so rows are whichever mode is contiguous, and as long as they can be.
    let x = if x.strides()[0] < x.strides()[1] { x.transposed() } else { x.view() };
    let x = if x.is_contiguous() { x.reshape((1, x.len()))? } else { x.view() };
    let width = x.shape()[1].min(TILE_ELEMENTS).next_power_of_two();
    let (mut state, mut histogram) = (device.upload(&[0, rank], 2)?, device.zeros::<usize>(DIGITS)?);
    for shift in (0..T::DTYPE.bits() / DIGIT_BITS).rev().map(|digit| digit * DIGIT_BITS) {
        count_digits(&x, &state, &mut histogram, shift, width).launch(device)?;
        pick_digit(&mut histogram, &mut state).launch(device)?;
    }
    let magnitude = T::from_raw(device.download(&state)?[PREFIX] as u64);
    Ok(if magnitude.to_f64().is_nan() { T::from_f64(f64::INFINITY) } else { magnitude })
}

#[kernel]
fn count_digits<T: Real>(x: In<T>, state: In<usize>, histogram: InOut<usize>, shift: Val<u32>, width: usize) {
    let height = TILE_ELEMENTS / width;
    let across = x.dim(1).div_ceil(width).max(1);
    let tiles = x.dim(0).div_ceil(height) * across;
    // A block's 32-bit counts hold 2¹⁹ tiles.
    let blocks = tiles.min(resident_clusters()).max(tiles.div_ceil(1 << 19)).max(1);
    let first = grid(blocks);
    let block = threads(DIGITS);
    let counts = smem::<u32>(Layout::col_major(DIGITS));
    counts[block.thread()] = 0;
    block.sync();
    let prefix = state[PREFIX];
    for number in (first..tiles).step_by(blocks) {
        let tile = x.tile((height, width), (number / across, number % across));
        // What is past the edge counts as the largest of all, which moves no rank.
        for value in block.load_or(&tile, T::from_raw(u64::MAX)).fragment().values() {
            let leading = (value.to_bits() as usize & (usize::MAX >> (65 - T::DTYPE.bits()))) >> shift;
            if leading >> DIGIT_BITS == prefix {
                counts.atomic(leading % DIGITS).fetch_add(1u32);
            }
        }
    }
    block.sync();
    histogram.atomic(block.thread()).fetch_add(counts[block.thread()] as usize);
}

/// Appends to the prefix the digit that holds the rank, and clears the histogram.
#[kernel]
fn pick_digit(histogram: InOut<usize>, state: InOut<usize>) {
    let block = threads(DIGITS);
    let (digit, rank) = (block.thread(), state[RANK]);
    let count = histogram[digit];
    histogram[digit] = 0;
    let end = block.scan(count, |a, b| a + b);
    if end - count < rank && rank <= end {
        state[PREFIX] = state[PREFIX] * DIGITS + digit;
        state[RANK] = rank - (end - count);
    }
}
