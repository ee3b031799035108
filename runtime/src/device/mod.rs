//! Where kernels run: a stream of a GPU, or the emulator.

mod launch;
mod rows;
mod transfer;
mod usage;
pub(crate) mod warm;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
pub(crate) use launch::Loaded;
use warploom_codegen::{Arch, ir};
use warploom_emulator::{Advice, Options};
use warploom_layout::Element;

use crate::capturing::CANNOT_WAIT;
use crate::cuda::{Gpu, Stream};
use crate::emulated::Emulator;
use crate::error::ensure;
use crate::lock::lock;
use crate::{Allocator, DeviceTensor, Error, Result, View, driver, tune};

/// One stream of a GPU, or the emulator. Work given to a device runs in order.
///
/// A clone is another handle to the same stream. All devices on one CUDA context share their loaded kernels, and can
/// use each other's buffers.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Backend,
    pub(crate) arch: Arch,
    pub(crate) is_frozen: bool,
    /// The error is a mistake in the environment, which only tuning need report.
    pub(crate) tuning: Result<Arc<tune::Options>, Arc<Error>>,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Cuda(Arc<Stream>),
    Emulator(Arc<Emulator>),
}

impl Backend {
    fn arch(&self) -> Arch {
        match self {
            Backend::Cuda(stream) => stream.gpu.arch,
            Backend::Emulator(emulator) => emulator.arch,
        }
    }
}

impl Device {
    fn on(backend: Backend) -> Self {
        let tuning = tune::Options::from_env().map(Arc::new).map_err(Arc::new);
        Device { arch: backend.arch(), backend, is_frozen: false, tuning }
    }

