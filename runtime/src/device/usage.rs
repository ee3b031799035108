//! Noting which kernels are launched, on any thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Device;
use crate::kernel::{Arguments, Kernel, Table};
use crate::lock::lock;
use crate::{Result, Specialized};

static OBSERVERS: Mutex<Vec<Arc<Observer>>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

struct Observer {
    /// The [`Device::table`] whose kernels count.
    table: usize,
    seen: Table<()>,
    kernels: Mutex<Vec<Specialized>>,
}

struct Observing(Arc<Observer>);

impl Drop for Observing {
    fn drop(&mut self) {
        lock(&OBSERVERS).retain(|observer| !Arc::ptr_eq(observer, &self.0));
        COUNT.fetch_sub(1, Relaxed);
    }
}

impl Device {
    /// The kernels that are launched or warmed while `work` runs, on any stream of the GPU, in the order of first use.
    #[doc(hidden)]
    pub fn kernels_used_by(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<Specialized>> {
        let observer = Arc::new(Observer { table: self.table(), seen: Table::default(), kernels: Mutex::default() });
        lock(&OBSERVERS).push(observer.clone());
        COUNT.fetch_add(1, Relaxed);
        let observing = Observing(observer);
        work()?;
        Ok(std::mem::take(&mut lock(&observing.0.kernels)))
    }

    #[inline]
    pub(super) fn note_use(&self, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<()> {
        if COUNT.load(Relaxed) == 0 { Ok(()) } else { self.tell_observers(kernel, arguments) }
    }

    #[cold]
    fn tell_observers(&self, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<()> {
        let is_news =
            |observer: &&Arc<Observer>| observer.table == self.table() && observer.seen.get(arguments).is_none();
        let observers: Vec<_> = lock(&OBSERVERS).iter().filter(is_news).cloned().collect();
        for observer in observers {
            let keep = || self.specialize(kernel).map(|code| lock(&observer.kernels).push(code));
            observer.seen.insert(kernel.name(), arguments, keep)?;
        }
        Ok(())
    }
}
