//! The untyped core of every kernel tensor.
//!
//! A view does not map coordinates to offsets, but to positions along the axes of the tensor that it was cut from.
//! Tile `(2, 1)` of 64 by 64 in a global matrix is the layout `(64,64):(1@0,1@1)` at origin `(128, 64)`. Masks compare
//! positions with each axis's limit, TMA takes them as they are, and an address is their product with the strides.
//! Shared memory, tensor memory and registers have one axis, the offset, and no limit.

mod access;
mod address;
mod cut;
mod index;
mod padding;
mod realign;
mod registers;
mod retype;
mod substitute;
mod vector;

use std::rc::Rc;

use smallvec::SmallVec;
use warploom_layout::Swizzle;
use warploom_layout::generic::{self, Leaf, Mode, Scaled, Tree};

pub(crate) use access::{pack_words, unpack_words};
pub(crate) use cut::check_below;
pub use index::Index;
use padding::Padding;
pub(crate) use registers::{field_from_bits, field_to_bits, unsigned, word_type};

use super::Val;
use crate::Error;
use crate::ir::{BufferId, CacheHint, DType, SharedId};
use crate::trace::{self, Registers, or_fail};

pub(crate) type ViewLayout = generic::Layout<Scaled<Index>>;

/// One index for each axis.
pub(crate) type Position = SmallVec<[Index; 4]>;

/// No thread's share of a tensor is larger, since each of its elements is traced.
const MAX_ELEMENTS_PER_THREAD: usize = 1 << 14;

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) root: Rc<Root>,
    pub(crate) ty: DType,
    pub(crate) layout: ViewLayout,
    pub(crate) origin: Position,
    /// For each axis of global memory, the first position that is masked.
    pub(crate) limit: Position,
    /// Where this is false, the whole view is masked.
    pub(crate) valid: Val<bool>,
    pub(crate) cache: CacheHint,
    pub(crate) vectors: Vectors,
}

/// Which vectors a view's loads and stores move.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vectors {
    /// Those that are proven to be aligned and masked as one.
    Proven,
    /// Wider ones too, where a test passes as the kernel runs.
    Tested,
    /// Wider ones, for which the user has promised that the test would pass.
    Promised,
}

#[derive(Clone)]
pub(crate) enum Root {
    Global(Global),
    Shared(SharedRoot),
    Registers { array: Registers, word: DType },
    Tmem { base: Val<u32> },
}

#[derive(Clone)]
pub(crate) struct Global {
    pub(crate) buffer: BufferId,
    pub(crate) strides: Position,
    /// For each axis, the indices that its positions go through.
    pub(crate) gathers: Vec<Option<Gather>>,
    pub(crate) paddings: Vec<Padding>,
    /// Of the buffer's address.
    pub(crate) align_bytes: u32,
    /// Whether offsets need 64 bits.
    pub(crate) wide: bool,
}

/// Position `p` stands for position `origin + indices[p]`, which must be below `limit`.
#[derive(Clone)]
pub(crate) struct Gather {
    pub(crate) indices: View,
    pub(crate) origin: Index,
    pub(crate) limit: Index,
}

#[derive(Clone, Copy)]
pub(crate) struct SharedRoot {
    pub(crate) id: SharedId,
    pub(crate) swizzle: Swizzle,
    /// From the start of the block's shared memory.
    pub(crate) offset_bytes: u32,
    /// Another block of the cluster, whose memory this is.
    pub(crate) block_rank: Option<Val<usize>>,
}

impl View {
    /// A view of shared memory or registers.
    pub(crate) fn linear(root: Root, ty: DType, layout: &generic::Layout<i64>, origin: i64) -> Self {
        let layout = along_axis(&layout.lift(), 0);
        View::new(root, ty, layout, [Index::Constant(origin)].into_iter().collect(), Position::new())
    }

    /// New registers with nothing written in them, the leftmost mode fastest.
    #[track_caller]
    pub(crate) fn in_registers(ty: DType, shape: &Tree<i64>) -> Self {
        let layout = or_fail(generic::Layout::col_major(shape));
        let (word, count) = word_type(ty, or_fail(layout.size()) as usize);
        let array = trace::declare(None, word, count.try_into().unwrap_or(u32::MAX));
        let view = View::linear(Root::Registers { array, word }, ty, &layout, 0);
        view.len();
        view
    }

    /// [`View::in_registers`] of one mode, in registers that were declared empty.
    pub(crate) fn in_declared(registers: Registers, ty: DType, len: usize) -> Self {
        let (word, count) = word_type(ty, len);
        let layout = or_fail(generic::Layout::col_major(&Tree::Leaf(len as i64)));
        View::linear(Root::Registers { array: registers.resized(word, count as u32), word }, ty, &layout, 0)
    }

