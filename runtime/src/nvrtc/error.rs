//! Why NVRTC could not be found, loaded or satisfied.

use std::path::PathBuf;

/// A failure to compile. None is lasting: the next call looks for NVRTC afresh.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No place holds both of NVRTC's libraries.
    #[error(
        "NVRTC 12 or 13 was not found; tried {}\n  help: run `warploom setup`, or set WARPLOOM_NVRTC to the folder \
         that holds libnvrtc.so and libnvrtc-builtins.so",
        tried.join("; ")
    )]
    #[non_exhaustive]
    NotFound {
        /// Each place, with what it lacks.
        tried: Vec<String>,
    },

    /// The library is there, but does not load.
    #[error(
        "NVRTC at {} does not load: {reason}\n  help: install it again, or set WARPLOOM_NVRTC to another copy",
        path.display()
    )]
    #[non_exhaustive]
    Load {
        /// The library.
        path: PathBuf,
        /// What the loader said.
        reason: String,
    },

    /// NVRTC refused the source or the architecture.
    #[error("NVRTC {}.{} could not compile for {arch}: {}", version.0, version.1, log.trim_end())]
    #[non_exhaustive]
    Compile {
        /// The architecture asked for.
        arch: String,
        /// NVRTC's major and minor version.
        version: (u32, u32),
        /// The compiler's messages.
        log: String,
    },
}
