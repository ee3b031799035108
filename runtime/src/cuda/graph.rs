//! What a captured graph uses, kept for as long as the graph or any instantiation of it exists.
//!
//! The capture may be anyone's, so the graph is known only through a CUDA user object, which the driver destroys after
//! the last of them is gone and its replays have ended.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaStream, sys};
use rustc_hash::FxHashMap;

use super::Gpu;
use super::block::{Block, Owner};
use super::capture::{BesideCapture, capture_of, is_capturing, zero_at_once};
use super::failure_words::FailureWords;
use super::order::{Purpose, Replayer};
use super::stream_identity::{User, identity};
use crate::Result;
use crate::driver::During;
use crate::error::ensure;
use crate::lock::lock;

static GRAPHS: Mutex<BTreeMap<u64, Arc<Graph>>> = Mutex::new(BTreeMap::new());
static IS_ANY_GONE: AtomicBool = AtomicBool::new(false);

pub(super) struct Graph {
    pub capture: u64,
    /// The user object holds the one strong reference.
    life: Weak<()>,
    /// The first stream that was seen in the capture, which is taken to be the one that replays it.
    origin: User,
    /// That stream's, also for the kernels that other streams add.
    pub words: Arc<FailureWords>,
    /// Keeps the modules loaded.
    gpu: Arc<Gpu>,
    memory: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// By address, with whether the graph writes it.
    blocks: FxHashMap<u64, (Arc<Block>, bool)>,
    /// By size, the addresses of those that were made and dropped during the capture.
    spare: BTreeMap<usize, Vec<u64>>,
    /// With the identity of the stream that uses each.
    counters: Vec<(usize, Block)>,
}

impl Graph {
    /// The graph that the stream is capturing, if any.
    #[inline]
    pub fn on(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>) -> Result<Option<Arc<Graph>>> {
        if is_capturing(stream)? { Graph::find(gpu, stream).map(Some) } else { Ok(None) }
    }

    #[cold]
    fn find(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>) -> Result<Arc<Graph>> {
        if free_gone() {
            stream.context().bind_to_thread().during("binding the context")?;
        }
        let (capture, mut graphs) = (capture_of(stream)?, lock(&GRAPHS));
        if let Some(graph) = graphs.get(&capture.id) {
            return Ok(graph.clone());
        }
        let origin = User::of(stream);
        let (words, life) = (gpu.failure_tracker.words(origin.stream_key)?, life_of(capture.graph)?);
        let graph = Graph { capture: capture.id, life, origin, words, gpu: gpu.clone(), memory: Mutex::default() };
        Ok(graphs.entry(capture.id).or_insert(Arc::new(graph)).clone())
    }

    pub fn hold(&self, block: &Arc<Block>, writes: bool) -> Result<()> {
        if writes {
            block.revisions.give_up();
        }
        if let Owner::Caller { outlives_graphs } = &block.owner {
            ensure!(
                outlives_graphs.load(Relaxed),
                "a graph cannot keep a borrowed slice alive, and would use it after it is freed\n  help: use a \
                 `Buffer`, or vouch for the slice with `assume_outlives_graphs`"
            );
            return Ok(());
        }
        if matches!(block.owner, Owner::Lender { capture, .. } if capture == Some(self.capture)) {
            return Ok(());
        }
        let blocks = &mut lock(&self.memory).blocks;
        if blocks.get(&block.address).is_none_or(|&(_, is_written)| writes && !is_written) {
            blocks.insert(block.address, (block.clone(), writes));
            block.order.add_replayer(Replayer { user: self.origin.clone(), writes, life: self.life.clone() });
        }
        Ok(())
    }

