//! Where a context's buffers come from: a stream-ordered pool of our own, so that no setting of the caller's changes.

use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::{CudaContext, DriverError, result, sys};

use super::capture::BesideCapture;
use crate::Result;
use crate::driver::During;
use crate::lock::lock;

/// Freed memory is kept for reuse up to this share of the GPU's, and these bytes.
const KEPT_SHARE: usize = 32;
const MAX_KEPT_BYTES: usize = 1 << 30;

/// Whole vectors, since compute-sanitizer counts all 16 bytes of a `cp.async` that reads only a tensor's last few.
fn padded(bytes: usize) -> usize {
    bytes.max(1).checked_next_multiple_of(16).unwrap_or(bytes)
}

pub(super) struct Pool {
    /// Null on a GPU that has no pools, where memory is allocated and freed on the spot.
    handle: sys::CUmemoryPool,
    kept_bytes: usize,
    level: Mutex<Level>,
}

#[derive(Default)]
struct Level {
    live_bytes: usize,
    threshold_bytes: usize,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    pub fn new(context: &CudaContext, memory_bytes: usize) -> Result<Self> {
        let mut handle = null_mut();
        if context.has_async_alloc() {
            let _beside = BesideCapture::begin()?;
            // SAFETY: zero is the default of every property. A location is a type and then the device, which cudarc
            // spells differently for each version of CUDA.
            unsafe {
                let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
                properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
                let location = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, context.cu_device()];
                properties.location = std::mem::transmute::<[i32; 2], sys::CUmemLocation>(location);
                sys::cuMemPoolCreate(&mut handle, &properties).during("making a memory pool")?;
            }
        }
        Ok(Pool { handle, kept_bytes: (memory_bytes / KEPT_SHARE).min(MAX_KEPT_BYTES), level: Mutex::default() })
    }

    /// # Safety
    ///
    /// The stream must be alive and not capturing, and the thread beside any capture.
    pub unsafe fn allocate(&self, bytes: usize, stream: sys::CUstream) -> Result<u64, DriverError> {
        if self.handle.is_null() {
            // SAFETY: the memory is never read as a Rust value.
            return unsafe { result::malloc_sync(padded(bytes)) };
        }
        let mut address = 0;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemAllocFromPoolAsync(&mut address, padded(bytes), self.handle, stream) }.result()?;
        self.change_level(|live| live + bytes);
        Ok(address)
    }

    /// # Safety
    ///
    /// As for [`Pool::allocate`], which must have given the memory. All work on it must be ordered before the stream's end.
    pub unsafe fn free(&self, address: u64, bytes: usize, stream: sys::CUstream) -> Result<(), DriverError> {
        if self.handle.is_null() {
            // SAFETY: the caller's promise.
            return unsafe { result::stream::synchronize(stream).and_then(|()| result::free_sync(address)) };
        }
        self.change_level(|live| live - bytes);
        // SAFETY: the caller's promise.
        unsafe { result::free_async(address, stream) }
    }

    /// At each synchronisation the driver trims a pool to its threshold. That counts the memory in use too, so it must
    /// move with it. It stays in the upper quarter of what may be kept, and most calls leave it alone.
    fn change_level(&self, change: impl FnOnce(usize) -> usize) {
        let mut level = lock(&self.level);
        level.live_bytes = change(level.live_bytes);
        let most = level.live_bytes + self.kept_bytes;
        if !(most - self.kept_bytes / 4..=most).contains(&level.threshold_bytes) {
            level.threshold_bytes = most - self.kept_bytes / 8;
            let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let mut threshold = level.threshold_bytes as u64;
            // SAFETY: the attribute is a 64-bit count.
            let status = unsafe { sys::cuMemPoolSetAttribute(self.handle, attribute, (&raw mut threshold).cast()) };
            if let Err(error) = status.during("setting how much memory the pool keeps") {
                tracing::warn!(%error, "allocations may be slow");
            }
        }
    }
}

/// A pool belongs to the GPU, and would outlast the context.
impl Drop for Pool {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the driver waits for frees that are still queued.
            unsafe { sys::cuMemPoolDestroy(self.handle) };
        }
    }
}
