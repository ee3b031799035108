//! A GPU kernel compiler for stable Rust.
//!
//! Write a kernel as a function with `#[kernel]`, call it with tensors that a [`Device`] holds, and launch the [`Call`]
//! that it returns. [`prelude`] has what that takes, and [`layout`] has the algebra that says where data lives.

pub use cudarc;
pub use warploom_codegen::lang::*;
pub use warploom_codegen::{Arch, Error as SpecializeError, Feature, Hints};
pub use warploom_layout as layout;
#[doc(no_inline)]
pub use warploom_layout::{
    DType, Element, Float, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, i1, i2, i4, i6, tf32, u1, u2, u4, u6,
};
pub use warploom_macros::*;
pub use warploom_ops::*;
pub use warploom_runtime::{
    Allocator, Argument, Borrowed, BorrowedMut, Buffer, Bundle, BundleCall, Call, Constant, Device, DeviceTensor,
    Error, Extents, Failure, Graph, Kernel, LoadedBundle, Loan, Passes, Prepared, Result, Revision, Specialized, Timer,
    View, ViewMut, cache, nvrtc, profile, tune,
};

/// What the emulator can be told, and what it finds.
pub mod emulator {
    pub use warploom_emulator::{Advice, Finding, FindingKind, LineAdvice, Options};
}

/// What nearly every kernel and its launch take. All else is at the crate's root, including the names that programs
/// often have of their own: `Error`, `Result`, `Tensor`, `DType` and `View`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::layout::Layout;
    #[doc(no_inline)]
    pub use crate::{
        Arch, Argument, Buffer, Device, DeviceIterator, DeviceTensor, DeviceValue, Element, Feature, Fragment, Group,
        In, InOut, Integer, IntoVal, Out, Pipeline, Real, Shared, Tile, Val, Var, bf16, device, f16, grid, host, instr,
        kernel, operand_stages, registers, require, rolled, sm_count, smem, threads,
    };
    #[doc(no_inline)]
    pub use crate::{
        Hints, TileTuple, arange, atomic_add, dot, dot_i32, full, gather, hint, load, load_or, scatter, store,
        tiles_of, zeros,
    };
}

/// What the macros' expansions and Warploom's own tests call. This is no API.
#[doc(hidden)]
pub mod __private {
    pub use warploom_codegen::{__private::stage, cuda, ir, trace};
    pub use warploom_ops::tile_program;
    pub use warploom_runtime::{__launch as launch, driver, plan, timer};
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
