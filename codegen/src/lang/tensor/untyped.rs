//! Tensors whose element type is a run-time `DType`. Group operations are written on these, so that they are compiled
//! once, and so that a tile program can keep them in a list. This is no API.

#![allow(missing_docs, reason = "no API: items are documented where their names do not say it all")]

use warploom_layout::generic::Leaf;
use warploom_layout::{Gmem, Layout, SwizzledLayout};

use super::{Coordinate, Fragment, Shared, Tensor};
use crate::ir::{BufferId, DType, Scalar, SharedId};
use crate::lang::Val;
use crate::lang::view::{Index, Root, SharedRoot, View, unsigned};
use crate::trace::{self, Node, Registers};

/// Stands for an element type, or a memory space, that only the view knows.
#[derive(Debug)]
pub enum Untyped {}

pub type AnyTensor = Tensor<Untyped, Untyped>;

#[doc(hidden)]
impl<T, S, A> Tensor<T, S, A> {
    pub fn dtype(&self) -> DType {
        self.view.ty
    }

    /// The same view under another Rust type, which the caller answers for.
    pub fn retyped<U, D, B>(&self) -> Tensor<U, D, B> {
        Tensor::new(self.view.clone())
    }

    /// [`Tensor::recast`] to any type.
    #[track_caller]
    pub fn recast_as(&self, ty: DType) -> Tensor<Untyped, S, A> {
        Tensor::new(self.view.recast(ty))
    }

    pub fn untyped(&self) -> AnyTensor {
        self.retyped()
    }

    pub fn in_own_shared(&self) -> Option<Shared<Untyped>> {
        matches!(*self.view.root, Root::Shared(SharedRoot { block_rank: None, .. })).then(|| self.retyped())
    }

    pub fn in_global(&self) -> Option<Tensor<Untyped, Gmem>> {
        self.view.as_global().map(|_| self.retyped())
    }

    /// Its own buffer, and then those of the indices that it gathers by. `None` stands for other memory.
    pub fn buffers(&self) -> Vec<Option<BufferId>> {
        self.view.buffers()
    }

    /// The tensor's name, for messages.
    pub fn describe(&self) -> String {
        self.view.describe()
    }

    #[track_caller]
    pub fn load_nodes(&self, fill: Node) -> Vec<Node> {
        self.view.load(fill)
    }

    /// The elements, with zero for those that are masked.
    #[track_caller]
    pub fn nodes(&self) -> Vec<Node> {
        self.view.load(trace::constant(self.view.ty, 0))
    }

    #[track_caller]
    pub fn store_nodes(&self, elements: &[Node]) {
        self.view.store(elements);
    }

    /// The view with each of its device values replaced.
    pub fn with_nodes(&self, replace: &mut dyn FnMut(Node) -> Node) -> Self {
        Tensor::new(self.view.with_nodes(replace))
    }

    /// Whether [`Tensor::compose`] gives a view.
    pub fn composes_with(&self, layout: &Layout) -> bool {
        let inner = layout.as_generic().map(|layout| layout.lift::<Index>());
        inner.is_ok_and(|inner| self.view.composes_with(&inner))
    }

    /// For a mode that is made of several, the extent of the first, if that is a constant.
    pub fn page_len(&self, mode: usize) -> Option<usize> {
        let leaves = self.view.mode(mode).leaves();
        leaves.first().filter(|_| leaves.len() > 1)?.extent.known().map(|extent| extent as usize)
    }

    /// Whether [`Tensor::tile`] can cut a mode into parts of `extent`, which divides it.
    pub fn divides_into(&self, mode: usize, extent: usize) -> bool {
        self.view.divides_into(mode, extent.into())
    }
}

#[doc(hidden)]
impl Fragment<Untyped> {
    #[track_caller]
    pub fn unwritten(ty: DType, len: usize) -> Self {
        Tensor::new(View::in_registers(ty, &warploom_layout::generic::Tree::Leaf(len as i64)))
    }

    /// Unwritten elements in registers that were declared before their number was known.
    #[track_caller]
    pub fn in_declared(registers: Registers, ty: DType, len: usize) -> Self {
        Tensor::new(View::in_declared(registers, ty, len))
    }

    #[track_caller]
    pub fn of_nodes(ty: DType, elements: &[Node]) -> Self {
        let fragment = Fragment::unwritten(ty, elements.len());
        fragment.view.store(elements);
        fragment
    }
}

/// [`smem`](super::smem) of any type.
#[track_caller]
pub fn untyped_smem(ty: DType, layout: SwizzledLayout) -> Shared<Untyped> {
    Tensor::new(super::allocate_shared(ty, layout, false))
}

/// Shared memory that the next call with the same `owner` uses again.
#[track_caller]
pub fn reused_smem(owner: [usize; 3], ty: DType, layout: SwizzledLayout) -> Shared<Untyped> {
    Tensor::new(super::shared::reuse_shared(owner, ty, layout))
}

/// An element of under a byte, or a `Bool`, as a byte. Others stay as they are.
#[track_caller]
pub fn to_byte(element: Node) -> Node {
    match element.ty() {
        DType::Bool => Val::<bool>::from_node(element).cast::<u8>().node(),
        ty if ty.bits() < 8 => crate::lang::view::field_to_bits(element).cast::<u8>().node(),
        _ => element,
    }
}

/// The reverse of [`to_byte`].
#[track_caller]
pub fn from_byte(ty: DType, element: Node) -> Node {
    match ty {
        DType::Bool => Val::<u8>::from_node(element).ne(0).node(),
        _ if ty.bits() < 8 => crate::lang::view::field_from_bits(ty, Val::<u8>::from_node(element).cast()),
        _ => element,
    }
}

/// A narrow element in the low bits of a `U32`. Others stay as they are.
#[track_caller]
pub fn to_word(element: Node) -> Node {
    let element = to_byte(element);
    match element.ty().bits() {
        bits @ ..32 => {
            trace::pure(Scalar::Cast, DType::U32, &[trace::pure(Scalar::Bitcast, unsigned(bits), &[element])])
        }
        _ => element,
    }
}

/// The reverse of [`to_word`].
#[track_caller]
pub fn from_word(ty: DType, word: Node) -> Node {
    match ty.bits() {
        bits @ (8 | 16) if ty != DType::Bool => {
            trace::pure(Scalar::Bitcast, ty, &[trace::pure(Scalar::Cast, unsigned(bits), &[word])])
        }
        ..32 => from_byte(ty, trace::pure(Scalar::Cast, DType::U8, &[word])),
        _ => word,
    }
}

/// A view that takes no memory, for asking what instructions could do with such a tensor.
#[track_caller]
pub fn stand_in_smem(ty: DType, layout: &SwizzledLayout) -> Shared<Untyped> {
    let root = SharedRoot { id: SharedId(u32::MAX), swizzle: layout.swizzle(), offset_bytes: 0, block_rank: None };
    Tensor::new(View::linear(Root::Shared(root), ty, trace::or_fail(layout.layout().as_generic()), layout.offset()))
}

/// The extents of a shape that must be plain.
#[track_caller]
pub fn plain_extents(shape: impl Coordinate) -> Vec<usize> {
    let extents: Option<_> = super::integers(shape).leaves().into_iter().map(|extent| extent.to_usize()).collect();
    trace::or_fail(extents.ok_or("the shape of a tile, and the coordinate of its part, must be plain numbers, which the kernel is specialised for"))
}
