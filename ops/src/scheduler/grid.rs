//! The grid under every persistent kernel.

use warploom_codegen::lang::{DeviceIterator, Val, Var, grid, require, resident_clusters};
use warploom_macros::device;

use super::order::MAX_TILES;

/// As many clusters as the device holds, which take numbered pieces of work in turn. A `for` over it gives this
/// cluster's numbers.
pub struct PersistentGrid {
    count: Val<usize>,
    clusters: Val<usize>,
    next: Var<u32>,
}

#[device]
pub(crate) fn checked_count(tiles: Val<usize>) -> Val<usize> {
    require(tiles <= MAX_TILES, "there are more than 2³¹ − 1 tiles");
    tiles.min(MAX_TILES)
}

#[device]
impl PersistentGrid {
    /// Declares the grid for `count` pieces, at most 2³¹ − 1.
    pub fn new(count: Val<usize>) -> Self {
        let count = checked_count(count);
        let clusters = count.min(resident_clusters());
        let next_tile = Var::new(grid(clusters) as u32);
        PersistentGrid { count, clusters, next: next_tile }
    }

    /// The pieces.
    pub fn count(&self) -> Val<usize> {
        self.count
    }

    /// The clusters, or blocks, that share them.
    pub fn clusters(&self) -> Val<usize> {
        self.clusters
    }

    /// The number of this cluster's next piece, which at first is its own.
    pub fn peek(&self) -> Val<usize> {
        self.next.get() as usize
    }
}

#[device]
impl DeviceIterator for PersistentGrid {
    type Item = Val<usize>;

    fn next(&self) -> (Val<bool>, Val<usize>) {
        let number = self.peek();
        let exists = number < self.count;
        self.next.set(exists.select(number + self.clusters, number) as u32);
        (exists, exists.select(number, 0usize))
    }

    /// Leaves the grid where it is, so that each role's loop sees the same numbers.
    fn for_each(&self, body: impl Fn(Val<usize>)) {
        for work in (self.peek()..self.count).step_by(self.clusters.max(1)) {
            body(work);
        }
    }
}
