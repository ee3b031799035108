//! Copies and fills on a stream.

use cudarc::driver::{result, sys};

use super::Stream;
use super::order::Purpose;
use super::pinned_buffer::PinnedBuffer;
use super::stream::use_of;
use crate::Result;
use crate::capturing::CANNOT_UPLOAD;
use crate::driver::During;
use crate::error::ensure;
use crate::lock::lock;
use crate::tensor::{Pitched, RawTensor};

impl Stream {
    /// # Safety
    ///
    /// The bytes must be memory that this stream may write.
    pub(super) unsafe fn fill(&self, address: u64, byte: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { result::memset_d8_async(address, byte, bytes, self.cuda.cu_stream()) }.during("filling memory")
    }

    /// Copies the start of what a reachable tensor spans to the host, and waits.
    pub fn read(&self, tensor: &RawTensor, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() > PinnedBuffer::BYTES {
            // Waiting first spares other threads a copy that blocks inside the driver.
            self.wait()?;
            return self.copy_to_host(tensor, bytes);
        }
        self.ensure_may_wait()?;
        let spare = lock(&self.gpu.pinned_buffers).pop();
        let mut pinned = spare.map_or_else(PinnedBuffer::new, Ok)?;
        let received = &mut pinned.bytes()[..bytes.len()];
        self.copy_to_host(tensor, received)?;
        bytes.copy_from_slice(received);
        lock(&self.gpu.pinned_buffers).push(pinned);
        Ok(())
    }

    fn copy_to_host(&self, tensor: &RawTensor, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.queue(&[use_of(tensor, Purpose::Download)], |_| {
                // SAFETY: the tensor spans these bytes, and the copy ends before `bytes` is given back.
                unsafe { result::memcpy_dtoh_async(bytes, tensor.address, self.cuda.cu_stream()) }.during("downloading")
            })?;
        }
        self.wait()
    }

    /// Both tensors are reachable, and span the rows.
    pub fn copy_rows(&self, from: &RawTensor, to: &RawTensor, rows: Pitched) -> Result<()> {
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
        self.queue(&[use_of(from, Purpose::Read), use_of(to, Purpose::Overwrite)], |_| {
            // SAFETY: the rows lie in the tensors, which this stream has claimed.
            unsafe {
                match rows.rows {
                    1 => sys::cuMemcpyDtoDAsync_v2(target, source, rows.width, self.cuda.cu_stream()),
                    _ => sys::cuMemcpy2DAsync_v2(&copy, self.cuda.cu_stream()),
                }
            }
            .during("copying a tensor")
        })
    }

    /// The tensor is reachable, and spans the rows.
    pub fn fill_rows(&self, tensor: &RawTensor, byte: u8, rows: Pitched) -> Result<()> {
        let (address, stream) = (tensor.address + rows.start as u64, self.cuda.cu_stream());
        // SAFETY: the rows lie in the tensor, which this stream has claimed.
        self.queue(&[use_of(tensor, Purpose::Overwrite)], |_| unsafe {
            match rows.rows {
                1 => self.fill(address, byte, rows.width),
                _ => sys::cuMemsetD2D8Async(address, rows.pitch, byte, rows.width, rows.rows, stream).during("filling"),
            }
        })
    }

    /// Overwrites the start of what a reachable tensor spans.
    pub fn write(&self, tensor: &RawTensor, bytes: &[u8]) -> Result<()> {
        ensure!(!self.is_capturing()?, "{CANNOT_UPLOAD}");
        if bytes.is_empty() {
            return Ok(());
        }
        self.queue(&[use_of(tensor, Purpose::Upload)], |_| {
            // SAFETY: the tensor spans these bytes. They are pageable, so the driver stages them before it returns.
            unsafe { result::memcpy_htod_async(tensor.address, bytes, self.cuda.cu_stream()) }.during("uploading")
        })
    }
}
