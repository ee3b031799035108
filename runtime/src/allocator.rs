//! Memory that a framework lends, so that a process has one pool and not two.

use crate::Result;

/// Where a [device](crate::Device::with_allocator) gets its buffers and scratch.
///
/// # Safety
///
/// A loan is at least the bytes asked for, aligned to 256, and ready for work on the device's stream. Once it is dropped, its
/// memory may be reused only in that stream's order. A loan made while the stream is captured must serve each replay.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// `None` leaves this allocation to Warploom's own pool.
    fn allocate(&self, bytes: usize) -> Result<Option<Loan>>;
}

/// GPU memory from an [`Allocator`].
pub struct Loan {
    pub(crate) address: u64,
    _owner: Box<dyn Send + Sync>,
}

impl Loan {
    /// Dropping `owner` gives the memory back.
    pub fn new(address: u64, owner: impl Send + Sync + 'static) -> Self {
        Loan { address, _owner: Box::new(owner) }
    }
}
