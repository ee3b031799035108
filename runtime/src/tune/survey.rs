//! A dry run of each candidate: which kernels it would launch on which tensors, or why it cannot be built.

use super::launch::Launch;
use super::uses::Use;
use super::{Job, Outcome, intercept};
use crate::kernel::Access;
use crate::{Device, Result};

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
