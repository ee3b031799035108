//! Writing sparse matrices in the coordinate form of Matrix Market.

use std::io::{self, Write};

use warploom::layout::Float;

/// Writes a CSR matrix of `width` columns, whose indices count from 1. Each value reads back exactly as an f64.
pub fn write<T: Float>(
    file: &mut dyn Write,
    width: usize,
    row_pointers: &[i64],
    columns: &[i64],
    values: &[T],
) -> io::Result<()> {
    writeln!(file, "%%MatrixMarket matrix coordinate real general")?;
    writeln!(file, "{} {width} {}", row_pointers.len().saturating_sub(1), values.len())?;
    let mut entries = columns.iter().zip(values);
    for (row, ends) in (1u64..).zip(row_pointers.windows(2)) {
        for (column, value) in entries.by_ref().take((ends[1] - ends[0]) as usize) {
            writeln!(file, "{row} {column} {:?}", value.to_f64())?;
        }
    }
    Ok(())
}
