//! A bundle on a GPU, and launches by name for programs that do not have the kernel's source.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use warploom_layout::{DType, Element};

use super::{Bundle, Exported};
use crate::cuda::{Gpu, Module, Stream};
use crate::device::{Backend, warm};
use crate::error::ensure;
use crate::kernel::{Access, Arguments};
use crate::lock::lock;
use crate::plan::Plan;
use crate::prepared::shortfall;
use crate::tune::intercept::{self, Code};
use crate::{Device, DeviceTensor, Error, Result};

/// The kernels of a [`Bundle`] that are loaded on one GPU. It is `Send + Sync`.
pub struct LoadedBundle {
    /// The emulator has none.
    gpu: Option<Arc<Gpu>>,
    modules: Vec<(String, Module, blake3::Hash)>,
}

impl Bundle {
    /// Loads the kernels that [run on](warploom_codegen::Arch::runs_on) this GPU and fit its shared memory. They stay
    /// loaded as long as its context, so do it once.
    ///
    /// From then on, an ordinary call that specialises to one of them runs it with no NVRTC, on any stream of the GPU.
    /// The result also launches them by name. The emulator runs no machine code, but a frozen one then takes the same calls.
    ///
    /// # Safety
    ///
    /// A bundle is machine code. Its files must be as [`Bundle::save`] wrote them: `open` checks the cubins
    /// against their checksums, but the description only for being well formed.
    pub unsafe fn load(&self, device: &Device) -> Result<LoadedBundle> {
        let gpu = match &device.backend {
            Backend::Cuda(stream) => &stream.gpu,
            Backend::Emulator(emulator) => {
                lock(&emulator.bundled).extend(self.kernels.iter().map(|kernel| kernel.digest));
                return Ok(LoadedBundle { gpu: None, modules: Vec::new() });
            }
        };
        let mut modules = Vec::new();
        let runs = |kernel: &&Exported| {
            gpu.card.known_arch().is_some_and(|own| kernel.arch.runs_on(own))
                && (kernel.arch == gpu.arch || kernel.plan.shared_bytes as usize <= gpu.arch.max_shared_bytes())
        };
        let mut kernels: Vec<_> = self.kernels.iter().filter(runs).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.arch));
        for kernel in kernels {
            // SAFETY: the cubin goes with the plan and the digest, by the caller's promise.
            unsafe {
                let module = Module::load(gpu, kernel.plan.clone(), &kernel.cubin)?;
                modules.push((kernel.name.clone(), module, kernel.digest));
                device.provide_cubin(kernel.arch, kernel.digest, kernel.cubin.clone());
            }
        }
        if modules.is_empty() {
            return Err(Error::Bundle(format!(
                "the bundle has no kernel that the GPU loads ({}); it holds {self:?}",
                gpu.card
            )));
        }
        Ok(LoadedBundle { gpu: Some(gpu.clone()), modules })
    }
}

fn stream_of(device: &Device) -> Result<&Stream> {
    match &device.backend {
        Backend::Cuda(stream) => Ok(stream),
        Backend::Emulator(_) => Err(Error::Bundle("a bundle holds machine code, which the emulator cannot run".into())),
    }
}

impl LoadedBundle {
    /// Begins a call to the kernel that was added under `name`.
    pub fn call<'a>(&'a self, name: &'a str) -> BundleCall<'a> {
        BundleCall { bundle: self, name, given: Given::new() }
    }

    /// Those of the kernels of a name, in the order that a launch tries them.
    #[doc(hidden)]
    pub fn plans(&self, name: &str) -> impl Iterator<Item = &Plan> {
        self.named(name).map(|(_, module, _)| &*module.plan)
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &(String, Module, blake3::Hash)> {
        self.modules.iter().filter(move |(known, ..)| known == name)
    }
}

impl fmt::Debug for LoadedBundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.modules.iter().map(|(name, ..)| name)).finish()
    }
}

/// A call by name. Give it the kernel's tensors and run-time scalars, in order; its constants are compiled in.
#[must_use = "a call does nothing until it is launched"]
pub struct BundleCall<'a> {
    bundle: &'a LoadedBundle,
    name: &'a str,
    given: Given<'a>,
}

