//! How the two passes of pruning share a matrix among their blocks.
//!
//! Each row is cut into spans of up to 256 columns. Once their counts are summed into starts, every span can be written
//! on its own, so a matrix of any shape fills the device.

use warploom::prelude::*;

pub(super) const THREADS: usize = 256;
pub(super) const MAX_SPAN: usize = 256;
const VECTOR_BYTES: usize = 16;
/// What each thread loads: one for each bit of a byte.
pub(super) const VECTORS: usize = 8;
/// The tiles of a column-major matrix that run together, one above the other. More would make the reads longer, and
/// scatter the writes over more rows.
const BAND: usize = 8;

/// The columns in each span of a matrix this wide.
pub(super) fn span_of(columns: usize) -> usize {
    columns.min(MAX_SPAN).next_power_of_two()
}

/// A block's share of the matrix: `spans` spans of `span` columns, in each of `rows` rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) rows: usize,
    pub(super) span: usize,
    pub(super) spans: usize,
    band: usize,
}

impl Tiling {
    /// Tiles as long along the contiguous mode as the matrix allows.
    pub(super) fn of<T: Element>(x: &DeviceTensor<T>) -> Self {
        let [height, width] = [0, 1].map(|mode| x.shape().get(mode).copied().unwrap_or(1));
        let span = span_of(width);
        let units = THREADS * VECTORS * VECTOR_BYTES / size_of::<T>().max(2) / span;
        let spans_across = width.div_ceil(span).max(1);
        let is_column_major = matches!(x.strides(), [down, across] if down < across) && spans_across > 1;
        let spans = match is_column_major {
            true => units / height.min(units).next_power_of_two(),
            // A power of two that divides the row, or nearly, leaves few threads past its end.
            false => (0..=units.ilog2())
                .map(|power| 1 << power)
                .rfind(|&spans| spans_across.next_multiple_of(spans) <= spans_across + spans_across / 8)
                .unwrap_or(1),
        };
        let rows = units / spans;
        Tiling { rows, span, spans, band: if is_column_major && height >= 4 * BAND * rows { BAND } else { 1 } }
    }

    /// For a pass that writes about as much as it reads.
    pub(super) fn without_bands(self) -> Self {
        Tiling { band: 1, ..self }
    }

    /// The tiles down and across a matrix of `shape`.
    pub(super) fn counts(self, (rows, columns): (usize, usize)) -> [usize; 2] {
        [rows.div_ceil(self.rows), columns.div_ceil(self.span * self.spans)]
    }
}

#[device]
impl Tiling {
    /// Declares the grid, and returns the coordinate of this block's tile, which may lie past the last row.
    pub(super) fn grid<T>(self, x: &In<T>, is_reversed: bool) -> (Val<usize>, Val<usize>) {
        let (bands, across) = (x.dim(0).div_ceil(self.rows * self.band), x.dim(1).div_ceil(self.span * self.spans));
        let (in_band, j, band) = grid((self.band, across, bands));
        let turned = |n: Val<usize>, count: Val<usize>| if is_reversed { (count - 1 - n).min(count) } else { n };
        (turned(band, bands) * self.band + in_band, turned(j, across))
    }

    /// The tile at `at`, of shape `(rows, span, spans)`.
    pub(super) fn tile<T>(self, x: &In<T>, at: (Val<usize>, Val<usize>)) -> In<T> {
        x.tile((self.rows, self.span * self.spans), at).reshape((self.rows, self.span, self.spans))
    }
}
