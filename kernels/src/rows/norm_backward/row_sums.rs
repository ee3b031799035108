//! The sums along each row that its gradient needs.
//!
//! As in the forward pass, the elements are scaled by a power of two so that their squares neither overflow nor vanish,
//! and measured from a base near their mean so that what they have in common cancels exactly.

use warploom::Tensor;
use warploom::layout::Gmem;
use warploom::prelude::*;

use crate::modes::Tiling;
use crate::rows::moments::Measure;
use crate::rows::{Norm, RowTile};

/// Each is a column, with an element for each row. `d` is `x * scale - base`, and `g` is `dy * weight`.
pub(super) struct RowSums<C> {
    pub(super) scale: Tile<C>,
    pub(super) base: Tile<C>,
    /// Of `d²`, `g * d`, `d` and `g`. RMSNorm has no base, and needs only the first two.
    pub(super) sums: [Tile<C>; 4],
}

/// A tile of the inputs.
pub(super) struct Chunk<C> {
    pub(super) x: Tile<C>,
    pub(super) dy: Tile<C>,
    pub(super) weight: Tile<C>,
    /// Which of its columns the rows have.
    pub(super) exists: Tile<bool>,
}

#[device]
impl<C: Real> Chunk<C> {
    fn zero_for_each_row(&self) -> Tile<C> {
        zeros((self.x.shape::<2>()[0], 1))
    }

    /// Each row's greatest magnitude, and its part of the mean of rows in which an element counts for `share`.
    fn survey(&self, share: Val<C>, norm: Norm) -> (Tile<C>, Tile<C>) {
        match norm {
            Norm::Rms => (self.x.abs().max_along(1), self.zero_for_each_row()),
            Norm::Layer => (&self.x.abs(), &(&self.x * share)).reduce(1, |a, b| (a.0.max(b.0), a.1 + b.1)),
        }
    }

    /// `d`, which is zero past the end of a row.
    pub(super) fn distances(&self, scale: &Tile<C>, base: &Tile<C>, norm: Norm) -> Tile<C> {
        match norm {
            Norm::Rms => &self.x * scale,
            Norm::Layer => self.exists.select(self.x.mul_add(scale, -base), C::default()),
        }
    }

    fn sums(&self, scale: &Tile<C>, base: &Tile<C>, norm: Norm) -> [Tile<C>; 4] {
        let (d, g) = (self.distances(scale, base, norm), &self.dy * &self.weight);
        let (squares, products) = (&d * &d, &g * &d);
        if norm == Norm::Rms {
            let (squares, products) = (&squares, &products).reduce(1, |a, b| (a.0 + b.0, a.1 + b.1));
            return [squares, products, self.zero_for_each_row(), self.zero_for_each_row()];
        }
        (&squares, &products, &d, &g).reduce(1, |a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2, a.3 + b.3)).into()
    }
}

fn scale_and_base<C: Real>(magnitude: &Tile<C>, mean: &Tile<C>, measure: Measure) -> (Tile<C>, Tile<C>) {
    let scale = magnitude.map(|magnitude| measure.scale_for(magnitude));
    let base = mean * &scale;
    (scale, base)
}

/// Where sum `which` of the rows of tile `number` is kept.
fn place<C, A>(stored: &Tensor<C, Gmem, A>, number: Val<usize>, which: usize, rows: usize) -> Tensor<C, Gmem, A> {
    stored.slice((number, which, ..)).tile(rows, 0).broadcast(1, 1)
}

impl<C: Real> RowSums<C> {
    /// The numbers that are stored for each row.
    pub(super) const COUNT: usize = 6;

    /// Of rows that `chunk` holds whole, in which an element counts for `share`.
    pub(super) fn of(chunk: &Chunk<C>, share: Val<C>, measure: Measure) -> Self {
        let (magnitude, mean) = chunk.survey(share, measure.norm);
        let (scale, base) = scale_and_base(&magnitude, &mean, measure);
        RowSums { sums: chunk.sums(&scale, &base, measure.norm), scale, base }
    }

    /// What [`measure_long_rows`] has found for tile `number`.
    pub(super) fn load(stored: &In<C>, number: Val<usize>, rows: usize) -> Self {
        let [scale, base, sums @ ..] = [0, 1, 2, 3, 4, 5].map(|which| load(place(stored, number, which, rows)));
        RowSums { scale, base, sums }
    }
}

/// Stores the [`RowSums`] of rows that no tile holds, as `(tiles, 6, rows of a tile)`.
#[kernel(tiles)]
pub(super) fn measure_long_rows<T: Real, C: Real>(
    x: In<T>,
    dy: In<T>,
    weight: In<T>,
    stored: Out<C>,
    measure: Measure,
    tile: RowTile,
) {
    let (tiling, len) = (Tiling::of_rows(&x, &[tile.rows]), weight.dim(0));
    tile.declare(len);
    let number = grid(tiling.count());
    let read = |chunk: Val<usize>| {
        let [x, dy] = [&x, &dy].map(|x| load(tile.chunk(&tiling.tile(x, number), chunk)).cast::<C>());
        let exists = arange(tile.columns) + chunk * tile.columns < len;
        Chunk { x, dy, weight: load(weight.tile(tile.columns, chunk)).cast(), exists }
    };
    let (chunks, zero) = (len.div_ceil(tile.columns), || zeros::<C>((tile.rows, 1)));

    let (mut magnitude, mut mean) = (zero(), zero());
    for chunk in 0..chunks {
        let (greatest, part) = read(chunk).survey((len as C).recip(), measure.norm);
        magnitude = magnitude.max(greatest);
        mean += part;
    }
    let (scale, base) = scale_and_base(&magnitude, &mean, measure);
    let (mut squares, mut products, mut distances, mut slopes) = (zero(), zero(), zero(), zero());
    for chunk in 0..chunks {
        let parts = read(chunk).sums(&scale, &base, measure.norm);
        squares += &parts[0];
        products += &parts[1];
        distances += &parts[2];
        slopes += &parts[3];
    }
    for (which, value) in [&scale, &base, &squares, &products, &distances, &slopes].into_iter().enumerate() {
        store(place(&stored, number, which, tile.rows), value);
    }
}
