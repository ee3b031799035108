//! TMA copies. The descriptor, its box and the coordinates all follow from the two views.
//!
//! Reading the shared tensor's layout in the order of memory gives the box: 128 by 64 with rows of 64 is the box
//! `[64, 128]` along the global axes that those modes run on. Whatever does not fit in one box takes more instructions.

use warploom_layout::generic::{Leaf, Tree};
use warploom_layout::{Gmem, SwizzleMode};

use super::copy::emit;
use super::{Mbarrier, require_feature};
use crate::ir::{Address, BulkGlobal, CopyOp, DType, TensorMap, TensorMapId};
use crate::lang::view::{Index, Position, Root, View};
use crate::lang::{IntoVal, Readable, Shared, Tensor, Val, Writable};
use crate::trace::{self, ids, or_fail};
use crate::{Error, Feature};

const MAX_RANK: usize = 5;
const MAX_BOX_EXTENT: i64 = 256;
const GLOBAL_ALIGN_BYTES: u64 = 16;
const SHARED_ALIGN_BYTES: u64 = 128;
/// Past every edge, and low enough that a box starting there does not wrap around.
const FAR_COORDINATE: usize = i32::MAX as usize - 2 * MAX_BOX_EXTENT as usize + 1;

/// Starts copying `source`, with zeros for its masked elements. One thread calls it. All of the tile's bytes count on
/// `barrier`, masked or not.
#[track_caller]
pub fn tma_load<T, A: Readable>(source: &Tensor<T, Gmem, A>, destination: &Shared<T>, barrier: &Mbarrier) {
    load(&source.view, &destination.view, barrier, None);
}

/// [`tma_load`] into each block of the cluster whose rank's bit is set in `blocks`, counting on each one's barrier.
#[track_caller]
pub fn tma_multicast<T, A: Readable>(
    source: &Tensor<T, Gmem, A>,
    destination: &Shared<T>,
    barrier: &Mbarrier,
    blocks: impl IntoVal<Element = u16>,
) {
    load(&source.view, &destination.view, barrier, Some(blocks.into_val()));
}

/// Starts bringing into L2 what [`tma_load`] would read. It writes nothing, and L2 never holds stale data, so it may
/// come before [`wait_for_previous_kernel`](crate::lang::wait_for_previous_kernel).
#[track_caller]
pub fn tma_prefetch<T, A: Readable>(source: &Tensor<T, Gmem, A>, destination: &Shared<T>) {
    let _call = trace::enter();
    boxes(&source.view, &destination.view, false)
        .into_iter()
        .for_each(|(global, _)| emit(CopyOp::BulkPrefetch(global)));
}

/// Starts fetching the descriptor that [`tma_store`] would use, so that the first store need not wait for it.
#[track_caller]
pub fn tma_prepare_store<T, A: Writable>(source: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
    let _call = trace::enter();
    if let Some((BulkGlobal::Tensor { map, .. }, _)) = boxes(&destination.view, &source.view, true).first() {
        emit(CopyOp::PrefetchTensorMap(*map));
    }
}

/// Starts storing `source` to the elements that are not masked, as part of this thread's bulk group.
#[track_caller]
pub fn tma_store<T, A: Writable>(source: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
    store(&source.view, &destination.view, false);
}

/// [`tma_store`] that adds to what is there, atomically for each element (`cp.reduce.async.bulk.tensor`).
#[track_caller]
pub fn tma_reduce_add<T, A: Writable>(source: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
    crate::lang::require(adds(source.dtype()), format_args!("TMA cannot add {}", source.dtype()));
    store(&source.view, &destination.view, true);
}

fn adds(ty: DType) -> bool {
    matches!(ty, DType::F16 | DType::BF16 | DType::F32 | DType::U32 | DType::I32 | DType::U64)
}

impl<T, A> Tensor<T, Gmem, A> {
    /// Whether TMA can load this view: the target has it, rows are aligned, and the host knows the edges.
    pub fn can_tma_load(&self) -> bool {
        trace::arch().has(Feature::Tma) && obstacle(&self.view, false).is_none()
    }

