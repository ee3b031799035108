//! The global scratch of one stream, outside any capture.
//!
//! Launches on a stream take turns with one piece of memory, which only grows. Counters have a piece apart, which is
//! zeroed only when it is made. A graph may be replayed long after, so it has scratch of its own. With an allocator,
//! each launch borrows its scratch, and only the counters are kept.

use super::order::Purpose;
use super::{Allocation, Stream};
use crate::Result;

/// Counters are few, so one size serves nearly all kernels.
pub(super) const LEAST_COUNTER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Scratch {
    plain: Option<Allocation>,
    counters: Option<Allocation>,
}

impl Scratch {
    /// The address of at least `bytes` bytes for the next launch on the stream.
    pub fn plain(&mut self, stream: &Stream, bytes: usize) -> Result<u64> {
        reserve(&mut self.plain, stream, bytes, false)
    }

    /// The address of at least `bytes` zeros, which the next launch on the stream must leave as they are.
    pub fn counters(&mut self, stream: &Stream, bytes: usize) -> Result<u64> {
        reserve(&mut self.counters, stream, bytes.max(LEAST_COUNTER_BYTES), true)
    }
}

fn reserve(slot: &mut Option<Allocation>, stream: &Stream, bytes: usize, zeroed: bool) -> Result<u64> {
    let kept = slot.take().filter(|kept| kept.block.bytes >= bytes);
    let allocation = slot.insert(kept.map_or_else(|| stream.allocate_from(None, bytes, zeroed), Ok)?);
    allocation.block.order.claim(&stream.cuda, Purpose::Overwrite, &stream.gpu.ledger)?;
    Ok(allocation.address())
}
