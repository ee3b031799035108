//! A dry run of each candidate: which kernels it would launch on which tensors, or why it cannot be built.

use std::sync::Arc;

use super::outputs::Use;
use super::{Job, Outcome, intercept};
use crate::kernel::{Arguments, Kernel};
use crate::plan::{Machine, Plan, Values};
use crate::{Device, Result, Specialized};

/// What is known of a kernel that has been traced.
pub(super) struct Outline {
    digest: blake3::Hash,
    plan: Arc<Plan>,
}

impl Device {
    /// Saves a later search from tracing this kernel again.
    pub(crate) fn remember_outline(
        &self,
        name: &str,
        arguments: &Arguments<'_>,
        digest: blake3::Hash,
        plan: Arc<Plan>,
    ) -> Result<()> {
        self.memo().outlines.insert(name, arguments, || Ok(Outline { digest, plan })).map(drop)
    }
}

pub(super) struct Launch {
    key_hash: u64,
    pub digest: blake3::Hash,
    /// If it was asked for, and the kernel is not loaded.
    pub code: Option<Specialized>,
    pub tensors: Vec<Use>,
}

impl Launch {
    pub fn describe(device: &Device, kernel: &dyn Kernel, arguments: &Arguments<'_>, with_code: bool) -> Result<Self> {
        let specialize = || Specialized::new(kernel.trace(device.arch())?);
        let outlines = &device.memo().outlines;
        let outline = match outlines.get(arguments) {
            Some(outline) => outline,
            None => {
                let code = specialize()?;
                let outline = Outline { digest: code.digest(), plan: code.plan };
                outlines.insert(kernel.name(), arguments, || Ok(outline))?
            }
        };
        let Outline { digest, plan } = &outline.module;
        device.ensure_usable(plan, arguments)?;
        // Occupancy is not known before a compile. Any estimate serves to try the kernel's requirements.
        let sm_count = device.sm_count() as u32;
        let machine = Machine { sm_count, resident_clusters: (sm_count / plan.cluster).max(1) };
        plan.evaluate(&arguments.tensors, &arguments.scalars, machine, &mut Values::new())?;

        let code = if with_code && device.find(arguments).is_none() { Some(specialize()?) } else { None };
        let tensors = arguments.tensors.iter().zip(&arguments.accesses).zip(&plan.tensors);
        let tensors = tensors.map(|((tensor, &access), declared)| Use::new(&declared.name, tensor, access)).collect();
        Ok(Launch { key_hash: arguments.hash(), digest: *digest, code, tensors })
    }
}

pub(super) struct Survey(Vec<Result<Vec<Launch>>>);

impl Survey {
    pub fn take(device: &Device, job: &mut dyn Job, candidates: usize, with_code: bool) -> Self {
        Survey((0..candidates).map(|candidate| intercept::collect(with_code, || job.run(device, candidate))).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn launches(&self, candidate: usize) -> &Result<Vec<Launch>> {
        &self.0[candidate]
    }

    /// Of every candidate that can be built, in order.
    pub fn all_launches(&self) -> impl Iterator<Item = &Launch> {
        self.0.iter().flatten().flatten()
    }

    pub fn first_launch(&self, candidate: usize) -> Option<u64> {
        Some(self.0[candidate].as_ref().ok()?.first()?.key_hash)
    }

    /// What can be said of each candidate without running any.
    pub fn untried(&self) -> Vec<Outcome> {
        let outcome = |launches: &Result<_>| match launches {
            Ok(_) => Outcome::Untried,
            Err(error) => Outcome::Rejected { reason: error.to_string() },
        };
        self.0.iter().map(outcome).collect()
    }
}
