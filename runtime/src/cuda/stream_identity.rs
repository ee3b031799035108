//! Telling streams apart, and making one wait for another.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudarc::driver::CudaStream;

use super::capture::{BesideCapture, is_capturing};
use crate::driver::During;
use crate::lock::lock;
use crate::{Result, capturing};

/// The handle that means a different stream on each thread.
const PER_THREAD_STREAM: usize = 2;
const ORDERING: &str = "ordering two streams that use one buffer";

#[inline]
pub(super) fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream() as usize == PER_THREAD_STREAM
}

/// Whether it is one of the default streams, which are never destroyed.
pub(super) fn is_built_in(stream: &CudaStream) -> bool {
    stream.cu_stream() as usize <= PER_THREAD_STREAM
}

/// No handle is odd.
fn odd_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(3);
    NEXT.fetch_add(2, Relaxed)
}

/// Tells apart the live streams of one context.
#[inline]
pub(super) fn identity(stream: &CudaStream) -> usize {
    thread_local!(static OF_THREAD: usize = odd_number());
    if is_per_thread(stream) { OF_THREAD.with(|own| *own) } else { stream.cu_stream() as usize }
}

/// A stream's key in the [`FailureTracker`](super::failure_tracker::FailureTracker). An entry holds page-locked memory, so that of a thread's
/// own stream passes to a later thread.
pub(super) fn stream_key(stream: &CudaStream) -> usize {
    static VACANT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    struct ThreadSlot(usize);
    impl Drop for ThreadSlot {
        fn drop(&mut self) {
            lock(&VACANT).push(self.0);
        }
    }
    thread_local!(static OF_THREAD: ThreadSlot = ThreadSlot(lock(&VACANT).pop().unwrap_or_else(odd_number)));
    let handle = stream.cu_stream() as usize;
    if is_per_thread(stream) { OF_THREAD.try_with(|own| own.0).unwrap_or(handle) } else { handle }
}

/// A stream that has used some memory, in a form that any thread can keep.
#[derive(Clone)]
pub(super) struct User {
    pub stream: Arc<CudaStream>,
    pub identity: usize,
    pub stream_key: usize,
}

impl User {
    pub fn of(stream: &Arc<CudaStream>) -> Self {
        User { stream: stream.clone(), identity: identity(stream), stream_key: stream_key(stream) }
    }

    /// Whether it is another thread's own stream, which no handle names here.
    fn is_out_of_reach(&self) -> bool {
        self.identity != identity(&self.stream)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        Ok(!self.is_out_of_reach() && is_capturing(&self.stream)?)
    }

    /// Makes later work on `next` wait for the work that this user has so far. If only this one is capturing, `next`
    /// joins its capture, unless that is one of our own.
    pub fn precede(&self, next: &User) -> Result<()> {
        if self.identity == next.identity || capturing::is_claimed(self.identity) {
            Ok(())
        } else if self.is_out_of_reach() {
            self.stream.context().synchronize().during(ORDERING)
        } else if next.is_out_of_reach() || (next.is_capturing()? && !self.is_capturing()?) {
            // A graph cannot wait for an event from outside it.
            let _beside = BesideCapture::begin()?;
            self.stream.synchronize().during(ORDERING)
        } else {
            next.stream.join(&self.stream).during(ORDERING)
        }
    }
}
