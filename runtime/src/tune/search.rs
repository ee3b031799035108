//! One search: compile the candidates, check each against the reference, and time those that pass.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::intercept::{self, Mode};
use super::outputs::Outputs;
use super::{Job, Outcome, Progress, Survey, Tuner};
use crate::cuda::Gpu;
use crate::device::Backend;
use crate::lock::lock;
use crate::{Error, Result};

pub(super) struct Search<'a> {
    pub tuner: &'a Tuner<'a>,
    pub job: &'a mut dyn Job,
    pub survey: &'a Survey,
    pub outputs: &'a Outputs,
    pub outcomes: Vec<Outcome>,
    deadline: Option<Instant>,
}

impl Search<'_> {
    /// How each candidate fared. With `only`, that one is checked and none is timed. The tensors are left as they were.
    pub fn run(tuner: &Tuner<'_>, job: &mut dyn Job, survey: &Survey, only: Option<usize>) -> Result<Vec<Outcome>> {
        intercept::during(Mode::Hook, || Search::rate(tuner, job, survey, only)).0
    }

    fn rate(tuner: &Tuner<'_>, job: &mut dyn Job, survey: &Survey, only: Option<usize>) -> Result<Vec<Outcome>> {
        let device = tuner.device;
        let deadline = device.tuning().budget.and_then(|budget| Instant::now().checked_add(budget));
        // A check that failed before now is the caller's to hear of, and no candidate's fault, on whichever stream.
        let mut lasting = survey.distinct_uses().into_iter().filter(|tensor| !tensor.is_dropped());
        lasting.try_for_each(|tensor| tensor.hold(|tensor| device.follow(tensor)))?;
        device.synchronize()?;
        let outputs = &if job.guards_itself() { Outputs::default() } else { Outputs::save(device, survey)? };
        let mut search = Search { tuner, job, survey, outputs, outcomes: survey.untried(), deadline };
        let searched = match &device.backend {
            Backend::Cuda(stream) if only.is_none() => {
                search.compile(&stream.gpu);
                search.check(None).and_then(|()| search.time(stream))
            }
            _ => search.check(only),
        };
        let restored = search.restore();
        searched.and(restored).map(|()| search.outcomes)
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn report(&self, stage: &'static str, done: usize, total: usize) {
        (self.tuner.progress)(Progress { stage, done, total });
    }

    pub fn launch(&mut self, candidate: usize) -> Result<()> {
        intercept::during(Mode::Trial, || self.job.run(self.tuner.device, candidate)).0
    }

    pub fn restore(&mut self) -> Result<()> {
        self.outputs.restore(self.tuner.device).and_then(|()| self.job.reset(self.tuner.device))
    }

    pub fn reject(&mut self, candidate: usize, error: &Error) {
        tracing::warn!(candidate, %error, "a candidate was rejected");
        self.outcomes[candidate] = Outcome::Rejected { reason: error.to_string() };
    }

    /// Compiles on every core what is not loaded, and leaves the cubins where a launch finds them.
    fn compile(&mut self, gpu: &Gpu) {
        let device = self.tuner.device;
        let survey = Survey::take(device, self.job, self.survey.len(), true);
        let mut seen = FxHashSet::default();
        let queue = survey.all_launches().filter_map(|launch| Some((launch.digest, launch.code.as_ref()?)));
        let queue: Vec<_> = queue.filter(|&(digest, _)| seen.insert(digest)).collect();
        let (next, deadline, mut failures) = (AtomicUsize::new(0), self.deadline, FxHashMap::default());
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for _ in 0..queue.len().min(thread::available_parallelism().map_or(1, usize::from)) {
                let (sender, queue, next) = (sender.clone(), &queue, &next);
                // What a thread that cannot start would have compiled is compiled at its first launch instead.
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    while let Some(&(digest, code)) = queue.get(next.fetch_add(1, Relaxed))
                        && deadline.is_none_or(|deadline| Instant::now() < deadline)
                        && sender.send((digest, device.cubin(gpu, code, digest))).is_ok()
                    {}
                });
            }
            drop(sender);
            self.report("compiling", 0, queue.len());
            for (done, (digest, cubin)) in results.iter().enumerate() {
                match cubin {
                    Ok(cubin) => drop(lock(&gpu.cubins).insert(digest, cubin)),
                    Err(error) => drop(failures.insert(digest, error)),
                }
                self.report("compiling", done + 1, queue.len());
            }
        });
        for candidate in 0..survey.len() {
            if let Some(error) = survey.launches(candidate).iter().flatten().find_map(|it| failures.get(&it.digest)) {
                self.reject(candidate, error);
            }
        }
    }
}
