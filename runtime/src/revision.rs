//! Telling whether memory has been written since it was last looked at.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::settled::Time;

/// Where a tensor starts, and the state of its memory between two writes. See
/// [`DeviceTensor::revision`](crate::DeviceTensor::revision).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    number: u64,
    address: u64,
}

impl Revision {
    /// Work that is warmed takes the path of unchanged memory. No real run has this revision, so none keeps what that learnt.
    pub(crate) fn of_dry_run(address: u64) -> Self {
        Revision { number: 0, address }
    }
}

/// Of one allocation. A write only clears the number, so that a launch pays one store; whoever asks draws a new one.
#[derive(Default)]
pub(crate) struct Revisions {
    number: AtomicU64,
    has_unseen_writes: AtomicBool,
    /// Of the last kernel that wrote it.
    pub last_write: Time,
}

impl Revisions {
    #[inline]
    pub fn note_write(&self) {
        self.number.store(0, Relaxed);
    }

    /// For memory that a graph writes, since its replays are not seen.
    pub fn give_up(&self) {
        self.has_unseen_writes.store(true, Relaxed);
        self.last_write.put_off_for_ever();
    }

    pub fn current(&self, address: u64) -> Option<Revision> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let fresh = NEXT.fetch_add(1, Relaxed);
        let number = self.number.compare_exchange(0, fresh, Relaxed, Relaxed).map_or_else(|held| held, |_| fresh);
        (!self.has_unseen_writes.load(Relaxed)).then_some(Revision { number, address })
    }
}
