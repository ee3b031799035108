//! The methods that make one view from another.

use warploom_layout::generic::{self, Leaf, Mode, Scaled, Tree};
use warploom_layout::{Element, Gmem, Layout};

use super::coordinate::{indices, integer, integers};
use super::{Coordinate, Readable, Tensor};
use crate::Error;
use crate::ir::CacheHint;
use crate::lang::view::{Index, Vectors, View, ViewLayout, size_of};
use crate::lang::{Integer, Val};
use crate::trace::{self, or_fail};

impl<T, S, A> Tensor<T, S, A> {
    fn with_layout(&self, layout: ViewLayout) -> Self {
        Tensor::new(View { layout, ..self.view.clone() })
    }

    /// The modes that `coord` keeps with `..`, at the indices that it gives for the others: `x.slice((row, ..))`.
    /// An index out of range masks the whole view and fails the launch.
    #[track_caller]
    pub fn slice(&self, coord: impl Coordinate) -> Self {
        let _call = trace::enter();
        Tensor::new(self.view.slice(&coord.into_coord()))
    }

    /// The tile at `coord`, when the leading modes are cut into tiles of `shape`. What lies past an edge is masked.
    ///
    /// `..` in the shape leaves a mode whole. `..` in the coordinate adds a last mode that runs over the tiles, so
    /// that `a.tile((128, 64), (i, ..))` has the shape `(128, 64, k_tiles)`.
    #[track_caller]
    pub fn tile(&self, shape: impl Coordinate, coord: impl Coordinate) -> Self {
        let _call = trace::enter();
        Tensor::new(self.view.tile(&indices(shape), &indices(coord)))
    }

    /// The `len` elements of a mode from `start` on, which may both be device values. In global memory what the mode
    /// lacks at its end is masked; elsewhere it fails the launch. For a start below zero, see [`Tensor::padded`].
    #[track_caller]
    pub fn narrow(&self, mode: usize, start: impl Coordinate, len: impl Coordinate) -> Self {
        let _call = trace::enter();
        Tensor::new(self.view.narrow(mode, integer(start), Some(integer(len))))
    }

    /// A mode without its first `count` elements. Unlike [`Tensor::narrow`] it adds no edge, so TMA can still copy it.
    #[track_caller]
    pub fn skip(&self, mode: usize, count: impl Coordinate) -> Self {
        let _call = trace::enter();
        Tensor::new(self.view.narrow(mode, integer(count), None))
    }

    /// The view with its first two modes swapped. Matrices lead in a kernel, whereas the host's `transposed` swaps the
    /// last two.
    #[track_caller]
    pub fn transposed(&self) -> Self {
        self.permuted(&[1, 0].into_iter().chain(2..self.rank()).collect::<Vec<_>>())
    }

    /// The view whose mode `i` is this one's mode `order[i]`.
    #[track_caller]
    pub fn permuted(&self, order: &[usize]) -> Self {
        let rank = self.rank();
        if order.len() != rank || !(0..rank).all(|mode| order.contains(&mode)) {
            trace::fail(Error::new(format!("{order:?} is no order of the {rank} modes of {}", self.view.describe())));
        }
        self.with_layout(Tree::Tuple(order.iter().map(|&mode| self.view.layout.modes()[mode].clone()).collect()))
    }

    /// The same elements in another shape, both counted with the leftmost mode fastest, as in CuTe. The host's
    /// `reshape` counts row by row.
    #[track_caller]
    pub fn reshape(&self, shape: impl Coordinate) -> Self {
        let _call = trace::enter();
        let inner = or_fail(generic::Layout::col_major(&integers(shape)));
        let (new, old) = (or_fail(inner.size()), size_of(&self.view.layout));
        if new.val().eq(old.val()).as_constant() == Some(false) {
            let (from, to) = (self.view.layout.shape(), inner.shape());
            trace::fail(Error::new(format!("the shapes {from} and {to} differ in size")));
        }
        Tensor::new(self.view.compose(&inner))
    }

    /// The view whose first `count` modes are one, as CuTe's `group_modes` makes it. Its index counts the leftmost of them
    /// fastest, whatever their strides: the slots of pages are then the rows of a matrix.
    #[track_caller]
    pub fn grouped(&self, count: usize) -> Self {
        let modes = self.view.layout.modes();
        let Some((first, rest)) = modes.split_at_checked(count).filter(|_| count > 0) else {
            trace::fail(Error::new(format!(
                "{count} of the {} modes of {} cannot be one",
                modes.len(),
                self.view.describe()
            )))
        };
        self.with_layout(Tree::Tuple([&[Tree::Tuple(first.to_vec())], rest].concat()))
    }