    /// Whether TMA can also store to it, for which rows must end at multiples of 16 bytes.
    pub fn can_tma_store(&self) -> bool {
        trace::arch().has(Feature::Tma) && obstacle(&self.view, true).is_none()
    }

    /// Whether TMA can also add to it, for which its elements must be f16, bf16, f32, u32, i32 or u64.
    pub fn can_tma_reduce_add(&self) -> bool {
        self.can_tma_store() && adds(self.view.ty)
    }

    /// Why TMA cannot copy between this view and `shared`, whose elements are at least bytes.
    #[doc(hidden)]
    pub fn tma_obstacle(&self, shared: &Shared<T>, stores: bool) -> Option<&'static str> {
        obstacle(&self.view, stores).or_else(|| cut_into_boxes(&self.view, &shared.view).err())
    }
}

#[track_caller]
fn load(global: &View, shared: &View, barrier: &Mbarrier, blocks: Option<Val<u16>>) {
    let _call = trace::enter();
    let (multicast, cache) = (blocks.map(|mask| mask.node().id()), global.cache);
    for (global, shared) in boxes(global, shared, false) {
        emit(CopyOp::BulkLoad { shared, global, barrier: barrier.address(), multicast, cache });
    }
}

#[track_caller]
fn store(shared: &View, global: &View, add: bool) {
    let (_call, cache) = (trace::enter(), global.cache);
    boxes(global, shared, true)
        .into_iter()
        .for_each(|(global, shared)| emit(CopyOp::BulkStore { global, shared, add, cache }));
}

fn is_aligned(elements: Index, ty: DType, bytes: u64) -> bool {
    (u128::from(elements.divisor()) * u128::from(ty.bits())).is_multiple_of(8 * u128::from(bytes))
}

/// Why TMA cannot reach a view of global memory.
fn obstacle(view: &View, stores: bool) -> Option<&'static str> {
    let (global, aligned) = (view.as_global()?, |index| is_aligned(index, view.ty, GLOBAL_ALIGN_BYTES));
    let Some(unit) = view.unit_axis() else { return Some("no mode is contiguous") };
    let rows_are_aligned = global.strides.iter().enumerate().all(|(axis, &stride)| axis == unit || aligned(stride));
    // Coordinates below zero read as zeros, which is padding only before the tensor's own first element.
    let pads_plainly = view.paddings().iter().all(|padding| {
        let count = Index::from(padding.count);
        padding.first == count && (padding.axis != unit || aligned(count))
    });
    let obstacles = [
        (global.gathers.iter().any(Option::is_some), "it is gathered through indices"),
        (stores && view.is_padded(), "it is padded"),
        (!pads_plainly, "its padding does not start where the tensor does, at a multiple of 16 bytes"),
        (global.strides.len() > MAX_RANK, "it has more than 5 modes"),
        (!view.ty.bits().is_power_of_two(), "its elements straddle bytes"),
        (
            u64::from(global.align_bytes) < GLOBAL_ALIGN_BYTES || !rows_are_aligned,
            "its rows are not aligned to 16 bytes",
        ),
        (!aligned(view.origin[unit]), "the tile is not known to start at a multiple of 16 bytes"),
        (!view.limit.iter().all(|limit| limit.val().node().is_from_host()), "only the device knows where it ends"),
        (stores && !aligned(view.limit[unit]), "its rows do not end at multiples of 16 bytes, where a store stops"),
    ];
    obstacles.into_iter().find_map(|(blocks, why)| blocks.then_some(why))
}

/// `extent` elements that are `stride` apart in shared memory and `step` apart along a global axis.
#[derive(Clone, Copy)]
struct Piece {
    extent: i64,
    stride: i64,
    axis: usize,
    step: i64,
}

