//! What every stream of one CUDA context shares: its modules, and memory that lives as long as they do.

use std::sync::{Arc, Mutex, OnceLock, RwLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use rustc_hash::FxHashMap;
use warploom_codegen::Arch;

use super::driver::{BesideCapture, During, describe, driver};
use super::failure_words::FailureWords;
use super::mailbox::Mailbox;
use super::scratch::GraphScratch;
use crate::lock::{lock, read, write};
use crate::plan::Plan;
use crate::{Error, Failure, Result};

/// A device made afresh on a known context finds its modules here, so wrapping a stream for one call is cheap.
static GPUS: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());

/// Nothing here is freed before the context is, since a captured graph may refer to it.
pub(crate) struct Gpu {
    pub(super) context: Arc<CudaContext>,
    pub arch: Arch,
    pub name: String,
    pub sm_count: u32,
    pub l2_bytes: usize,
    pub kernels: crate::kernel::Table<super::Module>,
    pub memo: crate::tune::Memo,
    /// Cubins from bundles and from the tuner, by the digest of their kernel.
    pub cubins: Mutex<FxHashMap<blake3::Hash, Arc<[u8]>>>,
    /// The plan of each module, in the order of their failure words.
    plans: RwLock<Vec<Arc<Plan>>>,
    words_by_stream: Mutex<FxHashMap<usize, Arc<FailureWords>>>,
    pub(super) graph_scratch: Mutex<Vec<Arc<GraphScratch>>>,
    /// Those that no download is using.
    pub(super) mailboxes: Mutex<Vec<Mailbox>>,
    void: OnceLock<u64>,
}

impl Gpu {
    /// The primary context of a GPU, which the CUDA runtime and PyTorch also use.
    pub fn primary_context(ordinal: usize) -> Result<Arc<CudaContext>> {
        use sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
        driver()?;
        let count = match CudaContext::device_count() {
            Ok(count) => count as usize,
            Err(DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY)) => 0,
            Err(error) => return Err(describe(error, "starting the driver")),
        };
        if ordinal >= count {
            return Err(Error::NoGpu(format!("there is no GPU {ordinal}: the driver sees {count}")));
        }
        // cudarc synchronises the whole context when it makes a first stream, which would end any other thread's capture.
        // Holding one stream for good makes that happen once.
        static FIRST_STREAMS: Mutex<Vec<Arc<CudaStream>>> = Mutex::new(Vec::new());
        let mut streams = lock(&FIRST_STREAMS);
        if let Some(stream) = streams.iter().find(|stream| stream.context().ordinal() == ordinal) {
            return Ok(stream.context().clone());
        }
        let context = CudaContext::new(ordinal).during("opening the GPU")?;
        streams.push(context.new_stream().during("opening the GPU")?);
        Ok(context)
    }

    pub(super) fn of(context: &Arc<CudaContext>) -> Result<Arc<Gpu>> {
        driver()?;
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
        const ACTION: &str = "asking what the GPU is";
        let name = context.name().during(ACTION)?;
        let arch = match context.compute_capability().during(ACTION)? {
            (8, 0) => Arch::Sm80,
            (8, 6 | 7) => Arch::Sm86,
            (8, 9) => Arch::Sm89,
            (9, 0) => Arch::Sm90,
            (10, 0) => Arch::Sm100,
            (12, 0) => Arch::Sm120,
            (major, minor) => {
                let known: Vec<_> = Arch::ALL.iter().map(|arch| arch.name()).collect();
                let known = known.join(", ");
                return Err(Error::NoGpu(format!("the {name} is sm_{major}{minor}; Warploom compiles for {known}")));
            }
        };
        let attribute = |attribute| context.attribute(attribute).during(ACTION);
        Ok(Gpu {
            context: context.clone(),
            arch,
            name,
            sm_count: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            kernels: Default::default(),
            memo: Default::default(),
            cubins: Mutex::default(),
            plans: RwLock::default(),
            words_by_stream: Mutex::default(),
            graph_scratch: Mutex::default(),
            mailboxes: Mutex::default(),
            void: OnceLock::new(),
        })
    }

    /// Gives a module the index of its failure words.
    pub(super) fn register(&self, plan: Arc<Plan>) -> usize {
        let mut plans = write(&self.plans);
        plans.push(plan);
        plans.len() - 1
    }

    pub(super) fn failure_words(&self, stream: &CudaStream) -> Result<Arc<FailureWords>> {
        let (mut streams, handle) = (lock(&self.words_by_stream), stream.cu_stream() as usize);
        if let Some(words) = streams.get(&handle) {
            return Ok(words.clone());
        }
        let words = Arc::new(FailureWords::new()?);
        streams.insert(handle, words.clone());
        Ok(words)
    }

    /// Clears every word of a stream, and returns one of the failures that they held.
    pub(super) fn take_failure(&self, words: &FailureWords) -> Option<Failure> {
        let plans = read(&self.plans);
        let failures = plans.iter().enumerate().filter_map(|(module, plan)| plan.failures.get(words.take(module)?));
        failures.reduce(|first, _| first).cloned()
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
                super::scratch::zero_now(address, 2 * BYTES)?;
                address
            };
            self.void.get_or_init(|| address);
        }
        Ok(self.void.wait() + if is_stored_to { BYTES as u64 } else { 0 })
    }
}
