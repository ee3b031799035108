//! Where tokens go in a paged KV cache, and the angles of their positions.

use warploom::prelude::*;
use warploom::{Error, Result};

use super::rotated;

const ANGLES: &str = "`angles` must be (positions, 2, rotary size / 2)";
const CACHES: &str = "the caches must be (pages, page size, KV heads, head size)";

/// The position of a row that only fills a batch. [`rope_append`](super::rope_append) leaves it alone, and writes nothing of it to the cache.
pub const PADDING_POSITION: i32 = -1;

/// Which elements of a head [`rope_append`](super::rope_append) rotates, and in what pairs. A head size converts into the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct RopeConfig {
    pub(super) head_size: usize,
    pub(super) rotary_size: usize,
    pub(super) is_interleaved: bool,
}

impl RopeConfig {
    /// Rotates the whole head, and pairs element `i` with element `i + head_size / 2`, as GPT-NeoX and Llama do.
    pub fn new(head_size: usize) -> Self {
        RopeConfig { head_size, rotary_size: head_size, is_interleaved: false }
    }

    /// Rotates only the first `size` elements, as if they were the whole head.
    pub fn with_rotary_size(self, size: usize) -> Self {
        RopeConfig { rotary_size: size, ..self }
    }

    /// Pairs element `2i` with element `2i + 1`, as GPT-J does.
    pub fn interleaved(self) -> Self {
        RopeConfig { is_interleaved: true, ..self }
    }

    /// Whether each run of so many `columns` has whole pairs of one head, and is rotated all or not at all.
    pub(crate) fn suits_runs(self, columns: usize) -> bool {
        self.is_interleaved && [self.head_size, self.rotary_size].iter().all(|size| size.is_multiple_of(columns))
    }
}

impl From<usize> for RopeConfig {
    fn from(head_size: usize) -> Self {
        RopeConfig::new(head_size)
    }
}

/// What [`rope_append`](super::rope_append) takes besides the queries, keys and values.
#[derive(Argument)]
pub struct RopeCache<T: Element> {
    /// `(positions, 2, rotary size / 2)`: the cosines, then the sines.
    pub angles: In<f32>,
    /// `(tokens,)`.
    #[unaligned]
    pub positions: In<i32>,
    /// `(tokens, pages of a sequence)`.
    #[unaligned]
    pub page_table: In<i32>,
    /// `(pages, page size, KV heads, head size)`.
    pub keys: Out<T>,
    /// The same.
    pub values: Out<T>,
    /// The head size, and what is rotated.
    pub config: RopeConfig,
}

impl<T: Element> RopeCacheArgs<'_, T> {
    /// The heads of the queries, and the KV heads, in rows of so many `columns`.
    pub(crate) fn heads_in(&self, columns: usize) -> Result<[usize; 2]> {
        let (&[_, _, kv_heads, _], size) = (self.keys.shape(), self.config.head_size) else {
            return Err(Error::argument(CACHES));
        };
        let heads =
            columns.checked_div(size).filter(|all| all * size == columns).and_then(|all| all.checked_sub(2 * kv_heads));
        let cause = || format!("rows of {columns} are no queries, keys and values with {kv_heads} KV heads of {size}");
        heads.map(|heads| [heads, kv_heads]).ok_or_else(|| Error::argument(cause()))
    }
}

/// One token's.
pub(super) struct Slot<T> {
    pub(super) is_valid: Val<bool>,
    /// `(2, rotary size / 2)`.
    pub(super) angles: In<f32>,
    /// For its keys and its values, `(KV heads, head size)`. They are masked unless it is valid.
    pub(super) places: [Out<T>; 2],
}

