//! Allocating the block's shared memory.

use std::ops::Range;
use std::rc::Rc;

use warploom_layout::{Element, SwizzledLayout};

use super::{Coordinate, Shared, Tensor, integer};
use crate::ir::{self, DType, SharedId};
use crate::lang::view::{Root, SharedRoot, View};
use crate::lang::{instr, launch};
use crate::trace::{self, or_fail};
use crate::{Error, Feature};

/// A new tensor in shared memory, with nothing written in it. It lasts to the end of the kernel or of the enclosing
/// [`smem_scope`].
///
/// It takes a length, `smem::<u32>(256)`, or a layout, `smem::<f32>(Layout::row_major((18, 18)))`. A shape alone would
/// not say which mode is contiguous.
#[track_caller]
pub fn smem<T: Element>(layout: impl Into<SwizzledLayout>) -> Shared<T> {
    Tensor::new(allocate_shared(T::DTYPE, layout.into(), false))
}

/// Runs `body`, after which later tensors reuse the shared memory that it allocated. Put a barrier between the last
/// use of the old tensors and the first of the new.
pub fn smem_scope<R>(body: impl FnOnce() -> R) -> R {
    let top = trace::shared_top();
    let result = body();
    trace::free_shared_from(top);
    result
}

#[track_caller]
pub(crate) fn allocate_shared(ty: DType, layout: SwizzledLayout, holds_barriers: bool) -> View {
    let (bytes, align_bytes) = footprint(ty, &layout);
    let start = trace::shared_top().next_multiple_of(if holds_barriers { 8 } else { align_bytes });
    place(ty, layout, start..start.saturating_add(bytes), holds_barriers)
}

/// The bytes that `owner` had last time, if they are enough or can grow, and otherwise new ones.
#[track_caller]
pub(super) fn reuse_shared(owner: [usize; 3], ty: DType, layout: SwizzledLayout) -> View {
    let ((bytes, align_bytes), top) = (footprint(ty, &layout), trace::shared_top());
    let old = trace::with(|builder| builder.declared.reused_shared.remove(&owner));
    let old = old.filter(|old| old.end == top || old.start.next_multiple_of(align_bytes) + bytes <= old.end);
    let old = old.unwrap_or(top..top);
    let start = old.start.next_multiple_of(align_bytes);
    trace::with(|builder| builder.declared.reused_shared.insert(owner, old.start..old.end.max(start + bytes)));
    place(ty, layout, start..start + bytes, false)
}

/// The bytes of a tensor, and their alignment.
#[track_caller]
fn footprint(ty: DType, layout: &SwizzledLayout) -> (usize, usize) {
    let bytes = or_fail(layout.storage_len()).saturating_mul(ty.bits() as usize).div_ceil(8);
    // TMA wants 128 bytes, and its swizzles act on the address, so theirs must start a period.
    let period_bytes = layout.swizzle().period() as usize * ty.bits() as usize / 8;
    (bytes, if bytes < 128 { 16 } else { period_bytes.next_power_of_two().clamp(128, 1024) })
}

#[track_caller]
fn place(ty: DType, layout: SwizzledLayout, Range { start, end }: Range<usize>, holds_barriers: bool) -> View {
    trace::refuse_in_program("shared memory of its own");
    let arch = trace::arch();
    let limit = arch.max_shared_bytes();
    if end > if trace::with(|builder| builder.declared.is_rehearsal) { i32::MAX as usize } else { limit } {
        let cause = format!("the kernel needs {end} bytes of shared memory, and a block on {arch} can have {limit}");
        trace::fail(
            Error::new(cause).with_help("use smaller tiles or fewer stages, or reuse memory with `smem_scope`"),
        );
    }
    let (offset_bytes, bytes, swizzle) = (start as u32, (end - start) as u32, layout.swizzle());
    let piece = ir::Shared { name: None, owner: None, ty, layout: layout.clone(), offset_bytes, bytes, holds_barriers };
    let id = trace::with(|builder| {
        builder.declared.shared_top_bytes = builder.declared.shared_top_bytes.max(end);
        builder.kernel.launch.shared_bytes = builder.kernel.launch.shared_bytes.max(end as u32);
        builder.kernel.shared.push(piece);
        SharedId(builder.kernel.shared.len() as u32 - 1)
    });
    let root = Root::Shared(SharedRoot { id, swizzle, offset_bytes, block_rank: None });
    View::linear(root, ty, or_fail(layout.layout().as_generic()), layout.offset())
}

impl<T> Shared<T> {
    /// The same tensor in the shared memory of another block of the cluster.
    #[track_caller]
    pub fn of_block(&self, rank: impl Coordinate) -> Self {
        instr::require_feature(Feature::Clusters, "reaching another block's shared memory");
        let mut view = self.view.clone();
        if let Root::Shared(shared) = *view.root {
            let block_rank = Some(launch::checked_rank(integer(rank)));
            view.root = Rc::new(Root::Shared(SharedRoot { block_rank, ..shared }));
        }
        Tensor::new(view)
    }
}
