//! The kernel language: what a `#[kernel]` body calls to build its IR.

mod inline_ptx;
mod number;
mod operators;
mod val;

pub use inline_ptx::{PtxValues, ptx, ptx_with_model};
pub use number::Checked;
pub use val::{Arithmetic, Bits, Integer, IntoVal, Real, Val};
