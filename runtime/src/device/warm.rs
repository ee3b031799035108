//! A dry run of some work, which compiles and loads its kernels and launches none.

use std::cell::{Cell, RefCell};
use std::sync::mpsc::Sender;

use rustc_hash::FxHashMap;

use super::{Backend, Device};
use crate::kernel::{Arguments, Kernel, Key, Table};
use crate::parallel::on_every_core;
use crate::{Result, Specialized};

struct Job {
    device: Device,
    key: Key,
    code: Specialized,
}

struct Warming {
    jobs: Sender<Job>,
    /// The keys that have been sent, for each [`Device::table`].
    sent: FxHashMap<usize, Table<()>>,
}

thread_local! {
    /// Apart from the rest, so that a launch can ask with one load.
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
    static WARMING: RefCell<Option<Warming>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn is_active() -> bool {
    IS_ACTIVE.get()
}

/// Puts back the warming that this thread was in, if any, even if the work unwinds.
struct Outer(Option<Warming>);

impl Drop for Outer {
    fn drop(&mut self) {
        IS_ACTIVE.set(self.0.is_some());
        WARMING.set(self.0.take());
    }
}

impl Device {
    /// Compiles, on every core, and loads all the kernels that `work` would launch for each of `sizes`. The same work
    /// then runs on a [`frozen`](Device::frozen) device.
    ///
    /// It is a dry run, and changes no tensor. On this thread, launches, writes and replays do nothing, new buffers are
    /// [stand-ins](crate::Buffer::stand_in), and a download gives zeros. Tuned work takes its recorded choice, or else its
    /// first candidate.
    pub fn warm<S>(&self, sizes: impl IntoIterator<Item = S>, work: impl FnMut(S) -> Result<()>) -> Result<()> {
        let load = |Job { device, key, code }| match &device.backend {
            Backend::Cuda(stream) => device.install(&stream.gpu, &code, &key.arguments()).map(drop),
            Backend::Emulator(_) => Ok(()),
        };
        on_every_core(load, |jobs| {
            let _outer = Outer(WARMING.replace(Some(Warming { jobs, sent: FxHashMap::default() })));
            IS_ACTIVE.set(true);
            sizes.into_iter().try_for_each(work)
        })
    }

    /// What a launch comes to while warming.
    #[cold]
    pub(super) fn warm_kernel(&self, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<()> {
        if self.is_emulator() {
            return self.load(kernel, arguments).map(drop);
        }
        let is_sent = |it: &Warming| it.sent.get(&self.table()).is_some_and(|sent| sent.get(arguments).is_some());
        if self.find(arguments).is_some() || WARMING.with_borrow(|warming| warming.as_ref().is_some_and(is_sent)) {
            return Ok(());
        }
        let job = Job { device: self.clone(), key: Key::of(arguments), code: self.specialize(kernel)? };
        WARMING.with_borrow_mut(|warming| {
            let Some(Warming { jobs, sent }) = warming else { return Ok(()) };
            let _ = jobs.send(job);
            sent.entry(self.table()).or_default().insert(kernel.name(), arguments, || Ok(())).map(drop)
        })
    }
}
