//! Rotary position embedding in place, with the append to a paged KV cache.

use warploom::prelude::*;
use warploom::wait_for_previous_kernel;

use super::rotated;

const THREADS: usize = 128;
const HEADS_AT_ONCE: usize = 16;
const ANGLES: &str = "`angles` must be (positions, 2, head size / 2)";

/// Rotates `q` and `k` in place by each token's position, and writes its `k` and `v` to that position of the cache.
///
/// - `q`, `k` and `v` are `(tokens, heads, head_size)`, and may be views of one fused buffer. Element `i` of a head is
///   paired with element `i + head_size / 2`, as in GPT-NeoX and Llama.
/// - `angles` is `(positions, 2, head_size / 2)`: the cosines, then the sines.
/// - `positions` is `(tokens,)`, and `page_table` is `(tokens, pages of a sequence)`, a row for each token's sequence.
/// - The caches are `(pages, page size, KV heads, head_size)`.
///
/// It computes f64 in f64, and all else in f32. A position or a page out of range fails the launch, and nothing is
/// written for that token.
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
    require(T::DTYPE.is_float(), format!("RoPE takes floats, not {}", T::DTYPE));
    require([q.rank(), k.rank(), v.rank()] == [3; 3], "`q`, `k` and `v` must be (tokens, heads, head size)");
    require(angles.rank() == 3, ANGLES);
    require(angles.dim(1) == 2, ANGLES);
    require(positions.rank() == 1 && page_table.rank() == 2, "`positions` must be a vector, and `page_table` a matrix");
    require([k_cache.rank(), v_cache.rank()] == [4; 2], "the caches must be (pages, page size, KV heads, head size)");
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
        (k_cache.dim(0) == v_cache.dim(0)) & (k_cache.dim(1) == v_cache.dim(1)) & (k_cache.dim(1) > 0),
        "the caches must have one number of pages and one page size, above zero",
    );

    let (heads, token) = grid((q.dim(1).max(kv_heads).div_ceil(HEADS_AT_ONCE), tokens));
    let block = threads(THREADS);
    wait_for_previous_kernel();
    let (position, page_size) = (positions[token] as usize, k_cache.dim(1).max(1));
    let page = page_table.slice((token, ..)).tile(1, position / page_size).load_or(-1).get(0) as usize;
    let has_angles = position < angles.dim(0);
    let is_valid = has_angles & (page < k_cache.dim(0));
    assert!(has_angles, "a position is out of range of `angles`");
    assert!(is_valid | !has_angles, "a position is out of range of `page_table`, or its page of the caches");
    // Masks, unlike a branch, let the loads start before the position has arrived.
    let slot_of = |cache: &Out<T>| cache.tile(1, page).slice((0, position % page_size, .., ..)).masked(is_valid);
    let angles = angles.tile(1, position).slice((0, .., ..));
    let half_at = |part: usize| ((HEADS_AT_ONCE, half), (heads, part));

    let rotate = |x: &InOut<T>| {
        let [low, high] = [0, 1].map(half_at).map(|(shape, coord)| x.slice((token, .., ..)).tile(shape, coord));
        let first = block.load(&low);
        let second = first.load_alike(&high);
        let [cos, sin] = [0, 1].map(|which| first.load_alike(&angles.tile((1, half), (which, 0))));
        let halves = rotated([&first, &second], [&cos, &sin]);
        // Where the threads outnumber the vectors, several have read each element.
        block.sync();
        halves[0].store(&low.masked(is_valid));
        halves[1].store(&high.masked(is_valid));
        halves
    };
    rotate(&q);
    for (part, keys) in rotate(&k).iter().enumerate() {
        let (shape, coord) = half_at(part);
        keys.store(&slot_of(&k_cache).tile(shape, coord));
        block.copy(&v.slice((token, .., ..)).tile(shape, coord), &slot_of(&v_cache).tile(shape, coord));
    }
}
