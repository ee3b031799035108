//! Devices, buffers, compilation, caching and launches for Warploom.
//!
//! Use it through the `warploom` crate.

mod allocator;
mod bundle;
pub mod cache;
mod call;
mod capturing;
mod checks;
mod cuda;
mod device;
#[doc(hidden)]
pub mod driver;
mod emulated;
mod error;
mod graph;
mod kernel;
mod link_mode;
mod lock;
mod memory;
pub mod nvrtc;
mod parallel;
#[doc(hidden)]
pub mod plan;
mod prepared;
pub mod profile;
mod revision;
mod settled;
mod stored;
mod tensor;
#[doc(hidden)]
pub mod timer;
pub mod tune;
#[doc(hidden)]
pub mod turns;

pub use allocator::{Allocator, Loan};
pub use bundle::{Bundle, BundleCall, LoadedBundle};
pub use call::Call;
pub use cudarc;
pub use device::Device;
pub use error::{Error, Failure, Result};
pub use graph::Graph;
pub use kernel::{Argument, Constant, Kernel, Passes, Specialized};
pub use prepared::Prepared;
pub use revision::Revision;
pub use tensor::{Borrowed, BorrowedMut, Buffer, DeviceTensor, Extents, View, ViewMut};
pub use timer::Timer;

/// What the expansions of `#[kernel]` and `#[derive(Argument)]` call. This is no API.
#[doc(hidden)]
pub mod __launch {
    pub use crate::call::call;
    pub use crate::kernel::{Access, Arguments, facts_of, no_captures};
}
