//! What the tuner notes of a launch that it holds back.

use std::sync::Arc;

use super::uses::Use;
use crate::device::Backend;
use crate::kernel::{Arguments, Kernel};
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
    pub key_hash: u64,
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
            Some(outline) => outline.clone(),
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
