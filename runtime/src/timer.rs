//! Fair timing on a card that throttles: graph replays over rotating inputs, the contestants taking turns after equal pauses.

use std::thread::sleep;
use std::time::Duration;

use crate::cuda::{Stopwatch, Stream};
use crate::device::Backend;
use crate::error::ensure;
use crate::tune::rotation::{RUNS, Rotation, sets_past_l2};
use crate::turns::{ROUNDS, pause_after, take_turns};
use crate::{Device, Error, Graph, Result};

/// Some calls in a graph, so that the host's time does not count.
#[derive(Debug)]
pub struct Timer {
    device: Device,
    graph: Graph,
    calls: usize,
}

fn stream_of(device: &Device) -> Result<&Stream> {
    match &device.backend {
        Backend::Cuda(stream) => Ok(stream),
        Backend::Emulator(_) => Err(Error::argument("timing needs a GPU, and this is the emulator")),
    }
}

impl Device {
    /// The GPU's time for one run of `work`, among others back to back, with none of its tensors in L2. That is how the
    /// benchmarks are timed.
    ///
    /// `work` runs many times, on its own tensors and on copies of them, and must be fit for a [capture](Device::capture).
    pub fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
        let l2_bytes = stream_of(self)?.gpu.card.l2_bytes;
        // It may compile or tune.
        work()?;
        let mut rotation = Rotation::of_work(&mut work)?;
        let sets = if rotation.bytes(false) == 0 { 1 } else { sets_past_l2(l2_bytes, rotation.bytes(false)) };
        rotation.copy(self, sets, sets)?;
        let timer = self.timer(RUNS.next_multiple_of(sets), |run| rotation.run(run, &mut work))?;
        Ok(Timer::race(&[&timer])?[0])
    }

    /// Captures `call(0)` to `call(calls - 1)`, to be [raced](Timer::race). Before that it runs `call(0)`, which may load
    /// code or allocate. It copies no tensor, so give each call inputs of its own.
    pub fn timer(&self, calls: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<Timer> {
        stream_of(self)?;
        ensure!(calls > 0, "a timer needs at least one call");
        call(0)?;
        self.synchronize()?;
        Ok(Timer { device: self.clone(), graph: self.capture(|| (0..calls).try_for_each(call))?, calls })
    }

    /// How many sets of inputs, of `bytes` each, to rotate through so that none is still in L2 when its turn comes.
    #[doc(hidden)]
    pub fn sets_to_rotate(&self, bytes: usize) -> Result<usize> {
        // Gigabytes of input hide the start of a replay with fewer calls.
        Ok(sets_past_l2(stream_of(self)?.gpu.card.l2_bytes, bytes).max(((4 << 30) / bytes.max(1)).clamp(1, RUNS)))
    }
}

impl Timer {
    /// Each timer's median time for a call, over seven laps that they take in turns.
    pub fn race(timers: &[&Timer]) -> Result<Vec<Duration>> {
        let pause = pause_for(timers.iter().copied())?;
        take_turns(timers.len(), ROUNDS, |timer| {
            sleep(pause);
            timers[timer].lap()
        })
    }

    /// Queues all of its calls once.
    pub fn replay(&self) -> Result<()> {
        self.graph.replay()
    }

    /// The time for a call, in a replay that follows another at once.
    pub fn lap(&self) -> Result<Duration> {
        let mut stopwatch = Stopwatch::new(stream_of(&self.device)?);
        self.replay()?;
        stopwatch.time(|| self.replay())?;
        let micros = stopwatch.take_micros()?[0];
        self.device.check().map(|()| Duration::from_secs_f64(1e-6 * micros / self.calls as f64))
    }
}

/// One pause for all, in proportion to the longest turn.
pub fn pause_for<'a>(timers: impl IntoIterator<Item = &'a Timer>) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    for timer in timers {
        longest = longest.max(2 * timer.lap()? * timer.calls as u32);
    }
    Ok(pause_after(longest))
}
