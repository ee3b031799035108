//! `warploom prune`: drops the small entries of a matrix in a file.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use warploom::prelude::*;
use warploom::{DType, Float};
use warploom_kernels::sparse::{Csr, IndexBase, percentile_threshold, prune};

use crate::choices::{DeviceChoice, percentage};
use crate::files::{Format, Matrix, Output, matrix_market};
use crate::operand::{oriented, stored};

/// Keep the entries of a matrix whose magnitude is above a threshold, and save them as Matrix Market
#[derive(clap::Args)]
pub struct Args {
    /// FILE.npy, FILE.mtx or FILE.safetensors:TENSOR
    matrix: PathBuf,
    #[command(flatten)]
    rule: Rule,
    /// The .mtx file to write, or - for standard output
    #[arg(short, long, value_name = "OUT.mtx")]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Rule {
    /// Keep the magnitudes above this, which is rounded to the matrix's type
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = threshold)]
    threshold: Option<f64>,
    /// Drop this percentage of the entries: the smallest, and any that tie with them
    #[arg(long, value_name = "P", allow_hyphen_values = true, value_parser = percentage)]
    percent: Option<f64>,
}

fn threshold(text: &str) -> Result<f64> {
    let threshold = text.parse()?;
    ensure!(threshold >= 0.0, "a threshold is zero or more");
    Ok(threshold)
}

pub fn run(args: Args) -> Result<()> {
    let matrix = Matrix::read(&args.matrix)?;
    match matrix.dtype() {
        DType::F16 => run_as::<f16>(&args, &matrix),
        DType::BF16 => run_as::<bf16>(&args, &matrix),
        DType::F32 => run_as::<f32>(&args, &matrix),
        DType::F64 => run_as::<f64>(&args, &matrix),
        other => bail!("a matrix of {other} cannot be pruned"),
    }
}

/// The nearest `T`, except that a finite threshold stays below infinity.
fn rounded<T: Float>(threshold: f64) -> T {
    let nearest = T::from_f64(threshold);
    if threshold.is_finite() && nearest.to_f64().is_infinite() { T::from_raw(nearest.to_raw() - 1) } else { nearest }
}

fn run_as<T: Real>(args: &Args, matrix: &Matrix) -> Result<()> {
    let (output, device) = (Output::new(&args.output, Format::MatrixMarket)?, args.device.open()?);
    let stored = stored::<T>(&device, (matrix, &args.matrix))?;
    let x = oriented(&stored, matrix.column_major);
    let threshold = match args.rule.percent {
        Some(percent) => percentile_threshold(&device, &x, percent)?,
        None => rounded(args.rule.threshold.unwrap_or_default()),
    };
    let csr: Csr<T, i64> = prune(&device, &x, threshold, IndexBase::One)?;
    let (row_pointers, columns) = (device.download(csr.row_pointers())?, device.download(csr.columns())?);
    let values = device.download(csr.values())?;
    output.write(|file| matrix_market::write(file, matrix.cols, &row_pointers, &columns, &values))?;
    let (path, kept, threshold, on) = (args.output.display(), values.len(), threshold.to_f64(), device.name());
    remark!("wrote {path}: {kept} of {} entries are above {threshold:?}, in {} on {on}", x.len(), T::DTYPE);
    Ok(())
}
