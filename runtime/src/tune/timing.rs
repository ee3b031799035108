//! Times the candidates that passed their checks, in rounds that drop clear losers.

use super::Outcome;
use super::outcome::LAUNCH_NOISE_MICROS;
use super::sampler::{Pace, Sampler};
use super::search::Search;
use crate::cuda::Stream;
use crate::{Result, turns};

/// The samples that a round adds to each candidate, and how much slower than the best one may be to stay in.
const ROUNDS: [(usize, f64); 4] = [(3, 1.25), (6, 1.08), (12, 1.03), (24, 1.0)];
/// The overlap with the kernel before is under 1% of a longer run.
const SHORT_MICROS: f64 = 400.0;
/// A greater lead needs no confirming: throttling has been seen to move two kernels 5% apart.
const SAFE_LEAD: f64 = 1.08;

impl Search<'_> {
    pub fn time(&mut self, stream: &Stream) -> Result<()> {
        let mut running: Vec<_> =
            (0..self.outcomes.len()).filter(|&it| self.outcomes[it] == Outcome::Checked).collect();
        let Some(&reference) = running.first() else { return Ok(()) };
        let mut samples = vec![Vec::new(); self.outcomes.len()];
        let mut sampler = Sampler::new(self.tuner.device, stream)?;
        for (round, (repeats, margin)) in ROUNDS.into_iter().enumerate() {
            self.report("timing", round, ROUNDS.len());
            if round > 0 && (running.len() == 1 || self.is_out_of_time()) {
                break;
            }
            if round == 1 && running.iter().any(|&it| self.micros(it) < SHORT_MICROS) && sampler.rotate(self) {
                samples.iter_mut().for_each(Vec::clear);
            }
            for (&candidate, new) in running.iter().zip(sampler.take(self, &running, repeats, Pace::Sustained)?) {
                samples[candidate].extend(new);
                self.outcomes[candidate] = Outcome::median_of(&mut samples[candidate], 0);
            }
            let best = running.iter().map(|&it| self.micros(it)).fold(f64::INFINITY, f64::min);
            let limit = |candidate: usize| match candidate == reference {
                true => best * margin.max(SAFE_LEAD) + LAUNCH_NOISE_MICROS,
                false => best * margin,
            };
            running.retain(|&candidate| self.tuner.is_exhaustive || self.micros(candidate) <= limit(candidate));
        }
        let winner = Outcome::winner(&self.outcomes);
        if winner != reference && self.micros(reference) < SAFE_LEAD * self.micros(winner) && !self.is_out_of_time() {
            self.confirm(&mut sampler, [reference, winner], samples[winner].len())?;
        }
        self.report("timing", ROUNDS.len(), ROUNDS.len());
        Ok(())
    }

    fn micros(&self, candidate: usize) -> f64 {
        self.outcomes[candidate].micros().unwrap_or(f64::INFINITY)
    }

    /// A card at its power limit favours the kernel that draws least, and a rested one the kernel of fewest cycles. Work
    /// runs on both, so the reference keeps its place if it is the faster on a rested card.
    fn confirm(&mut self, sampler: &mut Sampler, pair: [usize; 2], earlier_samples: usize) -> Result<()> {
        let mut samples = sampler.take(self, &pair, turns::ROUNDS, Pace::Rested)?;
        let [reference, winner] = [0, 1].map(|at| Outcome::median_of(&mut samples[at], earlier_samples));
        if reference.order(&winner).is_lt() {
            (self.outcomes[pair[0]], self.outcomes[pair[1]]) = (reference, winner);
        }
        Ok(())
    }
}
