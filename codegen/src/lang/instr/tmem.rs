//! Blackwell's tensor memory: 128 lanes by 512 columns of 32-bit words, which only `tcgen05` instructions reach.
//!
//! Loads, stores and products there are asynchronous, and no barrier orders them by itself. To hand memory to another
//! thread: wait for the load or store, [`tmem_fence_before_sync`], pass a barrier, and [`tmem_fence_after_sync`] there.

use warploom_layout::generic::Leaf;
use warploom_layout::{Element, Layout};

use super::matrix::words;
use super::require_feature;
use crate::ir::{DType, Op, Tentative, TmemOp, TmemShape, ValueId};
use crate::lang::stage::Named;
use crate::lang::view::{Root, View};
use crate::lang::{Fragment, Shared, Tensor, TmemTensor, registers, require, smem};
use crate::trace::{self, or_fail};
use crate::{Error, Feature};

pub(super) const LANES: usize = 128;
const COLUMNS: usize = 512;
const MIN_ALLOCATION: usize = 32;
/// An address counts words, and has the lane in its upper half.
const LANE_WORDS: usize = 1 << 16;
/// The most registers that one load or store moves.
const MAX_REGISTERS: usize = 128;

#[track_caller]
pub(super) fn require_tmem() {
    require_feature(Feature::TensorMemory, "tensor memory");
}

#[track_caller]
pub(super) fn emit(op: TmemOp) {
    require_tmem();
    trace::emit(Op::Tmem(op));
}

/// Columns of tensor memory, and the word of shared memory through which the block learns where they are.
///
/// The block must release what it has allocated before it exits. `Group::with_tmem` does both.
#[derive(Clone)]
pub struct TmemAllocation {
    slot: Shared<u32>,
    columns: usize,
}

impl TmemAllocation {
    /// Describes an allocation of 1 to 512 columns. The hardware hands out a power of two, 32 or more.
    #[track_caller]
    pub fn new(columns: usize) -> Self {
        require_tmem();
        require((1..=COLUMNS).contains(&columns), format_args!("tensor memory has {COLUMNS} columns, not {columns}"));
        TmemAllocation { slot: smem(Layout::col_major(1)), columns }
    }

    fn held_columns(&self) -> u32 {
        self.columns.next_power_of_two().max(MIN_ALLOCATION) as u32
    }

    /// Waits until the columns are free, and takes them. One whole warp calls it, and a barrier then tells the others.
    /// A block's later allocations may not be larger.
    #[track_caller]
    pub fn allocate(&self) {
        emit(TmemOp::Allocate { slot: self.slot.view.unmasked_address(), columns: self.held_columns() });
    }

    /// [`TmemAllocation::allocate`], and then [`tmem_stop_allocating`] unless the kernel may allocate again.
    #[doc(hidden)]
    #[track_caller]
    pub fn allocate_and_yield(&self) {
        self.allocate();
        trace::emit(Op::Tentative(Tentative::StopAllocating));
    }

    /// The 128 lanes by the columns, with nothing written in them. [`Tensor::recast`] gives other types.
    #[track_caller]
    pub fn tensor(&self) -> TmemTensor<f32> {
        let _call = trace::enter();
        let layout = or_fail(Layout::new((LANES, self.columns), (LANE_WORDS, 1)));
        Tensor::new(View::linear(Root::Tmem { base: self.slot.get(0) }, DType::F32, or_fail(layout.as_generic()), 0))
    }

    /// Gives the columns back. One whole warp calls it, once every access is known to be complete.
    #[track_caller]
    pub fn release(&self) {
        let _call = trace::enter();
        self.release_tensor(&self.tensor());
    }

    /// [`TmemAllocation::release`] given its [`tensor`](TmemAllocation::tensor). It reads no shared memory, so an
    /// allocation may follow at once.
    #[doc(hidden)]
    #[track_caller]
    pub fn release_tensor(&self, tensor: &TmemTensor<f32>) {
        emit(TmemOp::Release { address: address_of(&tensor.view), columns: self.held_columns() });
    }
}

impl Named for TmemAllocation {
    fn name(&self, name: &'static str) {
        self.slot.name(name);
    }
}

/// Promises that the block allocates no more, which lets another block of its multiprocessor do so. A warp calls it.
#[track_caller]
pub fn tmem_stop_allocating() {
    emit(TmemOp::StopAllocating);
}

