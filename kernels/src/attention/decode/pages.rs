//! The first kernel of decode attention. Each block takes one share of the keys of one KV head.
//!
//! There are few queries, so both products are transposed: the tensor cores take as few as 8 columns.

use warploom::group::for_each_split;
use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{CacheHint, Tensor, blocks_per_sm, resident_clusters, target};

use super::config::Plan;
use crate::attention::batch::{require_heads, require_rows};
use crate::attention::cache::Pages;
use crate::attention::repair::{Repair, non_finite_rows};
use crate::attention::score::Score;
use crate::attention::scorer::Scorer;
use crate::attention::softmax::{Denominator, SoftmaxScale, normalized, with_sinks};

/// Each part keeps its `row_max`, which may be beyond f32, and its total weight under that.
pub(super) const STATISTICS: usize = 2;

/// Steps start at a multiple of this, so that TMA can fetch whole runs, or else at a page.
const RUN: usize = 32;

/// The queries of a block: some heads of one KV head, for each of some tokens.
#[derive(Clone, Copy)]
struct Rows {
    kv_head: Val<usize>,
    /// The query heads that it serves.
    group: Val<usize>,
    /// Along those heads and along the tokens.
    coord: [Val<usize>; 2],
    shape: [usize; 2],
}

#[device]
impl Rows {
    /// Those rows of a tensor of `(sequences or parts, tokens, KV heads, group, size)`, `width` wide.
    fn of<X, A>(self, x: &Tensor<X, Gmem, A>, number: Val<usize>, width: usize) -> Tensor<X, Gmem, A> {
        let group = x.slice((number, .., self.kv_head, .., ..)).transposed();
        match self.shape {
            [heads, 1] => group.slice((.., self.coord[1], ..)).tile((heads, width), (self.coord[0], 0)),
            [heads, tokens] => group.tile((heads, tokens, width), (self.coord[0], self.coord[1], 0)).grouped(2),
        }
    }

    /// The head and the token of a row. Padding repeats the last of each.
    fn locate(self, row: Val<usize>, tokens: Val<usize>) -> [Val<usize>; 2] {
        let [head, token] = [(0, row % self.shape[0]), (1, row / self.shape[0])]
            .map(|(mode, at): (usize, _)| self.coord[mode] * self.shape[mode] + at);
        [self.kv_head * self.group + head.min(self.group.saturating_sub(1)), token.min(tokens.saturating_sub(1))]
    }
}

