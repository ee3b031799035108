//! Streaming a row of tiles into shared memory with `cp.async`, under predicate vectors.
//!
//! Of the tiles along K only the last can end early. So each thread tests its vectors against the edges before the loop,
//! and a step only chooses between two masks.

use std::ops::Range;

use warploom_codegen::lang::{In, Mask, Shared, Tensor, Val, instr, require};
use warploom_codegen::trace::{self, or_fail};
use warploom_layout::{Element, Layout, PredicatePacking};

use crate::{Group, enter};

const VECTOR_BITS: usize = 128;

/// The tiles of an `(M or N, K)` operand along K, as one of the threads that copy them sees them. Rows or columns must
/// be contiguous and start at multiples of 16 bytes; they may end anywhere.
pub struct PredicatedTiles<T> {
    rows: In<T>,
    sharing: Sharing,
    count: Val<usize>,
    /// Of every tile but the last.
    inner_mask: Mask,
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

    fn of_tile<T>(&self, rows: &In<T>, step: Val<usize>) -> In<T> {
        self.of(&rows.tile(self.shape, [0.into(), step]))
    }
}

impl<T: Element> PredicatedTiles<T> {
    /// The tiles of `shape` along the first rows of `rows`. Each of the group's threads gets an equal share of each.
    /// An edge before the last tile fails the launch.
    #[track_caller]
    pub fn new(group: &Group, rows: &In<T>, shape: (usize, usize)) -> Self {
        let _call = enter();
        let (shape, vector) = (<[usize; 2]>::from(shape), VECTOR_BITS / T::DTYPE.bits() as usize);
        let order = if rows.contiguous_mode() == Some(0) { [0, 1] } else { [1, 0] };
        let (size, at_once) = (shape[0].saturating_mul(shape[1]), vector * group.size());
        let line = shape[order[0]];
        let is_even = line.is_multiple_of(vector) && (at_once.is_multiple_of(line) || line.is_multiple_of(at_once));
        require(
            size > 0 && size.is_multiple_of(at_once) && is_even,
            format_args!(
                "{} threads cannot share a tile of {shape:?} in vectors of {vector}: each iteration takes {at_once} elements, \
                 which must be whole lines of {line} or divide one, and must divide the tile",
                group.size()
            ),
        );
        let thread_values = or_fail(Layout::new((group.size(), (vector, size / at_once)), (vector, (1, at_once))));
        let sharing = Sharing { shape, order, thread_values, thread: group.thread() };
        // This refuses a nested mode, along which an edge could come and go.
        let rows = rows.skip(1, 0);
        let count = rows.dim(1).div_ceil(shape[1]);
        let steps = [0.into(), count.max(2) - 2, count.max(1) - 1];
        let [first_mask, inner_mask, last_mask] = steps.map(|step| sharing.of_tile(&rows, step).mask());
        let is_alike = first_mask.words().zip(inner_mask.words(), Val::eq).reduce_all(|a, b| a & b);
        trace::check(is_alike.node(), || "these tiles have an edge along K before the last of them".to_owned());
        PredicatedTiles { rows, sharing, count, inner_mask, last_mask }
    }

    /// How many copies each thread makes of one tile.
    pub fn vectors(&self) -> usize {
        self.last_mask.iter().len()
    }

    /// Starts this thread's copies of the tile at `step` that have these numbers, of [`PredicatedTiles::vectors`].
    /// What lies past an edge, or past the last tile, becomes zero.
    #[track_caller]
    pub fn copy_async(&self, step: Val<usize>, destination: &Shared<T>, vectors: Range<usize>) {
        let _call = enter();
        let (from, to) = (self.sharing.of_tile(&self.rows, step), self.sharing.of(destination));
        let (exists, is_last) = (step.lt(self.count), (step + 1).eq(self.count));
        let choose = |inner: Val<u32>, last: Val<u32>| is_last.select(last, exists.select(inner, 0u32));
        let mask = Mask::new(or_fail(PredicatePacking::dense(self.vectors())), false);
        mask.words().store(&self.inner_mask.words().zip(self.last_mask.words(), choose));
        for number in vectors {
            // SAFETY: what exists in the tile before the last exists in those before it too.
            unsafe { instr::cp_async_if(mask.get(number), &from.slice((.., number)), &to.slice((.., number))) };
        }
    }
}
