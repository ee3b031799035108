//! The one error type of the host API.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::nvrtc;

/// A result whose error is Warploom's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The device stays usable after any of these but a [`Error::Driver`].
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel is wrong for these constants, tensors or this architecture.
    #[error(transparent)]
    Specialize(#[from] warploom_codegen::Error),
    /// NVRTC is missing or unsuitable, or refused the generated source.
    #[error(transparent)]
    Compile(#[from] nvrtc::Error),
    /// A shape, view or argument is not acceptable.
    #[error("{0}")]
    Argument(String),
    /// The arguments break a condition that the kernel sets, so it was not launched.
    #[error("{0}")]
    Requirement(Failure),
    /// A check failed in a running kernel, and that thread wrote no more results.
    #[error("{0}")]
    Check(Failure),
    /// The emulator found a fault, such as a data race.
    #[error(transparent)]
    Finding(#[from] warploom_emulator::Finding),
    /// There is no driver, or no such GPU.
    #[error("{0}")]
    NoGpu(String),
    /// There is a GPU, but Warploom cannot compile for it.
    #[error("{0}")]
    UnsupportedGpu(String),
    /// The CUDA driver is unusable, or refused a call.
    #[error("{0}")]
    Driver(String),
    /// A frozen device was asked for a kernel that it would have to compile.
    #[error(
        "kernel `{0}` is not compiled, and the device is frozen\n  help: warm or prepare it first, or load a bundle"
    )]
    Frozen(String),
    /// A bundle cannot be saved, opened or loaded.
    #[error("{0}")]
    Bundle(String),
    /// Tuning found no usable candidate, or a tuning record cannot be used.
    #[error("{0}")]
    Tuning(String),
}

impl Error {
    /// An [`Error::Argument`], for host code that refuses what it was given.
    // Being cold, it keeps the messages out of a warm launch's code.
    #[cold]
    #[inline(never)]
    pub fn argument(message: impl fmt::Display) -> Self {
        Error::Argument(message.to_string())
    }
}

/// The same as `Display`, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A condition that did not hold, and the line of the kernel that states it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub(crate) kernel: String,
    pub(crate) cause: String,
    /// `file:line`, innermost call first.
    pub(crate) calls: Vec<String>,
}

impl Failure {
    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        &self.kernel
    }

    /// What went wrong, in one line.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The Rust line at fault, as `file:line`.
    pub fn location(&self) -> Option<&str> {
        self.calls.first().map(String::as_str)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in kernel `{}`: {}", self.kernel, self.cause)?;
        for (depth, call) in self.calls.iter().enumerate() {
            write!(f, "\n  {} {call}", if depth == 0 { "-->" } else { "called from" })?;
        }
        Ok(())
    }
}

/// Returns an [`Error::Argument`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::argument(format_args!($($message)*)));
        }
    };
}
pub(crate) use ensure;
