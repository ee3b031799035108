//! Which thread holds which element in an instruction, and repeating instructions over a tile.
//!
//! A thread-value layout maps `(thread, value)` to a column-major index into a tile.

mod copy;
mod mma;
mod names;
mod smem;
mod tiled_copy;
mod tiled_mma;

pub use copy::CopyAtom;
pub use mma::{MmaAtom, Operand};
pub use smem::{Major, gmma_smem_atom};
pub use tiled_copy::{Side, TiledCopy};
pub use tiled_mma::TiledMma;