#[device]
impl<T: Element> RopeCache<T> {
    /// Refuses a launch unless all these extents agree with it.
    pub(crate) fn require_fit(&self, tokens: &[Val<usize>], kv_heads: &[Val<usize>], head_sizes: &[Val<usize>]) {
        let RopeCache {
            angles,
            positions,
            page_table,
            keys,
            values,
            config: RopeConfig { head_size, rotary_size, .. },
        } = self;
        require(T::DTYPE.is_float(), format!("RoPE takes floats, not {}", T::DTYPE));
        require(angles.rank() == 3, ANGLES);
        require(angles.dim(1) == 2, ANGLES);
        require(
            positions.rank() == 1 && page_table.rank() == 2,
            "`positions` must be a vector, and `page_table` a matrix",
        );
        require([keys.rank(), values.rank()] == [4; 2], CACHES);
        require(
            (1..=*head_size).contains(rotary_size) && rotary_size.is_multiple_of(2),
            format_args!(
                "the head size must be even, or have an even part to rotate; not {rotary_size} of {head_size}"
            ),
        );
        for &extent in
            head_sizes.iter().chain(&[keys.dim(3), values.dim(3), 2 * angles.dim(2) + (head_size - rotary_size)])
        {
            require(extent == *head_size, "`q`, `k`, `v`, `angles` and the caches must all fit the head size");
        }
        for &extent in tokens.iter().chain(&[page_table.dim(0)]) {
            require(
                extent == positions.dim(0),
                "`q`, `k`, `v`, `positions` and `page_table` must have one number of tokens",
            );
        }
        for &extent in kv_heads.iter().chain(&[values.dim(2)]) {
            require(extent == keys.dim(2), "`k`, `v` and the caches must have one number of heads");
        }
        require(
            (keys.dim(0) == values.dim(0)) & (keys.dim(1) == values.dim(1)) & (keys.dim(1) > 0),
            "the caches must have one number of pages and one page size, above zero",
        );
    }

    pub(super) fn slot(&self, token: Val<usize>) -> Slot<T> {
        let RopeCache { angles, positions, page_table, keys, values, .. } = self;
        let (position, page_size) = (positions[token] as u32 as usize, keys.dim(1).max(1));
        let entry = page_table.slice((token, ..)).tile(1, position / page_size);
        let page = entry.contains(0).select(entry[0], -1i32) as usize;
        let (is_padding, has_angles) = (positions[token] == PADDING_POSITION, position < angles.dim(0).min(1 << 31));
        let is_valid = has_angles & (page < keys.dim(0));
        assert!(has_angles | is_padding, "a position is out of range of `angles`");
        assert!(is_valid | !has_angles, "a position is out of range of `page_table`, or its page of the caches");
        // Masks, unlike a branch, let the loads start before the position has arrived.
        let places =
            [keys, values].map(|cache| cache.tile(1, page).slice((0, position % page_size, .., ..)).masked(is_valid));
        Slot { is_valid, angles: angles.tile(1, position).slice((0, .., ..)), places }
    }

    /// Stores run `number` of the only token's `row` of queries, keys and values, there and in the cache. The config
    /// [suits](RopeConfig::suits_runs) such runs.
    pub(crate) fn store_run(&self, run: &Tile<T>, number: Val<usize>, row: &InOut<T>) {
        let ([_, len], RopeConfig { head_size, rotary_size, .. }) = (run.shape(), self.config);
        let (head, part, kv_heads) = (number / (head_size / len), number % (head_size / len), self.keys.dim(2));
        let first_key = (row.dim(1) / head_size).saturating_sub(2 * kv_heads);
        let (Slot { is_valid, angles, places }, halves) = (self.slot(0.into()), run.deinterleaved(1));
        let angles = [0, 1].map(|which: usize| halves[0].load_alike(&angles.tile((1, len / 2), (which, part))));
        let is_rotated = is_valid & (head < first_key + kv_heads) & (part < rotary_size / len);
        for (which, (plain, turned)) in halves.iter().zip(rotated(halves.each_ref(), angles.each_ref())).enumerate() {
            let half = plain.zip(&turned, |plain, turned| is_rotated.select(turned, plain));
            half.store(&row.tile((1, len), (0, number)).reshape((1, 2, len / 2)).slice((.., which, ..)));
            for (place, first) in places.iter().zip([first_key, first_key + kv_heads]) {
                let place = place.tile((1, len), (head.saturating_sub(first), part)).masked(head >= first);
                half.store(&place.reshape((1, 2, len / 2)).slice((.., which, ..)));
            }
        }
    }
}
