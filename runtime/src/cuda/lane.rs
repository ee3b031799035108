//! One stream of a GPU, and the transfers on it.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, CudaStream, result, sys};

use super::allocation::free_dropped;
use super::driver::{During, capture_of};
use super::failure_words::FailureWords;
use super::mailbox::Mailbox;
use super::scratch::{Scratch, free_orphans};
use super::{Allocation, Gpu, Module};
use crate::error::ensure;
use crate::lock::lock;
use crate::memory::Memory;
use crate::tensor::{Origin, Pitched, RawTensor};
use crate::{Error, Result};

pub(crate) struct Lane {
    pub(super) scratch: Mutex<Scratch>,
    pub(super) words: Arc<FailureWords>,
    pub stream: Arc<CudaStream>,
    pub gpu: Arc<Gpu>,
}

impl Lane {
    pub fn on(stream: Arc<CudaStream>) -> Result<Lane> {
        let gpu = Gpu::of(stream.context())?;
        Ok(Lane { scratch: Mutex::default(), words: gpu.failure_words(&stream)?, stream, gpu })
    }

    pub fn on_new_stream(context: &Arc<CudaContext>) -> Result<Lane> {
        let lane = Lane::on(context.new_stream().during("creating a stream")?)?;
        // A stream that had this handle before may have left a failure.
        lane.gpu.take_failure(&lane.words);
        Ok(lane)
    }

    #[inline]
    pub(super) fn bind(&self) -> Result<()> {
        self.stream.context().bind_to_thread().during("binding the context")
    }

    pub fn is_capturing(&self) -> Result<bool> {
        self.bind()?;
        Ok(capture_of(&self.stream)?.is_some())
    }

    fn ensure_may_wait(&self) -> Result<()> {
        ensure!(!self.is_capturing()?, "a stream cannot be waited for or read from while a graph is captured on it");
        Ok(())
    }

    /// Waits for the stream, but leaves failed checks to [`Lane::check`].
    pub fn wait(&self) -> Result<()> {
        self.ensure_may_wait()?;
        self.stream.synchronize().during("running the stream's work")?;
        free_orphans(&self.gpu)?;
        free_dropped();
        // That memory may have been another context's.
        self.bind()
    }

    pub fn check(&self) -> Result<()> {
        self.gpu.take_failure(&self.words).map_or(Ok(()), |failure| Err(Error::Check(failure)))
    }

    pub fn allocate(&self, bytes: usize, zeroed: bool) -> Result<Allocation> {
        self.bind()?;
        let allocation = Allocation::new(&self.stream, bytes)?;
        if zeroed {
            // SAFETY: the memory was just allocated on this stream.
            unsafe { self.fill(allocation.address(), 0, bytes) }?;
        }
        Ok(allocation)
    }

