//! Page-locked memory for small downloads. A copy into it queues behind the stream's work, so the host waits only once.

use std::ptr::{NonNull, null_mut};

use cudarc::driver::sys;

use super::capture::BesideCapture;
use crate::Result;
use crate::driver::During;

/// It is freed with the context, which the `Gpu` that pools it keeps alive.
pub(super) struct PinnedBuffer(NonNull<u8>);

// SAFETY: it is the only pointer to its memory.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    pub const BYTES: usize = 4096;

    pub fn new() -> Result<Self> {
        let (_beside, mut host) = (BesideCapture::begin()?, null_mut());
        // SAFETY: an allocation that succeeds is not null, and has room for the zeros.
        unsafe {
            sys::cuMemHostAlloc(&mut host, Self::BYTES, 0).during("locking host memory")?;
            host.cast::<u8>().write_bytes(0, Self::BYTES);
            Ok(PinnedBuffer(NonNull::new_unchecked(host.cast())))
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised, and ours.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), Self::BYTES) }
    }
}
