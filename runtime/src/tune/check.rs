//! Holds each candidate to the reference's results, once those are known to be able to show a mistake.

use super::Outcome;
use super::agreement::{Evidence, Expected};
use super::inputs::{Inputs, Reach};
use super::intercept;
use super::outputs::Output;
use super::probe::{Probe, Sign};
use super::search::Search;
use crate::Result;

/// A state of the tensors that every candidate is run from, and what the reference left.
struct Pass<'a> {
    start: Start,
    expected: Vec<Expected<'a>>,
}

struct Start {
    /// Whether outputs are filled with a marker, which shows what is not written.
    is_marked: bool,
    probe: Option<Probe>,
}

impl<'a> Search<'a> {
    /// With `only`, it checks no candidate but the reference and that one.
    pub fn check(&mut self, only: Option<usize>) -> Result<()> {
        let (mut passes, mut actual, total) = (Vec::new(), Vec::new(), self.outcomes.len());
        for candidate in 0..total {
            self.report("checking", candidate, total);
            let is_reference = passes.is_empty();
            let is_skipped = only.map_or(self.is_out_of_time(), |only| only != candidate);
            if self.outcomes[candidate] != Outcome::Untried || (is_skipped && !is_reference) {
                continue;
            }
            let checked = match is_reference {
                true => self.real_passes(candidate).map(|real| passes = real),
                false => passes.iter().try_for_each(|pass| self.compare(candidate, pass, &mut actual)),
            };
            if let Err(error) = checked {
                // An error that has ended the context is no verdict on one candidate.
                self.restore()?;
                self.reject(candidate, &error);
                continue;
            }
            self.outcomes[candidate] = Outcome::Checked;
            let has_rivals = self.outcomes.contains(&Outcome::Untried) && (only.is_some() || !self.is_out_of_time());
            if is_reference
                && has_rivals
                && let Some(reason) = self.make_conclusive(candidate, &mut passes)?
            {
                tracing::warn!(reason, "no candidate can be checked, so the first is used");
                let usable = self.outcomes.iter_mut().filter(|outcome| outcome.rejection().is_none());
                usable.for_each(|outcome| *outcome = Outcome::Inconclusive { reason: reason.clone() });
            }
        }
        self.report("checking", total, total);
        self.restore()
    }

    fn real_passes(&mut self, reference: usize) -> Result<Vec<Pass<'a>>> {
        // Marks that are read as data can spoil results or fail checks, so real contents are tried too.
        let is_marked = !self.outputs.marks_may_be_read();
        let first = self.pass(reference, Start { is_marked, probe: None })?;
        let second = if is_marked { None } else { self.pass(reference, Start { is_marked: true, probe: None }).ok() };
        Ok([first].into_iter().chain(second).collect())
    }

    /// Adds a pass on noise if the real inputs could hide a mistake, or says why a wrong candidate might still pass.
    fn make_conclusive(&mut self, reference: usize, passes: &mut Vec<Pass<'a>>) -> Result<Option<String>> {
        let device = self.tuner.device;
        self.restore()?;
        let inputs = Inputs::examine(device, self.survey)?;
        // A `Workload` judges its own outputs, perhaps by what it knows of the real inputs.
        if self.job.guards_itself() {
            return Ok(inputs.doubt(Reach::None));
        }
        let tells = |at: usize| passes.iter().any(|pass| pass.expected[at].evidence.tells(inputs.are_none()));
        let doubt = inputs.doubt(Reach::None).or_else(|| self.silent_output(reference, &passes[0], tells));
        let (dull, all) = (inputs.count_replaced(Reach::Dull), inputs.count_replaced(Reach::All));
        let reaches = [(dull > 0).then_some(Reach::Dull), (all > dull && doubt.is_some()).then_some(Reach::All)];
        for reach in reaches.into_iter().flatten().filter(|&reach| inputs.doubt(reach).is_none()) {
            for sign in [Sign::Either, Sign::Positive] {
                let (real, probe) = (&passes[0], inputs.probe(device, reach, sign));
                let start = probe.map(|probe| Start { is_marked: real.start.is_marked, probe: Some(probe) });
                // There may be no room for the noise, or the reference may refuse it.
                let Ok(pass) = start.and_then(|start| self.pass(reference, start)) else { continue };
                let tells = |at: usize| pass.expected[at].evidence.tells_beside(real.expected[at].evidence);
                if self.silent_output(reference, &pass, tells).is_none() {
                    passes.push(pass);
                    return Ok(None);
                }
            }
        }
        Ok(doubt)
    }

    /// Names an output of the reference's that says too little of how it was computed.
    fn silent_output(&self, reference: usize, pass: &Pass<'_>, tells: impl Fn(usize) -> bool) -> Option<String> {
        let is_result = |(_, it): &(usize, &Expected<'_>)| self.survey.writes(reference, &it.output.tensor);
        let (telling, silent): (Vec<_>, Vec<_>) =
            pass.expected.iter().enumerate().filter(is_result).partition(|(at, _)| tells(*at));
        // Beside other results, a lone integer is a flag, which is rightly always zero.
        let is_flag = |it: &Output| !telling.is_empty() && it.raw().geometry.len() == 1 && !it.raw().dtype.is_float();
        match silent.iter().find(|(_, it)| !is_flag(it.output)) {
            Some((_, it)) => Some(match it.evidence {
                Evidence::Nothing => format!("the reference gives `{}` no new finite value", it.output.tensor.name),
                _ => format!("the reference gives `{}` only one value", it.output.tensor.name),
            }),
            None => telling.is_empty().then(|| "the reference writes no element that outlives the work".into()),
        }
    }

    fn pass(&mut self, reference: usize, start: Start) -> Result<Pass<'a>> {
        let (device, outputs) = (self.tuner.device, self.outputs.to_compare(self.survey, reference));
        self.prepare(&start)?;
        let is_marked = |output: &Output| start.is_marked && output.marker().is_some();
        let before = outputs.iter().map(|output| (!is_marked(output)).then(|| output.read(device)).transpose());
        let before = before.collect::<Result<Vec<_>>>()?;
        self.run_from(&start, reference)?;
        self.job.compare(device, true)?;
        let tolerance = self.tuner.tolerance;
        let read =
            |(output, before): (_, Option<Vec<u8>>)| Expected::read(device, output, before.as_deref(), tolerance);
        Ok(Pass { expected: outputs.into_iter().zip(before).map(read).collect::<Result<_>>()?, start })
    }

    fn compare(&mut self, candidate: usize, Pass { start, expected }: &Pass<'_>, actual: &mut Vec<u8>) -> Result<()> {
        let device = self.tuner.device;
        self.prepare(start)?;
        let compared = self.run_from(start, candidate).and_then(|()| {
            self.job.compare(device, false)?;
            expected.iter().try_for_each(|it| it.compare(device, actual))
        });
        match start.probe {
            Some(_) => compared.map_err(|error| crate::Error::Tuning(format!("with noise for input, {error}"))),
            None => compared,
        }
    }

    fn prepare(&mut self, start: &Start) -> Result<()> {
        self.restore()?;
        start.probe.iter().try_for_each(|probe| probe.apply(self.tuner.device))?;
        if start.is_marked { self.outputs.mark(self.tuner.device) } else { Ok(()) }
    }

    /// Runs a candidate to its end.
    fn run_from(&mut self, start: &Start, candidate: usize) -> Result<()> {
        let substitutes = start.probe.as_ref().map_or(&[][..], |probe| &probe.substitutes);
        let launched = intercept::substituting(substitutes, || self.launch(candidate));
        launched.and(self.tuner.device.synchronize())
    }
}
