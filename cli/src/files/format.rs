//! Telling a file's format from its name or from its first bytes.

use std::fmt;
use std::path::Path;

/// Extensions that promise a format which no command reads or writes as a matrix.
const FOREIGN: &str = "safetensors npz pt pth ckpt pkl pickle gguf ggml onnx pb h5 hdf5 nc mat rds parquet arrow feather \
    txt csv tsv xls xlsx json yaml yml toml xml html md pdf png jpg jpeg gif tif tiff gz bz2 xz zst zip tar rs py cu cubin";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Npy,
    MatrixMarket,
    Svg,
    /// By its extension.
    Foreign(&'static str),
}

impl Format {
    /// Enough for [`Format::of_contents`].
    pub const TELLING_BYTES: u64 = 256;

    pub fn extension(self) -> &'static str {
        match self {
            Format::Npy => "npy",
            Format::MatrixMarket => "mtx",
            Format::Svg => "svg",
            Format::Foreign(extension) => extension,
        }
    }

    pub fn of_name(path: &Path) -> Option<Self> {
        // As an operand, such a name means a tensor in that file.
        if file_and_tensor(&path.file_name()?.to_string_lossy()).is_some() {
            return Some(Format::Foreign("safetensors"));
        }
        let extension = path.extension()?;
        if extension.eq_ignore_ascii_case("mm") {
            return Some(Format::MatrixMarket);
        }
        let known = [Format::Npy, Format::MatrixMarket, Format::Svg];
        let mut formats = known.into_iter().chain(FOREIGN.split_whitespace().map(Format::Foreign));
        formats.find(|format| extension.eq_ignore_ascii_case(format.extension()))
    }

    /// Whether a file of this format may have a name that says `named`.
    pub fn goes_by(self, named: Format) -> bool {
        named == self || (self == Format::MatrixMarket && named == Format::Foreign("txt"))
    }

    pub fn of_contents(start: &[u8]) -> Option<Self> {
        // Leaving out all but letters and signs skips a byte order mark, and makes UTF-16 look like ASCII.
        let text: String = start.iter().filter(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect();
        match start {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Format::Npy),
            [b'P', b'K', 3 | 5, ..] => Some(Format::Foreign("zip")),
            [0x1f, 0x8b, ..] => Some(Format::Foreign("gz")),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Format::Foreign("safetensors")),
            _ if text.starts_with("<svg") => Some(Format::Svg),
            _ if text.trim_start_matches('%').to_ascii_lowercase().starts_with("matrixmarket") => {
                Some(Format::MatrixMarket)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Format::MatrixMarket => f.write_str("Matrix Market"),
            other => write!(f, ".{}", other.extension()),
        }
    }
}

/// The two parts of `FILE.safetensors:TENSOR`. A tensor's name may hold colons too, as in `dense/kernel:0`.
pub(super) fn file_and_tensor(operand: &str) -> Option<(&str, &str)> {
    const JOINT: &str = ".safetensors:";
    let tensor_start = operand.to_ascii_lowercase().find(JOINT)? + JOINT.len();
    Some((&operand[..tensor_start - 1], &operand[tensor_start..]))
}
