//! The caller's work, in the two forms that it may take.

use crate::{Device, Result};

/// Work that resets and checks its own outputs, for those too large for the tuner to copy, such as a KV cache.
pub trait Workload<C> {
    /// Launches the work for one candidate, on `device`, and reads nothing back.
    fn run(&mut self, device: &Device, candidate: C) -> Result<()>;

    /// Undoes whatever [`run`](Self::run) changed.
    fn reset(&mut self, device: &Device) -> Result<()>;

    /// Looks at the outputs after a run: keeps what it needs of the reference candidate's, which come first, and
    /// returns an error for any other candidate's that disagree with them.
    fn compare(&mut self, device: &Device, is_reference: bool) -> Result<()>;
}

pub(super) enum Work<'a, C> {
    Plain(&'a mut dyn FnMut(&Device, C) -> Result<()>),
    Guarded(&'a mut dyn Workload<C>),
}

/// The work and its candidates, which the rest of the tuner knows by position alone.
pub(super) trait Job {
    fn run(&mut self, device: &Device, candidate: usize) -> Result<()>;
    fn guards_itself(&self) -> bool;
    fn reset(&mut self, device: &Device) -> Result<()>;
    fn compare(&mut self, device: &Device, is_reference: bool) -> Result<()>;
}

impl<C: Clone> Job for (&[C], Work<'_, C>) {
    fn run(&mut self, device: &Device, candidate: usize) -> Result<()> {
        match &mut self.1 {
            Work::Plain(work) => work(device, self.0[candidate].clone()),
            Work::Guarded(work) => work.run(device, self.0[candidate].clone()),
        }
    }

    fn guards_itself(&self) -> bool {
        matches!(self.1, Work::Guarded(_))
    }

    fn reset(&mut self, device: &Device) -> Result<()> {
        let Work::Guarded(work) = &mut self.1 else { return Ok(()) };
        work.reset(device)
    }

    fn compare(&mut self, device: &Device, is_reference: bool) -> Result<()> {
        let Work::Guarded(work) = &mut self.1 else { return Ok(()) };
        work.compare(device, is_reference)
    }
}
