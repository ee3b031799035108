//! From CSR back to a dense matrix. Each thread takes one entry, so long rows cost no more than short ones.

use warploom::prelude::*;
use warploom::{Error, Result};

use crate::sparse::{IndexBase, matrix_shape};

const THREADS: usize = 256;

/// Overwrites `dense` with the matrix that the three arrays describe. A row's columns may be in any order, and must
/// differ. Row pointers or columns out of range are an `Err` from the next synchronisation.
pub fn csr_to_dense<T: Element, I: Integer>(
    device: &Device,
    row_pointers: &DeviceTensor<I>,
    columns: &DeviceTensor<I>,
    values: &DeviceTensor<T>,
    base: IndexBase,
    dense: &mut DeviceTensor<T>,
) -> Result<()> {
    let (rows, _) = matrix_shape(dense, "the result")?;
    let shapes = [row_pointers.shape(), columns.shape(), values.shape()];
    if shapes != [[rows + 1], [values.len()], [values.len()]] {
        let cause = format!("{rows} rows need {} row pointers and a column for each value, not {shapes:?}", rows + 1);
        return Err(Error::argument(cause));
    }
    zero(dense).launch(device)?;
    scatter_entries(row_pointers, columns, values, dense, base).launch(device)
}

#[kernel]
fn scatter_entries<T: Element, I: Integer>(
    row_pointers: In<I>,
    columns: In<I>,
    values: In<T>,
    dense: Out<T>,
    base: IndexBase,
) {
    let (rows, entries) = (dense.dim(0), values.dim(0));
    let n = grid(entries.max(rows + 1).div_ceil(THREADS)) * THREADS + threads(THREADS).thread();
    let start = |row: Val<usize>| row_pointers[row] as usize - base.first();
    if n <= rows {
        let ascends = start(n) <= if n == rows { entries } else { start(n + 1) };
        assert!(ascends && (n > 0 || start(n) == 0), "the row pointers must rise from the base to the entries' end");
    }
    if n < start(rows).min(entries) {
        // The entry is in the last row that starts at it or before.
        let mut row = 0usize;
        let mut end = rows;
        while end - row > 1 {
            let middle = row + (end - row) / 2;
            if start(middle) <= n { row = middle } else { end = middle }
        }
        dense[(row, columns[n] as usize - base.first())] = values[n];
    }
}

#[kernel]
fn zero<T: Element>(dense: Out<T>) {
    const TILE: (usize, usize) = (32, 128);
    let (j, i) = grid((dense.dim(1).div_ceil(TILE.1), dense.dim(0).div_ceil(TILE.0)));
    threads(THREADS).fill(&dense.tile(TILE, (i, j)), T::default());
}
