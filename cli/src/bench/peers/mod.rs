//! The vendor libraries that Warploom is timed against. They are loaded only when a case needs them.

pub mod cublas;
pub mod cublas_lt;
pub mod cudnn;
pub mod cusparse;
pub mod cusparse_lt;

use anyhow::{Context, Result, bail};
use warploom::DeviceTensor;
use warploom::layout::{DType, Element};

/// What NVIDIA advises for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A matrix as BLAS sees it. BLAS is column-major, so it is asked for Dᵀ = Bᵀ·Aᵀ, and this describes the transpose.
#[derive(Clone, Copy)]
struct Operand {
    address: u64,
    dtype: DType,
    /// Whether BLAS must transpose what is stored, which is so for a column-major matrix.
    transposed: bool,
    /// The extents as stored, the contiguous one first.
    stored: [usize; 2],
    pitch: usize,
    /// How many matrices there are, and how many elements apart.
    batch: [usize; 2],
}

impl Operand {
    fn of<T: Element>(matrix: &DeviceTensor<T>) -> Result<Self> {
        let own = usize::from(matrix.rank() == 3);
        let batch = if own == 1 { [matrix.shape()[0], matrix.strides()[0]] } else { [1, 0] };
        let (transposed, stored, pitch) = match (&matrix.shape()[own..], &matrix.strides()[own..]) {
            (&[rows, cols], &[pitch, 1]) if pitch >= cols => (false, [cols, rows], pitch),
            (&[rows, cols], &[1, pitch]) if pitch >= rows => (true, [rows, cols], pitch),
            _ => bail!("BLAS needs a row-major or column-major matrix"),
        };
        let address = matrix.address().context("BLAS needs a matrix on a GPU")?;
        Ok(Self { address, dtype: T::DTYPE, transposed, stored, pitch, batch })
    }
}

/// `cudaDataType`, which each of cudarc's modules declares for itself.
macro_rules! data_type {
    ($sys:ident, $dtype:expr) => {
        match $dtype {
            DType::F16 => $sys::cudaDataType::CUDA_R_16F,
            DType::BF16 => $sys::cudaDataType::CUDA_R_16BF,
            DType::F32 => $sys::cudaDataType::CUDA_R_32F,
            DType::E4M3 => $sys::cudaDataType::CUDA_R_8F_E4M3,
            DType::I8 => $sys::cudaDataType::CUDA_R_8I,
            DType::I32 => $sys::cudaDataType::CUDA_R_32I,
            other => anyhow::bail!("the peer does not take {other}"),
        }
    };
}
use data_type;

fn pointer<T: Element>(tensor: &DeviceTensor<T>) -> Result<*mut std::ffi::c_void> {
    Ok(tensor.address().context("the peer needs a tensor on a GPU")? as _)
}

fn missing(library: &str) -> String {
    let path = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    format!("{library} was not found: install the CUDA toolkit or NVIDIA's wheel, and put its folder in {path}")
}
