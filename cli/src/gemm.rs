//! `warploom gemm`: multiplies two matrices from files.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use warploom::prelude::*;

use crate::choices::{DeviceChoice, Precision, with_precision};
use crate::files::{Matrix, Output, matrix_shape, npy};

/// Multiply two matrices: C = A·B, accumulated and saved as f32
#[derive(clap::Args)]
pub struct Args {
    /// An M×K matrix: FILE.npy (f16, f32 or f64) or FILE.safetensors:TENSOR
    a: PathBuf,
    /// A K×N matrix, written likewise
    b: PathBuf,
    /// The .npy file to write
    #[arg(short, long, value_name = "C.npy")]
    output: PathBuf,
    /// The type that A and B are rounded to
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    dtype: Precision,
    #[command(flatten)]
    device: DeviceChoice,
}

pub fn run(args: Args) -> Result<()> {
    let (a, b) = (Matrix::read(&args.a)?, Matrix::read(&args.b)?);
    let (m, k, n) = (a.rows, a.cols, b.cols);
    ensure!(k == b.rows, "the sizes do not match: A is {m}×{k}, so B needs {k} rows, but it is {}×{n}", b.rows);
    matrix_shape(&[m as u64, n as u64]).context("the product is too large")?;
    let output = Output::new(&args.output)?;
    let device = args.device.open()?;

    let mut c = device.uninit::<f32>((m, n))?;
    let dtype = with_precision!(args.dtype, T => {
        let a_stored = upload::<T>(&device, &a).with_context(|| format!("cannot use {:?}", args.a))?;
        let b_stored = upload::<T>(&device, &b).with_context(|| format!("cannot use {:?}", args.b))?;
        warploom_kernels::gemm(&device, &oriented(&a_stored, a.column_major), &oriented(&b_stored, b.column_major), &mut c)?;
        T::DTYPE
    });
    let product = device.download(&c)?;
    output.write(|file| npy::write(file, (m, n), &product))?;
    eprintln!("wrote {}: {m}×{k} times {k}×{n} in {dtype} on {}", args.output.display(), device.name());
    Ok(())
}

/// The matrix in its file's order, which is its transpose if that is column-major.
fn upload<T: Float>(device: &Device, matrix: &Matrix) -> Result<Buffer<T>> {
    let shape = if matrix.column_major { (matrix.cols, matrix.rows) } else { (matrix.rows, matrix.cols) };
    Ok(device.upload(&matrix.rounded()?, shape)?)
}

/// A row-major buffer, or the column-major matrix whose transpose it holds.
pub fn oriented<T: Element>(stored: &DeviceTensor<T>, column_major: bool) -> View<'_, T> {
    if column_major { stored.transposed() } else { stored.view() }
}
