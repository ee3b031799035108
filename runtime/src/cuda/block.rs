//! One piece of GPU memory, which its buffer and the graphs that use it share. The last of them to go frees it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudarc::driver::CudaStream;

use super::Gpu;
use super::capture::{BesideCapture, at_once};
use super::order::{Order, Purpose};
use super::stream_identity::User;
use crate::capturing::Queueing;
use crate::driver::{During, describe};
use crate::lock::lock;
use crate::revision::Revisions;
use crate::{Loan, Result};

const FREEING: &str = "freeing memory";

/// Memory that was dropped while a stream that had used it was capturing, and so could not be waited for.
static DEFERRED: Mutex<Vec<Unused>> = Mutex::new(Vec::new());
static IS_ANY_DEFERRED: AtomicBool = AtomicBool::new(false);

pub(super) struct Block {
    pub address: u64,
    pub bytes: usize,
    pub order: Order,
    pub owner: Owner,
    pub revisions: Revisions,
    /// The stream that it was allocated or borrowed on.
    pub home: Arc<CudaStream>,
    /// Set if only replays that have ended ever used it.
    pub is_idle: AtomicBool,
}

pub(super) enum Owner {
    Us(Arc<Gpu>),
    Caller {
        outlives_graphs: AtomicBool,
    },
    /// With the capture that it was lent in, whose graph the lender keeps it for.
    Lender {
        _loan: Loan,
        capture: Option<u64>,
    },
}

impl Block {
    /// Allocates in the order of a stream that is not capturing.
    pub fn on(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>, bytes: usize) -> Result<Self> {
        let _beside = BesideCapture::begin()?;
        // SAFETY: the stream is alive.
        let address = unsafe { gpu.pool.allocate(bytes, stream.cu_stream()) };
        let address = address.map_err(|error| describe(error, &format!("allocating {bytes} bytes")))?;
        Ok(Block::at(address, bytes, Owner::Us(gpu.clone()), stream))
    }

    /// Allocates for a stream that is capturing. A node of the graph would give an address that is valid only from a
    /// replay to the next, which no buffer could safely hold.
    pub fn beside(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>, bytes: usize) -> Result<Self> {
        // SAFETY: that is a new stream.
        let address = at_once(&format!("allocating {bytes} bytes"), |side| unsafe { gpu.pool.allocate(bytes, side) })?;
        Ok(Block::at(address, bytes, Owner::Us(gpu.clone()), stream))
    }

    /// Memory of the caller's, ready for use on `stream`. Dropping this orders all our work on it before that stream's.
    pub fn borrowed(stream: &Arc<CudaStream>, address: u64) -> Self {
        Block::at(address, 0, Owner::Caller { outlives_graphs: false.into() }, stream)
    }

    /// Memory from the stream's allocator, which is given back in that stream's order.
    pub fn lent(stream: &Arc<CudaStream>, loan: Loan, bytes: usize, capture: Option<u64>) -> Self {
        Block::at(loan.address, bytes, Owner::Lender { _loan: loan, capture }, stream)
    }

    fn at(address: u64, bytes: usize, owner: Owner, home: &Arc<CudaStream>) -> Self {
        // A kernel may have written the caller's memory under an earlier loan.
        let order = Order::new(home, matches!(owner, Owner::Caller { .. }));
        Block {
            address,
            bytes,
            order,
            owner,
            revisions: Revisions::default(),
            home: home.clone(),
            is_idle: false.into(),
        }
    }

    fn release(&self) -> Result<()> {
        let _queueing = Queueing::begin();
        match &self.owner {
            Owner::Us(gpu) => {
                let users = if self.is_idle.load(Relaxed) { Vec::new() } else { self.order.last_users() };
                Unused { gpu: gpu.clone(), address: self.address, bytes: self.bytes, users }.free()
            }
            _ if self.order.is_held_by(&self.home, Purpose::Overwrite) => Ok(()),
            Owner::Caller { .. } | Owner::Lender { .. } => {
                self.order.claim(&self.home, Purpose::Overwrite, &Gpu::of(self.home.context())?.failure_tracker)
            }
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        log(self.release());
    }
}

struct Unused {
    gpu: Arc<Gpu>,
    address: u64,
    bytes: usize,
    /// The streams that may still have work on it.
    users: Vec<User>,
}

impl Unused {
    fn free(self) -> Result<()> {
        let Unused { gpu, address, bytes, users } = &self;
        gpu.context.bind_to_thread().during(FREEING)?;
        if users.iter().any(|user| user.is_capturing().unwrap_or(false)) {
            lock(&DEFERRED).push(self);
            IS_ANY_DEFERRED.store(true, Relaxed);
            return Ok(());
        }
        let Some(last) = users.first().map(|writer| User::of(&writer.stream)) else {
            // SAFETY: no work uses the memory, and that is a new stream.
            return at_once(FREEING, |side| unsafe { gpu.pool.free(*address, *bytes, side) });
        };
        users.iter().try_for_each(|user| user.precede(&last))?;
        let _beside = BesideCapture::begin()?;
        // SAFETY: all work on the memory is now ordered before this.
        unsafe { gpu.pool.free(*address, *bytes, last.stream.cu_stream()) }.during(FREEING)
    }
}

/// Frees what was dropped during captures that have since ended. If it returns true, another context may be current.
pub(super) fn free_deferred() -> bool {
    let is_any = IS_ANY_DEFERRED.load(Relaxed) && IS_ANY_DEFERRED.swap(false, Relaxed);
    if is_any {
        let _queueing = Queueing::begin();
        let deferred = std::mem::take(&mut *lock(&DEFERRED));
        deferred.into_iter().map(Unused::free).for_each(log);
    }
    is_any
}

fn log(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "GPU memory was not freed");
    }
}
