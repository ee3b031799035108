//! Where a running kernel spends its time: for each role of each block, by Rust line.
//!
//! ```
//! # let device = warploom_runtime::Device::from_env()?;
//! let profile = device.profile(|| device.zeros::<f32>(8).map(drop))?;
//! println!("{profile}");
//! profile.write_trace(std::io::sink()).unwrap();
//! # Ok::<(), warploom_runtime::Error>(())
//! ```

mod record;
mod table;
mod timeline;
mod trace;

use std::cell::{Cell, RefCell};

pub(crate) use record::WithTimeline;
pub use table::Row;
pub use timeline::KernelProfile;
pub use warploom_codegen::ir::ActivityKind;

use crate::device::warm;
use crate::error::ensure;
use crate::kernel::Kernel;
use crate::tune::intercept;
use crate::{Device, Result};

/// The timelines of some launches. It displays as a table for each.
#[derive(Debug)]
pub struct Profile {
    kernels: Vec<KernelProfile>,
}

thread_local! {
    /// Apart from the rest, so that a launch can ask with one load.
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
    static TAKEN: RefCell<Vec<KernelProfile>> = const { RefCell::new(Vec::new()) };
}

/// Whether a launch on this thread is to be profiled. A tuner's trials are not.
#[inline]
pub(crate) fn is_active() -> bool {
    IS_ACTIVE.get() && !intercept::is_active()
}

/// Ends the profile even if the work unwinds.
struct Active;

impl Drop for Active {
    fn drop(&mut self) {
        IS_ACTIVE.set(false);
        TAKEN.take();
    }
}

impl Device {
    /// Runs `work`, and records the timeline of each kernel that it launches on this thread. Each is compiled again with
    /// marks, and runs alone. The effect on the tensors is that of the plain work.
    pub fn profile(&self, work: impl FnOnce() -> Result<()>) -> Result<Profile> {
        intercept::ensure_may("take a profile")?;
        ensure!(!IS_ACTIVE.get() && !warm::is_active(), "a profile cannot begin inside another, or inside `warm`");
        self.synchronize()?;
        IS_ACTIVE.set(true);
        let _active = Active;
        work().map(|()| Profile { kernels: TAKEN.take() })
    }

    /// What a launch comes to while profiling.
    #[cold]
    pub(crate) fn profile_kernel(&self, kernel: &dyn Kernel) -> Result<()> {
        let profile = record::launch(self, kernel)?;
        TAKEN.with_borrow_mut(|taken| taken.push(profile));
        Ok(())
    }
}

impl Profile {
    /// One for each launch, in order.
    pub fn kernels(&self) -> &[KernelProfile] {
        &self.kernels
    }
}
