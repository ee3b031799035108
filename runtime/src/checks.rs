//! The failed checks that a stream has yet to report: its own, and those of streams whose results it has used.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::{Error, Failure, Result};

/// One time that a check failed. Each stream that it reaches reports it once.
pub(crate) struct FailedCheck {
    serial: u64,
    failure: Failure,
}

impl FailedCheck {
    pub fn new(failure: &Failure) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(FailedCheck { serial: NEXT.fetch_add(1, Relaxed), failure: failure.clone() })
    }
}

#[derive(Default)]
pub(crate) struct Unreported {
    /// The latest of each check, in the order in which they first failed.
    waiting: Vec<Arc<FailedCheck>>,
    /// Those that another stream still holds could arrive here again.
    reported: Vec<Weak<FailedCheck>>,
}

impl Unreported {
    pub fn add(&mut self, failed_check: &Arc<FailedCheck>) {
        if self.reported.iter().any(|reported| reported.as_ptr() == Arc::as_ptr(failed_check)) {
            return;
        }
        match self.waiting.iter_mut().find(|waiting| waiting.failure == failed_check.failure) {
            Some(waiting) if waiting.serial < failed_check.serial => *waiting = failed_check.clone(),
            Some(_) => {}
            None => self.waiting.push(failed_check.clone()),
        }
    }

    pub fn waiting(&self) -> Vec<Arc<FailedCheck>> {
        self.waiting.clone()
    }

    /// The first stands for all.
    pub fn report(&mut self) -> Result<()> {
        let Some(first) = self.waiting.first().map(|first| first.failure.clone()) else { return Ok(()) };
        self.reported.extend(self.waiting.drain(..).map(|failed_check| Arc::downgrade(&failed_check)));
        self.reported.retain(|reported| reported.strong_count() > 0);
        Err(Error::Check(first))
    }
}
