//! Keeps the work on one piece of memory in order across streams.
//!
//! It remembers the stream that last wrote the memory and those that have read it since. Work on any other stream first
//! waits for them. A graph's replays are not seen, so its stream counts as using the memory before and after all other
//! work. A program that keeps to one stream pays an atomic load, and records no event.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;

use super::failure_tracker::FailureTracker;
use super::stream_identity::{User, identity};
use crate::Result;
use crate::error::ensure;
use crate::lock::lock;

/// Past this many, a new reader waits for the oldest and takes its place.
const MAX_READERS: usize = 256;
const NO_STREAM: usize = usize::MAX;

/// What some work does with the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    /// By a kernel, which may fail a check.
    Compute,
    /// By a copy or a fill.
    Overwrite,
    Download,
    Upload,
}

impl Purpose {
    #[inline]
    pub fn writes(self) -> bool {
        matches!(self, Purpose::Compute | Purpose::Overwrite | Purpose::Upload)
    }
}

pub(super) struct Order {
    /// The identity of the stream that may read with no more ado.
    may_read: AtomicUsize,
    may_write: AtomicUsize,
    /// Whether a failed check may have spoilt the contents.
    is_computed: AtomicBool,
    users: Mutex<Users>,
}

struct Users {
    writer: User,
    readers: Vec<User>,
    replayers: Vec<Replayer>,
}

/// A graph that uses the memory.
pub(super) struct Replayer {
    pub user: User,
    pub writes: bool,
    /// Dead once the graph is gone, and its last replay has ended.
    pub life: Weak<()>,
}

impl Replayer {
    fn is_live(&self) -> bool {
        self.life.strong_count() > 0
    }
}

impl Users {
    /// A graph that is gone need not be waited for, but its last replay may have failed a check.
    fn retire_graphs(&mut self, failure_tracker: &FailureTracker) {
        for gone in self.replayers.extract_if(.., |it| !it.is_live()).filter(|it| it.writes) {
            let others = self.readers.iter().chain([&self.writer]).filter(|user| user.identity != gone.user.identity);
            others.for_each(|user| failure_tracker.follow(user.stream_key, gone.user.stream_key));
        }
    }

    /// One for each other stream whose replays conflict with a read or a write.
    fn rivals(&self, me: usize, writes: bool) -> Vec<&Replayer> {
        let conflicts = |it: &&Replayer| it.user.identity != me && (writes || it.writes);
        let mut rivals: Vec<_> = self.replayers.iter().filter(conflicts).collect();
        rivals.sort_by_key(|it| (it.user.identity, !it.writes));
        rivals.dedup_by_key(|it| it.user.identity);
        rivals
    }
}

impl Order {
    /// For memory that is ready on `stream`.
    pub fn new(stream: &Arc<CudaStream>, is_computed: bool) -> Self {
        let writer = User::of(stream);
        Order {
            may_read: writer.identity.into(),
            may_write: writer.identity.into(),
            is_computed: is_computed.into(),
            users: Mutex::new(Users { writer, readers: Vec::new(), replayers: Vec::new() }),
        }
    }

    #[inline]
    pub fn is_held_by(&self, stream: &CudaStream, purpose: Purpose) -> bool {
        (if purpose.writes() { &self.may_write } else { &self.may_read }).load(SeqCst) == identity(stream)
    }

    /// Call before queueing work on the memory.
    #[inline(always)]
    pub fn claim(&self, stream: &Arc<CudaStream>, purpose: Purpose, failure_tracker: &FailureTracker) -> Result<()> {
        if !self.is_held_by(stream, purpose) {
            self.claim_from_others(&User::of(stream), purpose, failure_tracker, false)?;
        }
        if purpose == Purpose::Compute {
            self.is_computed.store(true, Relaxed);
        }
        Ok(())
    }

    /// Call after queueing it. A thread that holds another part of the buffer may have claimed it in between, too early
    /// to wait for that work, and later replays must wait too.
    #[inline(always)]
    pub fn settle(&self, stream: &Arc<CudaStream>, purpose: Purpose, failure_tracker: &FailureTracker) -> Result<()> {
        if self.is_held_by(stream, purpose) {
            return Ok(());
        }
        self.claim_from_others(&User::of(stream), purpose, failure_tracker, true)
    }

    #[cold]
    fn claim_from_others(
        &self,
        me: &User,
        purpose: Purpose,
        failure_tracker: &FailureTracker,
        is_queued: bool,
    ) -> Result<()> {
        let (mut users, writes) = (lock(&self.users), purpose.writes());
        users.retire_graphs(failure_tracker);
        let wait_for = |user: &User, is_source: bool| {
            if user.identity == me.identity {
                return Ok(());
            }
            // The graph would go on copying to or from memory that the host has long since reused.
            let is_transfer = matches!(purpose, Purpose::Download | Purpose::Upload);
            ensure!(
                !(is_transfer && user.is_capturing()?),
                "the buffer was used on another stream, on which a graph is being captured; end that capture first"
            );
            user.precede(me)?;
            if is_source && self.is_computed.load(Relaxed) {
                failure_tracker.follow(me.stream_key, user.stream_key);
            }
            Ok(())
        };
        if writes {
            self.may_read.store(NO_STREAM, SeqCst);
            self.may_write.store(NO_STREAM, SeqCst);
            users.readers.iter().try_for_each(|reader| wait_for(reader, false))?;
            wait_for(&users.writer, true)?;
            (users.writer, users.readers) = (me.clone(), Vec::new());
        } else if users.readers.iter().chain([&users.writer]).all(|user| user.identity != me.identity) {
            self.may_write.store(NO_STREAM, SeqCst);
            wait_for(&users.writer, true)?;
            if users.readers.len() == MAX_READERS {
                wait_for(&users.readers[0], false)?;
                users.readers.remove(0);
            }
            users.readers.push(me.clone());
        }
        let rivals = users.rivals(me.identity, writes);
        if !rivals.is_empty() && !me.is_capturing()? {
            for rival in rivals {
                if is_queued {
                    me.precede(&rival.user)?;
                    if purpose == Purpose::Compute {
                        failure_tracker.follow(rival.user.stream_key, me.stream_key);
                    }
                } else {
                    wait_for(&rival.user, rival.writes)?;
                }
            }
        }
        self.publish(&users);
        Ok(())
    }

    /// Lets the last writer go on with no more ado, as far as no one else has a claim.
    fn publish(&self, users: &Users) {
        let writer = users.writer.identity;
        let holder = |is_free: bool| if is_free { writer } else { NO_STREAM };
        self.may_read.store(holder(users.rivals(writer, false).is_empty()), SeqCst);
        self.may_write.store(holder(users.readers.is_empty() && users.rivals(writer, true).is_empty()), SeqCst);
    }

    pub fn add_replayer(&self, new: Replayer) {
        let mut users = lock(&self.users);
        let is_superseded = |old: &Replayer| !old.writes || (new.writes && old.user.identity == new.user.identity);
        users.replayers.retain(|old| old.is_live() || !is_superseded(old));
        users.replayers.push(new);
        self.publish(&users);
    }

    /// The streams that may still have work on the memory, once no graph does. The last writer comes first.
    pub fn last_users(&self) -> Vec<User> {
        let users = lock(&self.users);
        [&users.writer].into_iter().chain(&users.readers).cloned().collect()
    }
}
