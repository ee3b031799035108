//! A GPU kernel compiler for stable Rust.
//!
//! Write a kernel as a function with `#[kernel]`, call it with tensors that a [`Device`] holds, and launch the [`Call`]
//! that it returns.
//!
//! ```
//! use warploom::prelude::*;
//!
//! #[kernel(tiles)]
//! fn double(x: InOut<f32>) {
//!     for i in tiles_of(&x, 256) {
//!         store(x.tile(256, i), 2.0 * load(x.tile(256, i)));
//!     }
//! }
//!
//! let device = Device::from_env()?;
//! let mut x = device.upload(&[1.0, 2.0], 2)?;
//! double(&mut x).launch(&device)?;
//! assert_eq!(device.download(&x)?, [2.0, 4.0]);
//! # Ok::<(), warploom::Error>(())
//! ```
//!
//! | Level | Module | You write |
//! |---|---|---|
//! | Tile programs | [`tile`] | What a block does with whole tiles. The compiler chooses threads, shared memory and pipelines |
//! | Groups | [`group`] | What warps and blocks do together, with shared memory, pipelines and roles of your own |
//! | Instructions | [`instr`] | One PTX instruction at a time |
//!
//! The root has what all levels share: values, tensors, devices and launches. [`prelude`] has the commonest names, and [`layout`]
//! the algebra that says where data lives.

pub mod cost;
pub mod group;
pub mod tile;

pub use cudarc;
#[doc(no_inline)]
pub use group::{
    EllRow, Group, PartialSums, Pipeline, PredicatedTiles, TileScheduler, TileStore, Turns, WorkScheduler,
    operand_stages, start_tmem_gemm, threads,
};
#[doc(no_inline)]
pub use tile::Tile;
/// The level of single instructions.
///
/// ```
/// use warploom::prelude::*;
///
/// #[kernel]
/// fn swap_neighbours(x: InOut<u32>) {
///     let lane = threads(32).lane();
///     x[lane] = instr::shuffle_xor(x[lane], 1);
/// }
///
/// let device = Device::from_env()?;
/// let mut x = device.upload(&Vec::from_iter(0..32), 32)?;
/// swap_neighbours(&mut x).launch(&device)?;
/// assert_eq!(device.download(&x)?[..4], [1, 0, 3, 2]);
/// # Ok::<(), warploom::Error>(())
/// ```
///
#[doc(inline)]
pub use warploom_codegen::lang::instr;
/// rustc's messages name its traits by the shortest path.
#[doc(hidden)]
pub use warploom_codegen::lang::stage;
pub use warploom_codegen::lang::{
    Arithmetic, Bits, CacheHint, Checked, Coordinate, DeviceIterator, DeviceRange, DeviceValue, Fragment, GridShape,
    Guard, In, InOut, Integer, IntoVal, Mask, Opaque, Out, PtxValues, ReadOnly, ReadWrite, Readable, Real, Scope,
    Shared, Span, SparseTensor, Tensor, TmemTensor, Val, Var, Writable, WriteOnly, blocks_per_sm, counter_scratch,
    derivative, grid, host, ptx, ptx_with_model, registers, require, resident_clusters, rolled, scratch, sm_count,
    smem, smem_scope, span, target, value_and_derivative, wait_for_previous_kernel, zeroed_scratch,
};
pub use warploom_codegen::{Arch, Error as SpecializeError, Feature};
pub use warploom_layout as layout;
#[doc(no_inline)]
pub use warploom_layout::{
    DType, Element, Float, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, i1, i2, i4, i6, tf32, u1, u2, u4, u6,
};
pub use warploom_macros::{Argument, DeviceValue, device, kernel};
pub use warploom_runtime::{
    Allocator, Argument, Borrowed, BorrowedMut, Buffer, Bundle, BundleCall, Call, Constant, Device, DeviceTensor,
    Error, Extents, Failure, Graph, Kernel, LoadedBundle, Loan, Passes, Prepared, Result, Revision, Specialized, Timer,
    View, ViewMut, cache, nvrtc, profile, tune,
};

