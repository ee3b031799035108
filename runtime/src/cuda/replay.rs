//! Capturing a CUDA graph of our own, and replaying it.

use std::sync::Mutex;

use cudarc::driver::{CudaGraph, sys};

use super::Stream;
use super::stream_identity::{identity, is_built_in, is_per_thread};
use crate::capturing::{self, CANNOT_REPLAY, Claim, Queueing};
use crate::driver::During;
use crate::error::ensure;
use crate::lock::lock;
use crate::{Error, Result};

const CAPTURING: &str = "capturing a graph";

pub(crate) struct Instantiation {
    graph: Mutex<CudaGraph>,
    /// The identity of the stream that other streams wait for when they use the graph's memory.
    stream: usize,
}

// SAFETY: the driver asks only that no two threads use a graph at once, which the lock sees to.
unsafe impl Send for Instantiation {}
// SAFETY: as above.
unsafe impl Sync for Instantiation {}

/// Ends the capture even if the work fails or unwinds.
struct Capture<'a>(Option<&'a Stream>);

impl Capture<'_> {
    fn end(&mut self) -> Result<Option<CudaGraph>> {
        let end = |stream: &Stream| stream.cuda.end_capture(sys::CUgraphInstantiate_flags(0)).during(CAPTURING);
        self.0.take().map_or(Ok(None), end)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl Stream {
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Instantiation> {
        let stream = identity(&self.cuda);
        ensure!(
            !is_built_in(&self.cuda) || is_per_thread(&self.cuda),
            "CUDA cannot capture its default stream\n  help: capture on `device.new_stream()`"
        );
        ensure!(!capturing::is_on_this_thread(), "a capture cannot begin inside another");
        // The second wait holds up every thread, and this one leaves it little to do.
        self.wait()?;
        let _claim = Claim::new(stream, || {
            self.cuda.synchronize().during(CAPTURING)?;
            self.cuda.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).during(CAPTURING)
        })?;
        let mut capture = Capture(Some(self));
        work()?;
        let graph = capture.end()?.ok_or_else(|| Error::Driver("the driver gave no graph for the capture".into()))?;
        Ok(Instantiation { graph: Mutex::new(graph), stream })
    }

    pub fn replay(&self, instantiation: &Instantiation) -> Result<()> {
        let (_queueing, stream) = (Queueing::begin(), identity(&self.cuda));
        capturing::ensure_admits(stream)?;
        ensure!(!self.is_capturing()?, "{CANNOT_REPLAY}");
        ensure!(stream == instantiation.stream, "a graph of one thread's own stream cannot be replayed by another");
        lock(&instantiation.graph).launch().during("replaying a graph")
    }
}
