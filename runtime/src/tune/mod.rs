//! Autotuning: runs some work once for each candidate configuration, and remembers the fastest that is right.
//!
//! [`Device::autotune`] does it all with the defaults. [`Tuner`] has the options of one search, and [`Options`] those
//! of a device.
//!
//! ```
//! # use warploom_runtime::tune::{bucket, combinations};
//! assert_eq!(bucket(700), 768);
//! assert_eq!(combinations(([64, 128], [3, 4])).len(), 4);
//! ```

mod agreement;
mod check;
mod helpers;
mod inputs;
pub(crate) mod intercept;
mod l2_flush;
mod launch;
mod memo;
mod options;
mod outcome;
mod outputs;
mod probe;
mod ranking;
mod record;
pub(crate) mod rotation;
mod sampler;
mod scale;
mod search;
mod substitute;
mod survey;
mod timing;
mod uses;
mod variety;
mod work;

use std::fmt::Debug;

pub use helpers::{Axes, bucket, combinations};
use intercept::Mode;
pub(crate) use memo::Memo;
pub use options::Options;
pub use outcome::Outcome;
pub use ranking::Ranking;
use record::Record;
use search::Search;
use survey::Survey;
pub use work::Workload;
use work::{Job, Work};

use crate::lock::lock;
use crate::{Constant, Device, Error, Result};

/// How far a search has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// `compiling`, `checking` or `timing`.
    pub stage: &'static str,
    /// Steps of this stage that have ended.
    pub done: usize,
    /// Steps in this stage.
    pub total: usize,
}

/// The options of one search. [`Device::tuner`] makes it.
#[must_use = "a tuner does nothing until it is run"]
pub struct Tuner<'a> {
    device: &'a Device,
    name: &'a str,
    tolerance: Option<f64>,
    is_afresh: bool,
    is_exhaustive: bool,
    progress: &'a dyn Fn(Progress),
}

impl Debug for Tuner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tuner").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Device {
    /// Runs `work` with the best of `candidates`, and returns that candidate.
    ///
    /// The first call for a `name`, `key` and list of candidates finds the best, or reads it from a tuning record; later
    /// ones look it up. The effect on the tensors is always that of one run. The first candidate that builds is the
    /// reference for the others' results, and is used wherever tuning is not allowed.
    ///
    /// Where the inputs could hide a mistake, as the zeros of a warm-up do, the candidates are also compared on noise. If
    /// even that could not show one, the reference is used and a later call searches again.
    ///
    /// `work` may launch several kernels, on this thread and on the device that it is given, but may read nothing back.
    /// The `Debug` text of the key and of the candidates identifies them in records.
    pub fn autotune<C: Constant + Debug>(
        &self,
        name: &str,
        key: impl Constant + Debug,
        candidates: impl AsRef<[C]>,
        work: impl FnMut(&Device, C) -> Result<()>,
    ) -> Result<C> {
        self.tuner(name).run(key, candidates, work)
    }

    /// A search with options of its own; see [`Device::autotune`].
    pub fn tuner<'a>(&'a self, name: &'a str) -> Tuner<'a> {
        Tuner { device: self, name, tolerance: None, is_afresh: false, is_exhaustive: false, progress: &|_| {} }
    }
}

impl<'a> Tuner<'a> {
    /// How far a float may be from the reference candidate's, as a fraction of the larger of that value and the root
    /// mean square of its tensor. The default is 10⁻⁹ for `f64`, 10⁻³ for 32 bits, 0.02 for 16 and 0.25 below that.
    pub fn tolerance(self, fraction: f64) -> Self {
        Tuner { tolerance: Some(fraction), ..self }
    }

    /// Searches even if the answer is known, and replaces it.
    pub fn afresh(self) -> Self {
        Tuner { is_afresh: true, ..self }
    }

    /// Searches afresh, and times every candidate in full instead of dropping clear losers.
    pub fn exhaustive(self) -> Self {
        Tuner { is_afresh: true, is_exhaustive: true, ..self }
    }

    /// Calls `progress` as a search advances.
    pub fn on_progress(self, progress: &'a dyn Fn(Progress)) -> Self {
        Tuner { progress, ..self }
    }

    /// The same as [`Device::autotune`].
    pub fn run<C: Constant + Debug>(
        self,
        key: impl Constant + Debug,
        candidates: impl AsRef<[C]>,
        mut work: impl FnMut(&Device, C) -> Result<()>,
    ) -> Result<C> {
        self.run_best(&key, candidates.as_ref(), Work::Plain(&mut work))
    }

    /// Like [`run`](Self::run), but the tuner copies no tensor: the work resets and compares its own outputs.
    pub fn run_workload<C: Constant + Debug>(
        self,
        key: impl Constant + Debug,
        candidates: impl AsRef<[C]>,
        work: &mut impl Workload<C>,
    ) -> Result<C> {
        self.run_best(&key, candidates.as_ref(), Work::Guarded(work))
    }

