//! The kernels before and after the products, which take each query's row once.

use std::f32::consts::LOG2_E;

use warploom::prelude::*;

use super::config::BackwardConfig;
use super::pairs::flag_overflow;
use crate::attention::batch::{Batch, Place, Side, require_results};
use crate::attention::score::Score;
use crate::attention::tiled::require_tile;

/// Checks the shapes for all the kernels. It writes the [statistics](super::pairs::STATISTICS), zeroes any accumulators, and gives each
/// query's part of any sinks' gradient. A log-sum-exp of `limit` or more is not exact enough.
#[kernel(tiles)]
pub(super) fn prepare<T: Element, const N: usize>(
    inputs: [In<T>; 3],
    results: (In<T>, In<f32>, In<T>),
    written: (Out<f32>, Option<Out<f32>>, Option<(In<f32>, Out<f32>)>),
    limit: Val<f32>,
    batch: Batch,
    score: Score<N>,
    config: BackwardConfig,
) {
    let ([q, k, v], (out, lse, d_out), (statistics, d_q_acc, sinks)) = (&inputs, &results, &written);
    let BackwardConfig { widths: widths @ [width, value_width], queries, keys, .. } = config;
    batch.require_shapes(q, k, v, widths);
    require_results(q, v, out, Some(lse));
    score.require_valid(batch.count(q), q.dim(1));
    require_tile(queries, keys);
    let Place { span, head, tile, exists } = batch.take_tile(Side::Queries, q, queries, false);
    if !exists {
        return;
    }
    let [out, d_out] =
        [out, d_out].map(|x| load(span.rows(x, head).tile((queries, value_width), (tile, 0))).cast::<f32>());
    let lse = load_or(span.rows(lse, head).tile((queries, 1), (tile, 0)), f32::NEG_INFINITY);
    let (delta, slot) = ((out * d_out).sum_along(1), span.first_slot(queries) + tile);
    let scaled = lse.map(|lse| {
        (lse == f32::NEG_INFINITY).select(f32::INFINITY, (lse.abs() < limit).select(lse * LOG2_E, f32::NAN))
    });
    for (which, column) in [&scaled, &delta].into_iter().enumerate() {
        store(span.matrix(statistics, head).transposed().tile((queries, 1), (slot, which)), column);
    }
    if let Some(d_q_acc) = d_q_acc {
        store(span.matrix(d_q_acc, head).tile((queries, width), (slot, 0)), 0.0f32);
    }
    if let Some((sinks, parts)) = sinks {
        let sink = sinks[head];
        let terms =
            lse.zip(&delta, |lse, delta| (lse == f32::NEG_INFINITY).select(0.0f32, -(sink - lse).exp_approx() * delta));
        store(span.matrix(parts, head).tile((queries, 1), (slot, 0)), terms);
    }
}

/// The queries' gradients, from their `d_q_acc`.
#[kernel(tiles)]
pub(super) fn round_gradients<T: Element>(
    d_q_acc: In<f32>,
    d_q: Out<T>,
    needs_repair: InOut<u32>,
    batch: Batch,
    scale: Val<f32>,
    config: BackwardConfig,
) {
    let shape @ (queries, _) = (config.queries, config.widths[0]);
    let Place { span, head, tile, exists } = batch.take_tile(Side::Queries, &d_q, queries, false);
    if !exists {
        return;
    }
    let d_q_acc = load(span.matrix(&d_q_acc, head).tile(shape, (span.first_slot(queries) + tile, 0)));
    let rounded = (d_q_acc * scale).cast::<T>();
    store(span.rows(&d_q, head).tile(shape, (tile, 0)), &rounded);
    flag_overflow(&rounded, &needs_repair);
}

/// Adds up each head's `parts`, in one order.
#[kernel(tiles)]
pub(super) fn sink_gradients(parts: In<f32>, d_sinks: Out<f32>) {
    const CHUNK: usize = 4096;
    let head = grid(parts.dim(1));
    let mut acc = zeros::<f32>(CHUNK);
    for batch in 0..parts.dim(0) {
        for chunk in 0..parts.dim(2).div_ceil(CHUNK) {
            acc += load(parts.slice((batch, head, .., 0)).tile(CHUNK, chunk));
        }
    }
    d_sinks[head] = acc.sum_all();
}
