//! From a call to its loaded kernel, and from there to a launch.

use std::borrow::Cow;
use std::sync::Arc;

use warploom_codegen::Arch;

use super::{Backend, Device, warm};
use crate::cuda::{self, Gpu};
use crate::error::ensure;
use crate::kernel::{Arguments, Entry, Kernel, Specialized};
use crate::lock::lock;
use crate::plan::{Machine, Plan, Values};
use crate::tune::intercept::{self, Code};
use crate::{Error, Result, emulated, nvrtc, profile};

/// A kernel in a device's table.
#[derive(Clone)]
pub(crate) enum Loaded<'a> {
    /// A warm launch only borrows it, which spares two atomic operations.
    Cuda(Cow<'a, Arc<Entry<cuda::Module>>>),
    Emulated(Arc<Entry<emulated::Module>>),
}

impl Loaded<'_> {
    pub fn into_owned(self) -> Loaded<'static> {
        match self {
            Loaded::Cuda(entry) => Loaded::Cuda(Cow::Owned(entry.into_owned())),
            Loaded::Emulated(entry) => Loaded::Emulated(entry),
        }
    }

    pub fn plan(&self) -> &Plan {
        match self {
            Loaded::Cuda(entry) => &entry.module.plan,
            Loaded::Emulated(entry) => &entry.module.plan,
        }
    }

    fn machine(&self) -> Machine {
        match self {
            Loaded::Cuda(entry) => entry.module.machine,
            Loaded::Emulated(entry) => entry.module.machine,
        }
    }

    pub fn has_constants_of(&self, arguments: &Arguments<'_>) -> bool {
        match self {
            Loaded::Cuda(entry) => entry.has_constants_of(arguments),
            Loaded::Emulated(entry) => entry.has_constants_of(arguments),
        }
    }

    /// It also refuses what a launch would.
    pub fn scratch_bytes(&self, arguments: &Arguments<'_>) -> Result<usize> {
        Ok(self.plan().scratch_bytes(&self.evaluate(arguments)?))
    }

    pub fn blocks(&self, arguments: &Arguments<'_>) -> Result<usize> {
        Ok(self.evaluate(arguments)?[self.plan().blocks] as usize)
    }

    fn evaluate(&self, arguments: &Arguments<'_>) -> Result<Values> {
        let mut values = Values::new();
        self.plan().evaluate(&arguments.tensors, &arguments.scalars, self.machine(), &mut values).map(|()| values)
    }
}

impl Device {
    pub(crate) fn launch(&self, kernel: &dyn Kernel) -> Result<()> {
        let mut arguments = Arguments::new();
        kernel.bind(&mut arguments);
        // SAFETY: it is found on this device, under the key of these arguments.
        self.dispatch(kernel, &arguments, |arguments| unsafe { self.run(&self.load(kernel, arguments)?, arguments) })
    }

