//! Work that is captured once, and replayed with one call.

use std::fmt;

use crate::device::{Backend, warm};
use crate::error::ensure;
use crate::tune::intercept;
use crate::{Device, Error, Result, cuda, emulated, profile};

/// The launches that [`Device::capture`] took down, with their arguments. It is `Send + Sync`, and keeps the memory
/// that they use alive.
pub struct Graph {
    device: Device,
    /// One that was captured while warming holds nothing.
    work: Option<Work>,
}

enum Work {
    Cuda(cuda::Instantiation),
    Emulated(emulated::Recording),
}

impl Device {
    /// Takes down the launches that `work` makes on this device, and runs none. It waits for the work given so far.
    ///
    /// A graph keeps each launch's addresses, sizes and scalars. To change its inputs, [`write`](Device::write) to their
    /// buffers between replays. `work` may allocate and compile, but not upload, download, synchronise or use another
    /// device, and no other thread may use this device meanwhile. Each of those is an error.
    ///
    /// ```
    /// # let device = warploom_runtime::Device::from_env()?;
    /// let mut cleared = None;
    /// let graph = device.capture(|| device.zeros::<u8>(2).map(|zeros| cleared = Some(zeros)))?;
    /// let mut cleared = cleared.unwrap();
    /// device.write(&mut cleared, &[1, 2])?;
    /// graph.replay()?;
    /// assert_eq!(device.download(&cleared)?, [0, 0]);
    /// # Ok::<(), warploom_runtime::Error>(())
    /// ```
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        intercept::ensure_may("capture a graph")?;
        let work = match &self.backend {
            _ if warm::is_active() => work().map(|()| None)?,
            Backend::Cuda(stream) => Some(Work::Cuda(stream.capture(work)?)),
            Backend::Emulator(emulator) => Some(Work::Emulated(emulator.capture(work)?)),
        };
        Ok(Graph { device: self.clone(), work })
    }
}

impl Graph {
    /// Queues all of its work on the device that captured it. A check that fails is reported as after any launch.
    pub fn replay(&self) -> Result<()> {
        intercept::ensure_may("replay a graph")?;
        ensure!(!profile::is_active(), "a graph's kernels have no marks\n  help: profile the work that it captured");
        match (&self.device.backend, &self.work) {
            _ if warm::is_active() => Ok(()),
            (Backend::Cuda(stream), Some(Work::Cuda(instantiation))) => stream.replay(instantiation),
            (Backend::Emulator(emulator), Some(Work::Emulated(recording))) => emulator.replay(recording),
            _ => Err(Error::argument("this graph was captured inside `warm`, which launches nothing")),
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.device).finish()
    }
}
