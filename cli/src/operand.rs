//! Matrices from files, on a device.

use std::path::Path;

use anyhow::{Context, Result};
use warploom::prelude::*;
use warploom::{Float, View};

use crate::files::Matrix;

/// A matrix, and where it was read from.
pub type Operand<'a> = (&'a Matrix, &'a Path);

/// The operand, rounded to `T`, in its file's order.
pub fn stored<T: Float>(device: &Device, (matrix, path): Operand) -> Result<Buffer<T>> {
    upload(device, matrix, &matrix.rounded::<T>().with_context(|| format!("cannot use {path:?}"))?)
}

/// The matrix in its file's order, which is its transpose if that is column-major.
pub fn upload<T: Float>(device: &Device, matrix: &Matrix, values: &[T]) -> Result<Buffer<T>> {
    let shape = if matrix.column_major { (matrix.cols, matrix.rows) } else { (matrix.rows, matrix.cols) };
    Ok(device.upload(values, shape)?)
}

/// A row-major buffer, or the column-major matrix whose transpose it holds.
pub fn oriented<T: Element>(stored: &DeviceTensor<T>, column_major: bool) -> View<'_, T> {
    if column_major { stored.transposed() } else { stored.view() }
}
