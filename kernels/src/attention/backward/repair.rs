//! Summing again, one pair at a time, the gradients whose quick result is not finite.
//!
//! As in the [forward pass](crate::attention::repair), hidden pairs are left out and scores are f64. A warp takes a row.

use warploom::layout::Gmem;
use warploom::prelude::*;
use warploom::{Readable, Tensor, wait_for_previous_kernel};

use super::pairs::Inputs;
use crate::attention::batch::{Place, Side, Span};
use crate::attention::scorer::{Query, Scorer};
use crate::attention::softmax::weight;

const WARP: usize = 32;
const WARPS: usize = 8;
/// Of one block. Most launches only find that there is nothing to do, so there are few blocks.
const ROWS: usize = 256;

/// One sequence's KV head, as a warp sees it.
struct Head<'a, T: Element, const N: usize> {
    inputs: &'a Inputs<T, N>,
    warp: &'a Group,
    queries: Span,
    keys: Span,
    scorer: Scorer<'a, N>,
    kv_head: Val<usize>,
}

/// Declares the launch, and runs `body` on each of this warp's rows of `x` if anything needs repair.
#[device]
fn for_each_row<T: Element, const N: usize>(
    inputs: &Inputs<T, N>,
    side: Side,
    needs_repair: &In<u32>,
    body: impl Fn(&Head<T, N>, Val<usize>, Val<usize>),
) {
    let warp = threads(WARPS * WARP).warp();
    wait_for_previous_kernel();
    let (x, group) = if side == Side::Queries { (&inputs.q, inputs.group()) } else { (&inputs.k, Val::from(1usize)) };
    let Place { span, head, tile, exists } = inputs.batch.take_tile(side, x, ROWS, false);
    if exists & (needs_repair[0] != 0) {
        let (queries, keys, scorer) = inputs.sequence(span.sequence);
        let own = Head { inputs, warp: &warp, queries, keys, scorer, kv_head: head / group };
        for row in (tile * ROWS + warp.index()..((tile + 1) * ROWS).min(span.len)).step_by(WARPS) {
            body(&own, head, row);
        }
    }
}

#[device]
impl<T: Element, const N: usize> Head<'_, T, N> {
    /// This lane's elements of a row, which is as wide as the keys, or with `kind` 1 as the values.
    fn share<A>(&self, rows: Tensor<T, Gmem, A>, row: Val<usize>, kind: usize) -> Tensor<T, Gmem, A> {
        rows.slice((row, ..)).tile(self.inputs.config.widths[kind] / WARP, self.warp.lane())
    }

    /// The query and the gradient of its result.
    fn query(&self, [_, head, query]: Query) -> [Fragment<f32>; 2] {
        [(&self.inputs.q, 0), (&self.inputs.d_out, 1)]
            .map(|(x, kind)| self.share(self.queries.rows(x, head), query, kind).load().cast())
    }

    /// The key and its value.
    fn key(&self, key: Val<usize>) -> [Fragment<f32>; 2] {
        [(&self.inputs.k, 0), (&self.inputs.v, 1)]
            .map(|(x, kind)| self.share(self.keys.rows(x, self.kv_head), key, kind).load().cast())
    }

    fn product(&self, a: &Fragment<f32>, b: &Fragment<f32>) -> Val<f64> {
        self.warp.reduce(a.zip(b, |a, b| a as f64 * b as f64).reduce_all(|a, b| a + b), |a, b| a + b)
    }

    /// Whether `test` holds for some element of some lane.
    fn any(&self, values: &Fragment<f32>, test: impl Fn(Val<f32>) -> Val<bool>) -> Val<bool> {
        instr::ballot(values.map(|value| test(value) as u32).reduce_all(|a, b| a | b) != 0) != 0
    }

    fn has_non_finite<A: Readable>(&self, gradient: &Tensor<T, Gmem, A>) -> Val<bool> {
        self.any(&gradient.load().cast(), |value| !value.is_finite())
    }

    /// A query's greatest score, and the logarithm of its total weight under that.
    fn statistics(&self, query: Query) -> [Val<f64>; 2] {
        let sink = self.scorer.score.sinks.as_ref().map_or(f32::NEG_INFINITY.into(), |sinks| sinks[query[1]]) as f64;
        let mut row_max = sink.max(f64::MIN);
        let mut total = weight(sink, row_max) as f64;
        let ([q, _], [first, end]) = (self.query(query), self.scorer.keys_of([query[2]; 2]));
        for key in first..end {
            let score = self.scorer.exact(self.product(&q, &self.key(key)[0]), query, key);
            (row_max, total) = (
                row_max.max(score),
                total * weight(row_max, row_max.max(score)) as f64 + weight(score, row_max.max(score)) as f64,
            );
            if total.is_nan() {
                break;
            }
        }
        [row_max, (total as f32).ln() as f64]
    }

    /// Unless the key is hidden from the query, gives `add` the gradient of their product and the weight of the value.
    fn pair(&self, query: Query, key: Val<usize>, [row_max, log_total]: [Val<f64>; 2], add: impl Fn([Val<f32>; 2])) {
        let ([q, d_out], [k, v], scorer) = (self.query(query), self.key(key), &self.scorer);
        let (product, d_weight) = (self.product(&q, &k), self.product(&d_out, &v) as f32);
        let score = scorer.exact(product, query, key);
        if score != f64::NEG_INFINITY {
            let kept = |x: Val<f32>| {
                scorer.score.dropout_gain().into_iter().fold(scorer.score.kept(x, query, key), |x, gain| x * gain)
            };
            let (own, delta) =
                (weight(score - row_max, log_total), self.inputs.statistics(self.queries, query[1])[(1, query[2])]);
            let slope = scorer.slope((product * scorer.scale as f64) as f32, 1f32.into(), query, key);
            add([own * slope * (kept(d_weight) - delta) * scorer.scale, kept(own)]);
        }
    }

    /// A query's row of what is kept for each, such as its two [statistics](Head::statistics).
    fn kept_for<U, A>(&self, all: &Tensor<U, Gmem, A>, [_, head, query]: Query) -> Tensor<U, Gmem, A> {
        let size = self.inputs.config.queries;
        self.queries.matrix(all, head).slice((self.queries.first_slot(size) * size + query, ..))
    }
}

