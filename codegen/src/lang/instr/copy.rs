//! `cp.async`, `st.async` and plain bulk copies, and the waits of all asynchronous copies.

use warploom_layout::generic::{self, Leaf, Scaled};
use warploom_layout::{Element, Gmem};

use super::{Mbarrier, require_feature};
use crate::ir::{Address, BulkGlobal, CopyOp, Op};
use crate::lang::view::{Index, View};
use crate::lang::{Fragment, Readable, Shared, Tensor, Val, Writable, require};
use crate::trace;
use crate::{Error, Feature};

#[track_caller]
pub(super) fn emit(op: CopyOp) {
    trace::emit(Op::Copy(op));
}

/// Starts copying all of `source`, for this thread alone, with zeros for its masked elements. Both views must run
/// along one mode in aligned vectors of at least 4 bytes, which the end of a line may cut short.
#[track_caller]
pub fn cp_async<T, A: Readable>(source: &Tensor<T, Gmem, A>, destination: &Shared<T>) {
    let _call = trace::enter();
    let (from, to) = (&source.view, &destination.view);
    from.require_same_shape(to);
    let len =
        source.contiguous_mode().map_or(1, |mode| source.async_vector_len(mode).min(destination.vector_len(mode)));
    let bytes = len as u32 * from.ty.bits() / 8;
    if ![4, 8, 16].contains(&bytes) {
        let cause = format!("cp.async moves 4, 8 or 16 aligned bytes, and these views share runs of {len} {}", from.ty);
        trace::fail(Error::new(cause).with_help("load the elements and store them"));
    }
    let (mut sources, mut destinations) = (from.locator(), to.locator());
    for (read, written) in from.runs(len).iter().zip(to.runs(len)) {
        let existing = from.bytes_of_run(&read.step, len);
        let (read, written) = (sources.place(&read.step), destinations.place(&written.step));
        let source_bytes =
            (read.guard.as_constant() != Some(true)).then(|| read.guard.select(existing, 0u32).node().id());
        let op =
            CopyOp::Async { shared: written.address, global: read.address, bytes, source_bytes, cache: from.cache };
        trace::when(written.guard.node(), || emit(op));
    }
}

/// [`cp_async`] of one aligned run of 4, 8 or 16 bytes, with `exists`, such as a bit of a [`Mask`](crate::lang::Mask),
/// in place of the test of its edges. The run may be cut short by the end of its row.
///
/// # Safety
///
/// Where `exists` holds, the first element of `source` must not be masked.
#[track_caller]
pub unsafe fn cp_async_if<T: Element, A: Readable>(
    exists: Val<bool>,
    source: &Tensor<T, Gmem, A>,
    destination: &Shared<T>,
) {
    let _call = trace::enter();
    let (from, to, bits) = (&source.view, &destination.view, T::DTYPE.bits() as usize);
    from.require_same_shape(to);
    require(!from.is_padded(), "a padded view must be copied with the tests of its edges");
    let len = from.len();
    let is_run = [&from.with_endless_lines(), to].iter().all(|view| view.vector_len(&view.layout) == len);
    if !(is_run && bits >= 8 && [32, 64, 128].contains(&(len * bits))) {
        let cause =
            format!("cp.async moves 4, 8 or 16 contiguous, aligned bytes, and these {len} {} are not", T::DTYPE);
        trace::fail(Error::new(cause).with_help("align the rows to that many bytes"))
    }
    // An index that a gather has loaded can be out of range wherever it stands.
    let place = from.first_place();
    let gathers = from.as_global().is_some_and(|global| global.gathers.iter().any(Option::is_some));
    let exists = if gathers { exists & place.guard } else { exists };
    let source_bytes = Some(exists.select(from.bytes_of_run(&from.no_step(), len), 0u32).node().id());
    let (shared, global, bytes) = (to.unmasked_address(), place.address, (len * bits / 8) as u32);
    emit(CopyOp::Async { shared, global, bytes, source_bytes, cache: from.cache });
}

/// Closes a group of this thread's [`cp_async`]s.
#[track_caller]
pub fn cp_async_commit() {
    emit(CopyOp::AsyncCommit);
}

/// Waits until all but the last `pending` of this thread's groups are complete. Others see the data after a barrier.
#[track_caller]
pub fn cp_async_wait(pending: u32) {
    emit(CopyOp::AsyncWait { pending });
}

/// Arrives on `barrier` once this thread's earlier [`cp_async`]s are complete. It publishes no ordinary store.
#[track_caller]
pub fn cp_async_arrive(barrier: &Mbarrier) {
    emit(CopyOp::AsyncArrive { barrier: barrier.address(), counts: true });
}

/// Keeps the phase of `barrier` open until this thread's earlier [`cp_async`]s are complete. It is no arrival, and
/// must come before this thread's.
#[track_caller]
pub fn cp_async_hold(barrier: &Mbarrier) {
    emit(CopyOp::AsyncArrive { barrier: barrier.address(), counts: false });
}

/// Starts writing `values` to a block of the cluster, which `destination` names by [`Shared::of_block`], with `st.async`.
/// Their bytes complete on that block's `barrier`, so neither side needs a fence. They must lie in aligned runs of 4 bytes or more.
#[track_caller]
pub fn store_async<T>(destination: &Shared<T>, values: &Fragment<T>, barrier: &Mbarrier) {
    let _call = trace::enter();
    require_feature(Feature::Clusters, "st.async");
    destination.view.require_same_shape(&values.view);
    destination.view.store_async(&values.nodes(), barrier.address());
}

