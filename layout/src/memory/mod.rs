//! Memory on the host, packed as it is in kernels: pointers, tensors, sub-byte arrays, predicates.
//!
//! Writable views share their bytes through cells, since neighbours in one byte cannot each have
//! a `&mut`. Every access is checked.

mod access;
mod bits;
mod packed;
mod packed_slice;
mod pointer;
mod predicate;
mod predicate_cursor;
mod tensor;
mod tmem;

pub use access::{Access, ReadOnly, ReadWrite};
pub use bits::BitField;
pub use packed::{PackedArray, SubByte};
pub use packed_slice::{PackedIter, PackedRef, PackedRefs, PackedSlice};
pub use pointer::{Addressable, Pointee, Ptr, Sparse, gmem_ptr, rmem_ptr, smem_ptr};
pub use predicate::{AlwaysTrue, PredicatePacking, PredicateVector, Predicates};
pub use predicate_cursor::PredicateCursor;
pub use tensor::HostTensor;
pub use tmem::TmemPtr;
