//! The tiles that a tile of queries or of keys meets: those in its range, less any that a block mask hides.

use warploom::prelude::*;

use super::batch::Side;
use super::mask::BLOCK;
use super::scorer::Scorer;

pub(super) struct Steps {
    pub(super) first: Val<usize>,
    pub(super) end: Val<usize>,
    has_mask: bool,
    list: Option<List>,
}

/// The blocks that a mask leaves to this tile.
struct List {
    entries: In<u32>,
    /// If the sequence's tiles do not line up with the mask's blocks, it takes every step and masks them all.
    is_in_line: Val<bool>,
    tiles_per_block: usize,
    /// The mask's tiles before the sequence's first.
    offset: Val<usize>,
}

#[device]
impl Steps {
    /// For the `own_size` rows of `side` from `first` on, and tiles of `size` of the other side.
    pub(super) fn new<const N: usize>(
        scorer: &Scorer<N>,
        side: Side,
        [batch, head, first]: [Val<usize>; 3],
        [own_size, size]: [usize; 2],
    ) -> Self {
        let (own, shift, zero) = ([first, first + (own_size - 1)], scorer.mask_shift, Val::from(0usize));
        let ([start, end], own_shift, other_shift) = match side {
            Side::Queries => (scorer.keys_of(own), shift, zero),
            Side::Keys => (scorer.queries_of(own), zero, shift),
        };
        let (range, has_mask) =
            ([start / size, (start < end).select(end.div_ceil(size), start / size)], scorer.has_mask());
        let divides = BLOCK.is_multiple_of(own_size) && BLOCK.is_multiple_of(size);
        let Some(lists) = scorer.score.block_lists.as_ref().filter(|_| divides) else {
            return Steps { first: range[0], end: range[1], has_mask, list: None };
        };
        let lists = &lists[side as usize];
        let [batch, head, block] = [(batch, 0), (head, 1), ((first + own_shift) / BLOCK, 2)]
            .map(|(at, mode): (Val<usize>, usize)| at.min(lists.dim(mode).saturating_sub(1)));
        let (row, others) = (lists.slice((batch, head, block, ..)), lists.dim(3) / 2);
        let (is_in_line, tiles_per_block, offset) = (shift % BLOCK == 0, BLOCK / size, other_shift / size);
        let [first, end] = range.map(|tile: Val<usize>| {
            let block = (tile + offset) / tiles_per_block;
            let [before, after] = [block, block + 1].map(|block: Val<usize>| row[block.min(others)] as usize);
            is_in_line.select(
                before * tiles_per_block + (after > before).select((tile + offset) % tiles_per_block, 0usize),
                tile,
            )
        });
        let list = List { entries: row.skip(0, others + 1), is_in_line, tiles_per_block, offset };
        Steps { first, end, has_mask, list: Some(list) }
    }

    /// The tile of a step, and whether the mask's function may hide some of it.
    pub(super) fn tile(&self, step: Val<usize>) -> (Val<usize>, Val<bool>) {
        let Some(List { entries, is_in_line, tiles_per_block, offset }) = &self.list else {
            return (step, self.has_mask.into());
        };
        let entry = entries.tile(1, step / *tiles_per_block).masked(*is_in_line).load().get(0) as usize;
        let listed = (entry / 2 * *tiles_per_block + step % *tiles_per_block).saturating_sub(*offset);
        (is_in_line.select(listed, step), !*is_in_line | (entry % 2 == 1))
    }
}
