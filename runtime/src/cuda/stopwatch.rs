//! Times work on a stream with events.

use cudarc::driver::{CudaEvent, sys};

use super::Stream;
use crate::Result;
use crate::driver::{During, functions};

const ACTION: &str = "timing";

pub(crate) struct Stopwatch<'a> {
    stream: &'a Stream,
    laps: Vec<(CudaEvent, CudaEvent)>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Stopwatch { stream, laps: Vec::new() }
    }

    pub fn time(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let stream = &self.stream.cuda;
        let event = || stream.context().new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).during(ACTION);
        let (start, end) = (event()?, event()?);
        start.record(stream).during(ACTION)?;
        work()?;
        end.record(stream).during(ACTION)?;
        self.laps.push((start, end));
        Ok(())
    }

    /// Waits, and returns the time of each run since the last call.
    pub fn take_micros(&mut self) -> Result<Vec<f64>> {
        self.stream.wait()?;
        let micros = |(start, end): (CudaEvent, CudaEvent)| {
            let mut millis = 0.0;
            // SAFETY: both events are alive, and have happened.
            unsafe { (functions()?.elapsed_time)(&mut millis, start.cu_event(), end.cu_event()) }.during(ACTION)?;
            Ok((f64::from(millis) * 1e6).round() / 1e3)
        };
        self.laps.drain(..).map(micros).collect()
    }
}
