//! Rotary position embedding in place, with the append to a paged KV cache.

use warploom::prelude::*;
use warploom::wait_for_previous_kernel;

const THREADS: usize = 128;
const HEADS_AT_ONCE: usize = 16;

/// Rotates `q` and `k` in place by each token's position, and writes its `k` and `v` to that position of the cache.
///
/// - `q`, `k` and `v` are `(tokens, heads, head_size)`, and may be views of one fused buffer. Element `i` of a head is
///   paired with element `i + head_size / 2`, as in GPT-NeoX and Llama.
/// - `angles` is `(positions, 2, head_size / 2)`: the cosines, then the sines.
/// - `positions` is `(tokens,)`, and `page_table` is `(tokens, pages of a sequence)`, a row for each token's sequence.
/// - The caches are `(pages, page size, KV heads, head_size)`.
///
/// A position or a page out of range writes nothing to the cache and fails the launch.
#[kernel]
#[allow(clippy::too_many_arguments, reason = "each is a tensor of its own shape")]
pub fn rope_append<T: Element>(
    q: InOut<T>,
    k: InOut<T>,
    v: In<T>,
    angles: In<f32>,
    positions: In<i32>,
    page_table: In<i32>,
    k_cache: Out<T>,
    v_cache: Out<T>,
    head_size: usize,
) {
    let (tokens, kv_heads, half) = (q.dim(0), k.dim(1), head_size / 2);
    require(head_size > 0 && head_size.is_multiple_of(2), "the head size must be even");
    for extent in [q.dim(2), k.dim(2), v.dim(2), k_cache.dim(3), v_cache.dim(3), 2 * angles.dim(2)] {
        require(extent == head_size, "`q`, `k`, `v`, `angles` and the caches must all fit the head size");
    }
    for extent in [k.dim(0), v.dim(0), positions.dim(0), page_table.dim(0)] {
        require(extent == tokens, "`q`, `k`, `v`, `positions` and `page_table` must have one number of tokens");
    }
    for extent in [v.dim(1), k_cache.dim(2), v_cache.dim(2)] {
        require(extent == kv_heads, "`k`, `v` and the caches must have one number of heads");
    }
    require(
        (k_cache.dim(1) == v_cache.dim(1)) & (k_cache.dim(1) > 0),
        "the caches must have one page size, above zero",
    );

    let (heads, token) = grid((q.dim(1).max(kv_heads).div_ceil(HEADS_AT_ONCE), tokens));
    let block = threads(THREADS);
    wait_for_previous_kernel();
    let (position, page_size) = (positions[token] as usize, k_cache.dim(1).max(1));
    let page = page_table[(token, position / page_size)];
    let is_in_table = position / page_size < page_table.dim(1);
    let slot_of = |cache: &Out<T>| cache.slice((page, position % page_size, .., ..)).masked(is_in_table);
    let half_at = |part: usize| ((HEADS_AT_ONCE, half), (heads, part));

    let rotate = |x: &InOut<T>| {
        let [low, high] = [0, 1].map(half_at).map(|(shape, coord)| x.slice((token, .., ..)).tile(shape, coord));
        let first = block.load(&low).cast::<f32>();
        let second = first.load_alike(&high).cast::<f32>();
        let [cos, sin] =
            [0, 1].map(|which| first.load_alike(&angles.slice((position, .., ..)).tile((1, half), (which, 0))));
        let times = |values: &Tile<f32>, factors: &Tile<f32>| values.zip(factors, |a, b| a * b);
        let new_low = times(&first, &cos).zip(&times(&second, &sin), |a, b| a - b).cast::<T>();
        let new_high = times(&second, &cos).zip(&times(&first, &sin), |a, b| a + b).cast::<T>();
        // Where the threads outnumber the vectors, several have read each element.
        block.sync();
        new_low.store(&low);
        new_high.store(&high);
        [new_low, new_high]
    };
    rotate(&q);
    for (part, keys) in rotate(&k).iter().enumerate() {
        let (shape, coord) = half_at(part);
        keys.store(&slot_of(&k_cache).tile(shape, coord));
        block.copy(&v.slice((token, .., ..)).tile(shape, coord), &slot_of(&v_cache).tile(shape, coord));
    }
}
