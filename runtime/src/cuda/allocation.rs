//! GPU memory that keeps the work on it in order across streams.
//!
//! An allocation remembers the stream that last wrote it and those that have read it since. Work on any other stream
//! first waits for them. A program that keeps to one stream pays an atomic load, and records no event.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaStream, result};

use super::driver::{BesideCapture, During, capture_of};
use crate::Result;
use crate::lock::lock;

/// Past this many, a new reader waits for the oldest and takes its place.
const MAX_READERS: usize = 256;
const NO_STREAM: usize = usize::MAX;
/// The handle that means a different stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// Memory dropped during a capture, when it cannot be freed.
static UNFREED: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());

pub(crate) struct Allocation {
    address: u64,
    owner: Owner,
    /// The stream it was allocated or borrowed on.
    home: Arc<CudaStream>,
    /// The identity of the last writer, which may read with no more ado.
    may_read: AtomicUsize,
    /// The same, if nothing has read since.
    may_write: AtomicUsize,
    users: Mutex<Users>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Us,
    /// Allocated by a node of a graph.
    Graph,
    Caller,
}

struct Users {
    writer: User,
    readers: Vec<User>,
}

struct User {
    stream: Arc<CudaStream>,
    identity: usize,
}

impl User {
    fn of(stream: &Arc<CudaStream>) -> Self {
        User { stream: stream.clone(), identity: identity(stream) }
    }

    /// Makes later work on `next` wait for the work that this user has so far.
    fn precede(&self, next: &CudaStream) -> Result<()> {
        const ACTION: &str = "ordering two streams that use one buffer";
        if self.identity == identity(next) {
            Ok(())
        } else if self.identity != identity(&self.stream) {
            // Another thread's own stream cannot be named from here.
            next.context().synchronize().during(ACTION)
        } else if capture_of(next)?.is_some() && capture_of(&self.stream)?.is_none() {
            // A graph cannot wait for an event from outside it.
            let _beside = BesideCapture::begin()?;
            self.stream.synchronize().during(ACTION)
        } else {
            next.join(&self.stream).during(ACTION)
        }
    }
}

fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream() as usize == PER_THREAD_STREAM
}

/// Tells apart the live streams of one context. A thread's own stream gets an odd number, which no handle is.
#[inline]
fn identity(stream: &CudaStream) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(3);
    thread_local!(static OF_THREAD: usize = NEXT.fetch_add(2, SeqCst));
    if is_per_thread(stream) { OF_THREAD.with(|own| *own) } else { stream.cu_stream() as usize }
}

impl Allocation {
    pub(super) fn new(stream: &Arc<CudaStream>, bytes: usize) -> Result<Self> {
        let owner = if capture_of(stream)?.is_some() { Owner::Graph } else { Owner::Us };
        let _beside = BesideCapture::begin()?;
        // SAFETY: the stream is alive, and the memory is never read as a Rust value.
        let address = unsafe {
            if stream.context().has_async_alloc() {
                result::malloc_async(stream.cu_stream(), bytes.max(1))
            } else {
                result::malloc_sync(bytes.max(1))
            }
        };
        let address = address.map_err(|error| super::driver::describe(error, &format!("allocating {bytes} bytes")))?;
        Ok(Allocation::at(stream, address, owner))
    }

    /// Memory of the caller's, ready for use on `stream`. Dropping this orders all our work on it before that stream's.
    pub fn borrowed(stream: &Arc<CudaStream>, address: u64) -> Self {
        Allocation::at(stream, address, Owner::Caller)
    }

    fn at(stream: &Arc<CudaStream>, address: u64, owner: Owner) -> Self {
        let writer = User::of(stream);
        Allocation {
            address,
            owner,
            home: stream.clone(),
            may_read: writer.identity.into(),
            may_write: writer.identity.into(),
            users: Mutex::new(Users { writer, readers: Vec::new() }),
        }
    }

    pub fn is_borrowed(&self) -> bool {
        self.owner == Owner::Caller
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub(super) fn shares_context_with(&self, stream: &CudaStream) -> bool {
        self.home.context().cu_ctx() == stream.context().cu_ctx()
    }

    /// Call before queueing work on the memory, and again after: a thread that holds another part of the buffer may
    /// have claimed it in between, too early to wait for that work.
    #[inline]
    pub(super) fn claim(&self, stream: &Arc<CudaStream>, writes: bool) -> Result<()> {
        let holder = if writes { &self.may_write } else { &self.may_read };
        if holder.load(SeqCst) == identity(stream) { Ok(()) } else { self.claim_from_others(stream, writes) }
    }

    fn claim_from_others(&self, stream: &Arc<CudaStream>, writes: bool) -> Result<()> {
        let (mut users, me) = (lock(&self.users), identity(stream));
        if writes {
            self.may_read.store(NO_STREAM, SeqCst);
            self.may_write.store(NO_STREAM, SeqCst);
            users.readers.iter().chain([&users.writer]).try_for_each(|user| user.precede(stream))?;
            *users = Users { writer: User::of(stream), readers: Vec::new() };
            self.may_read.store(me, SeqCst);
            self.may_write.store(me, SeqCst);
        } else if users.readers.iter().chain([&users.writer]).all(|user| user.identity != me) {
            self.may_write.store(NO_STREAM, SeqCst);
            users.writer.precede(stream)?;
            if users.readers.len() == MAX_READERS {
                users.readers[0].precede(stream)?;
                users.readers.remove(0);
            }
            users.readers.push(User::of(stream));
        }
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        let context = self.home.context();
        context.bind_to_thread().during("freeing memory")?;
        if self.owner == Owner::Caller {
            return self.claim(&self.home, true);
        }
        let mut users = lock(&self.users);
        let stream = users.writer.stream.clone();
        let is_captured = |user: &User| capture_of(&user.stream).is_ok_and(|capture| capture.is_some());
        if self.owner == Owner::Us && users.readers.iter().chain([&users.writer]).any(is_captured) {
            let later = Allocation::at(&stream, self.address, Owner::Us);
            later.may_write.store(NO_STREAM, SeqCst);
            std::mem::swap(&mut *lock(&later.users), &mut users);
            lock(&UNFREED).push(later);
            return Ok(());
        }
        drop(users);
        self.claim(&stream, true)?;
        let _beside = BesideCapture::begin()?;
        // SAFETY: the memory is ours, and all work on it is now ordered before this.
        unsafe {
            if context.has_async_alloc() {
                result::free_async(self.address, stream.cu_stream())
            } else {
                stream.synchronize().and_then(|()| result::free_sync(self.address))
            }
        }
        .during("freeing memory")
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!(%error, "GPU memory was not freed");
        }
    }
}

/// Frees what was dropped during captures that have since ended.
pub(super) fn free_dropped() {
    let unfreed = std::mem::take(&mut *lock(&UNFREED));
    drop(unfreed);
}
