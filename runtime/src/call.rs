//! A kernel applied to its arguments, and all that can be done with it.

use std::fmt;

use warploom_codegen::{Arch, Hints};

use crate::kernel::{Arguments, Function, Kernel, Specialized, WithHints, WithScratch};
use crate::nvrtc::Report;
use crate::profile::{Profile, WithTimeline};
use crate::{Buffer, Device, DeviceTensor, Prepared, Result};

/// What calling a `#[kernel]` function returns. Nothing has run yet.
#[must_use = "a kernel runs only when it is launched: add `.launch(&device)`"]
pub struct Call<K>(pub(crate) K);

/// The expansion of `#[kernel]` calls this.
///
/// # Safety
///
/// `bind` must list the tensors and scalars that `body` declares, with their types and in their order, and every
/// other value that `body` reads as a constant. A tensor that is declared writable must be borrowed mutably.
#[inline]
pub unsafe fn call<Values, Bind, Body>(name: &'static str, values: Values, bind: Bind, body: Body) -> Call<impl Kernel>
where
    Bind: for<'a> Fn(&'a Values, &mut Arguments<'a>),
    Body: Fn(&Values) + 'static,
{
    Call(Function { name, values, bind, body })
}

impl<K: Kernel> Call<K> {
    /// Queues the kernel on the device's stream. The first call with these constants and tensor facts specialises,
    /// compiles and loads it; later ones only look it up. Both are valid while a graph is captured.
    ///
    /// A check that fails while the kernel runs is reported by the next [`Device::synchronize`] or download.
    #[inline]
    pub fn launch(self, device: &Device) -> Result<()> {
        device.launch(&self.0)
    }

    /// Launches the kernel once, and records where it spends its time: see [`Device::profile`].
    pub fn profile(self, device: &Device) -> Result<Profile> {
        device.profile(|| self.launch(device))
    }

    /// The kernel that a profile launches, to measure or check it. Each warp takes a row of `timeline`, which is contiguous.
    #[doc(hidden)]
    pub fn with_timeline<'a>(&'a self, timeline: &'a mut Buffer<u32>) -> Call<impl Kernel> {
        Call(WithTimeline(&self.0, timeline))
    }

    /// Loads the kernel without launching it, and pins its key. The tensors may be stand-ins.
    pub fn prepare(self, device: &Device) -> Result<Prepared> {
        Prepared::new(device, &self.0)
    }

    /// How much global scratch this launch uses. It loads the kernel, since the size may depend on its occupancy.
    pub fn scratch_bytes(&self, device: &Device) -> Result<usize> {
        let mut arguments = Arguments::new();
        self.0.bind(&mut arguments);
        device.load(&self.0, &arguments)?.scratch_bytes(&arguments)
    }

    /// Uses the caller's scratch in place of the stream's. It must be contiguous and aligned to 256 bytes.
    pub fn with_scratch(self, scratch: &mut DeviceTensor<u8>) -> Call<impl Kernel> {
        Call(WithScratch(self.0, scratch))
    }

    /// Overrides parts of a tile program's plan.
    pub fn hints(self, hints: Hints) -> Call<impl Kernel> {
        Call(WithHints(self.0, hints))
    }

    /// A tile program's plan, line by line, with the reason for each slow path. It needs no GPU.
    pub fn explain(&self, arch: Arch) -> Result<String> {
        Ok(self.specialize(arch)?.explain())
    }

    /// Specialises the kernel for an architecture. It needs no GPU, and the tensors may be stand-ins.
    pub fn specialize(&self, arch: Arch) -> Result<Specialized> {
        Specialized::new(self.0.trace(arch)?)
    }

    /// The CUDA C++.
    pub fn source(&self, arch: Arch) -> Result<String> {
        Ok(self.specialize(arch)?.source().into())
    }

    /// The PTX. It needs NVRTC but no GPU.
    pub fn ptx(&self, arch: Arch) -> Result<String> {
        self.specialize(arch)?.ptx()
    }

    /// The machine code. It needs NVRTC but no GPU.
    pub fn cubin(&self, arch: Arch) -> Result<Vec<u8>> {
        self.specialize(arch)?.cubin()
    }

    /// Registers, spills, shared memory and the compiler's warnings. It needs NVRTC but no GPU.
    pub fn report(&self, arch: Arch) -> Result<Report> {
        self.specialize(arch)?.report()
    }
}

impl<K: Kernel> fmt::Debug for Call<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(..)", self.0.name())
    }
}
