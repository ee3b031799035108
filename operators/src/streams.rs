//! The devices that stand for a framework's streams. They are kept, since each has its scratch and its failed checks.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, RwLock};

use warploom::cudarc::driver::result::ctx;
use warploom::{Arch, Device};

use crate::error::Result;

/// By the GPU's index and the stream's handle.
static DEVICES: RwLock<BTreeMap<(usize, usize), Device>> = RwLock::new(BTreeMap::new());

/// Does some work on the device for a stream, which `open` makes the first time.
pub fn on_stream<R>(
    key: (usize, usize),
    open: impl FnOnce() -> Result<Device>,
    work: impl FnOnce(&Device) -> Result<R>,
) -> Result<R> {
    let _context = CurrentContext::keep();
    let known = DEVICES.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
    let device = match known {
        Some(device) => device,
        None => {
            let opened = open()?;
            DEVICES.write().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert(opened).clone()
        }
    };
    work(&device)
}

/// Reports a check that has failed on any stream, since a graph reports to the one that captured it. It does not wait.
pub fn check_streams() -> Result<()> {
    Ok(DEVICES.read().unwrap_or_else(PoisonError::into_inner).values().try_for_each(Device::check)?)
}

#[cfg(feature = "torch")]
pub fn used_gpus() -> std::collections::BTreeSet<usize> {
    DEVICES.read().unwrap_or_else(PoisonError::into_inner).keys().map(|&(ordinal, _)| ordinal).collect()
}

/// Does some work on the emulator: the one that `WARPLOOM_DEVICE` names, or else Hopper's. Threads take turns, so that
/// each hears of its own failed checks.
pub fn on_emulator<R>(work: impl FnOnce(&Device) -> Result<R>) -> Result<R> {
    static EMULATOR: Mutex<Option<Device>> = Mutex::new(None);
    let mut emulator = EMULATOR.lock().unwrap_or_else(PoisonError::into_inner);
    let device = match &mut *emulator {
        Some(device) => device,
        none => {
            let name = std::env::var("WARPLOOM_DEVICE").unwrap_or_default();
            let is_named = name.trim().to_ascii_lowercase().starts_with("emulator");
            none.insert(if is_named { Device::from_env()? } else { Device::emulator(Arch::Sm90) })
        }
    };
    work(device)
}

/// A launch makes its context the thread's, which would change the GPU that the framework takes for current.
struct CurrentContext(Option<warploom::cudarc::driver::sys::CUcontext>);

impl CurrentContext {
    fn keep() -> Self {
        CurrentContext(ctx::get_current().ok().flatten())
    }
}

impl Drop for CurrentContext {
    fn drop(&mut self) {
        if let Some(context) = self.0 {
            // SAFETY: it was current a moment ago. If it has been destroyed since, that is an error and nothing more.
            _ = unsafe { ctx::set_current(context) };
        }
    }
}
