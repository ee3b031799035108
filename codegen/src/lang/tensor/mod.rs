//! Tensors inside a kernel: views of global memory, shared memory or registers.
//!
//! Cutting a view costs nothing and moves no data. Indexing is checked; tiles are masked at the edges of what they
//! were cut from, so that loads give zero there and stores are skipped.

mod coordinate;
mod fragment;
mod global;
mod predicates;
mod shared;
mod sparse;
mod syntax;
pub mod untyped;
mod views;

use std::fmt;
use std::marker::PhantomData;

use warploom_layout::generic::Leaf;
use warploom_layout::{Element, Gmem, Layout, Rmem, Smem, SwizzledLayout, Tmem};

pub use coordinate::Coordinate;
pub(crate) use coordinate::{integer, integers};
pub use fragment::registers;
pub use global::{counter_scratch, scratch, zeroed_scratch};
pub use predicates::{Guard, Mask};
pub(crate) use shared::allocate_shared;
pub use shared::{smem, smem_scope};
pub use sparse::SparseTensor;

use super::view::{Index, View, size_of};
use super::{IntoVal, Val};
use crate::Error;
use crate::trace::{self, or_fail};

/// A view of elements of type `T` in the memory space `S`, with the rights `A`.
///
/// Kernels name it by its aliases: [`In`], [`Out`], [`InOut`], [`Shared`] and [`Fragment`]. A clone of a fragment
/// is a copy, and that of any other tensor is another view of the same memory. Its methods act for the calling thread alone; groups of threads have their own.
pub struct Tensor<T, S, A = ReadWrite> {
    pub(crate) view: View,
    #[allow(clippy::type_complexity, reason = "a function pointer has every auto trait")]
    kind: PhantomData<fn() -> (T, S, A)>,
}

/// A tensor argument that the kernel reads.
pub type In<T> = Tensor<T, Gmem, ReadOnly>;

/// A tensor argument that the kernel writes. What it does not write keeps its value.
pub type Out<T> = Tensor<T, Gmem, WriteOnly>;

/// A tensor argument that the kernel reads and writes.
pub type InOut<T> = Tensor<T, Gmem, ReadWrite>;

/// A tensor in the block's shared memory; [`smem`] makes one.
pub type Shared<T> = Tensor<T, Smem>;

/// A tensor in the calling thread's registers; [`registers`] and [`Tensor::load`] make one.
pub type Fragment<T> = Tensor<T, Rmem>;

/// A tensor in Blackwell's tensor memory, of lanes by columns. Only instructions read and write it.
pub type TmemTensor<T> = Tensor<T, Tmem, Opaque>;

/// The rights of a [`TmemTensor`].
#[derive(Debug)]
pub enum Opaque {}

/// The rights of an [`In`].
#[derive(Debug)]
pub enum ReadOnly {}

/// The rights of an [`Out`].
#[derive(Debug)]
pub enum WriteOnly {}

/// The rights of every other tensor.
#[derive(Debug)]
pub enum ReadWrite {}

mod sealed {
    pub trait Rights: 'static {
        const WRITES: bool;
    }
}

impl sealed::Rights for ReadOnly {
    const WRITES: bool = false;
}

impl sealed::Rights for WriteOnly {
    const WRITES: bool = true;
}

impl sealed::Rights for ReadWrite {
    const WRITES: bool = true;
}

/// The rights that allow reading.
#[diagnostic::on_unimplemented(message = "an `Out` tensor cannot be read", label = "make this argument an `InOut`")]
pub trait Readable: sealed::Rights {}

/// The rights that allow writing.
#[diagnostic::on_unimplemented(
    message = "an `In` tensor cannot be written",
    label = "make this argument an `Out` or an `InOut`"
)]
pub trait Writable: sealed::Rights {}

impl Readable for ReadOnly {}
impl Readable for ReadWrite {}
impl Writable for WriteOnly {}
impl Writable for ReadWrite {}

impl<T, S, A> Tensor<T, S, A> {
    pub(crate) fn new(view: View) -> Self {
        Tensor { view, kind: PhantomData }
    }

    /// The number of modes.
    pub fn rank(&self) -> usize {
        self.view.layout.rank()
    }

    /// The extent of a mode. A tile at a ragged edge has its full extent.
    #[track_caller]
    pub fn dim(&self, mode: usize) -> Val<usize> {
        self.view.dim(mode).val()
    }

    /// The number of elements.
    #[track_caller]
    pub fn size(&self) -> Val<usize> {
        size_of(&self.view.layout).val()
    }

    /// The extents, as in `let [rows, cols] = tile.shape()`. It is an error unless they are `RANK` constants.
    #[track_caller]
    pub fn shape<const RANK: usize>(&self) -> [usize; RANK] {
        let Ok(shape) = self.view.shape().try_into() else {
            let (name, rank) = (self.view.describe(), self.rank());
            trace::fail(Error::new(format!("{name} has {rank} modes where {RANK} are expected")));
        };
        shape
    }

    /// The extents of any number of modes. It is an error unless they are constants.
    #[track_caller]
    pub fn extents(&self) -> Vec<usize> {
        self.view.shape()
    }

