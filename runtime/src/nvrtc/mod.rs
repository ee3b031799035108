//! Compiles CUDA C++ to machine code with NVIDIA's run-time compiler, which needs no GPU.
//!
//! Launches do this by themselves, through [`crate::cache`]. [`Call::report`](crate::Call::report) tells what a kernel costs.
//!
//! ```
//! # use warploom_runtime::nvrtc;
//! let compiled = nvrtc::compile(r#"extern "C" __global__ void nothing() {}"#, "sm_90a")?;
//! assert!(!compiled.report().spills());
//! # Ok::<(), nvrtc::Error>(())
//! ```

mod error;
mod library;
mod report;
mod search;
mod toolchain;
mod versions;

use std::ffi::CString;
use std::sync::Arc;

pub use error::Error;
pub use report::Report;
#[doc(hidden)]
pub use search::{search_running_python, setup_directory};
pub(crate) use toolchain::toolchain_named;
pub use toolchain::{Toolchain, toolchain, toolchain_for};

/// Compiles `source` for an architecture such as `sm_90a`, with arithmetic that rounds as Rust's does. For one such as
/// `compute_89` the code is PTX, which the driver compiles.
#[doc(hidden)]
pub fn compile(source: &str, arch: &str) -> Result<Compiled, Error> {
    compile_with(source, arch, Options::default())
}

/// [`compile`], with options that do not change the machine code.
#[doc(hidden)]
pub fn compile_with(source: &str, arch: &str, options: Options) -> Result<Compiled, Error> {
    let toolchain = toolchain_named(arch)?;
    let failure = |log: String| Error::Compile { arch: arch.to_owned(), version: toolchain.version(), log };
    if !arch.starts_with("sm_") && !arch.starts_with("compute_") {
        return Err(failure("an architecture is written like `sm_90a`".to_owned()));
    }
    let mut flags = code_flags(arch, toolchain.version());
    // NVRTC's own cache would repeat ours. To reach it NVRTC starts the driver, and crashes if that is incomplete.
    if toolchain.version() >= (12, 9) {
        flags.push("--no-cache".to_owned());
    }
    let c_string = |text: &str| CString::new(text).map_err(|error| failure(error.to_string()));
    let flags = flags.iter().map(|flag| c_string(flag)).collect::<Result<Vec<_>, _>>()?;
    let _span = tracing::info_span!("nvrtc", arch).entered();
    toolchain.library()?.compile(&c_string(source)?, &flags, options.ptx).map_err(|log| {
        match arch.parse().ok().and_then(|arch| toolchain.ensure_knows(arch).err()) {
            Some(too_old) => failure(format!("{}\n{too_old}", log.trim_end())),
            None => failure(log),
        }
    })
}

/// Every option that can change the machine code or the log.
pub(crate) fn code_flags(arch: &str, version: (u32, u32)) -> Vec<String> {
    let mut flags = vec![format!("--gpu-architecture={arch}")];
    // Rust rounds a product before adding it, keeps subnormals, and divides and takes roots exactly.
    flags.extend(["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"].map(String::from));
    flags.extend(["--std=c++17", "--generate-line-info", "--ptxas-options=-v"].map(String::from));
    if version >= (12, 4) {
        flags.push("--minimal".to_owned());
    }
    flags
}

/// What [`compile_with`] does besides compiling.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct Options {
    ptx: bool,
}

impl Options {
    /// Keeps the PTX, for [`Compiled::ptx`].
    pub fn with_ptx(self) -> Self {
        Self { ptx: true }
    }
}

/// Machine code and the compiler's remarks on it. Clones share the bytes.
#[derive(Clone, PartialEq, Eq)]
#[doc(hidden)]
pub struct Compiled {
    cubin: Arc<[u8]>,
    ptx: Option<Arc<str>>,
    log: Arc<str>,
}

impl Compiled {
    pub(crate) fn new(cubin: &[u8], ptx: Option<&str>, log: &str) -> Self {
        Self { cubin: cubin.into(), ptx: ptx.map(Arc::from), log: log.into() }
    }

    /// What the driver loads: an ELF image, or PTX that ends in a zero.
    pub fn cubin(&self) -> &[u8] {
        &self.cubin
    }

    /// The PTX, if [`Options::with_ptx`] asked for it.
    pub fn ptx(&self) -> Option<&str> {
        self.ptx.as_deref()
    }

    /// Everything that NVRTC and ptxas said.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The registers, spills, calls and performance warnings.
    pub fn report(&self) -> Report {
        let report = Report::from_log(&self.log);
        if self.cubin.starts_with(b"//") { report } else { report.with_calls_in(&self.cubin) }
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Compiled").field("cubin_bytes", &self.cubin.len()).field("log", &self.log).finish()
    }
}
