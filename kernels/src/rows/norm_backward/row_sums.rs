//! The sums along each row that its gradient needs.
//!
//! Most rows are summed as they are. Others are first moved to a frame: scaled by a power of two, so that their squares
//! neither overflow nor vanish, and measured from a base near their mean, so that what they have in common cancels exactly.

use warploom::Tensor;
use warploom::layout::Gmem;
use warploom::prelude::*;

use crate::modes::Tiling;
use crate::rows::moments::Measure;
use crate::rows::{Norm, RowTile};

/// The numbers that [`measure_long_rows`] stores for each row.
pub(super) const STORED: usize = 6;

/// A tile of rows in their frames, and columns with a number for each row.
pub(super) struct Measured<C> {
    pub(super) x: Tile<C>,
    pub(super) scale: Tile<C>,
    /// Of `x²`, `x`, `g * x` and `g`, where `g` is `dy * weight`.
    pub(super) sums: [Tile<C>; 4],
}

/// A tile of the inputs.
pub(super) struct Chunk<C> {
    pub(super) x: Tile<C>,
    pub(super) dy: Tile<C>,
    pub(super) weight: Tile<C>,
    /// How many columns the rows have, from the tile's first on.
    pub(super) columns_left: Val<usize>,
    pub(super) measure: Measure,
}

#[device]
impl<C: Real> Chunk<C> {
    fn column_of(&self, value: f32) -> Tile<C> {
        full((self.x.shape::<2>()[0], 1), C::from_f32(value))
    }

    /// Each row's greatest magnitude, and its part of the mean of rows in which an element counts for `share`.
    fn survey(&self, share: Val<C>) -> (Tile<C>, Tile<C>) {
        match self.measure.norm {
            Norm::Rms => (self.x.abs().max_along(1), self.column_of(0.0)),
            Norm::Layer => (&self.x.abs(), &(&self.x * share)).reduce(1, |a, b| (a.0.max(b.0), a.1 + b.1)),
        }
    }

    /// Zero past the end of a row.
    fn in_frame(&self, [scale, base]: &[Tile<C>; 2]) -> Tile<C> {
        match self.measure.norm {
            Norm::Rms => &self.x * scale,
            Norm::Layer => (self.x.columns() < self.columns_left).select(self.x.mul_add(scale, -base), C::default()),
        }
    }

    /// Each row's sums of `terms * x` and of `terms`. RMSNorm subtracts no means, so its second is zero.
    fn sums(&self, terms: &Tile<C>, x: &Tile<C>) -> (Tile<C>, Tile<C>) {
        match self.measure.norm {
            Norm::Rms => ((terms * x).sum_along(1), self.column_of(0.0)),
            Norm::Layer => (&(terms * x), terms).reduce(1, |a, b| (a.0 + b.0, a.1 + b.1)),
        }
    }

    /// For whole rows, in which an element counts for `share`.
    pub(super) fn measured(&self, share: Val<C>) -> Measured<C> {
        let (mut x, mut scale) = (self.x.clone(), self.column_of(1.0));
        let (mut squares, mut sum) = self.sums(&self.x, &self.x);
        // Under a mean no larger than the deviation, the variance loses one bit at most.
        let needs_frame = squares.zip(&sum, |squares, sum| {
            !(self.measure.is_plain(squares) & (sum * share * sum * C::from_f32(2.0) <= squares)) as u32
        });
        if needs_frame.max_all() > 0 {
            let (magnitude, mean) = self.survey(share);
            let frame = frame_for(&magnitude, &mean, self.measure);
            x = self.in_frame(&frame);
            scale = frame[0].clone();
            (squares, sum) = self.sums(&x, &x);
        }
        let (products, slopes) = self.sums(&(&self.dy * &self.weight), &x);
        Measured { x, scale, sums: [squares, sum, products, slopes] }
    }

    /// With what [`measure_long_rows`] has found for tile `number`.
    pub(super) fn measured_before(&self, stored: &In<C>, number: Val<usize>) -> Measured<C> {
        let [rows, _] = self.x.shape();
        let all: [_; STORED] = std::array::from_fn(|which| load(place(stored, number, which, rows)));
        let [scale, base, sums @ ..] = all;
        Measured { x: self.in_frame(&[scale.clone(), base]), scale, sums }
    }
}

/// The scales and the bases.
fn frame_for<C: Real>(magnitude: &Tile<C>, mean: &Tile<C>, measure: Measure) -> [Tile<C>; 2] {
    let scale = magnitude.map(|magnitude| measure.scale_for(magnitude));
    let base = mean * &scale;
    [scale, base]
}

/// Where number `which` of the rows of tile `number` is kept.
fn place<C, A>(stored: &Tensor<C, Gmem, A>, number: Val<usize>, which: usize, rows: usize) -> Tensor<C, Gmem, A> {
    stored.slice((number, which, ..)).tile(rows, 0).broadcast(1, 1)
}

/// Stores the frames and the sums of rows that no tile holds, as `(tiles, STORED, rows of a tile)`.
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
        let weight = load(weight.tile(tile.columns, chunk)).cast();
        Chunk { x, dy, weight, columns_left: len - chunk * tile.columns, measure }
    };
    let (chunks, zero) = (len.div_ceil(tile.columns), || zeros::<C>((tile.rows, 1)));

    let (mut magnitude, mut mean) = (zero(), zero());
    for chunk in 0..chunks {
        let (greatest, part) = read(chunk).survey((len as C).recip());
        magnitude = magnitude.max(greatest);
        mean += part;
    }
    let frame = frame_for(&magnitude, &mean, measure);
    let mut sums = [zero(), zero(), zero(), zero()];
    for chunk in 0..chunks {
        let inputs = read(chunk);
        let x = inputs.in_frame(&frame);
        let ((squares, sum), (products, slopes)) =
            (inputs.sums(&x, &x), inputs.sums(&(&inputs.dy * &inputs.weight), &x));
        let parts = [squares, sum, products, slopes];
        sums = std::array::from_fn(|which| &sums[which] + &parts[which]);
    }
    for (which, value) in frame.iter().chain(&sums).enumerate() {
        store(place(&stored, number, which, tile.rows), value);
    }
}