/// What the emulator can be told, and what it finds.
///
/// ```
/// use warploom::{Arch, Device, emulator::Options};
///
/// let device = Device::emulator_with(Arch::Sm80, Options::default().with_sm_count(108));
/// assert_eq!(device.sm_count(), 108);
/// ```
pub mod emulator {
    pub use warploom_emulator::{Advice, Finding, FindingKind, LineAdvice, Options};
}

/// What nearly every kernel and its launch take. It leaves out the names that programs
/// often have of their own: `Error`, `Result`, `Tensor`, `DType` and `View`.
///
/// ```
/// use warploom::prelude::*;
///
/// assert_eq!(Device::from_env()?.zeros::<bf16>((2, 3))?.len(), 6);
/// # Ok::<(), warploom::Error>(())
/// ```
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::layout::Layout;
    #[doc(no_inline)]
    pub use crate::tile::{
        Hints, TileTuple, arange, atomic_add, dot, dot_i32, full, gather, hint, load, load_or, scatter, store,
        tiles_of, zeros,
    };
    #[doc(no_inline)]
    pub use crate::{
        Arch, Argument, Buffer, Device, DeviceIterator, DeviceTensor, DeviceValue, Element, Feature, Fragment, Group,
        In, InOut, Integer, IntoVal, Out, Pipeline, Real, Shared, Tile, Val, Var, bf16, device, f16, grid, host, instr,
        kernel, operand_stages, registers, require, rolled, sm_count, smem, threads,
    };
}

/// What the macros' expansions and Warploom's own tests call. This is no API.
#[doc(hidden)]
pub mod __private {
    pub use warploom_codegen::{__private::stage, cuda, ir, trace};
    pub use warploom_ops::tile_program;
    pub use warploom_runtime::{__launch as launch, driver, plan, timer, turns};
}

/// The manual's examples, compiled and run with the doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/attention.md")]
    struct Attention;
    #[doc = include_str!("../docs/deployment.md")]
    struct Deployment;
    #[doc = include_str!("../docs/emulator.md")]
    struct Emulator;
    #[doc = include_str!("../docs/installing.md")]
    struct Installing;
    #[doc = include_str!("../docs/language.md")]
    struct Language;
    #[doc = include_str!("../docs/layouts.md")]
    struct Layouts;
    #[doc = include_str!("../docs/numbers.md")]
    struct Numbers;
    #[doc = include_str!("../docs/operators.md")]
    struct Operators;
    #[doc = include_str!("../docs/profiling.md")]
    struct Profiling;
    #[doc = include_str!("../docs/quantized.md")]
    struct Quantized;
    #[doc = include_str!("../docs/runtime.md")]
    struct Runtime;
    #[doc = include_str!("../docs/serving.md")]
    struct Serving;
    #[doc = include_str!("../docs/targets.md")]
    struct Targets;
    #[doc = include_str!("../docs/tensors.md")]
    struct Tensors;
    #[doc = include_str!("../docs/tile-programs.md")]
    struct TilePrograms;
    #[doc = include_str!("../docs/tuning.md")]
    struct Tuning;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/gemm.md")]
    struct Gemm;
    #[doc = include_str!("../docs/sparse.md")]
    struct Sparse;
    #[doc = include_str!("../docs/rows.md")]
    struct Rows;
}

/// The check is made when code is generated, which trybuild's `cargo check` does not reach.
///
/// ```compile_fail,E0080
/// # use warploom::prelude::*;
/// # #[kernel]
/// # fn apply(x: InOut<f32>, finish: impl Fn(Val<f32>) -> Val<f32>) { x[0] = finish(x[0]); }
/// # let (mut x, limit) = (Buffer::stand_in(1)?, 6.0f32);
/// apply(&mut x, move |x| x.min(limit)).source(Arch::Sm90)?; // pass `limit` as a `Val<f32>` instead
/// # Ok::<(), warploom::Error>(())
/// ```
#[cfg(doctest)]
struct CapturingClosure;
