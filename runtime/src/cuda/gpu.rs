//! What every stream of one CUDA context shares: its modules, and memory that lives as long as they do.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::{CudaContext, CudaStream, result};
use rustc_hash::FxHashMap;
use warploom_codegen::Arch;

use super::capture::{BesideCapture, zero_at_once};
use super::failure_tracker::FailureTracker;
use super::pinned_buffer::PinnedBuffer;
use super::pool::Pool;
use crate::driver::{self, Card, During};
use crate::lock::lock;
use crate::{Error, Result};

/// A device made afresh on a known context finds its modules here, so wrapping a stream for one call is cheap.
static GPUS: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());

/// Nothing here is freed before the context is, since a captured graph may refer to it.
pub(crate) struct Gpu {
    /// It is dropped before the context.
    pub(super) pool: Pool,
    pub(super) context: Arc<CudaContext>,
    pub card: Card,
    pub arch: Arch,
    /// For each architecture that a device may be held to.
    targets: [Target; Arch::ALL.len()],
    /// Cubins from bundles and from the tuner, by the digest of their kernel.
    pub cubins: Mutex<FxHashMap<blake3::Hash, Arc<[u8]>>>,
    /// The architectures other than its own that bundles have brought code for.
    pub older_bundled: Mutex<BTreeSet<Arch>>,
    pub(super) failure_tracker: FailureTracker,
    /// Those that no download is using.
    pub(super) pinned_buffers: Mutex<Vec<PinnedBuffer>>,
    void: OnceLock<u64>,
}

/// What a GPU remembers of the calls that were specialised for one architecture.
#[derive(Default)]
pub(crate) struct Target {
    pub kernels: crate::kernel::Table<super::Module>,
    pub memo: crate::tune::Memo,
}

impl Gpu {
    #[inline]
    pub fn target(&self, arch: Arch) -> &Target {
        &self.targets[arch as usize]
    }

    /// The primary context of a GPU, which the CUDA runtime and PyTorch also use.
    pub fn primary_context(ordinal: usize) -> Result<Arc<CudaContext>> {
        // cudarc synchronises the whole context when it makes a first stream, which would end any other thread's capture.
        // Holding one stream for good makes that happen once.
        static FIRST_STREAMS: Mutex<Vec<Arc<CudaStream>>> = Mutex::new(Vec::new());
        let mut streams = lock(&FIRST_STREAMS);
        if let Some(stream) = streams.iter().find(|stream| stream.context().ordinal() == ordinal) {
            return Ok(stream.context().clone());
        }
        let cards = driver::cards()?;
        let absent = || Error::NoGpu(format!("there is no GPU {ordinal}: the driver sees {}", cards.len()));
        cards.get(ordinal).ok_or_else(absent)?.arch()?;
        driver::require_every_function()?;
        let context = CudaContext::new(ordinal).during("opening the GPU")?;
        streams.push(context.new_stream().during("opening the GPU")?);
        Ok(context)
    }

    pub(super) fn of(context: &Arc<CudaContext>) -> Result<Arc<Gpu>> {
        driver::require_every_function()?;
        let mut gpus = lock(&GPUS);
        // A context that only this list still holds can never be asked for again, unless it is a primary one.
        gpus.retain(|gpu| gpu.context.is_primary() || Arc::strong_count(gpu) + Arc::strong_count(&gpu.context) > 2);
        context.bind_to_thread().during("binding the context")?;
        if let Some(gpu) = gpus.iter().find(|gpu| gpu.context.cu_ctx() == context.cu_ctx()) {
            return Ok(gpu.clone());
        }
        let gpu = Arc::new(Gpu::new(context)?);
        gpus.push(gpu.clone());
        Ok(gpu)
    }

    fn new(context: &Arc<CudaContext>) -> Result<Gpu> {
        let card = Card::of(context.cu_device())?;
        let arch = card.arch()?;
        Ok(Gpu {
            pool: Pool::new(context, card.memory_bytes)?,
            context: context.clone(),
            card,
            arch,
            targets: Default::default(),
            cubins: Mutex::default(),
            older_bundled: Mutex::default(),
            failure_tracker: FailureTracker::default(),
            pinned_buffers: Mutex::default(),
            void: OnceLock::new(),
        })
    }

    /// Where a tensor map of an empty tensor points: at zeros if it is only loaded from, and else at a sink.
    pub(super) fn void(&self, is_stored_to: bool) -> Result<u64> {
        const ACTION: &str = "allocating the target of empty tensor maps";
        const BYTES: usize = 256;
        if self.void.get().is_none() {
            let _beside = BesideCapture::begin()?;
            // SAFETY: the memory is made here.
            let address = unsafe {
                let address = result::malloc_sync(2 * BYTES).during(ACTION)?;
                zero_at_once(address, 2 * BYTES)?;
                address
            };
            self.void.get_or_init(|| address);
        }
        Ok(self.void.wait() + if is_stored_to { BYTES as u64 } else { 0 })
    }
}
