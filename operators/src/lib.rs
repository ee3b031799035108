//! Makes a host function an operator of PyTorch, with the feature `torch`, or of candle, with `candle` or `candle-cuda`.
//!
//! The function comes along whole, with its specialising, tuning and cache. Tensors on the CPU run on the emulator.
//!
//! ```
//! use warploom::{Result, prelude::*};
//! use warploom_operators::operator;
//!
//! #[kernel(tiles)]
//! fn double_tiles<T: Real>(x: In<T>, y: Out<T>) {
//!     let i = grid(y.dim(0).div_ceil(1024));
//!     let x = load(x.tile(1024, i));
//!     store(y.tile(1024, i), &x + &x);
//! }
//!
//! #[operator(T = [bf16, f32])]
//! fn double<T: Real>(device: &Device, x: &DeviceTensor<T>, #[like(x)] y: &mut DeviceTensor<T>) -> Result<()> {
//!     double_tiles(x, y).launch(device)
//! }
//! ```

#![allow(missing_docs, reason = "the lint counts what `__private` exports")]

mod call;
#[cfg(feature = "candle")]
mod candle;
mod error;
mod foreign;
mod gradients;
mod overlap;
mod scalar;
mod shape;
mod signature;
mod slot;
mod streams;
#[cfg(feature = "torch")]
mod torch;

#[cfg(feature = "candle")]
pub use candle::synchronize;
pub use warploom_operators_macros::operator;

/// What the macros' expansions and Warploom's own bindings call. This is no API.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::Argument;
    pub use crate::error::Error;
    pub use crate::foreign::{Foreign, Place};
    pub use crate::gradients::{Gradients, Source};
    pub use crate::overlap::ensure_disjoint;
    pub use crate::scalar::Number;
    pub use crate::shape::Sizes;
    pub use crate::signature::Operator;
    pub use crate::streams::{check_streams, on_stream};
    pub use crate::{__with_candle as with_candle, __with_torch as with_torch};
    #[cfg(feature = "torch")]
    pub use {crate::torch::Registered, inventory, pyo3};

    /// The names that a description is written with.
    pub mod expansion {
        pub use warploom::Element;

        pub use crate::scalar::Scalar;
        pub use crate::shape::{Arithmetic, Extent, Modes, Shape};
        pub use crate::signature::{Autocast, ElementType, Kind, Operator, Output, Parameter};
        pub use crate::slot::Slot;
    }

    #[cfg(feature = "candle")]
    pub mod candle {
        pub use candle_core::{Result, Tensor};

        pub use crate::candle::call;
    }

    #[cfg(feature = "torch")]
    pub mod torch {
        pub use crate::torch::{Torch, add_operators};
    }
}

// Each keeps its input only if this crate has a feature, which a `cfg` in the user's crate cannot see.
#[cfg(feature = "torch")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_torch {
    ($($item:tt)*) => { $($item)* };
}

#[cfg(not(feature = "torch"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_torch {
    ($($item:tt)*) => {};
}

#[cfg(feature = "candle")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_candle {
    ($($item:tt)*) => { $($item)* };
}

#[cfg(not(feature = "candle"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_candle {
    ($($item:tt)*) => {};
}
