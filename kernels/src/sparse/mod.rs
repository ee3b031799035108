//! Sparse matrices: pruning to CSR, and products with Blocked-ELL and 2:4 operands.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom_kernels::sparse::{Csr, IndexBase, prune};
//!
//! let device = Device::from_env()?;
//! let csr: Csr<f32> = prune(&device, &device.upload(&[0.0f32, 2.0], (1, 2))?, 0.0, IndexBase::Zero)?;
//! assert_eq!(device.download(csr.columns())?, [1]);
//! # Ok::<(), warploom::Error>(())
//! ```

pub(crate) mod csr;
pub(crate) mod ell;
mod product;
pub(crate) mod two_four;

pub use csr::{Csr, Pruner, TooLittleRoom, csr_to_dense, percentile_threshold, prune, prune_into};
pub use ell::{BlockedEll, EllConfig, EllView, Keep, dense_ell_gemm, ell_gemm, ell_gemm_with};
pub use two_four::{TwoFour, two_four_candidates, two_four_gemm, two_four_gemm_with};
use warploom::prelude::*;
use warploom::{Error, Result};

/// The number of the first row, column or entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexBase {
    /// As in C and Rust.
    #[default]
    Zero,
    /// As in Fortran and Matrix Market.
    One,
}

impl IndexBase {
    /// 0 or 1.
    pub fn first(self) -> usize {
        self as usize
    }
}

fn matrix_shape<T: Element>(matrix: &DeviceTensor<T>, name: &str) -> Result<(usize, usize)> {
    match *matrix.shape() {
        [rows, columns] => Ok((rows, columns)),
        ref shape => Err(Error::argument(format!("{name} must be a matrix, and has the shape {shape:?}"))),
    }
}

/// `percent` of `count`, rounded up. The percentage is taken as the decimal that was written: 1.1% of 1000 is 11.
fn share_of(count: usize, percent: f64) -> Result<usize> {
    const STEPS_PER_PERCENT: u128 = 1_000_000_000_000;
    if !(0.0..=100.0).contains(&percent) {
        return Err(Error::argument(format!("a percentage is from 0 to 100, not {percent}")));
    }
    let steps = ((percent * STEPS_PER_PERCENT as f64).round() as u128).max((percent > 0.0).into());
    Ok((count as u128 * steps).div_ceil(100 * STEPS_PER_PERCENT) as usize)
}

/// The largest value of an integer type.
fn largest<I: Integer>() -> usize {
    let is_signed = I::from_raw(u64::MAX) < I::default();
    usize::MAX >> (usize::BITS - I::DTYPE.bits() + u32::from(is_signed))
}
