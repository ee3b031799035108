//! How the candidates of a search fared.

use std::fmt;
use std::path::Path;

use super::{Outcome, Record};
use crate::{Error, Result};

/// Every candidate of a search with its outcome, the winner first. It prints as a table.
#[derive(Clone, Debug)]
pub struct Ranking<C> {
    entries: Vec<(C, Outcome)>,
    is_recalled: bool,
}

impl Ranking<String> {
    /// Reads the file of a tuning record, with each candidate as its `Debug` text. It needs no GPU, and says what is
    /// wrong with a record that a search would pass over as damaged.
    pub fn open(record: impl AsRef<Path>) -> Result<Self> {
        let path = record.as_ref();
        let record = Record::read(path)
            .map_err(|cause| Error::Tuning(format!("cannot open the tuning record {path:?}: {cause}")))?;
        let candidates: Vec<_> = record.candidates.iter().map(|it| it.config.clone()).collect();
        Ok(Ranking::new(&candidates, record, true))
    }
}

impl<C: Clone> Ranking<C> {
    pub(super) fn new(candidates: &[C], record: Record, is_recalled: bool) -> Self {
        let mut entries: Vec<_> =
            candidates.iter().cloned().zip(record.candidates.into_iter().map(|it| it.outcome)).collect();
        entries[..=record.winner].rotate_right(1);
        entries[1..].sort_by(|a, b| a.1.order(&b.1));
        Ranking { entries, is_recalled }
    }

    /// The candidate that is used.
    pub fn winner(&self) -> &C {
        &self.entries[0].0
    }

    /// All the candidates, best first.
    pub fn entries(&self) -> &[(C, Outcome)] {
        &self.entries
    }

    /// Whether it was read from a tuning record, with nothing compiled or timed.
    pub fn is_recalled(&self) -> bool {
        self.is_recalled
    }
}

impl<C: fmt::Debug> fmt::Display for Ranking<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (candidate, outcome) in &self.entries {
            write!(f, "{outcome:>12}  {candidate:?}")?;
            if let Outcome::Rejected { reason } | Outcome::Inconclusive { reason } = outcome {
                write!(f, ": {}", reason.lines().next().unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_finalist_within_the_noise_of_the_best_wins() {
        let timed = |micros, samples| Outcome::Timed { micros, samples };
        assert_eq!(Outcome::winner(&[timed(99.0, 3), timed(101.5, 45), timed(100.9, 45), timed(100.0, 45)]), 2);
        assert_eq!(Outcome::winner(&[Outcome::Untried, Outcome::Checked, Outcome::Checked]), 1);
    }

    #[test]
    fn only_the_reference_is_kept_against_a_gain_within_the_noise_of_a_launch() {
        let winner = |times: [f64; 3]| Outcome::winner(&times.map(|micros| Outcome::Timed { micros, samples: 45 }));
        assert_eq!(winner([3.25, 3.1, 3.0]), 0);
        assert_eq!(winner([3.4, 3.1, 3.0]), 2);
    }
}
