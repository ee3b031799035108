//! Attention as a tile program: for every target, and for dense, ragged and paged batches.

use warploom::prelude::*;
use warploom::target;

use super::batch::{Batch, Place, Side, require_results};
use super::config::AttentionConfig;
use super::repair::{Repair, non_finite_rows};
use super::score::Score;
use super::scorer::Scorer;
use super::softmax::{Denominator, SoftmaxScale, finished, normalized};
use super::steps::Steps;

/// The rows that are repaired at once.
const REPAIRED_ROWS: usize = 16;
/// The columns of a row that different threads hold.
const SHARED_COLUMNS: usize = 8;

#[device]
pub(super) fn require_tile(queries: usize, keys: usize) {
    let is_tile = [queries, keys].iter().all(|size| (16..=256).contains(size) && size.is_multiple_of(16));
    require(
        is_tile,
        format_args!("attention cannot have the tile {queries}x{keys}: both are multiples of 16 up to 256"),
    );
}

/// Where there is no wgmma, the registers have no room for a role that loads.
pub(super) fn hint_for_target(hints: Hints) {
    hint(if target().has(Feature::Wgmma) { hints } else { hints.portable() });
}

#[kernel(tiles)]
pub(super) fn tiled_attention<T: Element, C: Element, const N: usize>(
    q: In<T>,
    k: In<C>,
    v: In<C>,
    out: InOut<T>,
    lse: Option<InOut<f32>>,
    batch: Batch,
    score: Score<N>,
    config: AttentionConfig,
) {
    let AttentionConfig { widths: widths @ [width, value_width], queries, keys, stages } = config;
    batch.require_shapes(&q, &k, &v, widths);
    require_results(&q, &v, &out, lse.as_ref());
    score.require_valid(batch.count(&q), q.dim(1));
    require_tile(queries, keys);
    hint_for_target(Hints::new().stages(stages));
    let Place { span, head, tile, exists } = batch.take_tile(Side::Queries, &q, queries, score.is_causal);
    let (sequence, kv_head) = (span.sequence, head / (q.dim(1) / k.dim(1).max(1)).max(1));
    let (key_span, pages) = (batch.span(Side::Keys, sequence, &k), batch.pages.as_ref());
    if !exists {
        return;
    }
    let [key_scale, value_scale] = pages.map_or([None; 2], |pages| pages.scales(kv_head));
    let scorer = Scorer::new(&score, [span.len, key_span.len], q.dim(3)).for_scaled_keys(key_scale);
    let (scale, query_of) = (SoftmaxScale::new(&scorer), |row: Val<usize>| [sequence, head, tile * queries + row]);
    let steps = Steps::new(&scorer, Side::Queries, query_of(0.into()), [queries, keys]);

    let q_tile = load(span.operand(&q, head).tile((queries, width), (tile, 0)));
    let mut acc = zeros::<f32>((queries, value_width));
    // Where there are registers for it, each thread keeps its own part of a row's total weight until the end.
    let totals = if value_width + keys <= 160 { SHARED_COLUMNS } else { 1 };
    let (mut row_max, mut total) = (full((queries, 1), f32::MIN), zeros::<f32>((queries, totals)));
    let mut has_cut_every_tile = scorer.has_mask();
    for step in steps.first..steps.end {
        let (key_tile, is_cut) = steps.tile(step);
        let first_key = key_tile * keys;
        let slots = pages.map(|pages| pages.slots([sequence, first_key, key_span.len], keys));
        let load_rows = |x: &In<C>, width: usize| match pages.zip(slots.as_ref()) {
            Some((pages, slots)) => pages.load(x, kv_head, slots, width).cast::<T>(),
            None => load(key_span.operand(x, kv_head).tile((keys, width), (key_tile, 0))).cast::<T>(),
        };
        let scores = scorer.scores(dot(&q_tile, load_rows(&k, width).transposed()), first_key, query_of, is_cut);
        if scorer.has_mask() {
            has_cut_every_tile &= is_cut;
        }
        let [new_max, rescale, weights] = scale.update(&row_max, &scores);
        let part = |number: usize| weights.part((queries, SHARED_COLUMNS), (0, number));
        let more = (1..keys / SHARED_COLUMNS).fold(part(0), |sum, number| sum + part(number));
        let more = if totals == 1 { more.sum_along(1) } else { more };
        (row_max, total) = (new_max, total.mul_add(&rescale, more));
        let weights = score.dropped(&weights, |[i, j]| (query_of(i), first_key + j));
        acc = acc * rescale + dot(weights.cast::<T>(), load_rows(&v, value_width));
    }
    let total = scale.nan_if_out_of_range(
        &total.sum_along(1),
        &row_max,
        |row| scorer.sees_keys(query_of(row)[2]),
        has_cut_every_tile,
    );
    let total = scale.nan_if_near_sink(total, &row_max, score.sinks.as_ref(), |_| head);
    let [result, row_lse] = finished(
        &scorer,
        head,
        normalized(&acc, &total),
        Denominator::Rounded(&scale.lse(&row_max, &total)),
        value_scale,
    );
    let (result, out) = (result.cast::<T>(), span.rows(&out, head).tile((queries, value_width), (tile, 0)));
    let lse = lse.as_ref().map(|lse| span.rows(lse, head).tile((queries, 1), (tile, 0)));
    lse.iter().for_each(|lse| store(lse, &row_lse));
    // With a store in each arm, TMA can take the usual one.
    if non_finite_rows(&result).reduce_all(|a, b| a | b) {
        store(&out, &result);
        for part in rolled(0..queries / REPAIRED_ROWS) {
            let repair = Repair {
                scorer: &scorer,
                queries: span.rows(&q, head).tile((queries, width), (tile, 0)).tile(REPAIRED_ROWS, part),
                query_of_row: &|row| query_of(part * REPAIRED_ROWS + row),
                keys: [0.into(), key_span.len],
                rows_from: &|key| match pages {
                    Some(pages) => pages.rows([&k, &v], [sequence, kv_head, key, key_span.len]),
                    None => [&k, &v].map(|x| key_span.rows(x, kv_head).skip(0, key)),
                },
            };
            let (out, lse) = (out.tile(REPAIRED_ROWS, part), lse.as_ref().map(|lse| lse.tile(REPAIRED_ROWS, part)));
            repair.rewrite(&load(&out).cast(), &out, lse, value_scale);
        }
    } else {
        store(&out, &result);
    }
}
