//! A loaded kernel whose key is pinned, for servers and CUDA graphs.

use std::fmt;
use std::sync::Arc;

use warploom_codegen::ir::TensorFacts;

use crate::device::{Backend, Loaded};
use crate::error::ensure;
use crate::kernel::{Arguments, Kernel};
use crate::tensor::RawTensor;
use crate::{Call, Device, Error, Result};

/// A kernel that is ready to launch. [`Call::prepare`] makes it; it is `Send + Sync`, and cheap to clone.
///
/// Its launches never specialise or compile. They allocate only if the kernel has scratch, the call supplies none, and
/// the stream's is too small; preparing grows the scratch of the device that it is given.
#[derive(Clone)]
pub struct Prepared {
    loaded: Loaded<'static>,
    /// Keeps the module loaded.
    backend: Backend,
}

impl Prepared {
    pub(crate) fn new(device: &Device, kernel: &dyn Kernel) -> Result<Self> {
        let mut arguments = Arguments::new();
        kernel.bind(&mut arguments);
        let loaded = device.load(kernel, &arguments)?.into_owned();
        let scratch_bytes = loaded.scratch_bytes(&arguments)?;
        if let (Backend::Cuda(stream), Loaded::Cuda(entry)) = (&device.backend, &loaded) {
            stream.prepare(&entry.module, if arguments.scratch.is_some() { 0 } else { scratch_bytes })?;
        }
        Ok(Prepared { loaded, backend: device.backend.clone() })
    }

    /// Launches a call on any stream of the GPU that this was prepared on.
    ///
    /// The call must be to the same kernel with the same constants. Its tensors may have any sizes, but must have the
    /// ranks and dense modes that were prepared, and be at least as well aligned. Anything else is an error.
    #[inline]
    pub fn launch(&self, device: &Device, call: Call<impl Kernel>) -> Result<()> {
        self.launch_kernel(device, &call.0)
    }

    fn launch_kernel(&self, device: &Device, kernel: &dyn Kernel) -> Result<()> {
        let mut arguments = Arguments::new();
        kernel.bind(&mut arguments);
        let (plan, name) = (self.loaded.plan(), kernel.name());
        let is_same_device = match (&self.backend, &device.backend) {
            (Backend::Cuda(prepared), Backend::Cuda(given)) => Arc::ptr_eq(&prepared.gpu, &given.gpu),
            (Backend::Emulator(prepared), Backend::Emulator(given)) => Arc::ptr_eq(prepared, given),
            _ => false,
        };
        ensure!(is_same_device, "kernel `{}` was prepared on another device or context", plan.name);
        ensure!(
            self.loaded.has_constants_of(&arguments),
            "this call to `{name}` differs from the prepared `{}` in its kernel, types, constants or options",
            plan.name
        );
        for (tensor, pinned) in arguments.tensors.iter().zip(&plan.tensors) {
            if let Some(difference) = shortfall(&pinned.facts, tensor) {
                let (shape, strides) = (tensor.geometry.shape(), tensor.geometry.strides());
                let argument = format!("argument `{}` has shape {shape:?} and strides {strides:?}", pinned.name);
                return Err(Error::Argument(format!("{argument}, but `{name}` was prepared for {difference}")));
            }
        }
        // SAFETY: the device, the instantiation and the facts have just been compared.
        device.dispatch(kernel, &arguments, |arguments| unsafe { device.run(&self.loaded, arguments) })
    }
}

/// What code that relies on `pinned` needs and `given` lacks.
#[inline]
pub(crate) fn shortfall(pinned: &TensorFacts, tensor: &RawTensor) -> Option<String> {
    // Beside a mode of one element, two have stride 1.
    let is_dense_too = |&mode: &u8| {
        tensor.facts.unit_mode != Some(mode) && tensor.geometry.strides().get(usize::from(mode)) == Some(&1)
    };
    let given = match pinned.unit_mode.filter(is_dense_too) {
        Some(mode) => tensor.geometry.facts_along(Some(mode.into()), tensor.address, tensor.dtype.bits()),
        None => tensor.facts,
    };
    if given.rank != pinned.rank {
        Some(format!("rank {}", pinned.rank))
    } else if given.unit_mode != pinned.unit_mode {
        Some(pinned.unit_mode.map_or("no dense mode".into(), |mode| format!("a dense mode {mode}")))
    } else if given.align_bytes < pinned.align_bytes {
        Some(format!("an address and strides that are multiples of {} bytes", pinned.align_bytes))
    } else if given.extent_align_bytes < pinned.extent_align_bytes {
        Some(format!("a dense mode whose length is a multiple of {} bytes", pinned.extent_align_bytes))
    } else if given.wide && !pinned.wide {
        Some("offsets below 2^31".into())
    } else {
        None
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prepared").field(&self.loaded.plan().name).finish()
    }
}
