//! One stream of a GPU.

use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaContext, CudaStream};

use super::block::{self, Block, Owner};
use super::capture::is_capturing;
use super::failure_words::FailureWords;
use super::graph::{self, Graph};
use super::order::Purpose;
use super::scratch::{Piece, Scratch};
use super::stream_identity::{identity, is_per_thread, stream_key};
use super::{Allocation, Gpu, Module};
use crate::capturing::{self, CANNOT_WAIT, Queueing};
use crate::driver::During;
use crate::error::ensure;
use crate::lock::lock;
use crate::memory::Memory;
use crate::settled::Time;
use crate::tensor::{Origin, RawTensor};
use crate::{Allocator, Loan, Result};

pub(crate) struct Stream {
    pub(super) scratch: Mutex<Scratch>,
    /// `None` for the handle that is another stream on each thread.
    words: Option<Arc<FailureWords>>,
    pub(super) latest_launch: Time,
    pub allocator: Option<Box<dyn Allocator>>,
    pub cuda: Arc<CudaStream>,
    pub gpu: Arc<Gpu>,
}

/// A tensor's memory, unless only its address is known, and what some work does with it.
pub(super) type Use<'a> = (Option<&'a Arc<Block>>, Purpose);

#[inline]
pub(super) fn use_of(tensor: &RawTensor, purpose: Purpose) -> Use<'_> {
    match tensor.memory() {
        Some(Memory::Cuda(allocation)) => (Some(&allocation.block), purpose),
        _ => (None, purpose),
    }
}

#[inline]
fn blocks_of<'a>(uses: &[Use<'a>]) -> impl Iterator<Item = (&'a Arc<Block>, Purpose)> {
    uses.iter().filter_map(|&(block, purpose)| Some((block?, purpose)))
}

impl Stream {
    pub fn on(stream: Arc<CudaStream>) -> Result<Stream> {
        let gpu = Gpu::of(stream.context())?;
        gpu.failure_tracker.open(&stream, false);
        let words = (!is_per_thread(&stream)).then(|| gpu.failure_tracker.words(stream_key(&stream))).transpose()?;
        Ok(Stream {
            scratch: Mutex::default(),
            words,
            latest_launch: Time::default(),
            allocator: None,
            cuda: stream,
            gpu,
        })
    }

    pub fn on_new_stream(context: &Arc<CudaContext>) -> Result<Stream> {
        let gpu = Gpu::of(context)?;
        let stream = context.new_stream().during("creating a stream")?;
        gpu.failure_tracker.open(&stream, true);
        Stream::on(stream)
    }

    #[inline(always)]
    fn bind(&self) -> Result<()> {
        self.cuda.context().bind_to_thread().during("binding the context")
    }

    #[inline(always)]
    fn begin_queueing(&self) -> Result<Queueing> {
        let queueing = Queueing::begin();
        capturing::ensure_admits(identity(&self.cuda))?;
        self.bind().map(|()| queueing)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        self.bind()?;
        is_capturing(&self.cuda)
    }

    pub(super) fn ensure_may_wait(&self) -> Result<()> {
        capturing::ensure_admits(identity(&self.cuda))?;
        ensure!(!self.is_capturing()?, "{CANNOT_WAIT}");
        Ok(())
    }

    /// Waits for the stream, but leaves failed checks to [`Stream::check`].
    pub fn wait(&self) -> Result<()> {
        self.ensure_may_wait()?;
        self.gpu
            .failure_tracker
            .wait(stream_key(&self.cuda), || self.cuda.synchronize().during("running the stream's work"))?;
        self.free_leftovers()
    }

    /// Frees the memory that only a graph or a capture was keeping.
    fn free_leftovers(&self) -> Result<()> {
        if graph::free_gone() | block::free_deferred() { self.bind() } else { Ok(()) }
    }

    pub fn check(&self) -> Result<()> {
        self.gpu.failure_tracker.report(stream_key(&self.cuda))
    }

    /// The device's pointer to the word in which a launch of the module reports a failed check.
    #[inline(always)]
    pub(super) fn failure_word(&self, module: &Module, graph: Option<&Graph>) -> Result<u64> {
        match graph.map(|graph| &graph.words).or(self.words.as_ref()) {
            Some(words) => words.address(module.failure_word),
            None => self.gpu.failure_tracker.words(stream_key(&self.cuda))?.address(module.failure_word),
        }
    }

    pub fn allocate(&self, bytes: usize, zeroed: bool) -> Result<Allocation> {
        // An allocator would not know of our own capture, and would lend the memory again while the graph uses it.
        let allocator = self.allocator.as_ref().filter(|_| !capturing::is_on_this_thread());
        let loan = allocator.map(|allocator| allocator.allocate(bytes)).transpose()?;
        self.allocate_from(loan.flatten(), bytes, zeroed)
    }