    /// Finds the best candidate as [`run`](Self::run) does, but leaves the tensors as they were, and says how every
    /// candidate fared.
    pub fn rank<C: Constant + Debug>(
        self,
        key: impl Constant + Debug,
        candidates: impl AsRef<[C]>,
        mut work: impl FnMut(&Device, C) -> Result<()>,
    ) -> Result<Ranking<C>> {
        let candidates = candidates.as_ref();
        let verdict = self.choose(&key, candidates, &mut (candidates, Work::Plain(&mut work)))?;
        Ok(Ranking::new(candidates, verdict.record, verdict.is_recalled))
    }

    fn run_best<K: Constant + Debug, C: Constant + Debug>(
        &self,
        key: &K,
        candidates: &[C],
        work: Work<C>,
    ) -> Result<C> {
        let (device, mut job) = (self.device, (candidates, work));
        intercept::stop_expecting();
        // One name and key may cover several element types or alignments; the first launch tells them apart.
        let choices = if self.is_afresh { None } else { device.memo().find(self.name, key, candidates) };
        for choice in choices.as_deref().unwrap_or_default() {
            if intercept::is_active() {
                return job.run(device, choice.winner).map(|()| candidates[choice.winner].clone());
            }
            if choice.is_tuned || !self.may_tune()? || choice.puts_off_search() {
                let (outcome, mode) =
                    intercept::during(Mode::Expect(choice.first_launch), || job.run(device, choice.winner));
                // A key may cover sizes that its winner cannot take, and another candidate can.
                let is_unfit = outcome.is_err() && intercept::fails_at_once(|| job.run(device, choice.winner));
                if mode != Mode::Skip && !is_unfit {
                    return outcome.map(|()| candidates[choice.winner].clone());
                }
            }
        }
        if intercept::is_skipping() && !candidates.is_empty() {
            return Ok(candidates[0].clone());
        }
        let winner = self.choose(key, candidates, &mut job)?.record.winner;
        job.run(device, winner).map(|()| candidates[winner].clone())
    }

    fn choose<K: Constant + Debug, C: Constant + Debug>(
        &self,
        key: &K,
        candidates: &[C],
        job: &mut dyn Job,
    ) -> Result<Verdict> {
        let labels = candidates.iter().map(|candidate| format!("{candidate:?}")).collect();
        let verdict = self.decide(format!("{key:?}"), labels, job)?;
        self.device.memo().insert(self.name, key, candidates, verdict.choice.clone());
        Ok(verdict)
    }

    fn may_tune(&self) -> Result<bool> {
        Ok(!intercept::is_active() && self.device.may_tune()?)
    }

    fn decide(&self, key: String, labels: Vec<String>, job: &mut dyn Job) -> Result<Verdict> {
        let (device, name) = (self.device, self.name);
        let _span = tracing::info_span!("autotune", name, key).entered();
        if labels.is_empty() {
            return Err(Error::Tuning(format!("`{name}` has no candidates to tune")));
        }
        if let Some(tolerance) = self.tolerance.filter(|tolerance| tolerance.is_nan() || *tolerance < 0.0) {
            return Err(Error::Tuning(format!("the tolerance of `{name}` must be zero or more, not {tolerance}")));
        }
        let may_tune = self.may_tune()?;
        // One search at a time, so that none disturbs another's timing, and a second for one key finds the record.
        let _searching = may_tune.then(|| lock(&device.memo().searching));
        let survey = Survey::take(device, job, labels.len(), false);
        let mut record = Record::blank(device, name, key, labels, &survey);
        let stored = if self.is_afresh { None } else { record.load(device) };
        let stored = stored.filter(|stored| survey.launches(stored.winner).is_ok());
        let mut stored = stored.filter(|stored| stored.is_complete() || device.tuning().budget.is_some() || !may_tune);
        if let Some(mut doubted) = stored.take_if(|stored| may_tune && !stored.is_trusted())
            && Search::run(self, job, &survey, Some(doubted.winner))?[doubted.winner] == Outcome::Checked
        {
            doubted.conclusive = true;
            stored.insert(doubted).store(device);
        }
        let is_recalled = stored.is_some();
        match stored {
            Some(stored) => record = stored,
            None if may_tune => {
                record.conclude(Search::run(self, job, &survey, None)?)?;
                record.conclusive = !record.is_inconclusive();
                if record.conclusive {
                    record.store(device);
                }
            }
            None => record.conclude(survey.untried())?,
        }
        let is_settled = may_tune || (is_recalled && record.is_complete() && record.is_trusted());
        let choice = memo::Choice {
            winner: record.winner,
            first_launch: survey.first_launch(record.winner),
            is_tuned: is_settled && !record.is_inconclusive(),
            retries: record.is_inconclusive().then(Default::default),
        };
        Ok(Verdict { record, choice, is_recalled })
    }
}

struct Verdict {
    record: Record,
    choice: memo::Choice,
    /// Whether the record was read rather than made.
    is_recalled: bool,
}
