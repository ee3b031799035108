//! The global scratch of one stream, outside any capture.
//!
//! Launches on a stream take turns with one piece of memory, which only grows. Counters have a piece apart, which is
//! zeroed only when it is made. A graph may be replayed long after, so it has scratch of its own. With an allocator,
//! each launch borrows its scratch, and only the counters are kept.

use super::Allocation;
use crate::Result;

/// Counters are few, so one size serves nearly all kernels.
pub(super) const LEAST_COUNTER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Scratch {
    plain: Option<Allocation>,
    counters: Option<Allocation>,
}

/// Which of the two pieces.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Piece {
    Plain,
    /// Zeros, which each launch must leave as they are.
    Counters,
}

impl Scratch {
    /// The piece, with at least `bytes` bytes. `allocate` is told how many to make, and whether they must be zero.
    pub fn reserve(
        &mut self,
        piece: Piece,
        bytes: usize,
        allocate: impl FnOnce(usize, bool) -> Result<Allocation>,
    ) -> Result<&Allocation> {
        let (slot, bytes) = match piece {
            Piece::Plain => (&mut self.plain, bytes),
            Piece::Counters => (&mut self.counters, bytes.max(LEAST_COUNTER_BYTES)),
        };
        let kept = slot.take().filter(|kept| kept.block.bytes >= bytes);
        Ok(slot.insert(kept.map_or_else(|| allocate(bytes, piece == Piece::Counters), Ok)?))
    }
}
