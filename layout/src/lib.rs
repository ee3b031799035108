//! CuTe's layout algebra, swizzles and element types, with no GPU.
//!
//! A [`Layout`] maps coordinates to offsets. Each operation on layouts has CuTe's name, and returns
//! a layout that obeys its law or an [`Error`] that says why it cannot.
//!
//! ```
//! use warploom_layout::{Layout, layout, local_tile, zipped_divide};
//!
//! let matrix = Layout::row_major((256, 64));
//! assert_eq!(zipped_divide(&matrix, (128, 8))?, layout!(((128, 8), (2, 8)):((64, 1), (8192, 8))));
//! assert_eq!(local_tile(&matrix, (128, 8), (1, 2))?, ("(128,8):(64,1)".parse()?, 8208));
//! # Ok::<(), warploom_layout::Error>(())
//! ```
//!
//! | For | See |
//! |---|---|
//! | Bank conflicts | [`Swizzle`], [`SwizzledLayout`] |
//! | Ragged edges | [`CoordLayout`], [`PredicateVector`] |
//! | Instructions | [`MmaAtom`], [`CopyAtom`], [`TiledMma`], [`TiledCopy`] |
//! | Memory | [`Ptr`], [`TmemPtr`], [`HostTensor`], [`PackedArray`], [`Element`] |
//! | Text and pictures | [`evaluate`], [`Picture`] |

#![forbid(unsafe_code)]

mod algebra;
mod atoms;
mod element;
mod error;
#[doc(hidden)]
pub mod generic;
mod identity;
mod layout;
mod macros;
mod memory;
mod notation;
mod picture;
mod space;
mod swizzle;
mod swizzled;
mod tuple;

mod sealed {
    pub trait Sealed {}
}

pub use algebra::{
    Tileable, blocked_product, coalesce, coalesce_by, complement, composition, crd2idx, dice, downcast, filter,
    filter_by, flat_divide, flat_product, flatten, group, idx2crd, left_inverse, local_partition, local_tile,
    logical_divide, logical_product, max_common_layout, max_common_vector, raked_product, recast_layout, right_inverse,
    select, slice, tile_to_shape, tile_to_shape_ordered, tiled_divide, tiled_product, upcast, zipped_divide,
    zipped_product,
};
pub use atoms::{CopyAtom, Major, MmaAtom, Operand, Side, TiledCopy, TiledMma, gmma_smem_atom};
pub use element::{
    DType, Element, Float, ParseDTypeError, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, i1, i2, i4, i6, tf32, u1,
    u2, u4, u6,
};
pub use error::{Error, ErrorKind, Result};
pub use identity::CoordLayout;
pub use layout::Layout;
pub use memory::{
    Access, Addressable, AlwaysTrue, BitField, HostTensor, PackedArray, PackedIter, PackedRef, PackedRefs, PackedSlice,
    Pointee, PredicateCursor, PredicatePacking, PredicateVector, Predicates, Ptr, ReadOnly, ReadWrite, Sparse, SubByte,
    TmemPtr, gmem_ptr, rmem_ptr, smem_ptr,
};
pub use notation::{Value, evaluate};
pub use picture::Picture;
pub use space::{Gmem, Rmem, Smem, Space, Tmem};
pub use swizzle::{Swizzle, SwizzleMode};
pub use swizzled::SwizzledLayout;
pub use tuple::{Coord, IntTuple, Tiler};
// The manual gives these limits, which a later release may raise.
#[doc(hidden)]
pub use {layout::MAX_DEPTH, layout::MAX_MODES, notation::MAX_TEXT_BYTES, picture::MAX_CELLS};
