//! Dealing out tiles of queries whose work grows along the sequence, with no atomics.
//!
//! The heads are cut into sections, which keeps the keys in use within L2. A section is walked through all its heads
//! at once, from the last tile to the first, and the one before it the other way. The work of a tile therefore rises
//! and falls steadily with its number, and dealing the waves out forwards and backwards in turn cancels that slope.

use warploom::group::PersistentGrid;
use warploom::prelude::*;

pub(super) const MAX_TILES: usize = i32::MAX as usize;
/// The least that a section holds. With fewer waves, the slope changes too often to cancel.
const SECTION_WAVES: usize = 2;

/// A tile of the queries of one head.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) batch: Val<usize>,
    pub(super) head: Val<usize>,
    pub(super) tile: Val<usize>,
}

/// Which block takes which [`Work`].
pub(super) struct Schedule {
    heads_in_batch: Val<usize>,
    /// Of all sequences.
    heads: Val<usize>,
    /// Of one head.
    tiles: Val<usize>,
    section_heads: Val<usize>,
    grid: PersistentGrid,
}

#[device]
impl Schedule {
    /// Declares a persistent grid for `[batch, heads, tiles]` works.
    pub(super) fn new(sizes: [Val<usize>; 3], is_causal: bool) -> Self {
        let [batch, heads_in_batch, tiles] = sizes.map(|size| size.min(MAX_TILES + 1));
        let heads = (batch * heads_in_batch).min(MAX_TILES + 1);
        let (grid, tiles) = (PersistentGrid::new(heads * tiles), tiles.max(1));
        let section_heads = if is_causal { (SECTION_WAVES * grid.clusters()).div_ceil(tiles).max(1) } else { 1usize };
        Schedule { heads_in_batch: heads_in_batch.max(1), heads, tiles, section_heads, grid }
    }

    /// Runs `body` on each of this block's works.
    pub(super) fn for_each(&self, body: impl Fn(Work)) {
        let (count, blocks, own) = (self.grid.count(), self.grid.clusters(), self.grid.peek());
        for wave in 0..count.div_ceil(blocks.max(1)) {
            let number = (wave * blocks + (wave % 2 == 0).select(own, blocks.saturating_sub(own + 1))).min(MAX_TILES);
            if number < count {
                body(self.locate(number));
            }
        }
    }

    fn locate(&self, number: Val<usize>) -> Work {
        let (section, head, step) = in_sections(number, [self.heads, self.tiles], self.section_heads);
        // The last section falls, so that the kernel ends on its lightest tiles.
        let falls = (self.heads.div_ceil(self.section_heads) + section) % 2 == 1;
        let tile = falls.select(self.tiles.saturating_sub(step + 1), step);
        Work { batch: head / self.heads_in_batch, head: head % self.heads_in_batch, tile }
    }
}

/// The section, the head and the tile of a work, when each section is walked through all its heads at once.
#[device]
pub(super) fn in_sections(
    number: Val<usize>,
    [heads, tiles]: [Val<usize>; 2],
    section_heads: Val<usize>,
) -> (Val<usize>, Val<usize>, Val<usize>) {
    let section_tiles = (section_heads * tiles).min(MAX_TILES);
    let (section, inside) = (number / section_tiles, number % section_tiles);
    let first_head = (section * section_heads).min(MAX_TILES);
    let heads = heads.saturating_sub(first_head).min(section_heads).max(1);
    (section, (first_head + inside % heads).min(MAX_TILES), inside / heads)
}
