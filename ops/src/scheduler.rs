//! Persistent kernels: as many blocks as the device holds, each working through many tiles.

use warploom_codegen::lang::{DeviceIterator, Val, Var, grid, require, resident_clusters};
use warploom_macros::device;

use crate::Cluster;

const MAX_TILES: usize = i32::MAX as usize;

/// Deals the tiles of a matrix out to the clusters in turn. A `for` over it gives this block's `(row, column)`s.
///
/// The blocks of a cluster take tiles of one column, so that they can share an operand. Clusters walk down a band of
/// rows before they move across, so that those running together share operands in L2.
pub struct TileScheduler {
    cluster: Cluster,
    /// Of tiles as tall as a cluster's.
    rows: Val<usize>,
    columns: Val<usize>,
    band_rows: usize,
    count: Val<usize>,
    clusters: Val<usize>,
    next: Var<u32>,
}

#[device]
impl TileScheduler {
    /// Declares the grid for `(rows, columns)` tiles, in bands of about `band_rows` rows. Where the cluster's size does
    /// not divide the rows, some tiles lie past the edge, and are masked.
    pub fn new(cluster: &Cluster, (rows, columns): (Val<usize>, Val<usize>), band_rows: usize) -> Self {
        let rows = rows.div_ceil(cluster.size()).min(MAX_TILES + 1);
        let columns = columns.min(MAX_TILES + 1);
        require(rows * columns <= MAX_TILES, "there are more than 2³¹ − 1 tiles");
        let count = (rows * columns).min(MAX_TILES);
        let clusters = count.min(resident_clusters());
        let next_tile = Var::new(grid(clusters) as u32);
        let band_rows = band_rows.div_ceil(cluster.size()).clamp(1, MAX_TILES);
        TileScheduler { cluster: cluster.clone(), rows, columns, band_rows, count, clusters, next: next_tile }
    }

    fn locate(&self, tile: Val<usize>) -> (Val<usize>, Val<usize>) {
        let band_tiles = (self.columns * self.band_rows).min(MAX_TILES).max(1);
        let (first_row, in_band) = (tile / band_tiles * self.band_rows, tile % band_tiles);
        let height = (self.rows - first_row.min(self.rows)).min(self.band_rows).max(1);
        let (row, column) = (first_row + in_band % height, in_band / height);
        // SAFETY: the callers pass a tile below `count`, and bands number those without gaps.
        let (row, column) = unsafe { (row.assume_below(self.rows), column.assume_below(self.columns)) };
        (row * self.cluster.size() + self.cluster.rank(), column)
    }
}

#[device]
impl DeviceIterator for TileScheduler {
    type Item = (Val<usize>, Val<usize>);

    fn next(&self) -> (Val<bool>, Self::Item) {
        let tile = self.next.get() as usize;
        let exists = tile < self.count;
        self.next.set(exists.select(tile + self.clusters, tile) as u32);
        (exists, self.locate(exists.select(tile, 0usize)))
    }

    /// Leaves the scheduler where it is, so that each role's loop sees the same tiles.
    fn for_each(&self, body: impl Fn(Self::Item)) {
        for tile in (self.next.get() as usize..self.count).step_by(self.clusters.max(1)) {
            body(self.locate(tile));
        }
    }
}
