//! The global scratch of one stream.
//!
//! Launches on a stream take turns with one block, which only grows. A captured graph gets a block of its own, since
//! it may be replayed on any stream and long after; the block is freed once the graph is gone. Counters have
//! blocks apart, which are zeroed only when they are made.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{result, sys};

use super::driver::{BesideCapture, Capture, During, capture_of};
use super::{Allocation, Gpu, Lane};
use crate::Result;
use crate::lock::lock;

/// Counters are few, so one size serves nearly all kernels.
const LEAST_COUNTER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Scratch {
    pub plain: Block,
    /// Zero between launches.
    counters: Block,
}

#[derive(Default)]
pub(super) struct Block {
    own: Option<(Allocation, usize)>,
    /// The capture's id, and the address and size of its block.
    captured: Option<(u64, u64, usize)>,
}

/// The graph and the [`Gpu`] each hold a reference.
pub(super) struct GraphScratch {
    address: u64,
}

impl Scratch {
    /// The address of at least `bytes` zeros, which the next launch on the stream must leave as they are.
    pub fn counters(&mut self, lane: &Lane, bytes: usize) -> Result<u64> {
        self.counters.reserve(lane, bytes.max(LEAST_COUNTER_BYTES), true)
    }
}

impl Block {
    /// The address of at least `bytes` bytes for the next launch on the stream. `zeroed` is for a new block.
    pub fn reserve(&mut self, lane: &Lane, bytes: usize, zeroed: bool) -> Result<u64> {
        if let Some(capture) = capture_of(&lane.stream)? {
            return match self.captured {
                Some((id, address, size)) if id == capture.id && size >= bytes => Ok(address),
                _ => {
                    let address = give_to_graph(&lane.gpu, &capture, bytes)?;
                    if zeroed {
                        // SAFETY: the memory was just allocated, with this size.
                        unsafe { zero_now(address, bytes) }?;
                    }
                    self.captured = Some((capture.id, address, bytes));
                    Ok(address)
                }
            };
        }
        let own = match self.own.take().filter(|&(_, size)| size >= bytes) {
            Some(own) => own,
            None => (lane.allocate(bytes, zeroed)?, bytes),
        };
        let (block, _) = self.own.insert(own);
        block.claim(&lane.stream, true)?;
        Ok(block.address())
    }
}

/// Zeroes memory on a stream of its own, since the caller's may be capturing.
///
/// # Safety
///
/// The bytes must be allocated, and in no other use.
pub(super) unsafe fn zero_now(address: u64, bytes: usize) -> Result<()> {
    const ACTION: &str = "zeroing new memory";
    let _beside = BesideCapture::begin()?;
    let stream = result::stream::create(result::stream::StreamKind::NonBlocking).during(ACTION)?;
    // SAFETY: the stream was made here, and the rest is the caller's promise.
    unsafe {
        let zeroed = result::memset_d8_async(address, 0, bytes, stream);
        zeroed.and(result::stream::synchronize(stream)).and(result::stream::destroy(stream)).during(ACTION)
    }
}

fn give_to_graph(gpu: &Gpu, capture: &Capture, bytes: usize) -> Result<u64> {
    const ACTION: &str = "allocating the scratch of a graph";

    /// The driver calls this, and forbids it to call the driver.
    unsafe extern "C" fn let_go(scratch: *mut c_void) {
        // SAFETY: the pointer is from `Arc::into_raw` below, and this runs once.
        drop(unsafe { Arc::from_raw(scratch.cast::<GraphScratch>()) });
    }

    let _beside = BesideCapture::begin()?;
    // SAFETY: the memory is never read as a Rust value.
    let address = unsafe { result::malloc_sync(bytes.max(1)) }.during(ACTION)?;
    let scratch = Arc::new(GraphScratch { address });
    lock(&gpu.graph_scratch).push(scratch.clone());
    let (mut object, reference) = (null_mut(), Arc::into_raw(scratch).cast_mut().cast());
    let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let hand_over = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
    // SAFETY: the graph is alive while it is captured, and takes over the object's one reference.
    unsafe {
        sys::cuUserObjectCreate(&mut object, reference, Some(let_go), 1, no_sync).during(ACTION)?;
        sys::cuGraphRetainUserObject(capture.graph, object, 1, hand_over).during(ACTION)?;
    }
    Ok(address)
}

/// Frees the scratch of graphs that no longer exist.
pub(super) fn free_orphans(gpu: &Gpu) -> Result<()> {
    let orphans: Vec<_> = lock(&gpu.graph_scratch).extract_if(.., |scratch| Arc::strong_count(scratch) == 1).collect();
    for orphan in orphans {
        let _beside = BesideCapture::begin()?;
        // SAFETY: the driver lets go only after the graph's last replay has ended.
        unsafe { result::free_sync(orphan.address) }.during("freeing the scratch of a graph")?;
    }
    Ok(())
}