    /// The view with a new mode of `extent` at position `mode`, along which every element repeats.
    #[track_caller]
    pub fn broadcast(&self, mode: usize, extent: impl Coordinate) -> Self {
        let mut modes = self.view.layout.modes().to_vec();
        if mode > modes.len() {
            trace::fail(Error::new(format!("a tensor of {} modes has no place {mode} for another", modes.len())));
        }
        modes.insert(mode, Tree::Leaf(Mode { extent: Scaled::Plain(integer(extent)), stride: Leaf::constant(0) }));
        self.with_layout(Tree::Tuple(modes))
    }

    /// CuTe's composition: element `c` of the result is this view's element number `layout(c)`.
    #[track_caller]
    pub fn compose(&self, layout: &Layout) -> Self {
        let _call = trace::enter();
        Tensor::new(self.view.compose(&or_fail(layout.as_generic()).lift::<Index>()))
    }

    /// One thread's elements, where `thread_values` maps `(thread, value)` to an element's number in this view.
    /// The result has the modes of the values.
    #[track_caller]
    pub fn partition(&self, thread_values: &Layout, thread: impl Coordinate) -> Self {
        let _call = trace::enter();
        let mine = self.compose(thread_values).slice((thread, ..));
        mine.with_layout(mine.view.mode(0).clone())
    }

    /// The same memory as elements of another type. Where the width differs, so does the contiguous mode's extent.
    #[track_caller]
    pub fn recast<U: Element>(&self) -> Tensor<U, S, A> {
        let _call = trace::enter();
        Tensor::new(self.view.recast(U::DTYPE))
    }
}

impl<T, A> Tensor<T, Gmem, A> {
    /// The view whose element `i` along `mode` is this one's element `indices[i]`. Loading from it gathers, and
    /// storing to it scatters. An index out of range is masked and fails the launch.
    #[track_caller]
    pub fn gather<I: Integer, IS, IA: Readable>(&self, mode: usize, indices: &Tensor<I, IS, IA>) -> Self {
        let _call = trace::enter();
        if indices.rank() != 1 {
            trace::fail(Error::new(format!("the indices have {} modes, and must have one", indices.rank())));
        }
        Tensor::new(self.view.gather(mode, &indices.view))
    }

    /// The view with masked elements round this one: for each leading mode, its plain count at both ends.
    ///
    /// Element `(i, j)` of `x.padded((1, 2))` is `x[(i - 1, j - 2)]`, or reads as zero where there is none. For a tile
    /// with a halo, [`narrow`](Tensor::narrow) it.
    #[track_caller]
    pub fn padded(&self, counts: impl Coordinate) -> Self {
        let _call = trace::enter();
        let mut view = self.view.clone();
        for (mode, count) in indices(counts).into_iter().enumerate() {
            view = view.padded(mode, count.unwrap_or(Index::ZERO));
        }
        Tensor::new(view)
    }

    /// The view whose accesses carry a hint for the caches.
    pub fn with_cache(&self, cache: CacheHint) -> Self {
        Tensor::new(View { cache, ..self.view.clone() })
    }

    /// The view whose loads and stores test alignment and edges as the kernel runs, where those cannot be proven, and move
    /// vectors if they pass. It suits rows of odd length, once [`Tensor::distance_to_alignment`] elements are skipped.
    pub fn with_alignment_tests(&self) -> Self {
        Tensor::new(View { vectors: Vectors::Tested, ..self.view.clone() })
    }

    /// [`Tensor::with_alignment_tests`] with the promise that they pass, which spares the tests and the code for failing them.
    ///
    /// # Safety
    ///
    /// Each vector that is moved must be aligned to its size, and lie wholly inside the view or wholly outside it. The emulator tests the alignment.
    pub unsafe fn assume_whole_vectors(&self) -> Self {
        Tensor::new(View { vectors: Vectors::Promised, ..self.view.clone() })
    }

    /// How many elements lie between the view's first and the next address that is a multiple of 16 bytes.
    #[track_caller]
    pub fn distance_to_alignment(&self) -> Val<usize> {
        let _call = trace::enter();
        self.view.distance_to_alignment()
    }
}