    /// With no loan, the memory is our own.
    fn allocate_from(&self, loan: Option<Loan>, bytes: usize, zeroed: bool) -> Result<Allocation> {
        let _queueing = self.begin_queueing()?;
        let allocation = match (loan, Graph::on(&self.gpu, &self.cuda)?) {
            (Some(loan), graph) => {
                let block = Block::lent(&self.cuda, loan, bytes, graph.map(|graph| graph.capture));
                Allocation { block: Arc::new(block), maker: Weak::new() }
            }
            (None, Some(graph)) => {
                Allocation { block: graph.allocate(&self.cuda, bytes)?, maker: Arc::downgrade(&graph) }
            }
            (None, None) => {
                self.free_leftovers()?;
                Allocation { block: Arc::new(Block::on(&self.gpu, &self.cuda, bytes)?), maker: Weak::new() }
            }
        };
        if zeroed {
            // SAFETY: the memory was just allocated on this stream.
            unsafe { self.fill(allocation.address(), 0, bytes) }?;
        }
        Ok(allocation)
    }

    /// The address of at least `bytes` bytes of this stream's `scratch`, for its next launch.
    pub(super) fn claim_scratch(&self, scratch: &mut Scratch, piece: Piece, bytes: usize) -> Result<u64> {
        let allocation = scratch.reserve(piece, bytes, |bytes, zeroed| self.allocate_from(None, bytes, zeroed))?;
        allocation.block.order.claim(&self.cuda, Purpose::Overwrite, &self.gpu.failure_tracker)?;
        Ok(allocation.address())
    }

    /// Makes the allocations that a launch of the module might otherwise have to, outside a capture.
    pub fn prepare(&self, module: &Module, scratch_bytes: usize) -> Result<()> {
        if self.is_capturing()? {
            return Ok(());
        }
        self.failure_word(module, None)?;
        if !module.plan.tensor_maps.is_empty() {
            self.gpu.void(false)?;
        }
        if scratch_bytes > 0 && self.allocator.is_none() {
            self.claim_scratch(&mut lock(&self.scratch), Piece::Plain, scratch_bytes)?;
        }
        if module.plan.scratch.iter().any(|piece| piece.left_zeroed) {
            self.claim_scratch(&mut lock(&self.scratch), Piece::Counters, 0)?;
        }
        Ok(())
    }

    /// Whether the tensor lies in this context's memory.
    #[inline]
    pub fn can_reach(&self, tensor: &RawTensor) -> bool {
        match tensor.memory() {
            Some(Memory::Cuda(allocation)) => allocation.shares_context_with(&self.cuda),
            Some(Memory::Emulated(_)) => false,
            None => tensor.origin() == Origin::Pointer,
        }
    }

    /// Only the writes of our own memory are all seen, and only on a handle that is one stream.
    pub fn is_settled(&self, tensor: &RawTensor) -> bool {
        let Some(Memory::Cuda(Allocation { block, .. })) = tensor.memory() else { return false };
        matches!(block.owner, Owner::Us(_))
            && !is_per_thread(&self.cuda)
            && block.revisions.last_write.is_no_later_than(&self.latest_launch)
    }

    /// Makes later work on this stream wait for whichever stream last wrote a reachable tensor.
    pub fn follow(&self, tensor: &RawTensor) -> Result<()> {
        self.queue(&[use_of(tensor, Purpose::Read)], |_| Ok(()))
    }

    /// All work on tensors is queued through this. It orders the work against that of other streams and, if it is being
    /// captured, gives the graph a share in their memory.
    #[inline]
    pub(super) fn queue(&self, uses: &[Use<'_>], work: impl FnOnce(Option<&Graph>) -> Result<()>) -> Result<()> {
        let (stream, failure_tracker) = (&self.cuda, &self.gpu.failure_tracker);
        let _queueing = self.begin_queueing()?;
        for (block, purpose) in blocks_of(uses) {
            block.order.claim(stream, purpose, failure_tracker)?;
        }
        // Only now, since a claim may have drawn the stream into another's capture.
        let graph = Graph::on(&self.gpu, stream)?;
        if let Some(graph) = &graph {
            blocks_of(uses).try_for_each(|(block, purpose)| graph.hold(block, purpose.writes()))?;
        }
        work(graph.as_deref())?;
        for (block, purpose) in blocks_of(uses) {
            block.order.settle(stream, purpose, failure_tracker)?;
        }
        Ok(())
    }
}
