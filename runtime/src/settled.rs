//! Telling which tensors a kernel may read before the previous one has ended.
//!
//! A kernel starts early only once the one before it has passed its own wait, so all kernels before that one have ended. A
//! tensor is therefore settled if the stream has had a launch since the last that wrote it.

use std::sync::atomic::{AtomicU64, Ordering::Release, Ordering::SeqCst};

use crate::Result;

/// Counts the launches of all streams.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// A reading of the clock.
#[derive(Default)]
pub(crate) struct Time(AtomicU64);

impl Time {
    /// For memory that kernels of others may write.
    pub fn put_off_for_ever(&self) {
        self.0.store(u64::MAX, SeqCst);
    }

    pub fn is_no_later_than(&self, other: &Time) -> bool {
        self.0.load(SeqCst) <= other.0.load(SeqCst)
    }
}

/// Has `queue` make a launch, and notes it as the `latest` of its stream and as the last write of what it writes. The first
/// is timed before it and the others after it, so that no launch passes for a later one than it is.
#[inline]
pub(crate) fn timed<'a>(
    latest: Option<&Time>,
    written: impl Iterator<Item = &'a Time>,
    queue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = CLOCK.load(SeqCst);
    queue()?;
    let after = CLOCK.fetch_add(1, SeqCst) + 1;
    written.for_each(|time| _ = time.0.fetch_max(after, SeqCst));
    // A thread that sets it back only makes fewer tensors count as settled.
    latest.inspect(|time| time.0.store(before, Release));
    Ok(())
}
