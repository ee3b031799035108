//! Kernels written in Warploom, through its public API alone.

mod attention;
mod elementwise;
mod gemm;
mod rope;
mod rows;
pub mod sparse;
mod transpose;

pub use attention::*;
pub use elementwise::elementwise;
pub use gemm::*;
pub use rope::rope_append;
pub use rows::{Norm, RowConfig, layer_norm, normalize_rows, rms_norm, softmax, softmax_rows};
pub use transpose::transpose;
