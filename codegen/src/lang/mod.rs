//! The kernel language: what a `#[kernel]` body calls to build its IR.

mod debug;
mod derivative;
mod hints;
mod inline_ptx;
pub mod instr;
mod launch;
mod number;
mod operators;
mod span;
#[doc(hidden)]
pub mod stage;
mod tensor;
mod val;
mod view;

pub use derivative::{derivative, value_and_derivative};
pub use inline_ptx::{PtxValues, ptx, ptx_with_model};
#[doc(hidden)]
pub use launch::grid_of_clusters;
pub use launch::{
    GridShape, blocks_per_sm, grid, hint, require, resident_clusters, sm_count, target, wait_for_previous_kernel,
};
pub use number::Checked;
pub use span::{Span, span};
pub use stage::{DeviceIterator, DeviceRange, DeviceValue, Var, rolled};
pub use tensor::{
    Coordinate, Fragment, Guard, In, InOut, Mask, Opaque, Out, ReadOnly, ReadWrite, Readable, Shared, SparseTensor,
    Tensor, TmemTensor, Writable, WriteOnly, counter_scratch, registers, scratch, smem, smem_scope, zeroed_scratch,
};
pub use val::{Arithmetic, Bits, Integer, IntoVal, Real, Val};

#[doc(hidden)]
pub use tensor::untyped;

pub use crate::host;
pub use crate::ir::{CacheHint, Scope};
