//! The products of the backward pass, as tile programs.

use warploom::prelude::*;
use warploom::target;

use super::config::BackwardConfig;
use super::pairs::{Inputs, Pairs, flag_overflow};
use crate::attention::batch::{Place, Side};
use crate::attention::steps::Steps;
use crate::attention::tiled::hint_for_target;

/// The gradients of the keys and the values. It adds those of the queries, not yet scaled, to any `acc`.
///
/// The keys are the rows of its scores, so that the weights and their gradients stay in registers for the next products.
#[kernel(tiles)]
pub(super) fn key_gradients<T: Element, const N: usize>(
    inputs: Inputs<T, N>,
    gradients: [Out<T>; 2],
    acc: Option<InOut<f32>>,
    needs_repair: InOut<u32>,
) {
    let Inputs { q, k, v, d_out, batch, score, .. } = &inputs;
    let BackwardConfig { widths: [width, value_width], queries, keys, hints, .. } = inputs.config;
    hint_for_target(hints);
    let Place { span, head: kv_head, tile, exists } = batch.take_tile(Side::Keys, k, keys, score.is_causal);
    if !exists {
        return;
    }
    let (query_span, _, scorer) = inputs.sequence(span.sequence);
    let k_tile = load(span.operand(k, kv_head).tile((keys, width), (tile, 0)));
    let v_tile = load(span.operand(v, kv_head).tile((keys, value_width), (tile, 0)));
    let (mut d_keys, mut d_values) = (zeros::<f32>((keys, width)), zeros::<f32>((keys, value_width)));
    let [first_head, end] = [kv_head, kv_head + 1].map(|head: Val<usize>| (head * inputs.group()).min(q.dim(1)));
    for head in first_head..end {
        let [q, d_out] = [q, d_out].map(|x| query_span.operand(x, head));
        let (statistics, acc) =
            (inputs.statistics(query_span, head), acc.as_ref().map(|acc| query_span.matrix(acc, head)));
        let steps = Steps::new(&scorer, Side::Keys, [span.sequence, head, tile * keys], [keys, queries]);
        for step in steps.first..steps.end {
            let (number, is_cut) = steps.tile(step);
            let first_query = [span.sequence, head, number * queries];
            let pairs = Pairs { scorer: &scorer, rows: Side::Keys, first_query, first_key: tile * keys, is_cut };
            let q_tile = load(q.tile((queries, width), (number, 0)));
            let [lse, delta] = [0usize, 1].map(|which| load(statistics.tile((1, queries), (which, number))));
            let d_out_tile = load(d_out.tile((queries, value_width), (number, 0)));

            let products = dot(&k_tile, q_tile.transposed());
            let d_weights = dot(&v_tile, d_out_tile.transposed());
            let weights = pairs.weights(&products, &lse);
            // The values' product covers the arithmetic, or else the passage of `d_scores` through shared memory.
            if acc.is_none() {
                d_values += dot(pairs.dropped(&weights).cast::<T>(), &d_out_tile);
            }
            let d_scores = pairs.gradients([&products, &weights, &d_weights, &delta]).cast::<T>();
            if acc.is_some() {
                d_values += dot(pairs.dropped(&weights).cast::<T>(), &d_out_tile);
            }
            // The keys' product runs while the queries' is added.
            let d_queries = acc.as_ref().map(|_| dot(k_tile.transposed(), &d_scores));
            d_keys += dot(&d_scores, &q_tile);
            if let (Some(acc), Some(d_queries)) = (&acc, &d_queries) {
                let acc = acc.tile((queries, width), (query_span.first_slot(queries) + number, 0)).transposed();
                // The accumulator is padded to whole tiles. Where threads add, the code for an edge would take their registers.
                match acc.without_edges().filter(|_| !target().has(Feature::Wgmma)) {
                    Some((is_whole, whole)) => atomic_add(whole.masked(is_whole), d_queries),
                    None => atomic_add(acc, d_queries),
                }
            }
        }
    }
    let d_values = score.dropout_gain().into_iter().fold(d_values, |acc, gain| acc * gain);
    for (gradient, acc) in gradients.iter().zip([d_keys * scorer.scale, d_values]) {
        let rounded = acc.cast::<T>();
        store(span.rows(gradient, kv_head).tile(rounded.shape::<2>(), (tile, 0)), &rounded);
        flag_overflow(&rounded, &needs_repair);
    }
}

/// The gradients of the queries, each summed by one block in one order.
#[kernel(tiles)]
pub(super) fn query_gradients<T: Element, const N: usize>(inputs: Inputs<T, N>, d_q: Out<T>, needs_repair: InOut<u32>) {
    let Inputs { q, k, v, d_out, batch, score, .. } = &inputs;
    let BackwardConfig { widths: [width, value_width], by_queries: [queries, keys], hints, .. } = inputs.config;
    hint_for_target(hints);
    let Place { span, head, tile, exists } = batch.take_tile(Side::Queries, q, queries, score.is_causal);
    if !exists {
        return;
    }
    let ((_, key_span, scorer), first_query) = (inputs.sequence(span.sequence), [span.sequence, head, tile * queries]);
    let [k, v] = [k, v].map(|x| key_span.operand(x, head / inputs.group()));
    let q_tile = load(span.operand(q, head).tile((queries, width), (tile, 0)));
    let d_out_tile = load(span.operand(d_out, head).tile((queries, value_width), (tile, 0)));
    let statistics = inputs.statistics(span, head).narrow(1, 0, span.len).transposed();
    let lse = load_or(statistics.tile((queries, 1), (tile, 0)), f32::INFINITY);
    let delta = load(statistics.tile((queries, 1), (tile, 1)));
    let steps = Steps::new(&scorer, Side::Queries, first_query, [queries, keys]);
    let mut d_queries = zeros::<f32>((queries, width));
    for step in steps.first..steps.end {
        let (number, is_cut) = steps.tile(step);
        let pairs = Pairs { scorer: &scorer, rows: Side::Queries, first_query, first_key: number * keys, is_cut };
        let k_tile = load(k.tile((keys, width), (number, 0)));
        let products = dot(&q_tile, k_tile.transposed());
        let d_weights = dot(&d_out_tile, load(v.tile((keys, value_width), (number, 0))).transposed());
        let weights = pairs.weights(&products, &lse);
        d_queries += dot(pairs.gradients([&products, &weights, &d_weights, &delta]).cast::<T>(), &k_tile);
    }
    let rounded = (d_queries * scorer.scale).cast::<T>();
    store(span.rows(&d_q, head).tile((queries, width), (tile, 0)), &rounded);
    flag_overflow(&rounded, &needs_repair);
}
