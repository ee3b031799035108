//! Persistent kernels: as many blocks as the device holds, each working through many tiles.
//!
//! Each scheduler is an order of the numbers that a [`PersistentGrid`] deals out.
//! [`TileScheduler`] deals out the tiles of one matrix, [`WorkScheduler`] those of a batch of products, and
//! [`GroupScheduler`] those of groups of rows whose sizes only the device knows. All walk down a band of about
//! `band_rows` rows of tiles before they move across, so that the clusters running together share operands in L2.

mod grid;
mod groups;
mod order;
mod partial_sums;
mod stream_k;
mod work;

pub use grid::PersistentGrid;
pub(crate) use grid::checked_count;
pub use groups::{GroupScheduler, GroupTile};
pub(crate) use order::{Bands, MAX_TILES};
pub use partial_sums::PartialSums;
pub use stream_k::{Split, for_each_split};
use warploom_codegen::lang::{DeviceIterator, Val};
use warploom_macros::device;
pub use work::{Work, WorkScheduler};

use crate::Cluster;

/// Deals the tiles of a matrix out to the clusters in turn. A `for` over it gives this block's `(row, column)`s.
pub struct TileScheduler {
    bands: Bands,
    grid: PersistentGrid,
}

#[device]
impl TileScheduler {
    /// Declares the grid for `(rows, columns)` tiles, walking down bands of `band_rows`. Where the cluster's shape does
    /// not divide them, some tiles lie past the edge, and are masked.
    pub fn new(cluster: &Cluster, tiles: (Val<usize>, Val<usize>), band_rows: usize) -> Self {
        let bands = Bands::new(cluster, tiles, band_rows);
        TileScheduler { grid: PersistentGrid::new(bands.count()), bands }
    }

    /// How many tiles a `for` would give this block.
    pub fn waves(&self) -> Val<usize> {
        self.grid.count().saturating_sub(self.grid.peek()).div_ceil(self.grid.clusters().max(1))
    }

    /// The tile of one of those waves.
    pub fn tile_of_wave(&self, wave: Val<usize>) -> (Val<usize>, Val<usize>) {
        self.bands.locate((self.grid.peek() + wave * self.grid.clusters()).min(self.grid.count().saturating_sub(1)))
    }
}

#[device]
impl DeviceIterator for TileScheduler {
    type Item = (Val<usize>, Val<usize>);

    fn next(&self) -> (Val<bool>, Self::Item) {
        let (exists, tile) = self.grid.next();
        (exists, self.bands.locate(tile))
    }

    fn for_each(&self, body: impl Fn(Self::Item)) {
        self.grid.for_each(|tile| body(self.bands.locate(tile)));
    }
}