/// The address of a view of consecutive lanes by consecutive, whole words.
#[track_caller]
pub(super) fn address_of(view: &View) -> ValueId {
    let Root::Tmem { base } = *view.root else { trace::fail(Error::new("this tensor is not in tensor memory")) };
    let (layout, bits) = (view.constant_layout(), view.ty.bits() as usize);
    let per_word = 32 / bits;
    let runs_by = |mode: usize, stride: usize| {
        let mode = or_fail(view.mode(mode).coalesce());
        mode.as_leaf().is_some_and(|leaf| leaf.extent.is(1) || leaf.stride.value().is(stride as i64))
    };
    let is_block = per_word * bits == 32 && layout.rank() == 2 && runs_by(0, LANE_WORDS * per_word) && runs_by(1, 1);
    let is_whole = |elements: u64| elements.is_multiple_of(per_word as u64);
    require(
        is_block && is_whole(view.origin[0].divisor()) && is_whole(view.shape()[1] as u64),
        format_args!("{layout} of {} is not consecutive lanes by consecutive, whole words of tensor memory", view.ty),
    );
    trace::check(view.valid.node(), || "tile out of range for tensor memory".to_owned());
    (base + (view.origin[0].val() / per_word).cast::<u32>()).node().id()
}

/// The instruction that moves this view, and the elements of each thread.
#[track_caller]
fn shape_of<T: Element>(tensor: &TmemTensor<T>) -> (TmemShape, usize) {
    let ([lanes, columns], bits) = (tensor.shape(), T::DTYPE.bits());
    let shape = match (lanes, bits) {
        (32, _) => Some(TmemShape { lanes: 32, bits: 32 }),
        (16, 16 | 32) if columns >= 8 => Some(TmemShape { lanes: 16, bits: 8 * bits }),
        _ => None,
    };
    let words = lanes * columns * bits as usize / (32 * 32);
    let shape = shape.filter(|_| words.is_power_of_two() && words <= MAX_REGISTERS).ok_or_else(|| {
        format!(
            "a warp moves 32 lanes of tensor memory, or 16 by 8 or more elements of 16 or 32 bits, in a power of two \
             of registers up to {MAX_REGISTERS}; not {lanes} by {columns} of {}",
            T::DTYPE
        )
    });
    (or_fail(shape), lanes * columns / 32)
}

/// `tcgen05.ld`, by a whole warp. Warp `w` of a warpgroup reaches only lanes `32 * w..32 * w + 32`.
///
/// Of 32 lanes, each thread gets one. Of 16, it gets its part of an `mma.sync` accumulator for each 8 columns. The
/// values can be used at once, but the memory is being read until [`tmem_wait_for_loads`].
#[track_caller]
pub fn tmem_load<T: Element>(source: &TmemTensor<T>) -> Fragment<T> {
    let _call = trace::enter();
    let (address, (shape, len)) = (address_of(&source.view), shape_of(source));
    let values = registers::<T>(len);
    let (array, numbers) = or_fail(values.view.whole_registers().ok_or("tensor memory holds no such elements"));
    emit(TmemOp::Load {
        registers: numbers.into_iter().map(|number| array.register(number)).collect(),
        shape,
        address,
    });
    values
}

/// `tcgen05.st`: starts the reverse of [`tmem_load`], which [`tmem_wait_for_stores`] completes.
#[track_caller]
pub fn tmem_store<T: Element>(values: &Fragment<T>, destination: &TmemTensor<T>) {
    let _call = trace::enter();
    let (address, (shape, len), given) = (address_of(&destination.view), shape_of(destination), values.view.len());
    require(given == len, format_args!("each thread stores {len} elements to this tensor memory, not {given}"));
    emit(TmemOp::Store { values: words(values).iter().map(|word| word.id()).collect(), shape, address });
}

/// Waits until the warp's [`tmem_load`]s are complete.
#[track_caller]
pub fn tmem_wait_for_loads() {
    emit(TmemOp::WaitForLoads);
}

/// Waits until the warp's [`tmem_store`]s are complete.
#[track_caller]
pub fn tmem_wait_for_stores() {
    emit(TmemOp::WaitForStores);
}

/// Orders this thread's earlier work on tensor memory before its next barrier or arrival.
#[track_caller]
pub fn tmem_fence_before_sync() {
    emit(TmemOp::FenceBeforeSync);
}

/// Orders this thread's later work on tensor memory after its last barrier or wait.
#[track_caller]
pub fn tmem_fence_after_sync() {
    emit(TmemOp::FenceAfterSync);
}