    /// A new stream on the primary context of the GPU with this index.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Device::from_context(&Gpu::primary_context(ordinal)?)
    }

    /// A new stream on the caller's context.
    pub fn from_context(context: &Arc<CudaContext>) -> Result<Self> {
        Ok(Device::on(Backend::Cuda(Arc::new(Stream::on_new_stream(context)?))))
    }

    /// The caller's stream. This is cheap, and finds the kernels already loaded on the stream's context.
    pub fn from_stream(stream: Arc<CudaStream>) -> Result<Self> {
        Ok(Device::on(Backend::Cuda(Arc::new(Stream::on(stream)?))))
    }

    /// [`Device::from_stream`], with buffers and scratch from the caller's allocator.
    pub fn with_allocator(stream: Arc<CudaStream>, allocator: impl Allocator) -> Result<Self> {
        let mut stream = Stream::on(stream)?;
        stream.allocator = Some(Box::new(allocator));
        Ok(Device::on(Backend::Cuda(Arc::new(stream))))
    }

    /// The emulator, which runs and checks kernels for `arch` on the CPU.
    pub fn emulator(arch: Arch) -> Self {
        Device::emulator_with(arch, Options::default())
    }

    /// The emulator, with a size and limits of the caller's choice.
    pub fn emulator_with(arch: Arch, options: Options) -> Self {
        Device::on(Backend::Emulator(Arc::new(Emulator::new(arch, options, None))))
    }

    /// An emulator that changes each kernel's IR before running it.
    #[doc(hidden)]
    pub fn emulator_editing(arch: Arch, edit: impl Fn(&mut ir::Kernel) + Send + Sync + 'static) -> Self {
        Device::on(Backend::Emulator(Arc::new(Emulator::new(arch, Options::default(), Some(Box::new(edit))))))
    }

    /// The first GPU that Warploom compiles for, or the Hopper emulator if the machine has no GPU or no driver. A GPU
    /// that is present but cannot be used is an error.
    pub fn best() -> Result<Self> {
        match driver::cards() {
            Err(Error::NoGpu(_)) => Ok(Device::emulator(Arch::Sm90)),
            cards => Device::cuda(cards?.iter().position(|card| card.arch().is_ok()).unwrap_or(0)),
        }
    }

    /// The device that `WARPLOOM_DEVICE` names (`cuda`, `cuda:1`, `cuda:0:sm_86`, `emulator` or `emulator:sm_80`), or
    /// else [`Device::best`].
    pub fn from_env() -> Result<Self> {
        let name = std::env::var_os("WARPLOOM_DEVICE").unwrap_or_default();
        match name.to_string_lossy().trim() {
            "" => Device::best(),
            name => name.parse().map_err(|error| match error {
                Error::Argument(cause) => Error::Argument(format!("WARPLOOM_DEVICE: {cause}")),
                error => error,
            }),
        }
    }

    /// Another stream on the same GPU, with this handle's settings. The emulator has only the one.
    pub fn new_stream(&self) -> Result<Self> {
        match &self.backend {
            Backend::Cuda(stream) => {
                Ok(Device { backend: Device::from_context(stream.cuda.context())?.backend, ..self.clone() })
            }
            Backend::Emulator(_) => Ok(self.clone()),
        }
    }

    /// A handle to the same stream on which any compile is an [`Error::Frozen`]. Kernels that are loaded, in a bundle
    /// or in the disk cache still run. On the emulator, those that have run, been warmed or prepared, or are in a bundle do.
    pub fn frozen(&self) -> Self {
        Device { is_frozen: true, ..self.clone() }
    }

    /// A handle to the same stream that specialises kernels for a lesser GPU, so that its code runs, and can be timed, on
    /// this one. They use only its features, and an SM holds no more of their blocks than its shared memory would.
    ///
    /// The GPU must [cover](Arch::covers) `arch`. An emulator gives another, with the same options.
    pub fn held_to(&self, arch: Arch) -> Result<Self> {
        let own = self.backend.arch();
        if !own.covers(arch) {
            let lesser: Vec<_> = Arch::ALL.iter().filter(|&&it| own.covers(it)).map(|it| it.name()).collect();
            let lack = match arch.features().find(|&feature| !own.has(feature)) {
                Some(feature) => format!("lacks Feature::{feature:?}"),
                None => "has less shared memory".to_owned(),
            };
            let (name, lesser) = (self.name(), lesser.join(", "));
            return Err(Error::argument(format!(
                "the {name} cannot be held to {arch}, since {own} {lack}; it can be held to {lesser}"
            )));
        }
        let backend = match &self.backend {
            Backend::Emulator(emulator) if arch != own => Device::emulator_with(arch, emulator.options.clone()).backend,
            backend => backend.clone(),
        };
        Ok(Device { backend, arch, ..self.clone() })
    }

    /// The architecture that kernels are specialised for: the GPU's own, unless it is [held](Device::held_to) to another.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The same for all the devices that share their loaded kernels.
    fn table(&self) -> usize {
        match &self.backend {
            Backend::Cuda(stream) => std::ptr::from_ref(stream.gpu.target(self.arch)).addr(),
            Backend::Emulator(emulator) => Arc::as_ptr(emulator).addr(),
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.arch != self.backend.arch()
    }

    /// The number of streaming multiprocessors.
    pub fn sm_count(&self) -> usize {
        match &self.backend {
            Backend::Cuda(stream) => stream.gpu.card.sm_count as usize,
            Backend::Emulator(emulator) => emulator.options.sm_count() as usize,
        }
    }

    /// The GPU's model, such as `NVIDIA H200`, or `emulator`.
    pub fn name(&self) -> &str {
        match &self.backend {
            Backend::Cuda(stream) => &stream.gpu.card.name,
            Backend::Emulator(_) => "emulator",
        }
    }

    /// Whether this is the emulator.
    pub fn is_emulator(&self) -> bool {
        matches!(self.backend, Backend::Emulator(_))
    }

    /// The CUDA stream, unless this is the emulator.
    pub fn stream(&self) -> Option<&Arc<CudaStream>> {
        match &self.backend {
            Backend::Cuda(stream) => Some(&stream.cuda),
            Backend::Emulator(_) => None,
        }
    }

    /// A view of the tensor that kernels on this device may read before their `wait_for_previous_kernel`, if the latest
    /// launch cannot be writing it. Only a [`Buffer`](crate::Buffer) whose `address` was never taken can be settled.
    pub fn settled<'a, T: Element>(&self, tensor: &'a DeviceTensor<T>) -> Option<View<'a, T>> {
        let is_settled = match &self.backend {
            Backend::Cuda(stream) => stream.is_settled(&tensor.raw),
            Backend::Emulator(emulator) => {
                tensor.raw.memory()?.revisions().last_write.is_no_later_than(&emulator.latest_launch)
            }
        };
        let mut raw = tensor.raw;
        raw.is_settled = true;
        is_settled.then(|| View::of(raw))
    }

    /// Waits for the work given so far, and then does [`Device::check`].
    pub fn synchronize(&self) -> Result<()> {
        match &self.backend {
            Backend::Cuda(stream) => stream.wait()?,
            Backend::Emulator(emulator) => ensure!(!emulator.is_capturing()?, "{CANNOT_WAIT}"),
        }
        self.check()
    }

    /// Reports, once, a check that failed in a kernel launched or captured on this stream, or on one whose results this
    /// stream has used. It does not wait, so it is the call to make after a graph's replay has ended.
    pub fn check(&self) -> Result<()> {
        match &self.backend {
            Backend::Cuda(stream) => stream.check(),
            Backend::Emulator(emulator) => lock(&emulator.failures).report(),
        }
    }

    /// What the emulator has seen of memory traffic since the last call. A GPU gives none.
    pub fn take_advice(&self) -> Advice {
        match &self.backend {
            Backend::Cuda(_) => Advice::default(),
            Backend::Emulator(emulator) => std::mem::take(&mut lock(&emulator.advice)),
        }
    }

    /// What the emulator's latest launch printed.
    #[doc(hidden)]
    pub fn last_printed(&self) -> String {
        match &self.backend {
            Backend::Cuda(_) => String::new(),
            Backend::Emulator(emulator) => lock(&emulator.printed).clone(),
        }
    }
}

/// Opens `cuda`, `cuda:N`, `cuda:N:ARCH` (held to that architecture), `emulator` or `emulator:ARCH`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::argument(format!(
                "unknown device {text:?}; use cuda, cuda:N, cuda:N:ARCH, emulator or emulator:ARCH"
            ))
        };
        let name = text.to_ascii_lowercase();
        let gpu = |ordinal: &str| Device::cuda(ordinal.parse().map_err(|_| unknown())?);
        let arch = |name: &str| name.parse::<Arch>().map_err(Error::argument);
        match name.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["cuda"] => Device::cuda(0),
            ["cuda", ordinal] => gpu(ordinal),
            ["cuda", ordinal, lesser] => arch(lesser).and_then(|lesser| gpu(ordinal)?.held_to(lesser)),
            ["emulator"] => Ok(Device::emulator(Arch::Sm90)),
            ["emulator", name] => arch(name).map(Device::emulator),
            _ => Err(unknown()),
        }
    }
}

/// The name and the architecture: `NVIDIA H200 (sm_90a)`, or `NVIDIA H200 (held to sm_86)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}{})", self.name(), if self.is_held() { "held to " } else { "" }, self.arch)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
