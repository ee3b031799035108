//! Times work on a stream with events, each run starting from a cold L2 cache.

use cudarc::driver::{CudaEvent, sys};

use super::driver::{During, driver};
use super::{Allocation, Lane};
use crate::Result;

const ACTION: &str = "timing a candidate";

pub(crate) struct Stopwatch<'a> {
    lane: &'a Lane,
    /// Filling it empties the cache, and takes long enough for the host to queue the work behind it.
    ballast: Allocation,
    ballast_bytes: usize,
    laps: Vec<(CudaEvent, CudaEvent)>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(lane: &'a Lane) -> Result<Self> {
        let ballast_bytes = 3 * lane.gpu.l2_bytes;
        Ok(Stopwatch { lane, ballast: lane.allocate(ballast_bytes, false)?, ballast_bytes, laps: Vec::new() })
    }

    pub fn time_cold(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let stream = &self.lane.stream;
        let event = || stream.context().new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).during(ACTION);
        let (start, end) = (event()?, event()?);
        // SAFETY: the ballast was allocated on this stream, with this size.
        unsafe { self.lane.fill(self.ballast.address(), 0, self.ballast_bytes) }?;
        start.record(stream).during(ACTION)?;
        work()?;
        end.record(stream).during(ACTION)?;
        self.laps.push((start, end));
        Ok(())
    }

    /// Waits, and returns the time of each run since the last call.
    pub fn take_micros(&mut self) -> Result<Vec<f64>> {
        self.lane.wait()?;
        let micros = |(start, end): (CudaEvent, CudaEvent)| {
            let mut millis = 0.0;
            // SAFETY: both events are alive, and have happened.
            unsafe { (driver()?.elapsed_time)(&mut millis, start.cu_event(), end.cu_event()) }.during(ACTION)?;
            Ok((f64::from(millis) * 1e6).round() / 1e3)
        };
        self.laps.drain(..).map(micros).collect()
    }
}
