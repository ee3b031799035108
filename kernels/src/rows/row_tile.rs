//! The tiles of the backward passes: several short rows, one long one, or a chunk of one that no block can hold.

use warploom::Tensor;
use warploom::layout::Gmem;
use warploom::prelude::*;

/// Shorter rows share this width, so that they need no kernels of their own.
const MIN_COLUMNS: usize = 32;
/// Of the elements that a thread holds, in the type that it computes in.
const THREAD_BYTES: usize = 64;
const THREADS: usize = 256;
const MAX_THREADS: usize = 512;

/// The shape of a tile of rows, and the threads that hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowTile {
    pub(super) rows: usize,
    pub(super) columns: usize,
    threads: usize,
    /// Whether a row fits in the tile, and so is read once.
    pub(super) is_whole: bool,
}

impl RowTile {
    /// For rows of `len` elements of `T`.
    pub fn for_length<T: Real>(len: usize) -> Self {
        let elements = THREAD_BYTES / size_of::<T>().max(size_of::<f32>());
        let is_whole = len <= MAX_THREADS * elements;
        let columns = if is_whole { len.max(MIN_COLUMNS).next_power_of_two() } else { THREADS * elements };
        let threads = THREADS.max(columns / elements);
        RowTile { rows: threads * elements / columns, columns, threads, is_whole }
    }

    /// Gives the program its warps, and refuses rows that do not fit.
    pub(super) fn declare(self, len: Val<usize>) {
        hint(Hints::new().warps(self.threads / 32));
        require(len.le(self.columns) | !self.is_whole, "the tile was made for shorter rows");
    }

    /// One of the tiles that lie side by side in some rows.
    pub(super) fn chunk<T, A>(self, rows: &Tensor<T, Gmem, A>, chunk: impl Into<Val<usize>>) -> Tensor<T, Gmem, A> {
        rows.tile((.., self.columns), (0, chunk.into()))
    }
}
