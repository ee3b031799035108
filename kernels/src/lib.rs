//! Kernels written in Warploom, through its public API alone.

mod gemm;
mod transpose;

pub use gemm::{GemmConfig, gemm, gemm_with, hopper_gemm};
pub use transpose::transpose;
