//! How one candidate fared, and which of several wins.

use std::cmp::{Ordering, Reverse};
use std::fmt;

use serde::{Deserialize, Serialize};

const NOISE: f64 = 0.01;
/// A launch costs more or less by about this in a graph than on a stream, so a smaller gain may be a loss where the work runs.
pub(super) const LAUNCH_NOISE_MICROS: f64 = 0.3;

/// How one candidate fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It agreed with the reference, and was timed.
    #[non_exhaustive]
    Timed {
        /// The median time, with a cold L2 cache.
        micros: f64,
        /// How often it was timed. Clear losers get few samples.
        samples: usize,
    },
    /// It agreed with the reference, on the emulator, which times nothing.
    Checked,
    /// It can be built, but tuning was not allowed or ran out of time.
    Untried,
    /// It can be built, but these tensors could not have shown it to be wrong. The first such candidate is used, and
    /// nothing is stored.
    #[serde(skip)]
    #[non_exhaustive]
    Inconclusive {
        /// What about the tensors would hide a mistake.
        reason: String,
    },
    /// It cannot be built, failed, or disagreed with the reference.
    #[non_exhaustive]
    Rejected {
        /// The error.
        reason: String,
    },
}

impl Outcome {
    /// That of a candidate with these times, which `earlier_samples` of another sort came before.
    pub(super) fn median_of(samples: &mut [f64], earlier_samples: usize) -> Self {
        samples.sort_by(f64::total_cmp);
        Outcome::Timed { micros: samples[samples.len() / 2], samples: earlier_samples + samples.len() }
    }

    /// The median time, if it was timed.
    pub fn micros(&self) -> Option<f64> {
        if let Outcome::Timed { micros, .. } = self { Some(*micros) } else { None }
    }

    /// Why it was rejected, if it was.
    pub fn rejection(&self) -> Option<&str> {
        if let Outcome::Rejected { reason } = self { Some(reason) } else { None }
    }

    /// The first that the noise of timing cannot tell from the best, so that a search tends to repeat its choice. The
    /// reference, which runs where nothing is tuned, gives way only to a gain that any launch would show.
    pub(super) fn winner(outcomes: &[Outcome]) -> usize {
        let best = outcomes.iter().min_by(|a, b| a.order(b)).unwrap_or(&Outcome::Untried);
        let reference = outcomes.iter().position(|outcome| outcome.micros().is_some());
        let is_as_good = |at: usize| match *best {
            Outcome::Timed { micros, samples } => {
                let slack = (micros * NOISE).max(if Some(at) == reference { LAUNCH_NOISE_MICROS } else { 0.0 });
                outcomes[at].order(&Outcome::Timed { micros: micros + slack, samples }).is_le()
            }
            _ => outcomes[at].order(best).is_le(),
        };
        (0..outcomes.len()).position(is_as_good).unwrap_or(0)
    }

    /// Better first. Times from different rounds do not compare, so those that stayed in longer lead.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let class = |outcome: &Self| match *outcome {
            Outcome::Timed { samples, .. } => (0, Reverse(samples)),
            Outcome::Checked => (1, Reverse(0)),
            Outcome::Untried | Outcome::Inconclusive { .. } => (2, Reverse(0)),
            Outcome::Rejected { .. } => (3, Reverse(0)),
        };
        let micros = |outcome: &Self| outcome.micros().unwrap_or(0.0);
        class(self).cmp(&class(other)).then(micros(self).total_cmp(&micros(other)))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Timed { micros, .. } => f.pad(&format!("{micros:.2} us")),
            Outcome::Checked => f.pad("correct"),
            Outcome::Untried => f.pad("not tried"),
            Outcome::Inconclusive { .. } => f.pad("inconclusive"),
            Outcome::Rejected { .. } => f.pad("rejected"),
        }
    }
}
