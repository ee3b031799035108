//! NumPy's `.npy` format.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};
use warploom::layout::DType;

use super::{Matrix, matrix_shape};

/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;
/// A matrix's header has two. The parser's time grows exponentially with their nesting.
const MAX_HEADER_BRACKETS: usize = 6;

pub(super) fn read(path: &Path) -> Result<Matrix> {
    let mut file = File::open(path)?;
    let mut start = Vec::new();
    (&mut file).take(MAX_HEADER_BYTES).read_to_end(&mut start)?;
    let mut rest = &start[..];
    let header = read_header(&mut rest)?;
    let (dtype, endianness) = element_type(&header)?;
    let (rows, cols) = matrix_shape(header.shape())?;

    let element_bytes = dtype.bits() as usize / 8;
    let expected = rows * cols * element_bytes;
    let mut bytes = Vec::new();
    rest.chain(file).take(expected as u64 + 1).read_to_end(&mut bytes)?;
    let needs = format!("{rows}×{cols} {dtype} needs {expected} bytes of data");
    ensure!(bytes.len() >= expected, "the file is cut short: {needs}, and it has {}", bytes.len());
    ensure!(bytes.len() == expected, "the file is damaged or holds several arrays: {needs}, and it has more");
    if endianness == Endianness::Big {
        bytes.chunks_exact_mut(element_bytes).for_each(<[u8]>::reverse);
    }
    Ok(Matrix { rows, cols, dtype, column_major: header.order() == Order::Fortran, bytes })
}

fn read_header(start: &mut &[u8]) -> Result<NpyHeader> {
    ensure!(!start.is_empty(), "the file is empty");
    ensure!(!start.starts_with(b"PK"), "it is a zip archive, such as .npz or .pt; save one array with `numpy.save`");
    ensure!(
        start.starts_with(b"\x93NUMPY"),
        "it is not a .npy file; an operand is FILE.npy or FILE.safetensors:TENSOR"
    );
    // The header's length follows the version, in two bytes for version 1 and in four after that.
    let text = match start[6..] {
        [1, _, a, b, ref text @ ..] => text.get(..usize::from(u16::from_le_bytes([a, b]))),
        [_, _, a, b, c, d, ref text @ ..] => text.get(..u32::from_le_bytes([a, b, c, d]) as usize),
        _ => None,
    };
    let Some(text) = text else { bail!("its header is cut short, or longer than {MAX_HEADER_BYTES} bytes") };
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MAX_HEADER_BRACKETS, "its header is damaged, or describes records and not numbers");
    // The parser's own message quotes the header over several lines.
    let first_line = |error: io::Error| error.to_string().lines().next().unwrap_or("").escape_debug().to_string();
    NpyHeader::from_reader(start).map_err(|error| anyhow!("its header is damaged: {}", first_line(error)))
}

fn element_type(header: &NpyHeader) -> Result<(DType, Endianness)> {
    if let npyz::DType::Plain(plain) = header.dtype()
        && plain.type_char() == TypeChar::Float
        && let Some(dtype) = [DType::F16, DType::F32, DType::F64]
            .into_iter()
            .find(|dtype| u64::from(dtype.bits()) == 8 * plain.size_field())
    {
        return Ok((dtype, plain.endianness()));
    }
    bail!("its elements are {}, not f16, f32 or f64; convert them with `.astype('float32')`", header.dtype().descr())
}

/// Writes a row-major matrix.
pub fn write(to: &mut dyn Write, (rows, cols): (usize, usize), values: &[f32]) -> io::Result<()> {
    let shape = [rows as u64, cols as u64];
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(to).begin_nd()?;
    writer.extend(values.iter().copied())?;
    writer.finish()
}
