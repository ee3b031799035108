//! `warploom gemm`: multiplies two matrices from files.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use warploom::prelude::*;
use warploom::{Float, e4m3};
use warploom_kernels::{Gemm, QuantizedGemm, QuantizedWeights, Scales, WeightFormat};

use crate::choices::DeviceChoice;
use crate::ell::EllChoice;
use crate::files::{self, Matrix, Output, matrix_shape, npy};
use crate::operand::{Operand, oriented, stored, upload};

/// Multiply two matrices: C = A·B, accumulated and saved as f32
#[derive(clap::Args)]
pub struct Args {
    /// An M×K matrix: FILE.npy, FILE.mtx or FILE.safetensors:TENSOR
    a: PathBuf,
    /// A K×N matrix, written likewise
    b: PathBuf,
    /// The .npy file to write, or - for standard output
    #[arg(short, long, value_name = "C.npy")]
    output: PathBuf,
    /// The type that A and B are rounded to
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    dtype: Format,
    #[command(flatten)]
    ell: EllChoice,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(aliases = ["fp16", "float16", "half"])]
    F16,
    /// Exact, on the CUDA cores
    #[value(aliases = ["fp32", "float32"])]
    F32,
    /// With a scale for each row of A and each column of B
    #[value(alias = "fp8")]
    E4m3,
    /// A in bf16, and B quantised with a scale and a zero point for each 128 elements of a column
    Int4,
}

pub fn run(args: Args) -> Result<()> {
    let (a, b) = (Matrix::read(&args.a)?, Matrix::read(&args.b)?);
    let (m, k, n) = (a.rows, a.cols, b.cols);
    ensure!(k == b.rows, "the sizes do not match: A is {m}×{k}, so B needs {k} rows, but it is {}×{n}", b.rows);
    matrix_shape(&[m as u64, n as u64]).context("the product is too large")?;
    let output = Output::new(&args.output, files::Format::Npy)?;
    let device = args.device.open()?;

    let mut c = device.uninit::<f32>((m, n))?;
    let operands = [(&a, &*args.a), (&b, &*args.b)];
    match args.dtype {
        Format::Bf16 if args.ell.is_chosen() => args.ell.multiply::<bf16>(&device, operands, &mut c),
        Format::F16 if args.ell.is_chosen() => args.ell.multiply::<f16>(&device, operands, &mut c),
        _ if args.ell.is_chosen() => bail!("--ell-block needs a --dtype of bf16 or f16"),
        Format::Bf16 => multiply::<bf16>(&device, operands, &mut c),
        Format::F16 => multiply::<f16>(&device, operands, &mut c),
        Format::F32 => multiply::<f32>(&device, operands, &mut c),
        Format::E4m3 => multiply_scaled(&device, operands, &mut c),
        Format::Int4 => multiply_quantized(&device, operands, &mut c),
    }?;
    let dtype = args.dtype.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let product = device.download(&c)?;
    output.write(|file| npy::write(file, (m, n), &product))?;
    remark!("wrote {}: {m}×{k} times {k}×{n} in {dtype} on {}", args.output.display(), device.name());
    Ok(())
}

fn multiply<T: Float>(device: &Device, [a, b]: [Operand; 2], c: &mut Buffer<f32>) -> Result<()> {
    let (a_stored, b_stored) = (stored::<T>(device, a)?, stored::<T>(device, b)?);
    Ok(Gemm::new(&oriented(&a_stored, a.0.column_major), &oriented(&b_stored, b.0.column_major), c).launch(device)?)
}

fn multiply_quantized(device: &Device, [a, (b, path)]: [Operand; 2], c: &mut Buffer<f32>) -> Result<()> {
    const GROUP_SIZE: usize = 128;
    let values = b.rounded::<f32>().with_context(|| format!("cannot use {path:?}"))?;
    if let Some(value) = values.iter().find(|&&value| !bf16::from_f32(value).is_finite()) {
        bail!("cannot use {path:?}: int4 cannot stand for {value:e}");
    }
    let (a_stored, b_stored) = (stored::<bf16>(device, a)?, upload(device, b, &values)?);
    let weights =
        QuantizedWeights::quantize(device, &oriented(&b_stored, b.column_major), WeightFormat::Int4, GROUP_SIZE)?;
    Ok(QuantizedGemm::new(&oriented(&a_stored, a.0.column_major), &weights, c).launch(device)?)
}

fn multiply_scaled(device: &Device, [a, b]: [Operand; 2], c: &mut Buffer<f32>) -> Result<()> {
    let stored = |(matrix, path): Operand, mode| -> Result<_> {
        let (values, scales) = scaled_to_e4m3(matrix, mode).with_context(|| format!("cannot use {path:?}"))?;
        Ok((upload(device, matrix, &values)?, device.upload(&scales, scales.len())?))
    };
    let ((a_stored, a_scales), (b_stored, b_scales)) = (stored(a, 0)?, stored(b, 1)?);
    let (a, b) = (oriented(&a_stored, a.0.column_major), oriented(&b_stored, b.0.column_major));
    Ok(Gemm::new(&a, &b, c).scales(Scales::Rows(&a_scales), Scales::Rows(&b_scales)).launch(device)?)
}

/// The elements in the order stored, and a scale for each row (mode 0) or column (mode 1). The scales are powers of
/// two, so that they round nothing themselves.
fn scaled_to_e4m3(matrix: &Matrix, mode: usize) -> Result<(Vec<e4m3>, Vec<f32>)> {
    const LARGEST: f32 = 448.0;
    let (values, pitch) = (matrix.rounded::<f32>()?, if matrix.column_major { matrix.rows } else { matrix.cols });
    let line = |at: usize| if matrix.column_major == (mode == 1) { at / pitch } else { at % pitch };
    let mut scales = vec![f32::MIN_POSITIVE; [matrix.rows, matrix.cols][mode]];
    for (at, value) in values.iter().enumerate() {
        ensure!(!value.is_infinite(), "e4m3 has no infinity");
        if value.abs() > LARGEST * scales[line(at)] {
            scales[line(at)] = (value.abs() / LARGEST).log2().ceil().exp2();
        }
    }
    Ok((values.iter().enumerate().map(|(at, value)| e4m3::from_f32(value / scales[line(at)])).collect(), scales))
}