/// Whether the elements are neighbours.
fn is_flat(layout: &generic::Layout<Scaled<Index>>) -> bool {
    layout.coalesce().is_ok_and(|layout| layout.as_leaf().is_some_and(|leaf| leaf.stride.value().is(1)))
}

fn is_run(view: &View) -> bool {
    view.layout.rank() == 1 && is_flat(&view.layout)
}

/// Where a run of global memory starts, and how much of it is not masked.
#[track_caller]
fn unmasked_bytes(run: &View) -> (Address, Val<u32>) {
    let (place, unit) = (run.first_place(), run.unit_axis().unwrap_or(0));
    let len = run.dim(0).val().min(run.limit[unit].val() - run.origin[unit].val());
    (place.address, place.guard.select((len * run.ty.bits() as usize / 8).cast::<u32>(), 0u32))
}

/// The part of a one-mode view of global memory that is not masked, and where it goes in shared memory.
#[track_caller]
fn bulk_run(global: &View, shared: &View) -> (BulkGlobal, Address, Val<u32>) {
    require_feature(Feature::Tma, "cp.async.bulk");
    global.require_same_shape(shared);
    let is_aligned_run = |view: &View| is_run(view) && view.vector_len(&view.layout) as u32 * view.ty.bits() == 128;
    let is_plain = is_aligned_run(global) && is_aligned_run(shared) && shared.swizzle().is_identity();
    require(
        is_plain,
        "a bulk copy needs one contiguous mode, not swizzled, that starts and ends at multiples of 16 bytes",
    );
    require(!global.is_padded(), "a bulk copy cannot take a padded view");
    let (address, bytes) = unmasked_bytes(global);
    (BulkGlobal::Bytes { address, bytes: bytes.node().id() }, shared.unmasked_address(), bytes)
}

/// Starts copying one contiguous mode, up to its edge; past that, `destination` keeps its contents. Returns the bytes
/// that `barrier` must be told to expect.
#[track_caller]
pub fn bulk_load<T: Element, A: Readable>(
    source: &Tensor<T, Gmem, A>,
    destination: &Shared<T>,
    barrier: &Mbarrier,
) -> Val<u32> {
    let _call = trace::enter();
    let (global, shared, bytes) = bulk_run(&source.view, &destination.view);
    let op = CopyOp::BulkLoad { shared, global, barrier: barrier.address(), multicast: None, cache: source.view.cache };
    trace::when(bytes.ne(0).node(), || emit(op));
    bytes
}

/// Starts copying one contiguous mode, up to the edge of `destination`, as part of this thread's bulk group.
#[track_caller]
pub fn bulk_store<T: Element, A: Writable>(source: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
    let _call = trace::enter();
    let (global, shared, bytes) = bulk_run(&destination.view, &source.view);
    trace::when(bytes.ne(0).node(), || {
        emit(CopyOp::BulkStore { global, shared, add: false, cache: destination.view.cache })
    });
}

impl<T, S, A> Tensor<T, S, A> {
    /// Whether [`bulk_prefetch`] takes a line along `mode`.
    #[doc(hidden)]
    pub fn can_prefetch(&self, mode: usize) -> bool {
        let is_plain = self.view.as_global().is_some_and(|global| global.gathers.iter().all(Option::is_none));
        is_plain && is_flat(self.view.mode(mode)) && !self.view.is_padded()
    }
}

/// Starts bringing one contiguous mode into L2, up to its edge, but for what lies outside aligned runs of 16 bytes. Like
/// [`tma_prefetch`](super::tma_prefetch), it may come before the wait for the previous kernel.
#[track_caller]
pub fn bulk_prefetch<T, A: Readable>(source: &Tensor<T, Gmem, A>) {
    let _call = trace::enter();
    require_feature(Feature::Tma, "cp.async.bulk");
    require(
        source.rank() == 1 && source.can_prefetch(0),
        "a bulk prefetch needs one contiguous mode that is neither padded nor gathered",
    );
    let aligned = source.skip(0, source.view.distance_to_alignment());
    let (address, bytes) = unmasked_bytes(&aligned.view);
    let bytes = bytes / 16 * 16;
    let op = CopyOp::BulkPrefetch(BulkGlobal::Bytes { address, bytes: bytes.node().id() });
    trace::when(bytes.ne(0).node(), || emit(op));
}

/// Closes a group of this thread's bulk and TMA stores.
#[track_caller]
pub fn bulk_commit() {
    require_feature(Feature::Tma, "cp.async.bulk");
    emit(CopyOp::BulkCommit);
}

/// Waits until all but the last `pending` of this thread's groups of stores are complete.
#[track_caller]
pub fn bulk_wait(pending: u32) {
    require_feature(Feature::Tma, "cp.async.bulk");
    emit(CopyOp::BulkWait { pending, reads_only: false });
}

/// Waits until all but the last `pending` groups have read their shared memory, which may then be reused.
#[track_caller]
pub fn bulk_wait_for_reads(pending: u32) {
    require_feature(Feature::Tma, "cp.async.bulk");
    emit(CopyOp::BulkWait { pending, reads_only: true });
}
