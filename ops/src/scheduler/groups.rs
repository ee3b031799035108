//! Dealing out the tiles of groups of rows whose sizes only the device knows, such as the tokens of each expert.

use warploom_codegen::lang::{Fragment, In, Val, require, rolled};
use warploom_macros::device;

use super::PersistentGrid;
use super::order::{Bands, MAX_TILES};
use crate::Cluster;

/// So many counts are loaded at once. The tensor cores stand idle while a block looks for its next tile.
const BATCH: usize = 8;
/// The sum of a batch of smaller counts fits in 32 bits.
const HUGE_COUNT: u32 = (1 << 31) / BATCH as u32;

/// Cuts each group's rows into tiles, and deals all of them out to the clusters in turn.
pub struct GroupScheduler {
    cluster: Cluster,
    counts: In<u32>,
    shape: (Val<usize>, Val<usize>),
    tile: (usize, usize),
    band_rows: usize,
    grid: PersistentGrid,
}

/// A tile of one group.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct GroupTile {
    /// Which group.
    pub group: Val<usize>,
    /// The tile's first row, counted in rows of the whole matrix.
    pub first_row: Val<usize>,
    /// The row after the group's last. The tile may reach past it, or in a cluster even start there.
    pub end_row: Val<usize>,
    /// The tile's column, counted in tiles.
    pub column: Val<usize>,
}

/// The totals of some consecutive groups.
#[derive(Clone, Copy)]
struct Groups {
    count: Val<u32>,
    rows: Val<u32>,
    tile_rows: Val<u32>,
}

impl Groups {
    /// The first of `counts`, for as long as they have no more than so many rows and rows of tiles in all. It has no branch.
    fn within(counts: &Fragment<u32>, tile_height: u32, (most_rows, most_tile_rows): (Val<u32>, Val<u32>)) -> Self {
        let none = Groups { count: 0.into(), rows: 0.into(), tile_rows: 0.into() };
        let (mut all, mut fitting, most_rows) = (none, none, most_rows.min(HUGE_COUNT - 1));
        for rows in (0..BATCH).map(|at| counts.get(at).min(HUGE_COUNT)) {
            let tile_rows = all.tile_rows + rows.div_ceil(tile_height);
            all = Groups { count: all.count + 1, rows: all.rows + rows, tile_rows };
            let fits = all.rows.le(most_rows) & all.tile_rows.le(most_tile_rows);
            fitting = Groups {
                count: fits.select(all.count, fitting.count),
                rows: fits.select(all.rows, fitting.rows),
                tile_rows: fits.select(all.tile_rows, fitting.tile_rows),
            };
        }
        fitting
    }
}

#[device]
impl GroupScheduler {
    /// Declares the grid for a matrix of `shape` whose rows are groups of `counts` rows, one after another. Counts that
    /// add up to more rows than there are fail the launch.
    pub fn new(
        cluster: &Cluster,
        counts: &In<u32>,
        shape: (Val<usize>, Val<usize>),
        tile: (usize, usize),
        band_rows: usize,
    ) -> Self {
        require(counts.rank() == 1, "the groups' counts must be a vector");
        require(shape.0 <= MAX_TILES, "there are more than 2³¹ − 1 rows");
        let shape = (shape.0.min(MAX_TILES), shape.1);
        // Each group can end in a ragged tile.
        let most_rows = shape.0 / tile.0 + counts.dim(0).min(shape.0) * cluster.size();
        let grid = PersistentGrid::new(Bands::new(cluster, (most_rows, shape.1.div_ceil(tile.1)), band_rows).count());
        GroupScheduler { cluster: cluster.clone(), counts: counts.clone(), shape, tile, band_rows, grid }
    }

    /// Runs `body` on each of this block's tiles.
    pub fn for_each(&self, body: impl Fn(GroupTile)) {
        let (rows, columns) = (self.shape.0 as u32, self.shape.1.div_ceil(self.tile.1));
        let mut next_tile = self.grid.peek() as u32;
        let mut start = 0u32;
        let mut group = 0usize;
        let cluster_rows = (self.tile.0 * self.cluster.shape()[0]) as u32;
        let bands_of = |count: Val<u32>| {
            Bands::new(&self.cluster, ((count as usize).div_ceil(self.tile.0), columns), self.band_rows)
        };
        let tiles_across = bands_of(cluster_rows.into()).count() as u32;
        // A counted loop needs no way out for a thread that has failed.
        for _ in rolled(0..u32::MAX) {
            if group >= self.counts.dim(0) {
                break;
            }
            let batch = self.counts.skip(0, group).tile(BATCH, 0).load();
            let passed = Groups::within(&batch, cluster_rows, (rows - start, next_tile / tiles_across.max(1)));
            (group, start) = (group + passed.count as usize, start + passed.rows);
            next_tile -= passed.tile_rows * tiles_across;
            if passed.count == BATCH as u32 {
                continue;
            }
            let count = self.counts[group];
            assert!(count <= rows - start, "the groups' counts add up to more rows than there are");
            let count = count.min(rows - start);
            let bands = bands_of(count);
            let tiles = bands.count() as u32;
            while next_tile < tiles {
                let (row, column) = bands.locate(next_tile as usize);
                let first_row = (start as usize + row * self.tile.0).min(self.shape.0);
                body(GroupTile { group, first_row, end_row: (start + count) as usize, column });
                next_tile += self.grid.clusters() as u32;
            }
            next_tile -= tiles;
            start += count;
            group += 1;
        }
    }
}
