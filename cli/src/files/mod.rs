//! The matrices that commands read and write: `.npy` files, and tensors in `.safetensors` files.

pub mod matrix_market;
pub mod npy;
mod output;
mod safetensors;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warploom::layout::{DType, Float};

pub use output::Output;

/// The most elements in a matrix, and the longest side: 64 GiB of f32.
const MAX_ELEMENTS: u64 = 1 << 34;

/// A matrix of floats as its file holds it.
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub dtype: DType,
    pub column_major: bool,
    /// Little-endian.
    bytes: Vec<u8>,
}

impl Matrix {
    /// Reads `FILE.npy` or `FILE.safetensors:TENSOR`.
    pub fn read(operand: &Path) -> Result<Self> {
        const SUFFIX: &str = ".safetensors";
        let text = operand.to_string_lossy();
        // A tensor's name may hold colons too, as in `dense/kernel:0`.
        let lowercase = text.to_ascii_lowercase();
        let matrix = match lowercase.find(&format!("{SUFFIX}:")).filter(|_| !operand.is_file()) {
            Some(at) => safetensors::read(Path::new(&text[..at + SUFFIX.len()]), &text[at + SUFFIX.len() + 1..]),
            None if lowercase.ends_with(SUFFIX) => safetensors::read(operand, ""),
            None => npy::read(operand),
        };
        matrix.with_context(|| format!("cannot read {operand:?}"))
    }

    /// The elements in the order stored, rounded to `T`. A finite value that `T` cannot hold is an error.
    pub fn rounded<T: Float>(&self) -> Result<Vec<T>> {
        let round = |element: &[u8]| {
            let value = self.dtype.decode(element.iter().rev().fold(0, |raw, &byte| raw << 8 | u64::from(byte)));
            let rounded = T::from_f64(value);
            ensure!(rounded.to_f64().is_finite() || !value.is_finite(), "{value:e} is too large for {}", T::DTYPE);
            Ok(rounded)
        };
        self.bytes.chunks_exact(self.dtype.bits() as usize / 8).map(round).collect()
    }
}

/// The rows and columns of a shape, if it is that of a matrix within the limit.
pub fn matrix_shape(shape: &[u64]) -> Result<(usize, usize)> {
    let &[rows, cols] = shape else { bail!("its shape is {shape:?}, but a matrix has two dimensions") };
    let elements = rows.max(1).saturating_mul(cols.max(1));
    ensure!(elements <= MAX_ELEMENTS, "{rows}×{cols} is over the limit of {MAX_ELEMENTS} elements");
    Ok((rows.try_into()?, cols.try_into()?))
}