    /// The mode along which elements are neighbours in memory, if there is one.
    pub fn contiguous_mode(&self) -> Option<usize> {
        let unit = self.view.unit_axis()?;
        let modes = self.view.layout.modes().iter().enumerate();
        let starts = modes.filter_map(|(number, mode)| {
            let leaves = mode.leaves();
            let first = leaves.iter().find(|leaf| !leaf.extent.is(1)).or(leaves.first())?;
            (first.stride.axis() == Some(unit) && first.stride.value().is(1)).then(|| (first.extent.is(1), number))
        });
        starts.min().map(|(_, number)| number)
    }

    /// How many neighbours along `mode` one instruction can move, by the layout and by what is known of alignment.
    #[track_caller]
    pub fn vector_len(&self, mode: usize) -> usize {
        if self.contiguous_mode() != Some(mode) {
            return 1;
        }
        self.view.vector_len(self.view.mode(mode))
    }

    /// [`Tensor::vector_len`] for `cp.async`, which can stop at an edge inside a vector.
    #[doc(hidden)]
    #[track_caller]
    pub fn async_vector_len(&self, mode: usize) -> usize {
        let view = self.view.with_endless_lines();
        if self.contiguous_mode() == Some(mode) { view.vector_len(view.mode(mode)) } else { 1 }
    }

    /// Whether the element at `coord` exists: it is within the shape and not past a ragged edge.
    #[track_caller]
    pub fn contains(&self, coord: impl Coordinate) -> Val<bool> {
        let coord = coordinate::indices(coord);
        let element = self.view.tile(&vec![Some(1.into()); coord.len()], &coord);
        element.is_inside(&element.no_step())
    }

    /// Whether no element of a view of constant shape is masked, and a view with no edges for where that holds.
    #[doc(hidden)]
    #[track_caller]
    pub fn without_edges(&self) -> Option<(Val<bool>, Self)> {
        self.view
            .as_global()
            .filter(|global| global.paddings.is_empty() && global.gathers.iter().all(Option::is_none))?;
        let limit = self.view.limit.iter().map(|_| Index::Constant(1 << 62)).collect();
        let is_whole = self.contains(self.extents().iter().map(|extent| extent - 1).collect::<Vec<_>>());
        Some((is_whole, Tensor::new(View { limit, valid: true.into(), ..self.view.clone() })))
    }

    #[track_caller]
    pub(crate) fn element(&self, coord: impl Coordinate) -> View {
        let element = self.view.slice(&coord.into_coord());
        if !element.layout.leaves().is_empty() {
            trace::fail(Error::new("this coordinate names more than one element").with_help("use `slice` for a view"));
        }
        element
    }
}

impl<T: Element, S, A: Readable> Tensor<T, S, A> {
    /// The element at `coord`, which a kernel's body writes `tensor[coord]`. A single index runs over all modes,
    /// the leftmost fastest. Out of range, it is zero and the launch fails.
    #[track_caller]
    pub fn get(&self, coord: impl Coordinate) -> Val<T> {
        let _call = trace::enter();
        Val::from_node(self.element(coord).load(Val::from(T::default()).node())[0])
    }

    /// All elements, in new registers, loaded in vectors as wide as the layout allows. Masked ones are zero.
    #[track_caller]
    pub fn load(&self) -> Fragment<T> {
        self.load_or(T::default())
    }

    /// [`Tensor::load`], with `fill` for the masked elements.
    #[track_caller]
    pub fn load_or(&self, fill: impl IntoVal<Element = T>) -> Fragment<T> {
        let _call = trace::enter();
        Fragment::like(&self.view, &self.view.load(fill.into_val().node()))
    }
}

impl<T: Element, S, A: Writable> Tensor<T, S, A> {
    /// Writes the element at `coord`, as `tensor[coord] = value` does. Out of range, the launch fails.
    #[track_caller]
    pub fn set(&self, coord: impl Coordinate, value: impl IntoVal<Element = T>) {
        let _call = trace::enter();
        self.element(coord).store(&[value.into_val().node()]);
    }

    /// Writes `values`, of the same shape, to the elements that are not masked.
    #[track_caller]
    pub fn store(&self, values: &Fragment<T>) {
        let _call = trace::enter();
        self.view.require_same_shape(&values.view);
        self.view.store(&values.nodes());
    }

    /// Writes `value` to every element that is not masked.
    #[track_caller]
    pub fn fill(&self, value: impl IntoVal<Element = T>) {
        let _call = trace::enter();
        self.view.store(&vec![value.into_val().node(); self.view.len()]);
    }
}

impl<T> Shared<T> {
    /// The layout of offsets from the view's first element, and the swizzle of the memory that it lies in.
    #[track_caller]
    pub fn layout(&self) -> SwizzledLayout {
        or_fail(Layout::try_from(self.view.constant_layout())).swizzled(self.view.swizzle())
    }
}

impl<T, S, A> Clone for Tensor<T, S, A> {
    #[track_caller]
    fn clone(&self) -> Self {
        Tensor::new(self.view.duplicate())
    }
}

impl<T: Element, S: warploom_layout::Space, A> fmt::Debug for Tensor<T, S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] {}", S::NAME, T::DTYPE, self.view.layout)
    }
}
