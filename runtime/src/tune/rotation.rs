//! Copies of the tensors of some work, which its runs take in turn, so that none finds its inputs in L2.

use std::ops::Range;

use super::intercept::{self, Mode};
use super::substitute::Substitute;
use super::survey::Survey;
use super::uses::Use;
use crate::kernel::Access;
use crate::tensor::Pitched;
use crate::{Buffer, Device, Result};

/// So many runs hide the start of the first.
pub(crate) const RUNS: usize = 8;
const MAX_SETS: usize = 1024;

/// How many sets of tensors, of `bytes` each, fill twice the L2. Where 1,024 do not, only latency is measured anyway.
pub(crate) fn sets_past_l2(l2_bytes: usize, bytes: usize) -> usize {
    (2 * l2_bytes).div_ceil(bytes.max(1)).min(MAX_SETS)
}

/// Views that overlap, and so share a copy.
struct Region {
    views: Vec<Use>,
    addresses: Range<u64>,
    /// For each set but the first, which is the work's own.
    copies: Vec<Substitute>,
}

impl Region {
    fn is_written(&self) -> bool {
        self.views.iter().any(|view| view.access != Access::Read)
    }

    fn bytes(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    fn fill(&self, device: &Device) -> Result<()> {
        for (view, copy) in self.views.iter().flat_map(|view| self.copies.iter().map(move |copy| (view, copy))) {
            view.hold(|tensor| {
                let rows = Pitched::dense(tensor.span_bytes());
                copy.for_tensor(tensor).map_or(Ok(()), |copy| device.copy_rows(tensor, &copy, rows))
            })?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Rotation {
    regions: Vec<Region>,
    memory: Vec<Buffer<u8>>,
}

impl Rotation {
    /// The tensors that `work` would use, with no copies yet.
    pub fn of_work(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        Ok(Rotation::of(&Survey::of_one(intercept::collect(false, work)?)))
    }

    pub(super) fn of(survey: &Survey) -> Self {
        let mut regions: Vec<Region> = Vec::new();
        for view in survey.distinct_uses().into_iter().filter(|view| !view.is_dropped() && !view.addresses().is_empty())
        {
            let mut region = Region { views: vec![view.clone()], addresses: view.addresses(), copies: Vec::new() };
            let overlaps = |it: &Use| it.raw().origin() == view.raw().origin() && it.may_overlap(view);
            for Region { views, addresses, .. } in regions.extract_if(.., |it| it.views.iter().any(overlaps)) {
                region.addresses = region.addresses.start.min(addresses.start)..region.addresses.end.max(addresses.end);
                region.views.extend(views);
            }
            regions.push(region);
        }
        Rotation { regions, memory: Vec::new() }
    }

    /// Those of all the tensors, or of the written ones.
    pub fn bytes(&self, only_written: bool) -> usize {
        self.regions.iter().filter(|region| region.is_written() || !only_written).map(Region::bytes).sum()
    }

    /// Makes so many sets of the tensors that are only read, and of the others.
    pub fn copy(&mut self, device: &Device, read_sets: usize, written_sets: usize) -> Result<()> {
        for region in &mut self.regions {
            for _ in 1..if region.is_written() { written_sets } else { read_sets } {
                let allocate = |bytes: usize| {
                    self.memory.push(device.uninit(bytes)?);
                    Ok(self.memory[self.memory.len() - 1].raw)
                };
                region.copies.push(Substitute::new(
                    region.views[0].raw().origin(),
                    region.addresses.clone(),
                    allocate,
                )?);
            }
            region.fill(device)?;
        }
        Ok(())
    }

    /// Makes the copies of the written tensors equal to those again.
    pub(super) fn refill(&self, device: &Device) -> Result<()> {
        self.regions.iter().filter(|region| region.is_written()).try_for_each(|region| region.fill(device))
    }

    /// Runs `work` on the tensors of the run with this number.
    pub fn run(&self, number: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let copy = |region: &Region| region.copies.get(number % (region.copies.len() + 1)).cloned();
        let substitutes = Vec::from_iter(self.regions.iter().filter_map(copy));
        intercept::substituting(&substitutes, || intercept::during(Mode::Trial, work).0)
    }
}

#[cfg(test)]
mod tests {
    use warploom_codegen::Arch;
    use warploom_codegen::lang::{In, InOut};

    use super::*;
    use crate::DeviceTensor;
    use crate::kernel::facts_of;

    fn add_first(device: &Device, x: &DeviceTensor<u32>, y: &mut DeviceTensor<u32>) -> Result<()> {
        // SAFETY: both closures list the two tensors in one order, and the written one is borrowed mutably.
        let call = unsafe {
            crate::call::call(
                "add_first",
                (x, y),
                |(x, y), arguments| {
                    arguments.tensor(x, Access::Read, true);
                    arguments.tensor(y, Access::ReadWrite, true);
                },
                |(x, y)| {
                    let (x, y) =
                        (In::<u32>::parameter("x", facts_of(x, true)), InOut::<u32>::parameter("y", facts_of(y, true)));
                    y.tile(1, 0).fill(x.get(0) + y.get(0));
                },
            )
        };
        call.launch(device)
    }

    #[test]
    fn each_run_has_a_true_copy_and_views_that_overlap_share_it() -> Result<()> {
        let device = &Device::emulator(Arch::Sm90);
        let (x, mut y, mut sum) = (device.upload(&[5, 7], 2)?, device.upload(&[1, 2, 3], 3)?, device.zeros(1)?);
        let mut work = || {
            add_first(device, &x.narrow(0, 1, 1)?, &mut y.view_mut().narrow(0, 1, 2)?)?;
            add_first(device, &y.narrow(0, 1, 1)?, &mut sum)
        };
        let mut rotation = Rotation::of_work(&mut work)?;
        assert_eq!([rotation.bytes(false), rotation.bytes(true)], [16, 12]);
        rotation.copy(device, 2, 3)?;
        (0..3).try_for_each(|number| rotation.run(number, &mut work))?;
        assert_eq!((device.download(&y)?, device.download(&sum)?), (vec![1, 9, 3], vec![9]));
        let sums = rotation.memory.iter().rev().take(2).map(|copy| device.download(copy));
        assert_eq!(sums.collect::<Result<Vec<_>>>()?, [9u32.to_le_bytes(); 2]);
        Ok(())
    }
}
