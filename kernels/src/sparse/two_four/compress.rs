//! Keeping two of every four neighbours in a row, in the form that the sparse tensor cores read.

use warploom::prelude::*;
use warploom::{Result, View};

use crate::sparse::matrix_shape;

const THREADS: usize = 256;
/// The columns of one word of metadata.
pub(super) const WORD_COLUMNS: usize = 64;
/// The columns of one thread, whose metadata is a `u16`.
const THREAD_COLUMNS: usize = 16;
const THREADS_PER_WORD: usize = WORD_COLUMNS / THREAD_COLUMNS;

/// A matrix that keeps two of every four neighbours in a row, in 9/16 of the memory.
#[derive(Debug)]
pub struct TwoFour<T: Element> {
    columns: usize,
    values: Buffer<T>,
    /// The transpose of the metadata, its rows padded to 16 bytes.
    words: Buffer<u64>,
}

impl<T: Real> TwoFour<T> {
    /// Keeps the two largest magnitudes of each four, and of equals the leftmost. NaN is the largest. A matrix that is
    /// 2:4 already loses nothing. `dense` may have any sizes and strides.
    pub fn prune(device: &Device, dense: &DeviceTensor<T>) -> Result<Self> {
        let (rows, columns) = matrix_shape(dense, "what is pruned")?;
        let across = columns.div_ceil(WORD_COLUMNS);
        let mut values = device.uninit((rows, across * WORD_COLUMNS / 2))?;
        let mut words = device.zeros((across, rows.next_multiple_of(2)))?;
        compress(dense, &mut values, &mut words).launch(device)?;
        Ok(TwoFour { columns, values, words })
    }

    /// The row-major matrix with zeros for what was dropped.
    pub fn to_dense(&self, device: &Device) -> Result<Buffer<T>> {
        let mut dense = device.uninit(self.shape())?;
        expand(&self.values, &self.words, &mut dense).launch(device)?;
        Ok(dense)
    }

    /// The rows and columns of the dense matrix.
    pub fn shape(&self) -> (usize, usize) {
        (self.values.shape()[0], self.columns)
    }

    /// The kept elements, row-major. Rows are padded with zeros to stand for a multiple of 64 columns.
    pub fn values(&self) -> &DeviceTensor<T> {
        &self.values
    }

    /// A column-major matrix with a word for every 64 columns, as [`Group::start_sparse_gemm`] reads it. Its rows are
    /// padded to an even number.
    pub fn metadata(&self) -> View<'_, u64> {
        self.words.transposed()
    }
}

/// Declares the grid, and returns this thread's row, and which 16 columns of it are its own.
#[device]
fn own_columns(rows: Val<usize>, words_across: Val<usize>) -> (Val<usize>, Val<usize>) {
    let (word, down) = grid((words_across, rows.div_ceil(THREADS / THREADS_PER_WORD)));
    let thread = down * THREADS + threads(THREADS).thread();
    (thread / THREADS_PER_WORD, word * THREADS_PER_WORD + thread % THREADS_PER_WORD)
}

/// Where a thread's metadata is, among the words as `u16`s.
#[device]
fn metadata_at(row: Val<usize>, part: Val<usize>) -> (Val<usize>, Val<usize>) {
    (part / THREADS_PER_WORD, row * THREADS_PER_WORD + part % THREADS_PER_WORD)
}

#[kernel]
fn compress<T: Real>(dense: In<T>, values: Out<T>, words: Out<u64>) {
    let (row, part) = own_columns(dense.dim(0), words.dim(0));
    let own = dense.tile((1, THREAD_COLUMNS), (row, part)).load().values();
    let kept = registers::<T>((1, THREAD_COLUMNS / 2));
    let mut places = 0u32;
    for (group, four) in own.chunks(4).enumerate() {
        // Shifting the sign out leaves bits that order as the magnitudes do.
        let size = |n: usize| four[n].to_bits() << 1u32;
        let beats = |other: usize, n: usize| if other < n { size(other) >= size(n) } else { size(other) > size(n) };
        let keeps =
            [0, 1, 2, 3].map(|n| (0..4).fold(Val::from(0u32), |above, other| above + beats(other, n) as u32) < 2);
        kept[2 * group] = keeps[0].select(four[0], keeps[1].select(four[1], four[2]));
        kept[2 * group + 1] = keeps[3].select(four[3], keeps[2].select(four[2], four[1]));
        let (low, high) =
            (keeps[0].select(0u32, keeps[1].select(1u32, 2u32)), keeps[3].select(3u32, keeps[2].select(2u32, 1u32)));
        places |= (low | high << 2u32) << (4 * group as u32);
    }
    values.tile((1, THREAD_COLUMNS / 2), (row, part)).store(&kept);
    if row < dense.dim(0) {
        words.recast::<u16>().set(metadata_at(row, part), places as u16);
    }
}

#[kernel]
fn expand<T: Real>(values: In<T>, words: In<u64>, dense: Out<T>) {
    let (row, part) = own_columns(dense.dim(0), words.dim(0));
    if row < dense.dim(0) {
        let kept = values.tile((1, THREAD_COLUMNS / 2), (row, part)).load();
        let places = words.recast::<u16>().get(metadata_at(row, part)) as u32;
        let element = |[_, n]: [usize; 2]| {
            let stands_here = |k: usize| (places >> (2 * k as u32)) & 3 == (n % 4) as u32;
            let first = n / 4 * 2;
            stands_here(first).select(kept[first], stands_here(first + 1).select(kept[first + 1], T::default()))
        };
        dense.tile((1, THREAD_COLUMNS), (row, part)).store(&Fragment::from_fn([1, THREAD_COLUMNS], element));
    }
}