/// It also leaves every query's statistics in `exact`, for [`repair_keys`], and by those mends its part of any sinks' gradient.
#[kernel]
pub(super) fn repair_queries<T: Element, const N: usize>(
    inputs: Inputs<T, N>,
    lse: In<f32>,
    exact: Out<f64>,
    d_q: InOut<T>,
    sink_parts: Option<Out<f32>>,
    needs_repair: In<u32>,
) {
    for_each_row(&inputs, Side::Queries, &needs_repair, |own, head, row| {
        let query = [own.queries.sequence, head, row];
        let statistics = if inputs.statistics(own.queries, head)[(0, row)].is_nan() {
            own.statistics(query)
        } else {
            [own.queries.rows(&lse, head)[(row, 0)] as f64, Val::from(0f64)]
        };
        if own.warp.lane() == 0 {
            own.kept_for(&exact, query).tile(2, 0).store(&Fragment::from_values(statistics));
            for (sinks, parts) in inputs.score.sinks.iter().zip(&sink_parts) {
                let ([row_max, log_total], delta) = (statistics, inputs.statistics(own.queries, head)[(1, row)]);
                let share = weight(sinks[head] as f64 - row_max, log_total);
                own.kept_for(parts, query)[0] = (sinks[head] == f32::NEG_INFINITY).select(0.0f32, -share * delta);
            }
        }
        let gradient = own.share(own.queries.rows(&d_q, head), row, 0);
        if own.has_non_finite(&gradient) {
            let (acc, [first, end]) = (Fragment::filled(gradient.shape::<1>(), 0f32), own.scorer.keys_of([row; 2]));
            for key in first..end {
                own.pair(query, key, statistics, |[d_product, _]| acc += own.key(key)[0].map(|k| d_product * k));
                if !own.any(&acc, |sum| !sum.is_nan()) {
                    break;
                }
            }
            gradient.store(&acc.cast());
        }
    });
}

#[kernel]
pub(super) fn repair_keys<T: Element, const N: usize>(
    inputs: Inputs<T, N>,
    exact: In<f64>,
    gradients: [InOut<T>; 2],
    needs_repair: In<u32>,
) {
    for_each_row(&inputs, Side::Keys, &needs_repair, |own, kv_head, key| {
        let gradients = [0, 1].map(|kind: usize| own.share(own.keys.rows(&gradients[kind], kv_head), key, kind));
        if own.has_non_finite(&gradients[0]) | own.has_non_finite(&gradients[1]) {
            let acc = gradients.each_ref().map(|gradient| Fragment::filled(gradient.shape::<1>(), 0f32));
            let [first, end] = own.scorer.queries_of([key; 2]);
            for member in 0..inputs.group() {
                for row in first..end {
                    let query = [own.queries.sequence, kv_head * inputs.group() + member, row];
                    let statistics = own.kept_for(&exact, query);
                    own.pair(query, key, [statistics[0], statistics[1]], |factors| {
                        for ((acc, row), factor) in acc.iter().zip(own.query(query)).zip(factors) {
                            acc.store(&acc.zip(&row, |sum, x| factor.mul_add(x, sum)));
                        }
                    });
                    if !(own.any(&acc[0], |sum| !sum.is_nan()) | own.any(&acc[1], |sum| !sum.is_nan())) {
                        break;
                    }
                }
            }
            gradients.iter().zip(&acc).for_each(|(gradient, acc)| gradient.store(&acc.cast()));
        }
    });
}
