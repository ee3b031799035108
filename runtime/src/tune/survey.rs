//! A dry run of each candidate: which kernels it would launch on which tensors, or why it cannot be built.

use std::sync::Arc;

use super::uses::Use;
use super::{Job, Outcome, intercept};
use crate::device::Backend;
use crate::kernel::{Access, Arguments, Kernel};
use crate::lock::lock;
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

/// What a launch would run.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    Kernel(&'a dyn Kernel),
    /// A bundle's, with its digest.
    Loaded(&'a Plan, blake3::Hash),
}

pub(super) struct Launch {
    key_hash: u64,
    pub digest: blake3::Hash,
    /// If it was asked for, and the kernel is not compiled.
    pub code: Option<Specialized>,
    pub tensors: Vec<Use>,
}

impl Launch {
    pub fn describe(device: &Device, code: Code<'_>, arguments: &Arguments<'_>, with_code: bool) -> Result<Self> {
        let kernel = match code {
            Code::Kernel(kernel) => kernel,
            Code::Loaded(plan, digest) => return Launch::of(device, plan, digest, arguments),
        };
        let specialize = || device.specialize(kernel);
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
        let launch = Launch::of(device, plan, *digest, arguments)?;
        let has_cubin =
            || matches!(&device.backend, Backend::Cuda(stream) if lock(&stream.gpu.cubins).contains_key(digest));
        let needs_code = with_code && device.find(arguments).is_none() && !has_cubin();
        Ok(Launch { code: needs_code.then(specialize).transpose()?, ..launch })
    }

    fn of(device: &Device, plan: &Plan, digest: blake3::Hash, arguments: &Arguments<'_>) -> Result<Self> {
        device.ensure_usable(plan, arguments)?;
        // Occupancy is not known before a compile. Any estimate serves to try the kernel's requirements.
        let sm_count = device.sm_count() as u32;
        let machine = Machine { sm_count, resident_clusters: (sm_count / plan.cluster).max(1) };
        plan.evaluate(&arguments.tensors, &arguments.scalars, machine, &mut Values::new())?;

        let tensors = arguments.tensors.iter().zip(&arguments.accesses).zip(&plan.tensors);
        let tensors = tensors.map(|((tensor, &access), declared)| Use::new(&declared.name, tensor, access)).collect();
        Ok(Launch { key_hash: arguments.hash(), digest, code: None, tensors })
    }
}

pub(super) struct Survey(Vec<Result<Vec<Launch>>>);

impl Survey {
    pub fn take(device: &Device, job: &mut dyn Job, candidates: usize, with_code: bool) -> Self {
        Survey((0..candidates).map(|candidate| intercept::collect(with_code, || job.run(device, candidate))).collect())
    }

    pub fn of_one(launches: Vec<Launch>) -> Self {
        Survey(vec![Ok(launches)])
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn launches(&self, candidate: usize) -> &Result<Vec<Launch>> {
        &self.0[candidate]
    }

    /// The launches of each candidate that can be built, in order.
    pub fn built(&self) -> impl Iterator<Item = &Vec<Launch>> {
        self.0.iter().flatten()
    }

    pub fn all_launches(&self) -> impl Iterator<Item = &Launch> {
        self.built().flatten()
    }

    /// Each view once for each kind of access, in order.
    pub fn distinct_uses(&self) -> Vec<&Use> {
        let mut distinct: Vec<&Use> = Vec::new();
        // The work's own temporaries are new in each run.
        let is_lasting = |tensor: &&Use| !tensor.is_dropped() || tensor.is_borrowed;
        for tensor in self.all_launches().flat_map(|launch| &launch.tensors).filter(is_lasting) {
            if !distinct.iter().any(|known| known.access == tensor.access && known.is_same(tensor)) {
                distinct.push(tensor);
            }
        }
        distinct
    }

    pub fn writes(&self, candidate: usize, tensor: &Use) -> bool {
        let mut uses = self.0[candidate].iter().flatten().flat_map(|launch| &launch.tensors);
        uses.any(|it| it.access != Access::Read && it.is_same(tensor))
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
