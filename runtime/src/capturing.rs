//! Keeps a [`Device::capture`](crate::Device::capture) to the work of one thread on one stream.
//!
//! The driver would put any other thread's work on that stream into the graph too, and so never run it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, RwLock, RwLockReadGuard};

use crate::Result;
use crate::error::ensure;
use crate::lock::{lock, read, write};

/// The identities of the streams that are being captured, and how many they are.
static STREAMS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Read while work is queued, and written while a capture begins.
static QUEUEING: RwLock<()> = RwLock::new(());

thread_local! {
    static OWN_STREAM: Cell<Option<usize>> = const { Cell::new(None) };
    static IS_QUEUEING: Cell<bool> = const { Cell::new(false) };
}

/// No capture begins while this lives. A thread may have several.
pub(crate) struct Queueing(Option<RwLockReadGuard<'static, ()>>);

impl Queueing {
    #[inline]
    pub fn begin() -> Self {
        Queueing((!IS_QUEUEING.replace(true)).then(|| read(&QUEUEING)))
    }
}

impl Drop for Queueing {
    #[inline]
    fn drop(&mut self) {
        IS_QUEUEING.set(self.0.is_none());
    }
}

/// This thread's capture.
pub(crate) struct Claim(usize);

impl Claim {
    /// Runs `begin` while no thread queues work.
    pub fn new(stream: usize, begin: impl FnOnce() -> Result<()>) -> Result<Self> {
        ensure!(!is_on_this_thread(), "a capture cannot begin inside another");
        let _alone = write(&QUEUEING);
        ensure_admits(stream)?;
        begin()?;
        lock(&STREAMS).push(stream);
        COUNT.fetch_add(1, SeqCst);
        OWN_STREAM.set(Some(stream));
        Ok(Claim(stream))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        OWN_STREAM.set(None);
        lock(&STREAMS).retain(|&stream| stream != self.0);
        COUNT.fetch_sub(1, SeqCst);
    }
}

pub(crate) fn is_on_this_thread() -> bool {
    OWN_STREAM.get().is_some()
}

/// If so, all of the stream's work that was not captured has ended.
#[inline]
pub(crate) fn is_claimed(stream: usize) -> bool {
    COUNT.load(SeqCst) > 0 && lock(&STREAMS).contains(&stream)
}

/// Refuses work that would be captured by mistake, or left out of a capture by mistake.
#[inline(always)]
pub(crate) fn ensure_admits(stream: usize) -> Result<()> {
    match OWN_STREAM.get() {
        Some(own) => ensure!(own == stream, "the work of a capture must all go to the device that captures it"),
        None => ensure!(
            !is_claimed(stream),
            "another thread is capturing a graph on this device\n  help: give each thread a device of its own, with `new_stream`"
        ),
    }
    Ok(())
}

/// The same on a GPU and on the emulator.
pub(crate) const CANNOT_WAIT: &str = "a stream cannot be waited for or read from while a graph is captured on it";
pub(crate) const CANNOT_UPLOAD: &str = "a graph cannot capture an upload; upload first, or between replays";
pub(crate) const CANNOT_REPLAY: &str = "a graph cannot be replayed while another is captured; capture its work again";