/// Attends over the keys in as many shares as the GPU runs at once, up to `most_shares`. It writes the results of
/// the sequences that one share holds whole, and the `parts` of the others.
#[kernel(tiles)]
pub(super) fn attend_pages<T: Element, C: Element, const N: usize>(
    q: In<T>,
    cache: [In<C>; 2],
    pages: Pages,
    out: Out<T>,
    #[unaligned] lse: Option<Out<f32>>,
    #[unaligned] spans: Out<u32>,
    parts: (Out<f32>, Out<f64>),
    most_shares: Val<usize>,
    score: Score<N>,
    plan: Plan,
) {
    let Plan { widths: widths @ [width, value_width], keys, queries: shape @ [heads, tile_tokens], .. } = plan;
    // A latent key is read by the blocks of many heads, and any other once.
    let reuse = host!(if plan.is_latent { CacheHint::Normal } else { CacheHint::Streaming });
    let ([k, v], (means_out, statistics)) = (cache.map(|half| half.with_cache(reuse)), parts);
    let (tokens, kv_heads, group, size) = (q.dim(1), q.dim(2), q.dim(3), q.dim(4));
    require(
        (16..=256).contains(&keys) && keys.is_multiple_of(16),
        format_args!("a step of decoding has a multiple of 16 keys up to 256, not {keys}"),
    );
    require_heads::<T>([[kv_heads * group, size], [k.dim(1), k.dim(3)], [v.dim(1), v.dim(3)]], widths);
    require_rows(&v, &k, v.dim(3), "the values must have the shape of the keys, but for the head size");
    pages.require_fit(&k, q.dim(0));
    require(
        q.dim(0) * (pages.capacity() / 16 + 1) <= i32::MAX as usize,
        "the page table has room for more than 2³⁵ keys",
    );
    score.require_valid(q.dim(0), kv_heads * group);
    hint(plan.hints);
    if !target().has(Feature::Tma) {
        // With no bound, ptxas spills to make room for blocks that shared memory does not allow.
        blocks_per_sm(plan.blocks_per_sm);
    }

    let (queries, head_tiles, token_tiles) = (heads * tile_tokens, group.div_ceil(heads), tokens.div_ceil(tile_tokens));
    let most_shares = most_shares.min(q.dim(0) * pages.capacity().div_ceil(keys).max(1));
    let shares = (resident_clusters() / (kv_heads * head_tiles * token_tiles).max(1)).max(1).min(most_shares);
    let (kv_head, head_tile, token_tile, share) = grid((kv_heads, head_tiles, token_tiles, shares));
    let rows = Rows { kv_head, group, coord: [head_tile, token_tile], shape };
    let [key_scale, value_scale] = pages.scales(kv_head);
    // A sequence's length, its scores, and the range of keys that its steps cover.
    let sequence_of = |sequence: Val<usize>| {
        let length = pages.length(sequence);
        let scorer = Scorer::new(&score, [tokens, length], size).for_scaled_keys(key_scale);
        let ([start, end], grain) =
            (scorer.keys_of([0.into(), tokens.saturating_sub(1)]), RUN.min(1 << pages.size.trailing_zeros()));
        (length, scorer, [start / grain * grain, end])
    };
    let steps_in = |[start, end]: [Val<usize>; 2]| end.saturating_sub(start).div_ceil(keys);
    // A query that sees no key still has a step, so that some share writes its part.
    let steps_of = |sequence| steps_in(sequence_of(sequence).2).max(1);

    for_each_split([share, shares], q.dim(0), steps_of, |split| {
        let (sequence, (length, scorer, range)) = (split.item, sequence_of(split.item));
        let (scale, key_of) = (SoftmaxScale::new(&scorer), |step: Val<usize>| range[0] + step * keys);
        let query_of = |row: Val<usize>| {
            let [head, token] = rows.locate(row, tokens);
            [sequence, head, token]
        };
        // Latent keys come in two tiles, of which the first holds the values.
        let front = if plan.is_latent { value_width } else { width };
        let has_back = width > front;
        let q_front = load(rows.of(&q, sequence, front)).transposed();
        let q_back = has_back.then(|| load(rows.of(&q.skip(4, front), sequence, width - front)).transposed());

        let mut acc = zeros::<f32>((value_width, queries));
        let (mut row_max, mut totals) = (full((queries, 1), f32::MIN), zeros::<f32>((queries, keys)));
        let end_step = (split.first_step + split.steps).min(steps_in(range));
        for step in split.first_step..end_step {
            let slots = pages.slots([sequence, key_of(step), length], keys);
            let k_front = pages.load(&k, kv_head, &slots, front);
            let add_back = |sum: Tile<f32>, q_back| {
                sum + dot(pages.load(&k.skip(3, front), kv_head, &slots, width - front).cast::<T>(), q_back)
            };
            let products = q_back.iter().fold(dot(k_front.cast::<T>(), &q_front), add_back).transposed();
            let scores = scorer.scores(products, key_of(step), query_of, scorer.has_mask().into());
            let [new_max, rescale, weights] = scale.update(&row_max, &scores);
            (row_max, totals) = (new_max, totals.mul_add(&rescale, &weights));
            let weights = score.dropped(&weights, |[i, j]| (query_of(i), key_of(step) + j)).transposed();
            let values =
                host!(if plan.is_latent { k_front } else { pages.load(&v, kv_head, &slots, value_width) }).transposed();
            // Bytes become f16 in fewer instructions than bf16, and the weights fit either.
            acc = acc * rescale.transposed()
                + host!(match size_of::<C>() {
                    1 => dot(values.cast::<f16>(), weights.cast::<f16>()),
                    _ => dot(values.cast::<T>(), weights.cast::<T>()),
                });
        }

        let part = share + sequence;
        let write = |means: &Tile<f32>, found @ [row_max, total]: &[Tile<f64>; STATISTICS]| {
            let means =
                score.dropout_gain().into_iter().chain(value_scale).fold(means.clone(), |means, gain| means * gain);
            if split.splits == 1 {
                let sinks = score.sinks.as_ref().map(|sinks| row_max.map_indexed(|[i, _], _| sinks[query_of(i)[1]]));
                let [result, row_lse] = with_sinks(means.clone(), Denominator::Exact(row_max, &total.cast()), sinks);
                store(rows.of(&out, sequence, value_width), result);
                lse.iter().for_each(|lse| store(rows.of(lse, sequence, 1), &row_lse));
            } else {
                store(rows.of(&means_out, part, value_width), &means);
                for (column, found) in found.iter().enumerate() {
                    store(rows.of(&statistics, part, STATISTICS).tile((.., 1), (0, column)), found);
                }
            }
        };
        let sees_keys = |row| scorer.sees_keys(query_of(row)[2]);
        let total = scale.nan_if_out_of_range(&totals.sum_along(1), &row_max, sees_keys, scorer.has_mask().into());
        let total = scale.nan_if_near_sink(total, &row_max, score.sinks.as_ref(), |row| query_of(row)[1]);
        let (means, found) = (normalized(&acc.transposed(), &total), [scale.scaled_max(&row_max), total.cast()]);
        if (&means * 0.0).sum_all().is_nan() {
            let repair = Repair {
                scorer: &scorer,
                queries: rows.of(&q, sequence, width),
                query_of_row: &query_of,
                keys: [key_of(split.first_step), key_of(end_step)],
                rows_from: &|key| pages.rows([&k, &v], [sequence, kv_head, key, length]),
            };
            let non_finite = non_finite_rows(&means);
            let (repaired, exact) = repair.run(&non_finite, &means);
            write(&repaired, &[0, 1].map(|which: usize| non_finite.select(&exact[which], &found[which])));
        } else {
            write(&means, &found);
        }
        if (split.first_step == 0) & (kv_head + head_tile + token_tile == 0) {
            spans[(sequence, 0)] = part as u32;
            spans[(sequence, 1)] = split.splits as u32;
        }
    });
}
