//! The emulated GPU's size and the limits of a run.

use warploom_codegen::ir::Kernel;

/// How the emulator runs kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub(crate) sm_count: u32,
    pub(crate) loop_limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        Options { sm_count: 4, loop_limit: 1 << 20 }
    }
}

impl Options {
    /// Sets the number of SMs, from 1 to 256; each holds one block at a time. The default is 4.
    pub fn with_sm_count(self, sm_count: u32) -> Self {
        Options { sm_count: sm_count.clamp(1, 256), ..self }
    }

    /// Sets how many loop iterations a warp may run before it counts as stuck. The default is 2²⁰.
    pub fn with_loop_limit(self, iterations: u64) -> Self {
        Options { loop_limit: iterations, ..self }
    }

    /// The number of SMs that kernels are told of.
    pub fn sm_count(&self) -> u32 {
        self.sm_count
    }

    /// How many clusters of the kernel run at once.
    #[doc(hidden)]
    pub fn resident_clusters(&self, kernel: &Kernel) -> u32 {
        (self.sm_count / kernel.launch.cluster.max(1)).max(1)
    }
}
