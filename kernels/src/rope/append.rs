//! Rotary position embedding in place, with the append to a paged KV cache.

use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{Call, Kernel, Tensor};

use super::rotated;

const HEADS_AT_ONCE: usize = 8;
const ANGLES: &str = "`angles` must be (positions, 2, rotary size / 2)";

/// The position of a row that only fills a batch. [`rope_append`] leaves it alone, and writes nothing of it to the cache.
pub const PADDING_POSITION: i32 = -1;

/// Which elements of a head [`rope_append`] rotates, and in what pairs. A head size converts into the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct RopeConfig {
    head_size: usize,
    rotary_size: usize,
    is_interleaved: bool,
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

    /// The first and the second elements of the pairs, in one tile of the heads of a token.
    #[track_caller]
    fn pairs<T, A>(self, heads: &Tensor<T, Gmem, A>, tile: Val<usize>) -> [Tensor<T, Gmem, A>; 2] {
        let (half, rotary) = (self.rotary_size / 2, heads.tile((HEADS_AT_ONCE, self.rotary_size), (tile, 0)));
        [0, 1].map(|which: usize| match self.is_interleaved {
            true => rotary.reshape((HEADS_AT_ONCE, 2, half)).slice((.., which, ..)),
            false => heads.tile((HEADS_AT_ONCE, half), (tile, which)),
        })
    }
}

impl From<usize> for RopeConfig {
    fn from(head_size: usize) -> Self {
        RopeConfig::new(head_size)
    }
}

/// Rotates `q` and `k` in place by each token's position, and writes its `k` and `v` to that position of the cache.
///
/// - `q`, `k` and `v` are `(tokens, heads, head size)`, and may be views of one fused buffer.
/// - `angles` is `(positions, 2, rotary size / 2)`: the cosines, then the sines.
/// - `positions` is `(tokens,)`, and `page_table` is `(tokens, pages of a sequence)`, a row for each token's sequence.
/// - The caches are `(pages, page size, KV heads, head size)`.
/// - `config` is the head size, or a [`RopeConfig`].
///
/// It computes f64 in f64, and all else in f32. A token at [`PADDING_POSITION`] is skipped. Any other position or a page out of
/// range fails the launch, and nothing is written for that token.
#[allow(clippy::too_many_arguments, reason = "each is a tensor of its own shape")]
pub fn rope_append<'a, T: Element>(
    q: &'a mut DeviceTensor<T>,
    k: &'a mut DeviceTensor<T>,
    v: &'a DeviceTensor<T>,
    angles: &'a DeviceTensor<f32>,
    positions: &'a DeviceTensor<i32>,
    page_table: &'a DeviceTensor<i32>,
    k_cache: &'a mut DeviceTensor<T>,
    v_cache: &'a mut DeviceTensor<T>,
    config: impl Into<RopeConfig>,
) -> Call<impl Kernel> {
    rope_append_tiles(q, k, v, angles, positions, page_table, k_cache, v_cache, config.into())
}

#[kernel(tiles)]
#[allow(clippy::too_many_arguments, reason = "each is a tensor of its own shape")]
fn rope_append_tiles<T: Element>(
    q: InOut<T>,
    k: InOut<T>,
    v: In<T>,
    angles: In<f32>,
    #[unaligned] positions: In<i32>,
    #[unaligned] page_table: In<i32>,
    k_cache: Out<T>,
    v_cache: Out<T>,
    config: RopeConfig,
) {
    let RopeConfig { head_size, rotary_size, .. } = config;
    require(T::DTYPE.is_float(), format!("RoPE takes floats, not {}", T::DTYPE));
    require([q.rank(), k.rank(), v.rank()] == [3; 3], "`q`, `k` and `v` must be (tokens, heads, head size)");
    require(angles.rank() == 3, ANGLES);
    require(angles.dim(1) == 2, ANGLES);
    require(positions.rank() == 1 && page_table.rank() == 2, "`positions` must be a vector, and `page_table` a matrix");
    require([k_cache.rank(), v_cache.rank()] == [4; 2], "the caches must be (pages, page size, KV heads, head size)");
    let (tokens, kv_heads, half) = (q.dim(0), k.dim(1), rotary_size / 2);
    require(
        (1..=head_size).contains(&rotary_size) && rotary_size.is_multiple_of(2),
        format_args!("the head size must be even, or have an even part to rotate; not {rotary_size} of {head_size}"),
    );
    let unrotated = head_size - rotary_size;
    for extent in [q.dim(2), k.dim(2), v.dim(2), k_cache.dim(3), v_cache.dim(3), 2 * angles.dim(2) + unrotated] {
        require(extent == head_size, "`q`, `k`, `v`, `angles` and the caches must all fit the head size");
    }
    for extent in [k.dim(0), v.dim(0), positions.dim(0), page_table.dim(0)] {
        require(extent == tokens, "`q`, `k`, `v`, `positions` and `page_table` must have one number of tokens");
    }
    for extent in [v.dim(1), k_cache.dim(2), v_cache.dim(2)] {
        require(extent == kv_heads, "`k`, `v` and the caches must have one number of heads");
    }
    require(
        (k_cache.dim(0) == v_cache.dim(0)) & (k_cache.dim(1) == v_cache.dim(1)) & (k_cache.dim(1) > 0),
        "the caches must have one number of pages and one page size, above zero",
    );

    let (tile, token) = grid((q.dim(1).max(kv_heads).div_ceil(HEADS_AT_ONCE), tokens));
    let [q, k] = [q, k].map(|x| x.slice((token, .., ..)));
    let [of_q, of_k] = [&q, &k].map(|x| config.pairs(x, tile).map(load));
    let values = load(v.slice((token, .., ..)).tile((HEADS_AT_ONCE, head_size), (tile, 0)));
    let rest = (unrotated > 0).then(|| load(k.skip(1, rotary_size).tile((HEADS_AT_ONCE, unrotated), (tile, 0))));

    let (position, page_size) = (positions[token] as usize, k_cache.dim(1).max(1));
    let entry = page_table.slice((token, ..)).tile(1, position / page_size);
    let page = entry.contains(0).select(entry[0], -1i32) as usize;
    let (is_padding, has_angles) = (positions[token] == PADDING_POSITION, position < angles.dim(0));
    let is_valid = has_angles & (page < k_cache.dim(0));
    assert!(has_angles | is_padding, "a position is out of range of `angles`");
    assert!(is_valid | !has_angles, "a position is out of range of `page_table`, or its page of the caches");
    // Masks, unlike a branch, let the loads start before the position has arrived.
    let [k_slot, v_slot] =
        [k_cache, v_cache].map(|cache| cache.tile(1, page).slice((0, position % page_size, .., ..)).masked(is_valid));
    let angles = angles.tile(1, position).slice((0, .., ..));
    let angles = [0, 1].map(|which: usize| load(angles.tile((1, half), (which, 0))));

    let [of_q, of_k] = [of_q, of_k].map(|pairs| rotated(pairs.each_ref(), angles.each_ref()));
    for (x, pairs) in [(&q, &of_q), (&k, &of_k)] {
        config.pairs(&x.masked(is_valid), tile).iter().zip(pairs).for_each(|(place, x)| x.store(place));
    }
    config.pairs(&k_slot, tile).iter().zip(&of_k).for_each(|(place, keys)| keys.store(place));
    rest.iter().for_each(|rest| rest.store(&k_slot.skip(1, rotary_size).tile((HEADS_AT_ONCE, unrotated), (tile, 0))));
    values.store(&v_slot.tile((HEADS_AT_ONCE, head_size), (tile, 0)));
}