    /// Has `run` make a launch, unless the tuner, a dry run or a profile takes it over.
    #[inline]
    pub(crate) fn dispatch(
        &self,
        kernel: &dyn Kernel,
        arguments: &Arguments<'_>,
        run: impl Fn(&Arguments<'_>) -> Result<()>,
    ) -> Result<()> {
        intercept::launch(self, Code::Kernel(kernel), arguments, |arguments| {
            self.note_use(kernel, arguments)?;
            if warm::is_active() {
                self.warm_kernel(kernel, arguments)
            } else if profile::is_active() {
                self.profile_kernel(kernel)
            } else {
                run(arguments)
            }
        })
    }

    /// The kernel for these arguments, which is specialised, compiled and loaded the first time.
    #[inline(always)]
    pub(crate) fn load(&self, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<Loaded<'_>> {
        self.find(arguments).map_or_else(|| self.load_new(kernel, arguments), Ok)
    }

    #[inline(always)]
    pub(crate) fn find(&self, arguments: &Arguments<'_>) -> Option<Loaded<'_>> {
        match &self.backend {
            Backend::Cuda(stream) => {
                stream.gpu.target(self.arch).kernels.get(arguments).map(Cow::Borrowed).map(Loaded::Cuda)
            }
            Backend::Emulator(emulator) => emulator.kernels.get(arguments).cloned().map(Loaded::Emulated),
        }
    }

    #[cold]
    fn load_new(&self, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<Loaded<'_>> {
        match &self.backend {
            Backend::Cuda(stream) => self.install(&stream.gpu, &self.specialize(kernel)?, arguments),
            Backend::Emulator(emulator)
                if self.is_frozen && !lock(&emulator.bundled).contains(&self.specialize(kernel)?.digest()) =>
            {
                Err(Error::Frozen(kernel.name().into()))
            }
            Backend::Emulator(emulator) => {
                let module = emulator.load(kernel)?;
                emulator.kernels.insert(kernel.name(), arguments, || Ok(module)).map(Loaded::Emulated)
            }
        }
    }

    /// Compiles and loads the code of the kernel that has the key of `arguments`.
    pub(super) fn install(&self, gpu: &Gpu, code: &Specialized, arguments: &Arguments<'_>) -> Result<Loaded<'_>> {
        let digest = code.digest();
        let cubin = self.cubin(gpu, code, digest)?;
        self.remember_outline(code.name(), arguments, digest, code.plan.clone())?;
        let plan = cuda::crowded_as(&code.plan, self.arch, gpu.arch);
        // SAFETY: the cubin was compiled from the source that goes with the plan.
        let load = || unsafe { cuda::Module::load(gpu, plan, &cubin) };
        gpu.target(self.arch).kernels.insert(code.name(), arguments, load).map(Cow::Owned).map(Loaded::Cuda)
    }

    pub(crate) fn cubin(&self, gpu: &Gpu, specialized: &Specialized, digest: blake3::Hash) -> Result<Arc<[u8]>> {
        if let Some(cubin) = lock(&gpu.cubins).get(&digest) {
            return Ok(cubin.clone());
        }
        // Any other trouble with NVRTC is for a compile to report.
        nvrtc::toolchain_for(gpu.arch).map_or(Ok(()), |toolchain| toolchain.ensure_driver_loads())?;
        let targets = gpu.card.compiler_targets();
        // With no NVRTC there is no key to look up, and the remedy is the same as for a miss.
        let cached = || targets.iter().find_map(|target| specialized.cached_as(target).ok().flatten());
        let compiled = match &targets[..] {
            _ if self.is_frozen => cached().ok_or_else(|| Error::Frozen(specialized.name().into())),
            [own, portable] => match cached() {
                Some(compiled) => Ok(compiled),
                None => specialized.compile_as(own).or_else(|_| specialized.compile_as(portable)),
            },
            _ => specialized.compile_as(&targets[0]),
        };
        Ok(compiled?.cubin().into())
    }

    /// The kernel for this device's architecture, unless a bundle has brought it only for an older one.
    pub(crate) fn specialize(&self, kernel: &dyn Kernel) -> Result<Specialized> {
        let for_arch = |arch| Specialized::new(kernel.trace(arch)?);
        let own = for_arch(self.arch);
        let Backend::Cuda(stream) = &self.backend else { return own };
        let older = lock(&stream.gpu.older_bundled).clone();
        let is_provided = |code: &Specialized| lock(&stream.gpu.cubins).contains_key(&code.digest());
        if older.is_empty() || self.is_held() || own.as_ref().is_ok_and(is_provided) {
            return own;
        }
        older.into_iter().rev().filter_map(|arch| for_arch(arch).ok()).find(is_provided).map_or(own, Ok)
    }

    /// Makes calls whose [`Specialized::digest`] for `arch` is `digest` load this cubin, with no NVRTC.
    ///
    /// # Safety
    ///
    /// The cubin must have been compiled from that kernel.
    pub(crate) unsafe fn provide_cubin(&self, arch: Arch, digest: blake3::Hash, cubin: Arc<[u8]>) {
        if let Backend::Cuda(stream) = &self.backend {
            lock(&stream.gpu.cubins).insert(digest, cubin);
            lock(&stream.gpu.older_bundled).extend((arch != stream.gpu.arch).then_some(arch));
        }
    }

    /// # Safety
    ///
    /// The kernel must be loaded on this device, and the arguments must have the types and facts that its plan states.
    #[inline(always)]
    pub(crate) unsafe fn run(&self, loaded: &Loaded, arguments: &Arguments<'_>) -> Result<()> {
        let plan = loaded.plan();
        self.ensure_usable(plan, arguments)?;
        match (&self.backend, loaded) {
            // SAFETY: the tensors are reachable, and the rest is the caller's promise.
            (Backend::Cuda(stream), Loaded::Cuda(entry)) => unsafe { stream.launch(&entry.module, arguments) },
            (Backend::Emulator(emulator), Loaded::Emulated(entry)) => emulator.queue(entry, arguments),
            _ => Err(Error::argument(format!("kernel `{}` is loaded on another device", plan.name))),
        }
    }

    /// Refuses tensors that no kernel on this device can be given. Every launch passes here, so it also notes the writes.
    #[inline(always)]
    pub(crate) fn ensure_usable(&self, plan: &Plan, arguments: &Arguments<'_>) -> Result<()> {
        for (tensor, declared) in arguments.tensors.iter().zip(&plan.tensors) {
            let name = || format!("argument `{}` of kernel `{}`", declared.name, plan.name);
            self.ensure_reaches(tensor, name)?;
            ensure!(tensor.first_bit == 0, "{} starts inside a byte; narrow it in the kernel instead", name());
            if declared.writable {
                tensor.note_write();
            }
        }
        if let Some(scratch) = arguments.scratch {
            self.ensure_reaches(scratch, || format!("the scratch of kernel `{}`", plan.name))?;
            scratch.note_write();
        }
        Ok(())
    }
}