/// The modes of both views, cut at the ends of each other's leaves, in the order of shared memory.
fn pieces(global: &View, shared: &View) -> Option<Vec<Piece>> {
    let offsets = shared.constant_layout();
    let (offsets, positions) = (offsets.leaves(), global.layout.leaves());
    let mut offsets = offsets.iter().map(|leaf| (leaf.extent, leaf.stride)).filter(|&(extent, _)| extent > 1);
    let (mut pieces, mut left, mut stride) = (Vec::new(), 1, 0);
    for leaf in positions {
        let mut rest = leaf.extent.known()?;
        let mut step = leaf.stride.value().known()?;
        while rest > 1 {
            if left == 1 {
                (left, stride) = offsets.next()?;
            }
            let extent = rest.min(left);
            (rest % extent == 0 && left % extent == 0 && step > 0).then_some(())?;
            pieces.push(Piece { extent, stride, axis: leaf.stride.axis()?, step });
            (rest, left, stride, step) = (rest / extent, left / extent, stride * extent, step * extent);
        }
    }
    pieces.sort_by_key(|piece| piece.stride);
    Some(pieces)
}

/// Takes from `pieces` the largest box that is dense in shared memory, as `(axis, extent)` from the innermost on.
fn take_box(pieces: &mut [Piece], unit: usize, max_inner: i64) -> Vec<(usize, i64)> {
    let (mut sides, mut size) = (vec![(unit, 1)], 1);
    for piece in pieces {
        if piece.step == 1 && sides.iter().all(|&(axis, _)| axis != piece.axis) {
            sides.push((piece.axis, 1));
        }
        let max = if sides.len() == 1 { max_inner } else { MAX_BOX_EXTENT };
        let Some((_, side)) =
            sides.last_mut().filter(|side| **side == (piece.axis, piece.step) && piece.stride == size)
        else {
            break;
        };
        let taken = (1..=max / *side).rev().find(|part| piece.extent % part == 0).unwrap_or(1);
        (*side, size) = (*side * taken, size * taken);
        *piece = Piece { extent: piece.extent / taken, stride: size, step: *side, ..*piece };
        if piece.extent > 1 {
            break;
        }
    }
    sides
}

/// One box, as `(axis, extent)` from the innermost on; the pieces along which it repeats; and the swizzle's bytes.
type Boxes = (Vec<(usize, i64)>, Vec<Piece>, i64);

fn cut_into_boxes(global: &View, shared: &View) -> Result<Boxes, &'static str> {
    let (ty, unit) = (global.ty, global.unit_axis().unwrap_or(0));
    let element_bytes = i64::from(ty.bits() / 8);
    let mode = shared.swizzle().mode(ty).ok_or("the hardware does not have that swizzle")?;
    let swizzle_bytes = if mode == SwizzleMode::None { 0 } else { mode.row_bytes() as i64 };
    let mut pieces = pieces(global, shared).ok_or("their layouts do not divide each other")?;
    let max_inner = if swizzle_bytes == 0 { MAX_BOX_EXTENT } else { swizzle_bytes / element_bytes };
    let mut sides = take_box(&mut pieces, unit, max_inner);
    pieces.retain(|piece| piece.extent > 1);
    let inner_bytes = sides[0].1 * element_bytes;
    if inner_bytes % GLOBAL_ALIGN_BYTES as i64 != 0 || inner_bytes < swizzle_bytes {
        return Err("they must be contiguous along one mode, in rows of a multiple of 16 bytes that fill the swizzle");
    }
    let starts = pieces.iter().map(|piece| Index::Constant(piece.stride)).chain([shared.origin[0]]);
    let is_local = matches!(*shared.root, Root::Shared(root) if root.block_rank.is_none());
    let base_is_aligned =
        matches!(*shared.root, Root::Shared(root) if u64::from(root.offset_bytes) % SHARED_ALIGN_BYTES == 0);
    if !is_local || !base_is_aligned || !starts.into_iter().all(|start| is_aligned(start, ty, SHARED_ALIGN_BYTES)) {
        return Err("each box must start at a multiple of 128 bytes of this block's shared memory");
    }
    let others: Vec<_> = (0..global.origin.len()).filter(|axis| sides.iter().all(|side| side.0 != *axis)).collect();
    sides.extend(others.into_iter().map(|axis| (axis, 1)));
    Ok((sides, pieces, swizzle_bytes))
}

/// How far padding has moved the positions along an axis.
fn padding_of(view: &View, axis: usize) -> usize {
    view.paddings().iter().filter(|padding| padding.axis == axis).map(|padding| padding.count).sum()
}

