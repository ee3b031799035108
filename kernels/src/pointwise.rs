//! The tiles of a program that computes each element from those at the same coordinate.

use warploom::Tensor;
use warploom::layout::Gmem;
use warploom::prelude::*;

use crate::modes::{Tiling, require_same_shape};

const TILE_ELEMENTS: usize = 2048;

/// A tile over up to three of the last modes, since two may be as short as a head and the number of heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointwiseTile {
    extents: [usize; 3],
    rank: usize,
}

impl PointwiseTile {
    /// For tensors of `shape`. The first mode of the tile takes what the others leave, whatever the tensors have of it.
    pub fn for_shape(shape: &[usize]) -> Self {
        let (rank, mut extents, mut left) = (shape.len().clamp(1, 3), [1; 3], TILE_ELEMENTS);
        for (mode, &extent) in (1..rank).rev().zip(shape.iter().rev()) {
            extents[mode] = extent.min(left).next_power_of_two();
            left /= extents[mode];
        }
        extents[0] = left;
        PointwiseTile { extents, rank }
    }
}

/// One block's tile of tensors of one shape.
pub(crate) struct Place<'a, T, R> {
    model: &'a Tensor<T, Gmem, R>,
    tiling: Tiling,
    number: Val<usize>,
}

impl<'a, T, R> Place<'a, T, R> {
    /// Declares the grid.
    pub(crate) fn new(model: &'a Tensor<T, Gmem, R>, tile: PointwiseTile) -> Self {
        let tiling = Tiling::new(model, model.rank(), &tile.extents[..tile.rank]);
        Place { model, number: grid(tiling.count()), tiling }
    }

    /// Its modes are reversed, as a warp's lanes fill the first ones first.
    pub(crate) fn of<U, A>(&self, x: &Tensor<U, Gmem, A>) -> Tensor<U, Gmem, A> {
        require_same_shape(self.model, x);
        let tile = self.tiling.tile(x, self.number);
        tile.permuted(&Vec::from_iter((0..tile.rank()).rev()))
    }

    /// Which elements of the tile lie inside the tensors.
    pub(crate) fn exists(&self) -> Tile<bool> {
        let own = self.of(self.model);
        let shape = full(own.extents(), true);
        match own.rank() {
            1 => shape.map_indexed(|[i], _| own.contains(i)),
            2 => shape.map_indexed(|[i, j], _| own.contains((i, j))),
            _ => shape.map_indexed(|[i, j, k], _| own.contains((i, j, k))),
        }
    }
}