    /// Memory for the work that is captured from now on. It may be that of a temporary which earlier work has used.
    pub fn allocate(&self, stream: &Arc<CudaStream>, bytes: usize) -> Result<Arc<Block>> {
        // Few sizes, so that temporaries which grow a little each time still share.
        let step = (bytes.next_power_of_two() / 16).max(256);
        let bytes = bytes.max(1).next_multiple_of(step);
        let spare = {
            let Held { blocks, spare, .. } = &mut *lock(&self.memory);
            let address = spare.range_mut(bytes..=2 * bytes).find_map(|(_, addresses)| addresses.pop());
            address.and_then(|address| Some(blocks.get(&address)?.0.clone()))
        };
        let block = spare.map_or_else(|| Block::beside(&self.gpu, stream, bytes).map(Arc::new), Ok)?;
        block.order.claim(stream, Purpose::Overwrite, &self.gpu.failure_tracker)?;
        self.hold(&block, true)?;
        Ok(block)
    }

    /// Call as the owner of a block from [`Graph::allocate`] lets go.
    pub fn take_back(&self, block: &Arc<Block>) {
        let is_in_capture = || capture_of(&block.home).is_ok_and(|capture| capture.id == self.capture);
        // A third holder is another graph.
        if Arc::strong_count(block) == 2 && self.gpu.context.bind_to_thread().is_ok() && is_in_capture() {
            lock(&self.memory).spare.entry(block.bytes).or_default().push(block.address);
        }
    }

    /// The address of at least `bytes` zeros, which each kernel on the stream leaves as they are.
    pub fn counters(&self, stream: &Arc<CudaStream>, bytes: usize) -> Result<u64> {
        let (counters, me) = (&mut lock(&self.memory).counters, identity(stream));
        if let Some((_, block)) = counters.iter().find(|(user, block)| *user == me && block.bytes >= bytes) {
            return Ok(block.address);
        }
        let block = Block::beside(&self.gpu, stream, bytes)?;
        let address = block.address;
        block.is_idle.store(true, Relaxed);
        // SAFETY: the memory was just allocated, with this size.
        unsafe { zero_at_once(address, bytes) }?;
        counters.push((me, block));
        Ok(address)
    }
}

impl Drop for Graph {
    /// Temporaries need not wait for a stream, which by now may be capturing again.
    fn drop(&mut self) {
        let memory = lock(&self.memory);
        for (block, _) in memory.spare.values().flatten().filter_map(|address| memory.blocks.get(address)) {
            block.is_idle.store(true, Relaxed);
        }
    }
}

fn life_of(graph: sys::CUgraph) -> Result<Weak<()>> {
    const ACTION: &str = "tying memory to a graph";

    /// The driver calls this, and forbids it to call the driver.
    unsafe extern "C" fn end(life: *mut c_void) {
        // SAFETY: the pointer is from `Arc::into_raw` below, and this runs once.
        drop(unsafe { Arc::from_raw(life.cast::<()>()) });
        IS_ANY_GONE.store(true, SeqCst);
    }

    let _beside = BesideCapture::begin()?;
    let life = Arc::new(());
    let (weak, reference, mut object) = (Arc::downgrade(&life), Arc::into_raw(life).cast_mut().cast(), null_mut());
    let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let hand_over = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
    // SAFETY: the graph is alive while it is captured, and takes over the object's one reference unless it fails to.
    unsafe {
        sys::cuUserObjectCreate(&mut object, reference, Some(end), 1, no_sync).during(ACTION)?;
        let retained = sys::cuGraphRetainUserObject(graph, object, 1, hand_over).during(ACTION);
        retained.inspect_err(|_| _ = sys::cuUserObjectRelease(object, 1))?;
    }
    Ok(weak)
}

/// Lets go of what only graphs that no longer exist have held. If it returns true, another context may be current.
pub(super) fn free_gone() -> bool {
    let is_any = IS_ANY_GONE.load(SeqCst) && IS_ANY_GONE.swap(false, SeqCst);
    if is_any {
        let mut graphs = lock(&GRAPHS);
        let (gone, live): (BTreeMap<_, _>, _) =
            std::mem::take(&mut *graphs).into_iter().partition(|(_, graph)| graph.life.strong_count() == 0);
        *graphs = live;
        drop(graphs);
        drop(gone);
    }
    is_any
}