#[track_caller]
fn boxes(global: &View, shared: &View, stores: bool) -> Vec<(BulkGlobal, Address)> {
    require_feature(Feature::Tma, "TMA");
    global.require_same_shape(shared);
    let refuse = |why: &str| -> ! {
        let error =
            Error::new(format!("TMA cannot copy between {} and {}: {why}", global.describe(), shared.describe()));
        trace::fail(
            error.with_help("a group's `copy` takes any views, and `can_tma_load` and `can_tma_store` tell in advance"),
        )
    };
    if let Some(why) = obstacle(global, stores) {
        refuse(why);
    }
    if global.ty.bits() < 8 {
        return boxes(&global.recast(DType::U8), &shared.recast(DType::U8), stores);
    }
    let unit = global.unit_axis().unwrap_or(0);
    let (sides, pieces, swizzle_bytes) = cut_into_boxes(global, shared).unwrap_or_else(|why| refuse(why));
    let map = tensor_map(global, &sides, swizzle_bytes as u32, stores);

    let mut origins: Vec<(Position, Index)> = vec![(global.origin.clone(), shared.origin[0])];
    for piece in &pieces {
        let moved = |n: i64, (position, offset): &(Position, Index)| {
            let mut position = position.clone();
            position[piece.axis] = position[piece.axis] + Index::Constant(n * piece.step);
            (position, *offset + Index::Constant(n * piece.stride))
        };
        origins = (0..piece.extent).flat_map(|n| origins.iter().map(move |origin| moved(n, origin))).collect();
    }
    let valid = Val::<bool>::from_node(trace::simplified_here(global.valid.node()));
    let instruction = |(position, offset): (Position, Index)| {
        let coordinate = |&(axis, _): &(usize, i64)| {
            let is_known_inside =
                Val::from_node(trace::simplified_here(position[axis].val().lt(global.limit[axis].val()).node()));
            let fits = is_known_inside.as_constant() == Some(true) || position[axis].range().1 <= i32::MAX.into();
            let at = if fits { position[axis].val() } else { position[axis].val().min(FAR_COORDINATE) };
            let at = if axis == unit { valid.select(at, FAR_COORDINATE + padding_of(global, axis)) } else { at };
            (at.cast::<i32>() - padding_of(global, axis) as i32).node()
        };
        let coordinates = ids(&sides.iter().map(coordinate).collect::<Vec<_>>());
        (BulkGlobal::Tensor { map, coordinates }, unswizzled_address(shared, offset))
    };
    origins.into_iter().map(instruction).collect()
}

/// The address that a copy engine is given, which applies the swizzle itself.
#[track_caller]
pub(super) fn unswizzled_address(view: &View, offset: Index) -> Address {
    let mut root = (*view.root).clone();
    if let Root::Shared(shared) = &mut root {
        shared.swizzle = Default::default();
    }
    let origin = [offset].into_iter().collect();
    View { root: root.into(), origin, layout: Tree::Tuple(Vec::new()), ..view.clone() }.unmasked_address()
}

#[track_caller]
fn tensor_map(view: &View, sides: &[(usize, i64)], swizzle_bytes: u32, is_stored_to: bool) -> TensorMapId {
    let global = or_fail(view.as_global().ok_or("TMA needs global memory"));
    let id = |index: Index| index.val().node().id();
    let bytes = Index::Constant(i64::from(view.ty.bits() / 8));
    let map = TensorMap {
        buffer: global.buffer,
        ty: view.ty,
        offset_bytes: id(Index::ZERO),
        extents: sides
            .iter()
            .map(|&(axis, _)| id(view.limit[axis] + Index::Constant(-(padding_of(view, axis) as i64))))
            .collect(),
        stride_bytes: sides[1..].iter().map(|&(axis, _)| id(global.strides[axis] * bytes)).collect(),
        box_extents: sides.iter().map(|&(_, extent)| extent as u32).collect(),
        swizzle_bytes,
        is_stored_to,
    };
    let known = trace::with(|builder| builder.kernel.tensor_maps.len());
    let id = trace::tensor_map(map);
    for limit in view.limit.iter().filter(|_| id.index() == known) {
        crate::lang::require(limit.val().le(FAR_COORDINATE), "a mode is too long for TMA's 32-bit coordinates");
    }
    id
}
