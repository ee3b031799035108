//! Takes samples of candidates' times, with none of their tensors in L2.
//!
//! At first a sample is a single run. A short kernel starts while the one before it ends, and candidates gain unequally
//! from that, so later a sample may be several runs back to back.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::l2_flush::L2Flush;
use super::rotation::{RUNS, Rotation, sets_past_l2};
use super::search::Search;
use crate::cuda::{Stopwatch, Stream};
use crate::turns::{self, pause_after};
use crate::{Device, Result};

const MAX_COPIED_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// Each sample follows the last at once.
    Sustained,
    /// The card rests before each.
    Rested,
}

pub(super) struct Sampler<'a> {
    stopwatch: Stopwatch<'a>,
    l2_flush: L2Flush,
    l2_bytes: usize,
    rotation: Rotation,
    /// Those of a sample that are timed.
    runs: Range<usize>,
    /// The least that the host has taken to queue a run.
    queueing: Option<Duration>,
}

impl<'a> Sampler<'a> {
    pub fn new(device: &Device, stream: &'a Stream) -> Result<Self> {
        let l2_bytes = stream.gpu.card.l2_bytes;
        let (stopwatch, l2_flush) = (Stopwatch::new(stream), L2Flush::new(device, l2_bytes)?);
        Ok(Sampler { stopwatch, l2_flush, l2_bytes, rotation: Rotation::default(), runs: 0..1, queueing: None })
    }

    /// Turns to runs back to back, if there is room for each to find its outputs as the first does. Returns whether it did.
    pub fn rotate(&mut self, search: &Search<'_>) -> bool {
        let mut rotation = Rotation::of(search.survey);
        let fits = !search.job.guards_itself() && RUNS * rotation.bytes(true) <= MAX_COPIED_BYTES;
        let read_sets = sets_past_l2(self.l2_bytes, rotation.bytes(false)).min(RUNS);
        // Where memory is short, single runs still rank the candidates.
        let has_copies = fits && rotation.copy(search.tuner.device, read_sets, RUNS).is_ok();
        if has_copies {
            // The first run is not timed. It fetches the code, which the flush has evicted too.
            (self.rotation, self.runs) = (rotation, 1..RUNS);
        }
        has_copies
    }

    /// For each of `candidates`, `repeats` times of one run in microseconds.
    pub fn take(
        &mut self,
        search: &mut Search<'_>,
        candidates: &[usize],
        repeats: usize,
        pace: Pace,
    ) -> Result<Vec<Vec<f64>>> {
        let (device, count) = (search.tuner.device, candidates.len());
        let turns = turns::order(count, repeats);
        for at in turns.clone() {
            if pace == Pace::Rested {
                let micros = search.outcomes[candidates[0]].micros().unwrap_or_default();
                device.synchronize()?;
                sleep(pause_after(Duration::from_secs_f64(1e-6 * micros * self.runs.end as f64)));
            }
            self.queue(search, candidates[at])?;
        }
        let mut samples = vec![Vec::new(); count];
        for (at, micros) in turns.zip(self.stopwatch.take_micros()?) {
            samples[at].push(micros / self.runs.len() as f64);
        }
        device.check().map(|()| samples)
    }

    fn queue(&mut self, search: &mut Search<'_>, candidate: usize) -> Result<()> {
        let (device, runs) = (search.tuner.device, self.runs.clone());
        search.outputs.restore_inputs(device)?;
        search.job.reset(device)?;
        self.rotation.refill(device)?;
        // A GPU that had to wait for the host would give every short candidate the host's time.
        self.l2_flush.run_for(device, 2 * runs.end as u32 * self.queueing.unwrap_or_default())?;
        let mut run = |run: usize| self.rotation.run(run, || search.job.run(device, candidate));
        let start = Instant::now();
        (0..runs.start).try_for_each(&mut run)?;
        self.stopwatch.time(|| runs.clone().try_for_each(run))?;
        let taken = start.elapsed() / runs.end as u32;
        self.queueing = Some(self.queueing.map_or(taken, |least| least.min(taken)));
        Ok(())
    }
}