    /// The whole of a global buffer.
    pub(crate) fn global(root: Global, ty: DType, extents: Position) -> Self {
        let layout = ViewLayout::identity(&Tree::flat(extents.iter().copied()));
        View::new(Root::Global(root), ty, layout, extents.iter().map(|_| Index::ZERO).collect(), extents)
    }

    fn new(root: Root, ty: DType, layout: ViewLayout, origin: Position, limit: Position) -> Self {
        let (root, valid) = (Rc::new(root), true.into());
        View { root, ty, layout, origin, limit, valid, cache: CacheHint::Normal, vectors: Vectors::Proven }
    }

    #[track_caller]
    pub(crate) fn mode(&self, mode: usize) -> &ViewLayout {
        or_fail(self.layout.mode(mode))
    }

    #[track_caller]
    pub(crate) fn dim(&self, mode: usize) -> Index {
        size_of(self.mode(mode))
    }

    /// The extent of each mode, all of which must be constants.
    #[track_caller]
    pub(crate) fn shape(&self) -> Vec<usize> {
        let extents: Option<_> = self.layout.modes().iter().map(|mode| size_of(mode).to_usize()).collect();
        let Some(extents) = extents else {
            let cause = format!("the shape {} is not known until the kernel runs", self.layout.shape());
            trace::fail(
                Error::new(cause)
                    .with_help("cut a tile of constant shape from it with `tile`, which takes an extent for each mode"),
            );
        };
        extents
    }

    /// The number of elements, which one thread is about to handle one by one.
    #[track_caller]
    pub(crate) fn len(&self) -> usize {
        let len = self.shape().into_iter().fold(1, usize::saturating_mul);
        if len > MAX_ELEMENTS_PER_THREAD {
            let cause = format!("one thread would handle {len} elements, and the limit is {MAX_ELEMENTS_PER_THREAD}");
            trace::fail(Error::new(cause).with_help("share the tensor among threads, or loop over its tiles"));
        }
        len
    }

    /// Each element's distance from the origin, leftmost mode fastest.
    #[track_caller]
    pub(crate) fn steps(&self) -> Vec<Position> {
        let mut steps = Vec::with_capacity(self.len());
        steps.push(self.no_step());
        for Mode { extent, stride } in self.layout.leaves() {
            let (inner, extent) = (steps.len(), extent.value().to_usize().unwrap_or(0));
            for n in inner..inner * extent {
                let mut step = steps[n - inner].clone();
                stride.axis().into_iter().for_each(|axis| step[axis] = step[axis] + *stride.value());
                steps.push(step);
            }
            steps.truncate(inner * extent);
        }
        steps
    }

    pub(crate) fn no_step(&self) -> Position {
        self.origin.iter().map(|_| Index::ZERO).collect()
    }

    /// The layout of offsets in shared memory or registers, before any swizzle.
    #[track_caller]
    pub(crate) fn constant_layout(&self) -> generic::Layout<i64> {
        let Some(layout) = self.layout.along_axis(0).to_constant() else {
            trace::fail(Error::new(format!("the layout {} is not known until the kernel runs", self.layout)));
        };
        layout
    }

    pub(crate) fn as_global(&self) -> Option<&Global> {
        match &*self.root {
            Root::Global(global) => Some(global),
            _ => None,
        }
    }

    pub(crate) fn swizzle(&self) -> Swizzle {
        match &*self.root {
            Root::Shared(shared) => shared.swizzle,
            _ => Swizzle::IDENTITY,
        }
    }

    /// The axis along which positions are neighbours in memory.
    pub(crate) fn unit_axis(&self) -> Option<usize> {
        let Some(global) = self.as_global() else { return Some(0) };
        (0..global.strides.len()).find(|&axis| global.strides[axis].is(1) && global.gathers[axis].is_none())
    }

    /// Fails unless the two views have modes of the same extents.
    #[track_caller]
    pub(crate) fn require_same_shape(&self, other: &View) {
        let (mine, theirs) = (self.shape(), other.shape());
        if mine != theirs {
            trace::fail(Error::new(format!("the shapes {mine:?} and {theirs:?} differ")));
        }
    }
}

#[track_caller]
pub(crate) fn size_of(layout: &ViewLayout) -> Index {
    *or_fail(layout.size()).value()
}

fn along_axis(layout: &generic::Layout<Index>, axis: usize) -> ViewLayout {
    layout
        .map_leaves(|mode| Mode { extent: Scaled::Plain(mode.extent), stride: Scaled::Step { axis, by: mode.stride } })
}
