//! Times the candidates that passed their checks, in rounds that drop clear losers.
//!
//! The first round times single runs. A short kernel starts while the one before it ends, and candidates gain unequally
//! from that, so the later rounds time runs back to back, each on tensors that are not in L2.

use std::time::{Duration, Instant};

use super::Outcome;
use super::l2_flush::L2Flush;
use super::outcome::LAUNCH_NOISE_MICROS;
use super::rotation::{RUNS, Rotation, sets_past_l2};
use super::search::Search;
use crate::Result;
use crate::cuda::{Stopwatch, Stream};

/// The samples that a round adds to each candidate, and how much slower than the best one may be to stay in.
const ROUNDS: [(usize, f64); 4] = [(3, 1.25), (6, 1.08), (12, 1.03), (24, 1.0)];
/// The overlap is under 1% of a longer run.
const SHORT_MICROS: f64 = 400.0;
const MAX_COPIED_BYTES: usize = 1 << 30;

impl Search<'_> {
    pub fn time(&mut self, stream: &Stream) -> Result<()> {
        let device = self.tuner.device;
        let mut running: Vec<_> =
            (0..self.outcomes.len()).filter(|&it| self.outcomes[it] == Outcome::Checked).collect();
        if running.is_empty() {
            return Ok(());
        }
        let mut samples = vec![Vec::new(); self.outcomes.len()];
        let (mut stopwatch, mut l2_flush) = (Stopwatch::new(stream), L2Flush::new(device, stream.gpu.card.l2_bytes)?);
        let (mut rotation, mut runs, reference) = (Rotation::default(), 0..1, running[0]);
        // The least that the host has taken to queue a run.
        let mut queueing: Option<Duration> = None;
        for (round, (repeats, margin)) in ROUNDS.into_iter().enumerate() {
            self.report("timing", round, ROUNDS.len());
            if round > 0 && (running.len() == 1 || self.is_out_of_time()) {
                break;
            }
            if round == 1
                && let Some(copies) = self.rotation(&running, stream.gpu.card.l2_bytes)
            {
                // The first run is not timed. It fetches the code, which the flush has evicted too.
                (rotation, runs) = (copies, 1..RUNS);
                samples.iter_mut().for_each(Vec::clear);
            }
            // Candidates take turns, in a rotating order, so that a change of clock speed falls on all alike.
            let turns = (0..repeats * running.len()).map(|turn| running[(turn + turn / running.len()) % running.len()]);
            for candidate in turns.clone() {
                self.outputs.restore_inputs(device)?;
                self.job.reset(device)?;
                rotation.refill(device)?;
                // A GPU that had to wait for the host would give every short candidate the host's time.
                l2_flush.run_for(device, 2 * runs.end as u32 * queueing.unwrap_or_default())?;
                let mut run = |run: usize| rotation.run(run, || self.job.run(device, candidate));
                let start = Instant::now();
                (0..runs.start).try_for_each(&mut run)?;
                stopwatch.time(|| runs.clone().try_for_each(run))?;
                let taken = start.elapsed() / runs.end as u32;
                queueing = Some(queueing.map_or(taken, |least| least.min(taken)));
            }
            turns
                .zip(stopwatch.take_micros()?)
                .for_each(|(candidate, micros)| samples[candidate].push(micros / runs.len() as f64));
            device.check()?;

            for &candidate in &running {
                let samples = &mut samples[candidate];
                samples.sort_by(f64::total_cmp);
                self.outcomes[candidate] =
                    Outcome::Timed { micros: samples[samples.len() / 2], samples: samples.len() };
            }
            let micros = |candidate: &usize| self.outcomes[*candidate].micros().unwrap_or(f64::INFINITY);
            let best = running.iter().map(micros).fold(f64::INFINITY, f64::min);
            let limit =
                |candidate: usize| best * margin + if candidate == reference { LAUNCH_NOISE_MICROS } else { 0.0 };
            running.retain(|candidate| self.tuner.is_exhaustive || micros(candidate) <= limit(*candidate));
        }
        self.report("timing", ROUNDS.len(), ROUNDS.len());
        Ok(())
    }

    /// Tensors for runs back to back, if those would tell more. Each run must find its outputs as the first does.
    fn rotation(&self, running: &[usize], l2_bytes: usize) -> Option<Rotation> {
        let is_short = running.iter().filter_map(|&it| self.outcomes[it].micros()).any(|micros| micros < SHORT_MICROS);
        let mut rotation = Rotation::of(self.survey);
        let fits = is_short && !self.job.guards_itself() && RUNS * rotation.bytes(true) <= MAX_COPIED_BYTES;
        let read_sets = sets_past_l2(l2_bytes, rotation.bytes(false)).min(RUNS);
        // Where memory is short, single runs still rank the candidates.
        (fits && rotation.copy(self.tuner.device, read_sets, RUNS).is_ok()).then_some(rotation)
    }
}
