//! The matrices that commands read and write: `.npy` and Matrix Market files, and tensors in `.safetensors` files.

mod format;
pub mod matrix_market;
pub mod npy;
mod output;
mod safetensors;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use warploom::layout::{DType, Float};
use warploom_kernels::cost::CostModel;

pub use format::Format;
pub use output::Output;

/// The most elements in a matrix, and the longest side: 64 GiB of f32.
const MAX_ELEMENTS: u64 = 1 << 34;

/// A text file in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(std::io::read_to_string(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?),
    )?)
}

/// A table that `fit` wrote.
pub fn read_costs(path: &Path) -> Result<CostModel> {
    read_text(path).and_then(|text| Ok(text.parse()?)).with_context(|| format!("cannot read {path:?}"))
}

/// What a file's elements are.
#[derive(Clone, Copy)]
enum Stored {
    Float(DType),
    Integer { bytes: usize, is_signed: bool },
    Bool,
}

impl Stored {
    fn bytes(self) -> usize {
        match self {
            Stored::Float(dtype) => dtype.bits() as usize / 8,
            Stored::Integer { bytes, .. } => bytes,
            Stored::Bool => 1,
        }
    }
}

/// A matrix as its file holds it.
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub column_major: bool,
    stored: Stored,
    /// Little-endian.
    bytes: Vec<u8>,
}

impl Matrix {
    /// Reads `FILE.npy`, `FILE.mtx` or `FILE.safetensors:TENSOR`.
    pub fn read(operand: &Path) -> Result<Self> {
        let text = operand.to_string_lossy();
        let matrix = match format::file_and_tensor(&text).filter(|_| !operand.is_file()) {
            Some((file, tensor)) => safetensors::read(Path::new(file), tensor),
            None if text.to_ascii_lowercase().ends_with(".safetensors") => safetensors::read(operand, ""),
            None => Matrix::read_whole_file(operand),
        };
        matrix.with_context(|| format!("cannot read {operand:?}"))
    }

    /// The contents tell the format, since a pipe has no name.
    fn read_whole_file(path: &Path) -> Result<Self> {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        (&mut file).take(Format::TELLING_BYTES).read_to_end(&mut start)?;
        let whole = start.chain(file);
        match Format::of_contents(&start) {
            Some(Format::Npy) => npy::read(whole),
            Some(Format::MatrixMarket) => matrix_market::read(whole),
            Some(Format::Foreign("zip")) => {
                bail!("it is a zip archive, such as .npz or .pt; save one array with `numpy.save`")
            }
            Some(Format::Foreign("gz")) => bail!("it is compressed; unpack it with `gunzip`"),
            _ if start.is_empty() => bail!("the file is empty"),
            _ if Format::of_name(path) == Some(Format::MatrixMarket) => {
                bail!("it does not start with a line such as `%%MatrixMarket matrix coordinate real general`")
            }
            _ => bail!("it is not a .npy file; an operand is FILE.npy, FILE.mtx or FILE.safetensors:TENSOR"),
        }
    }

    /// The float type that keeps the precision of the elements.
    pub fn dtype(&self) -> DType {
        if let Stored::Float(dtype) = self.stored { dtype } else { DType::F64 }
    }

    /// The elements in the order stored, rounded to `T`. A finite value too large for `T` is an error, and so is an
    /// integer that would change.
    pub fn rounded<T: Float>(&self) -> Result<Vec<T>> {
        let convert = |element: &[u8]| {
            let raw = element.iter().rev().fold(0, |raw, &byte| raw << 8 | u64::from(byte));
            let spare_bits = 64 - 8 * element.len();
            match self.stored {
                Stored::Float(dtype) => nearest(dtype.decode(raw)),
                Stored::Integer { is_signed: true, .. } => exact(((raw << spare_bits) as i64 >> spare_bits).into()),
                Stored::Integer { .. } => exact(raw.into()),
                Stored::Bool => exact((raw != 0).into()),
            }
        };
        self.bytes.chunks_exact(self.stored.bytes()).map(convert).collect()
    }
}

fn nearest<T: Float>(value: f64) -> Result<T> {
    let rounded = T::from_f64(value);
    ensure!(rounded.to_f64().is_finite() || !value.is_finite(), "{value:e} is too large for {}", T::DTYPE);
    Ok(rounded)
}

fn exact<T: Float>(integer: i128) -> Result<T> {
    let converted = T::from_f64(integer as f64);
    if converted.to_f64() as i128 != integer {
        let wider = if integer as f32 as i128 == integer { "use --dtype f32, or " } else { "" };
        bail!("{} cannot hold the integer {integer}; {wider}save the matrix as floats to have it rounded", T::DTYPE);
    }
    Ok(converted)
}

/// The rows and columns of a shape, if it is that of a matrix within the limit.
pub fn matrix_shape(shape: &[u64]) -> Result<(usize, usize)> {
    let &[rows, cols] = shape else { bail!("its shape is {shape:?}, but a matrix has two dimensions") };
    let elements = rows.max(1).saturating_mul(cols.max(1));
    ensure!(elements <= MAX_ELEMENTS, "{rows}×{cols} is over the limit of {MAX_ELEMENTS} elements");
    Ok((rows.try_into()?, cols.try_into()?))
}
