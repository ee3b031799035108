//! The order in which clusters walk over the tiles of a matrix.

use warploom_codegen::lang::Val;
use warploom_macros::device;

use crate::Cluster;

pub(super) const MAX_TILES: usize = i32::MAX as usize;

/// How a scheduler numbers tiles. Clusters walk down a band of rows before they move across, so that those running
/// together share operands in L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileOrder {
    band_rows: usize,
    is_side_by_side: bool,
}

impl TileOrder {
    /// Bands of about `band_rows` rows of tiles. A cluster's blocks take tiles of one column, so they can share B.
    pub fn new(band_rows: usize) -> Self {
        TileOrder { band_rows, is_side_by_side: false }
    }

    /// Whether a cluster's blocks take tiles of one row instead, so that they can share A.
    pub fn side_by_side(self, is_side_by_side: bool) -> Self {
        TileOrder { is_side_by_side, ..self }
    }
}

/// A matrix of tiles as large as a cluster's, numbered band by band.
pub(super) struct Bands {
    /// The blocks of a cluster along each mode.
    blocks: (usize, usize),
    rank: Val<usize>,
    rows: Val<usize>,
    columns: Val<usize>,
    band_rows: usize,
}

#[device]
impl Bands {
    pub(super) fn new(cluster: &Cluster, (rows, columns): (Val<usize>, Val<usize>), order: TileOrder) -> Self {
        let down = if order.is_side_by_side { 1 } else { cluster.size() };
        let blocks = (down, cluster.size() / down);
        let rows = rows.div_ceil(blocks.0).min(MAX_TILES + 1);
        let columns = columns.div_ceil(blocks.1).min(MAX_TILES + 1);
        let band_rows = order.band_rows.div_ceil(down).clamp(1, MAX_TILES);
        Bands { blocks, rank: cluster.rank(), rows, columns, band_rows }
    }

    pub(super) fn count(&self) -> Val<usize> {
        self.rows * self.columns
    }

    /// This block's `(row, column)` in the cluster's tile of that number, which is below the count.
    pub(super) fn locate(&self, tile: Val<usize>) -> (Val<usize>, Val<usize>) {
        let band_tiles = (self.columns * self.band_rows).min(MAX_TILES).max(1);
        let (first_row, in_band) = (tile / band_tiles * self.band_rows, tile % band_tiles);
        let height = (self.rows - first_row.min(self.rows)).min(self.band_rows).max(1);
        let (row, column) = (first_row + in_band % height, in_band / height);
        // SAFETY: the callers pass a tile below the count, and bands number those without gaps.
        let (row, column) = unsafe { (row.assume_below(self.rows), column.assume_below(self.columns)) };
        let (down, across) = self.blocks;
        (row * down + self.rank % down, column * across + self.rank / down)
    }
}
