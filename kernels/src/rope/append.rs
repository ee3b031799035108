//! Rotary position embedding in place, with the append to a paged KV cache.

use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{Call, Kernel, Result, Tensor};

use super::cache::{RopeCache, RopeCacheArgs, RopeConfig, Slot};
use super::rotated;

const HEADS_AT_ONCE: usize = 8;

/// The first and the second elements of the pairs, in one tile of the heads of a token.
#[track_caller]
fn pairs<T, A>(config: RopeConfig, heads: &Tensor<T, Gmem, A>, tile: Val<usize>) -> [Tensor<T, Gmem, A>; 2] {
    let (half, rotary) = (config.rotary_size / 2, heads.tile((HEADS_AT_ONCE, config.rotary_size), (tile, 0)));
    [0, 1].map(|which: usize| match config.is_interleaved {
        true => rotary.reshape((HEADS_AT_ONCE, 2, half)).slice((.., which, ..)),
        false => heads.tile((HEADS_AT_ONCE, half), (tile, which)),
    })
}

/// Rotates `q` and `k` in place by each token's position, and writes its `k` and `v` to that position of the cache.
///
/// - `q`, `k` and `v` are `(tokens, heads, head size)`, and may be views of one fused buffer.
/// - `angles` is `(positions, 2, rotary size / 2)`: the cosines, then the sines.
/// - `positions` is `(tokens,)`, and `page_table` is `(tokens, pages of a sequence)`, a row for each token's sequence.
/// - The caches are `(pages, page size, KV heads, head size)`.
/// - `config` is the head size, or a [`RopeConfig`].
///
/// It computes f64 in f64, and all else in f32. A token at [`PADDING_POSITION`](super::PADDING_POSITION) is skipped. Any other position or a page out of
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
    let cache = RopeCacheArgs { angles, positions, page_table, keys: k_cache, values: v_cache, config: config.into() };
    rope_append_tiles(q, k, v, cache)
}

#[kernel(tiles)]
fn rope_append_tiles<T: Element>(q: InOut<T>, k: InOut<T>, v: In<T>, cache: RopeCache<T>) {
    let config @ RopeConfig { head_size, rotary_size, .. } = cache.config;
    require([q.rank(), k.rank(), v.rank()] == [3; 3], "`q`, `k` and `v` must be (tokens, heads, head size)");
    let (tokens, kv_heads) = (q.dim(0), k.dim(1));
    cache.require_fit(&[tokens, k.dim(0), v.dim(0)], &[kv_heads, v.dim(1)], &[q.dim(2), k.dim(2), v.dim(2)]);
    let unrotated = head_size - rotary_size;

    let (tile, token) = grid((q.dim(1).max(kv_heads).div_ceil(HEADS_AT_ONCE), tokens));
    let [q, k] = [q, k].map(|x| x.slice((token, .., ..)));
    let [of_q, of_k] = [&q, &k].map(|x| pairs(config, x, tile).map(load));
    let values = load(v.slice((token, .., ..)).tile((HEADS_AT_ONCE, head_size), (tile, 0)));
    let rest = (unrotated > 0).then(|| load(k.skip(1, rotary_size).tile((HEADS_AT_ONCE, unrotated), (tile, 0))));

    let Slot { is_valid, angles, places: [k_slot, v_slot] } = cache.slot(token);
    let angles = [0, 1].map(|which: usize| load(angles.tile((1, rotary_size / 2), (which, 0))));
    let [of_q, of_k] = [of_q, of_k].map(|pairs| rotated(pairs.each_ref(), angles.each_ref()));
    for (x, halves) in [(&q, &of_q), (&k, &of_k)] {
        pairs(config, &x.masked(is_valid), tile).iter().zip(halves).for_each(|(place, x)| x.store(place));
    }
    pairs(config, &k_slot, tile).iter().zip(&of_k).for_each(|(place, keys)| keys.store(place));
    rest.iter().for_each(|rest| rest.store(&k_slot.skip(1, rotary_size).tile((HEADS_AT_ONCE, unrotated), (tile, 0))));
    values.store(&v_slot.tile((HEADS_AT_ONCE, head_size), (tile, 0)));
}

/// [`rope_append`] for rows that hold the heads of a token's queries, keys and values, one after another.
pub(crate) fn rope_append_rows<T: Element>(
    device: &Device,
    rows: &mut DeviceTensor<T>,
    cache: RopeCacheArgs<T>,
) -> Result<()> {
    let ([heads, kv_heads], size) = (cache.heads_in(rows.shape()[1])?, cache.config.head_size);
    let shape = (rows.shape()[0], heads + 2 * kv_heads, size);
    let (mut q, kv) = rows.view_mut().reshape(shape)?.split_at(1, heads)?;
    let (mut k, v) = kv.split_at(1, kv_heads)?;
    let RopeCacheArgs { angles, positions, page_table, keys, values, config } = cache;
    rope_append(&mut q, &mut k, &v, angles, positions, page_table, keys, values, config).launch(device)
}
