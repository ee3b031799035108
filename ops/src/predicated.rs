//! Streaming a row of tiles into shared memory with `cp.async`, under predicate vectors.
//!
//! Of the tiles along K only the last can end early. So each thread tests its vectors against the edges twice, before
//! the loop, and a step only chooses between those two masks.

use std::ops::Range;

use warploom_codegen::lang::{Coordinate, In, Mask, Shared, Tensor, Val, instr, require};
use warploom_codegen::trace::or_fail;
use warploom_layout::{Element, Layout};

use crate::{Group, enter};

const VECTOR_BITS: usize = 128;

/// The tiles of an `(M or N, K)` operand along K, as one of the threads that copy them sees them. Rows or columns must
/// be contiguous and start at multiples of 16 bytes; they may end anywhere.
pub struct PredicatedTiles<T> {
    rows: In<T>,
    sharing: Sharing,
    count: Val<usize>,
    first_mask: Mask,
    last_mask: Mask,
}

/// Neighbouring threads take neighbouring vectors.
struct Sharing {
    shape: [usize; 2],
    order: [usize; 2],
    thread_values: Layout,
    thread: Val<usize>,
}

impl Sharing {
    /// This thread's part of a tile, as `(vector, vectors)`.
    fn of<T, S, A>(&self, tile: &Tensor<T, S, A>) -> Tensor<T, S, A> {
        tile.permuted(&self.order).partition(&self.thread_values, self.thread)
    }

    fn of_tile<T>(&self, rows: &In<T>, step: impl Coordinate + Copy) -> In<T> {
        self.of(&rows.tile(self.shape[0], 0).tile((.., self.shape[1]), (0, step)))
    }
}

impl<T: Element> PredicatedTiles<T> {
    /// The tiles of `shape` along the first rows of `rows`. Each of the group's threads gets an equal share of each.
    #[track_caller]
    pub fn new(group: &Group, rows: &In<T>, shape: (usize, usize)) -> Self {
        let _call = enter();
        let (shape, vector) = (<[usize; 2]>::from(shape), VECTOR_BITS / T::DTYPE.bits() as usize);
        let order = if rows.contiguous_mode() == Some(0) { [0, 1] } else { [1, 0] };
        let (size, at_once) = (shape[0].saturating_mul(shape[1]), vector * group.size());
        require(
            size > 0 && size.is_multiple_of(at_once) && shape[order[0]].is_multiple_of(vector),
            format_args!("{} threads cannot share a tile of {shape:?} in vectors of {vector}", group.size()),
        );
        let thread_values = or_fail(Layout::new((group.size(), (vector, size / at_once)), (vector, (1, at_once))));
        let sharing = Sharing { shape, order, thread_values, thread: group.thread() };
        let count = rows.dim(1).div_ceil(shape[1]);
        let (first_mask, last_mask) = (sharing.of_tile(rows, 0).mask(), sharing.of_tile(rows, count.max(1) - 1).mask());
        PredicatedTiles { rows: rows.clone(), sharing, count, first_mask, last_mask }
    }

    /// How many copies each thread makes of one tile.
    pub fn vectors(&self) -> usize {
        self.first_mask.iter().len()
    }

    /// Starts this thread's copies of the tile at `step` that have these numbers, of [`PredicatedTiles::vectors`].
    /// What lies past an edge, or past the last tile, becomes zero.
    #[track_caller]
    pub fn copy_async(&self, step: Val<usize>, destination: &Shared<T>, vectors: Range<usize>) {
        let _call = enter();
        let (from, to) = (self.sharing.of_tile(&self.rows, step), self.sharing.of(destination));
        let (exists, is_last) = (step.lt(self.count), (step + 1).eq(self.count));
        let choose = |first: Val<u32>, last: Val<u32>| is_last.select(last, exists.select(first, 0u32));
        let mask = &self.first_mask & &self.last_mask;
        mask.words().store(&self.first_mask.words().zip(self.last_mask.words(), choose));
        for number in vectors {
            // SAFETY: the tiles before the last are whole along K, so they have the edges of the first.
            unsafe { instr::cp_async_if(mask.get(number), &from.slice((.., number)), &to.slice((.., number))) };
        }
    }
}