    /// Makes the allocations that a launch of the module might otherwise have to.
    pub fn prepare(&self, module: &Module, scratch_bytes: usize) -> Result<()> {
        self.bind()?;
        self.words.address(module.failure_word)?;
        if !module.plan.tensor_maps.is_empty() {
            self.gpu.void(false)?;
        }
        if scratch_bytes > 0 {
            lock(&self.scratch).plain.reserve(self, scratch_bytes, false)?;
        }
        if module.plan.scratch.iter().any(|piece| piece.left_zeroed) {
            lock(&self.scratch).counters(self, 0)?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The bytes must be memory that this stream may write.
    pub(super) unsafe fn fill(&self, address: u64, byte: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { result::memset_d8_async(address, byte, bytes, self.stream.cu_stream()) }.during("filling memory")
    }

    /// Whether the tensor lies in this context's memory.
    #[inline]
    pub fn can_reach(&self, tensor: &RawTensor) -> bool {
        match tensor.memory() {
            Some(Memory::Cuda(allocation)) => allocation.shares_context_with(&self.stream),
            Some(Memory::Emulated(_)) => false,
            None => tensor.origin() == Origin::Pointer,
        }
    }

    /// See [`Allocation::claim`].
    #[inline]
    pub(super) fn claim(&self, tensor: &RawTensor, writes: bool) -> Result<()> {
        match tensor.memory() {
            Some(Memory::Cuda(allocation)) => allocation.claim(&self.stream, writes),
            _ => Ok(()),
        }
    }

    /// Copies the start of what a reachable tensor spans to the host, and waits.
    pub fn read(&self, tensor: &RawTensor, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() > Mailbox::BYTES {
            // Waiting first spares other threads a copy that blocks inside the driver.
            self.wait()?;
            return self.copy_to_host(tensor, bytes);
        }
        self.ensure_may_wait()?;
        let spare = lock(&self.gpu.mailboxes).pop();
        let mut mailbox = spare.map_or_else(Mailbox::new, Ok)?;
        let received = &mut mailbox.bytes()[..bytes.len()];
        self.copy_to_host(tensor, received)?;
        bytes.copy_from_slice(received);
        lock(&self.gpu.mailboxes).push(mailbox);
        Ok(())
    }

    fn copy_to_host(&self, tensor: &RawTensor, bytes: &mut [u8]) -> Result<()> {
        self.claim(tensor, false)?;
        if !bytes.is_empty() {
            // SAFETY: the tensor spans these bytes, and the copy ends before `bytes` is given back.
            unsafe { result::memcpy_dtoh_async(bytes, tensor.address, self.stream.cu_stream()) }
                .during("downloading")?;
        }
        self.wait()
    }

    /// Both tensors are reachable, and span the rows.
    pub fn copy_rows(&self, from: &RawTensor, to: &RawTensor, rows: Pitched) -> Result<()> {
        self.bind()?;
        let claim = || self.claim(from, false).and_then(|()| self.claim(to, true));
        claim()?;
        let (source, target) = (from.address + rows.start as u64, to.address + rows.start as u64);
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: std::ptr::null(),
            srcDevice: source,
            srcArray: std::ptr::null_mut(),
            srcPitch: rows.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: target,
            dstArray: std::ptr::null_mut(),
            dstPitch: rows.pitch,
            WidthInBytes: rows.width,
            Height: rows.rows,
        };
        // SAFETY: the rows lie in the tensors, which this stream has claimed.
        unsafe {
            match rows.rows {
                1 => sys::cuMemcpyDtoDAsync_v2(target, source, rows.width, self.stream.cu_stream()),
                _ => sys::cuMemcpy2DAsync_v2(&copy, self.stream.cu_stream()),
            }
        }
        .during("copying a tensor")?;
        claim()
    }

    /// The tensor is reachable, and spans the rows.
    pub fn fill_rows(&self, tensor: &RawTensor, byte: u8, rows: Pitched) -> Result<()> {
        self.bind()?;
        self.claim(tensor, true)?;
        let (address, stream) = (tensor.address + rows.start as u64, self.stream.cu_stream());
        // SAFETY: the rows lie in the tensor, which this stream has claimed.
        unsafe {
            match rows.rows {
                1 => self.fill(address, byte, rows.width),
                _ => sys::cuMemsetD2D8Async(address, rows.pitch, byte, rows.width, rows.rows, stream).during("filling"),
            }
        }?;
        self.claim(tensor, true)
    }

    /// Overwrites the start of what a reachable tensor spans.
    pub fn write(&self, tensor: &RawTensor, bytes: &[u8]) -> Result<()> {
        ensure!(!self.is_capturing()?, "a graph cannot capture an upload; upload first, or between replays");
        if bytes.is_empty() {
            return Ok(());
        }
        self.claim(tensor, true)?;
        // SAFETY: the tensor spans these bytes. They are in pageable memory, which the driver stages before it returns.
        unsafe { result::memcpy_htod_async(tensor.address, bytes, self.stream.cu_stream()) }.during("uploading")?;
        self.claim(tensor, true)
    }
}
