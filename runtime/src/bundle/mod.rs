//! Kernels compiled ahead of time, with no GPU, for machines that have no NVRTC.

mod files;
mod launch;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub use launch::{BundleCall, LoadedBundle};
use warploom_codegen::Arch;

use crate::error::ensure;
use crate::parallel::on_every_core;
use crate::plan::Plan;
use crate::{Device, Error, Result, Specialized};

/// Machine code for chosen specialisations and architectures, with all that launching it takes.
///
/// On disk it is a folder of `.cubin` files and a `bundle.json` that describes them. A Rust program uses it through
/// [`Bundle::load`], and PyTorch through the `warploom_torch` module.
#[derive(Clone, Default)]
pub struct Bundle {
    kernels: Vec<Exported>,
}

#[derive(Clone)]
struct Exported {
    name: String,
    arch: Arch,
    digest: blake3::Hash,
    cubin: Arc<[u8]>,
    plan: Arc<Plan>,
}

impl Bundle {
    /// A bundle with no kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles a kernel and adds it under `name`.
    ///
    /// A launch by name takes the first kernel of that name that fits the GPU and the tensors, from the
    /// nearest architecture. So add the most specialised first, and give kernels with different constants different names.
    pub fn add(&mut self, name: &str, kernel: &Specialized) -> Result<()> {
        self.add_compiled(name, kernel, kernel.compile()?.cubin().into())
    }

    fn add_compiled(&mut self, name: &str, kernel: &Specialized, cubin: Arc<[u8]>) -> Result<()> {
        ensure!(self.kernels.len() < files::MAX_KERNELS, "a bundle holds at most {} kernels", files::MAX_KERNELS);
        let (arch, digest) = (kernel.arch(), kernel.digest());
        if !self.kernels.iter().any(|kept| kept.digest == digest && kept.name == name) {
            self.kernels.push(Exported { name: name.into(), arch, digest, cubin, plan: kernel.plan.clone() });
        }
        Ok(())
    }

    /// The name and architecture of each kernel, in the order added.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = (&str, Arch)> {
        self.kernels.iter().map(|kernel| (kernel.name.as_str(), kernel.arch))
    }

    /// Writes the bundle into a folder, which is made if need be. A bundle that is there stays usable until this one
    /// is whole, and then its cubins are removed. No other file is touched, and a `bundle.json` that describes no
    /// bundle is an error.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        files::write(folder, &self.kernels)
            .map_err(|cause| Error::Bundle(format!("cannot save a bundle in {folder:?}: {cause}")))
    }

    /// Reads a saved bundle, and checks its version, checksums and description.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let failure = |cause| Error::Bundle(format!("cannot open the bundle in {folder:?}: {cause}"));
        Ok(Self { kernels: files::read(folder).map_err(failure)? })
    }
}

impl Device {
    /// Runs `work`, and gives a bundle of every kernel that was launched, captured or [warmed](Device::warm) meanwhile, by any
    /// thread on any stream of this GPU. Each is under its function's name.
    ///
    /// Once that is [loaded](Bundle::load), the same work runs on a [`frozen`](Device::frozen) device, with no NVRTC.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Bundle> {
        let kernels: Vec<_> = self.kernels_used_by(work)?.into_iter().map(|code| (code, OnceLock::new())).collect();
        on_every_core(
            |(code, cubin): &(Specialized, OnceLock<Arc<[u8]>>)| {
                code.compile().map(|it| _ = cubin.set(it.cubin().into()))
            },
            |jobs| kernels.iter().try_for_each(|kernel| jobs.send(kernel).map_err(Error::argument)),
        )?;
        let mut bundle = Bundle::new();
        for (code, cubin) in kernels.iter().filter_map(|(code, cubin)| Some((code, cubin.get()?))) {
            bundle.add_compiled(code.name(), code, cubin.clone())?;
        }
        Ok(bundle)
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.kernels()).finish()
    }
}
