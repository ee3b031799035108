//! The kernel language: what a `#[kernel]` body calls to build its IR.

mod operators;
mod val;

pub use val::{Arithmetic, Bits, Integer, IntoVal, Real, Val};