impl<'a> BundleCall<'a> {
    /// The next tensor, for an `In`.
    pub fn input<T>(mut self, tensor: &'a DeviceTensor<T>) -> Self {
        self.given.tensor(tensor, false);
        self
    }

    /// The next tensor, for an `Out` or an `InOut`.
    pub fn output<T>(mut self, tensor: &'a mut DeviceTensor<T>) -> Self {
        self.given.tensor(tensor, true);
        self
    }

    /// The next `Val`.
    pub fn scalar<T: Element>(self, value: T) -> Self {
        self.scalar_bits(T::DTYPE, value.to_raw())
    }

    /// The same, zero-extended, for a type that is known only at run time.
    #[doc(hidden)]
    pub fn scalar_bits(mut self, dtype: DType, bits: u64) -> Self {
        self.given.arguments.scalar(&bits);
        self.given.scalar_dtypes.push(dtype);
        self
    }

    /// Launches the first kernel of the name that fits the arguments and whose requirements they meet, on any stream of
    /// the bundle's GPU.
    pub fn launch(self, device: &Device) -> Result<()> {
        let Self { bundle, name, given } = self;
        let stream = stream_of(device)?;
        let is_here = bundle.gpu.as_ref().is_some_and(|gpu| Arc::ptr_eq(&stream.gpu, gpu));
        ensure!(is_here, "the bundle was loaded on another device or context");
        let mut refusal = None;
        for (_, module, digest) in bundle.named(name).filter(|(_, module, _)| given.misfit(&module.plan).is_none()) {
            device.ensure_usable(&module.plan, &given.arguments)?;
            let run = |arguments: &Arguments<'_>| match warm::is_active() {
                true => Ok(()),
                // SAFETY: the arguments are reachable, and have the types, access and facts that the plan states.
                false => unsafe { stream.launch(module, arguments) },
            };
            match intercept::launch(device, Code::Loaded(&module.plan, *digest), &given.arguments, run) {
                Err(error @ Error::Requirement(_)) => refusal = Some(error),
                outcome => return outcome,
            }
        }
        refusal.map_or(Ok(()), Err)?;
        let mut misfits: Vec<_> = bundle.named(name).filter_map(|(_, module, _)| given.misfit(&module.plan)).collect();
        misfits.dedup();
        ensure!(!misfits.is_empty(), "there is no kernel {name:?}; the bundle holds {bundle:?}");
        Err(Error::Argument(format!("no `{name}` in the bundle fits: {}", misfits.join("; or "))))
    }
}

impl fmt::Debug for BundleCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BundleCall").field(&self.name).finish()
    }
}

/// Arguments, with what rustc checks in a typed call.
struct Given<'a> {
    arguments: Arguments<'a>,
    scalar_dtypes: SmallVec<[DType; 32]>,
}

impl<'a> Given<'a> {
    fn new() -> Self {
        Self { arguments: Arguments::new(), scalar_dtypes: SmallVec::new() }
    }

    fn tensor<T>(&mut self, tensor: &'a DeviceTensor<T>, writable: bool) {
        self.arguments.tensor(tensor, if writable { Access::ReadWrite } else { Access::Read }, true);
    }

    /// Why the plan's code cannot run on these arguments.
    fn misfit(&self, plan: &Plan) -> Option<String> {
        if (self.arguments.tensors.len(), self.scalar_dtypes.len()) != (plan.tensors.len(), plan.scalars.len()) {
            return Some(format!("it takes {} tensors and {} scalars", plan.tensors.len(), plan.scalars.len()));
        }
        let mut tensors = plan.tensors.iter().zip(self.arguments.tensors.iter().zip(&self.arguments.accesses));
        let tensor = tensors.find_map(|(wanted, (given, &access))| {
            let writable = access != Access::Read;
            let need = if wanted.dtype != given.dtype {
                format!("{}, not {}", wanted.dtype, given.dtype)
            } else if wanted.writable && !writable {
                "`output`, since it is written".to_owned()
            } else {
                shortfall(&wanted.facts, given)?
            };
            Some(format!("`{}` needs {need}", wanted.name))
        });
        tensor.or_else(|| {
            let (wanted, given) =
                plan.scalars.iter().zip(&self.scalar_dtypes).find(|(wanted, given)| wanted.dtype != **given)?;
            Some(format!("`{}` needs {}, not {given}", wanted.name, wanted.dtype))
        })
    }
}
