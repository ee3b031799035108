//! Where each sequence's queries and keys lie, and which tile of them a block takes.
//!
//! The kernels see every tensor as `(batch, heads, length, size)`. A ragged one has a batch of 1, whose length the offsets
//! cut up.

use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{DType, Tensor, target};

use super::cache::Pages;
use super::schedule::{MAX_TILES, in_sections};
use super::score::MAX_LENGTH;

/// In a ragged batch, the heads that take each tile together.
const RAGGED_SECTION: usize = 16;

#[derive(Argument)]
pub(super) struct Batch {
    /// For the queries and for the keys, where each sequence starts and where the last ends.
    pub(super) offsets: [Option<In<i32>>; 2],
    pub(super) pages: Option<Pages>,
}

impl<'a> BatchArgs<'a> {
    /// With no pages.
    pub(super) fn of(offsets: [Option<&'a DeviceTensor<i32>>; 2]) -> Self {
        BatchArgs { offsets, pages: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// The rows that one sequence has of one side.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) sequence: Val<usize>,
    /// In a ragged tensor.
    first: Option<Val<usize>>,
    pub(super) len: Val<usize>,
}

/// What a block works on.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) span: Span,
    pub(super) head: Val<usize>,
    pub(super) tile: Val<usize>,
    /// The host does not know how many tiles a ragged batch has, and launches a few blocks too many.
    pub(super) exists: Val<bool>,
}

/// Refuses queries, keys and values, each given as `[heads, head size]`, that do not go together in tiles of `widths`.
#[device]
pub(super) fn require_heads<T: Element>([queries, keys, values]: [[Val<usize>; 2]; 3], widths: [usize; 2]) {
    require(matches!(T::DTYPE, DType::F16 | DType::BF16), "attention takes f16 or bf16");
    require((keys[0] > 0) & (queries[0] % keys[0].max(1) == 0), "the query heads must be a multiple of the KV heads");
    require(keys[0] == values[0], "the keys and the values must have the same heads");
    require(keys[1] == queries[1], "the queries and the keys must have one head size");
    require(keys[1] <= widths[0], format!("the head size must be at most {}", widths[0]));
    require(values[1] <= widths[1], format!("the values' head size must be at most {}", widths[1]));
}

/// Refuses a tensor that has not a row of `size` for each row of `like`.
#[device]
pub(super) fn require_rows<T, U, A, B>(
    x: &Tensor<T, Gmem, A>,
    like: &Tensor<U, Gmem, B>,
    size: Val<usize>,
    message: &str,
) {
    require(x.rank() == 4, message);
    require((0..3).fold(x.dim(3) == size, |is_like, mode| is_like & (x.dim(mode) == like.dim(mode))), message);
}

#[device]
pub(super) fn require_results<T, C, A>(
    q: &In<T>,
    v: &In<C>,
    out: &Tensor<T, Gmem, A>,
    lse: Option<&Tensor<f32, Gmem, A>>,
) {
    require_rows(out, q, v.dim(3), "`out` must have the shape of `q`, with the head size of the values");
    lse.into_iter()
        .for_each(|lse| require_rows(lse, q, 1.into(), "`lse` must have the shape of `q`, less the head size"));
}

#[device]
impl Batch {
    pub(super) fn dense() -> Self {
        Batch { offsets: [None, None], pages: None }
    }

    /// The number of sequences, given a tensor with a row for each query.
    pub(super) fn count<T, A>(&self, q: &Tensor<T, Gmem, A>) -> Val<usize> {
        self.offsets[0].as_ref().map_or(q.dim(0), |offsets| offsets.dim(0).saturating_sub(1))
    }

    pub(super) fn require_shapes<T: Element, C: Element>(&self, q: &In<T>, k: &In<C>, v: &In<C>, widths: [usize; 2]) {
        require([q.rank(), k.rank(), v.rank()] == [4; 3], "`q`, `k` and `v` must be (batch, heads, length, head size)");
        require_heads::<T>([[q.dim(1), q.dim(3)], [k.dim(1), k.dim(3)], [v.dim(1), v.dim(3)]], widths);
        require_rows(v, k, v.dim(3), "`v` must have the shape of `k`, but for the head size");
        require(q.dim(2).max(k.dim(2)) <= MAX_LENGTH, "a sequence, or a ragged batch, has more than 2²⁹ positions");
        for offsets in self.offsets.iter().flatten() {
            require(offsets.rank() == 1, "the offsets must be vectors");
            require(
                offsets.dim(0) == self.count(q) + 1,
                "each side needs an offset for each sequence, and one for the end",
            );
        }
        match &self.pages {
            Some(pages) => pages.require_fit(k, self.count(q)),
            None => require(k.dim(0) == q.dim(0), "`q` and `k` must have one batch size"),
        }
    }

    /// A sequence's rows of `x`, which is of this side.
    pub(super) fn span<T, A>(&self, side: Side, sequence: Val<usize>, x: &Tensor<T, Gmem, A>) -> Span {
        let Some(offsets) = &self.offsets[side as usize] else {
            let pages = self.pages.as_ref().filter(|_| side == Side::Keys);
            return Span { sequence, first: None, len: pages.map_or(x.dim(2), |pages| pages.length(sequence)) };
        };
        let [first, end] = [sequence, sequence + 1].map(|at: Val<usize>| offsets[at] as u32 as usize);
        let is_valid = (first <= end) & (end <= x.dim(2));
        assert!(is_valid, "the offsets must not fall, and must lie within their tensor's tokens");
        Span { sequence, first: Some(first.min(x.dim(2))), len: is_valid.select(end - first, 0usize).min(MAX_LENGTH) }
    }

    /// Declares a block for each tile of `size` rows of `x`, which is of this side. Where the work of a tile changes along a
    /// sequence, the longest start first.
    pub(super) fn take_tile<T, A>(&self, side: Side, x: &Tensor<T, Gmem, A>, size: usize, is_sloped: bool) -> Place {
        let offsets = self.offsets[side as usize].as_ref();
        let count = offsets.map(|offsets| offsets.dim(0).saturating_sub(1).min(MAX_LENGTH));
        let slots = count.map_or(x.dim(2).div_ceil(size), |count| (count > 0).select(x.dim(2) / size + count, 0usize));
        let (heads, slots) =
            ((x.dim(0).min(MAX_TILES + 1) * x.dim(1).min(MAX_TILES + 1)).min(MAX_TILES + 1), slots.min(MAX_TILES + 1));
        let (slots_of_head, blocks) = (slots.max(1), heads * slots);
        let from_end = blocks.saturating_sub(grid(blocks) + 1).min(MAX_TILES);
        // Taking one head after another keeps its tensors in L2. Only the last two waves, of two blocks on each SM where the
        // kernels are small enough, need the longest tiles of several heads first.
        let last_blocks = sm_count() * if target().has(Feature::Wgmma) { 2usize } else { 4 };
        let last_heads = last_blocks.div_ceil(slots_of_head).max(1);
        let section_heads = match (offsets, is_sloped) {
            (Some(_), _) => Val::from(RAGGED_SECTION),
            (None, true) => (from_end < last_heads * slots_of_head).select(last_heads, 1usize),
            (None, false) => Val::from(1usize),
        };
        let (_, head, step) = in_sections(from_end, [heads, slots_of_head], section_heads);
        let slot = if side == Side::Queries { step } else { slots.saturating_sub(step + 1) };
        let (batch, head) = (head / x.dim(1).max(1), head % x.dim(1).max(1));
        let (Some(offsets), Some(count)) = (offsets, count) else {
            return Place { span: self.span(side, batch, x), head, tile: slot, exists: true.into() };
        };
        // The search would pass over offsets that fall, so each block also checks one sequence by number.
        self.span(side, slot.min(count.saturating_sub(1)), x);
        let first_slot = |sequence: Val<usize>| offsets[sequence] as u32 as usize / size + sequence;
        let mut sequence = 0u32;
        for bit in (0..32 - (count as u32).leading_zeros()).rev() {
            let later = ((sequence | (1u32 << bit)) as usize).min(count.saturating_sub(1));
            sequence = (first_slot(later) <= slot).select(later as u32, sequence);
        }
        let span = self.span(side, sequence as usize, x);
        let tile = slot.saturating_sub(span.first_slot(size));
        Place { span, head, tile, exists: (slot >= span.first_slot(size)) & (tile * size < span.len) }
    }
}

#[device]
impl Span {
    /// Where its tiles of `size` start, when each sequence of a ragged batch starts a new one.
    pub(super) fn first_slot(&self, size: usize) -> Val<usize> {
        self.first.map_or(0.into(), |first| first / size + self.sequence)
    }

    /// One head of `x`, with the rows of any other sequences.
    pub(super) fn matrix<T, A>(&self, x: &Tensor<T, Gmem, A>, head: Val<usize>) -> Tensor<T, Gmem, A> {
        // A mask costs TMA nothing, where a check would take registers.
        x.tile((1, 1), (self.first.map_or(self.sequence, |_| 0.into()), head)).slice((0, 0, .., ..))
    }

    /// Its rows of one head of `x`.
    pub(super) fn rows<T, A>(&self, x: &Tensor<T, Gmem, A>, head: Val<usize>) -> Tensor<T, Gmem, A> {
        self.first.iter().fold(self.matrix(x, head), |all, &first| all.narrow(0, first, self.len))
    }

    /// [`Span::rows`] for products that mask what is past the end. TMA cannot stop there, and reads on into the next sequence.
    pub(super) fn operand<T>(&self, x: &In<T>, head: Val<usize>) -> In<T> {
        match self.first.filter(|_| target().has(Feature::Wgmma)) {
            Some(first) => self.matrix(x, head).skip(0, first),
            None => self.rows(x, head),
        }
    }
}
