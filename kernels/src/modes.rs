//! Tensors of any rank and strides. The host merges what modes it can, and a kernel numbers the tiles of those left.
//!
//! A contiguous `(2, 3, 64)` has six rows in one mode. With its first two modes swapped it still has, unless another
//! tensor of the call has them the other way round.

use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{Error, Result, Tensor, View, ViewMut};

const MAX_RANK: usize = 8;

/// Refuses the first of `others` whose shape is not that of `model`.
pub(crate) fn require_one_shape(model: (&str, &[usize]), others: &[(&str, &[usize])]) -> Result<()> {
    others.iter().find(|other| other.1 != model.1).map_or(Ok(()), |other| {
        let ((first, wanted), (second, found)) = (model, other);
        Err(Error::argument(format!("`{first}` and `{second}` must have one shape, not {wanted:?} and {found:?}")))
    })
}

/// The leading modes of a shape, and the length of its rows.
pub(crate) fn rows_of(shape: &[usize]) -> Result<(&[usize], usize)> {
    let (&len, leading) = shape.split_last().ok_or_else(|| Error::argument("a tensor with no modes has no rows"))?;
    Ok((leading, len))
}

/// The leading modes of some tensors, in the order of the first one's memory. Those that follow each other in every
/// tensor are merged, and at least one is left. It has arrays, since a warm launch does not allocate.
pub(crate) struct MergedModes {
    given: usize,
    order: [usize; MAX_RANK],
    rank: usize,
    extents: [usize; MAX_RANK],
}

impl MergedModes {
    /// For tensors with these `strides`, whose shapes start with `leading`.
    pub(crate) fn new(leading: &[usize], strides: &[&[usize]]) -> Self {
        let (given, mut order) = (leading.len(), std::array::from_fn(|mode| mode));
        order[..given].sort_unstable_by_key(|&mode| (leading[mode] == 1, std::cmp::Reverse(strides[0][mode]), mode));
        let long = &order[..leading.iter().filter(|&&extent| extent != 1).count()];
        let follows = |&outer: &usize, &inner: &usize| {
            strides.iter().all(|strides| strides[inner].checked_mul(leading[inner]) == Some(strides[outer]))
        };
        let (mut rank, mut extents) = (0, [1; MAX_RANK]);
        for run in long.chunk_by(follows) {
            extents[rank] = run.iter().fold(1, |extent, &mode| leading[mode].saturating_mul(extent));
            rank += 1;
        }
        MergedModes { given, order, rank: rank.max(1), extents }
    }

    pub(crate) fn extents(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    /// The merged modes, and then the others of `shape`.
    fn shape_for(&self, shape: &[usize]) -> ([usize; MAX_RANK], usize) {
        let (mut extents, others) = (self.extents, &shape[self.given..]);
        extents[self.rank..][..others.len()].copy_from_slice(others);
        (extents, self.rank + others.len())
    }

    pub(crate) fn view<'a, T: Element>(&self, x: &'a DeviceTensor<T>) -> Result<View<'a, T>> {
        let (extents, rank) = self.shape_for(x.shape());
        x.permuted(&self.order[..x.rank()])?.reshape(&extents[..rank])
    }

    pub(crate) fn view_mut<'a, T: Element>(&self, x: &'a mut DeviceTensor<T>) -> Result<ViewMut<'a, T>> {
        let ((extents, rank), order) = (self.shape_for(x.shape()), &self.order[..x.rank()]);
        x.view_mut().permuted(order)?.reshape(&extents[..rank])
    }
}

/// The tiles of a tensor's leading modes, numbered with the last mode fastest. A tile spans the last few of those
/// modes, and has one coordinate in each of the others.
pub(crate) struct Tiling {
    counts: Vec<Val<usize>>,
    shape: Vec<usize>,
    spanned: usize,
}

impl Tiling {
    /// Tiles of `shape`, in the first `modes` of `x`.
    pub(crate) fn new<T, A>(x: &Tensor<T, Gmem, A>, modes: usize, shape: &[usize]) -> Self {
        let (spanned, shape) = (shape.len(), [&vec![1; modes.saturating_sub(shape.len())], shape].concat());
        let counts = shape.iter().enumerate().map(|(mode, &extent)| x.dim(mode).div_ceil(extent)).collect();
        Tiling { counts, shape, spanned }
    }

    /// Tiles of whole rows: vectors if `shape` is empty, and otherwise matrices of that many.
    pub(crate) fn of_rows<T, A>(x: &Tensor<T, Gmem, A>, shape: &[usize]) -> Self {
        require(x.rank() >= 2, "this kernel takes tensors of two modes or more");
        Tiling::new(x, x.rank() - 1, shape)
    }

    pub(crate) fn count(&self) -> Val<usize> {
        self.counts.iter().copied().reduce(|all, count| all * count).unwrap_or(1.into())
    }

    /// Tile `number` of any tensor with those leading modes. One past the last is masked.
    pub(crate) fn tile<T, A>(&self, x: &Tensor<T, Gmem, A>, number: Val<usize>) -> Tensor<T, Gmem, A> {
        let mut coord = vec![number; self.counts.len()];
        for (mode, count) in self.counts.iter().enumerate().skip(1).rev() {
            (coord[mode - 1], coord[mode]) = (coord[mode] / (*count).max(1), coord[mode] % (*count).max(1));
        }
        let (tile, single) = (x.tile(self.shape.clone(), coord), self.shape.len() - self.spanned);
        if single == 0 { tile } else { tile.slice(Vec::from_iter((0..x.rank()).map(|at| (at < single).then_some(0)))) }
    }
}

/// Refuses a launch unless the two have the same first `modes`.
pub(crate) fn require_same_modes<T, U, A, B>(x: &Tensor<T, Gmem, A>, y: &Tensor<U, Gmem, B>, modes: usize) {
    let same = (0..modes).map(|mode| x.dim(mode).eq(y.dim(mode))).reduce(|all, one| all & one);
    require(same.unwrap_or(true.into()), "the inputs and the outputs must have one shape");
}

/// Refuses a launch unless the two have one shape.
pub(crate) fn require_same_shape<T, U, A, B>(x: &Tensor<T, Gmem, A>, y: &Tensor<U, Gmem, B>) {
    require(x.rank() == y.rank(), "the inputs and the outputs must have one shape");
    require_same_modes(x, y, x.rank());
}
