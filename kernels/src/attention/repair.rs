//! Attending again, one key at a time, for the rows whose quick result is not finite.
//!
//! The tensor cores multiply a hidden value by a weight of zero, which does not cancel NaN or ∞, and their sums can
//! overflow. Here hidden keys are left out, scores are f64, and each row holds a mean, which is never larger than its
//! values. It is far slower, and ordinary data never comes here.

use warploom::prelude::*;

use super::score::MAX_LENGTH;
use super::scorer::{Query, Scorer};
use super::softmax::{Denominator, finished, inverse, nan_unless_finite, weight};

/// How much of a head is multiplied at once. More would take registers from the kernel's main loop.
const COLUMNS: usize = 32;

/// A tile of queries, and the keys that it attends over.
pub(super) struct Repair<'a, T, C, const N: usize> {
    pub(super) scorer: &'a Scorer<'a, N>,
    /// The tile, masked where it has no query.
    pub(super) queries: In<T>,
    pub(super) query_of_row: &'a dyn Fn(Val<usize>) -> Query,
    /// The first key, and the one after the last.
    pub(super) keys: [Val<usize>; 2],
    /// Matrices whose first rows are a key and its value.
    pub(super) rows_from: &'a dyn Fn(Val<usize>) -> [In<C>; 2],
}

/// Whether any of this thread's elements of `result` calls for a repair.
#[device]
pub(super) fn has_non_finite<T: Element>(result: &Tile<T>) -> Val<bool> {
    nan_unless_finite(result).fragment().reduce_all(|a, b| a + b).is_nan()
}

/// A column that tells which rows of `result` do.
#[device]
pub(super) fn non_finite_rows<T: Element>(result: &Tile<T>) -> Tile<bool> {
    (result.cast::<f32>() * 0.0).sum_along(1).is_nan()
}

#[device]
impl<T: Element, C: Element, const N: usize> Repair<'_, T, C, N> {
    /// Rewrites the rows of `out`, which `results` holds, that are not finite, and those of any `lse`. All are of one head.
    pub(super) fn rewrite(
        &self,
        results: &Tile<f32>,
        out: &InOut<T>,
        lse: Option<InOut<f32>>,
        value_scale: Option<Val<f32>>,
    ) {
        let (non_finite, head) = (non_finite_rows(results), (self.query_of_row)(0.into())[1]);
        let (means, [row_max, total]) = self.run(&non_finite, results);
        let [exact, exact_lse] =
            finished(self.scorer, head, means, Denominator::Exact(&row_max, &total.cast()), value_scale);
        (&exact, &non_finite, results)
            .map(|(exact, is_non_finite, old)| is_non_finite.select(exact, old) as T)
            .store(out);
        if let Some(lse) = &lse {
            // Several lanes hold a row, so reading the old value would race with the one that writes.
            non_finite.select(exact_lse.cast::<f64>(), f64::MAX).for_each(|[row, _], exact| {
                if (exact != f64::MAX) & lse.contains((row, 0)) {
                    lse[(row, 0)] = exact as f32;
                }
            });
        }
    }

    /// `means` with its `non_finite` rows replaced, and those rows' greatest scores and total weights under those.
    pub(super) fn run(&self, non_finite: &Tile<bool>, means: &Tile<f32>) -> (Tile<f32>, [Tile<f64>; 2]) {
        let [_, width] = means.shape();
        let (mut row_max, mut total) = (non_finite.map(|_| f64::MIN), non_finite.map(|_| 0.0f64));
        let mut means = means.zip(non_finite, |mean, is_non_finite| is_non_finite.select(0.0f32, mean));
        let [first, end] = self.keys_seen(non_finite);
        for key in first..end {
            let [keys, values] = (self.rows_from)(key);
            let scores = self.products(&means, non_finite, &keys);
            let scores = scores.map_indexed(|[i, _], product| self.scorer.exact(product, (self.query_of_row)(i), key));
            let scores = non_finite.select(scores, f64::NEG_INFINITY);

            let new_max = row_max.max(&scores);
            let (own, rescaled) = (scores.zip(&new_max, weight), &total * row_max.zip(&new_max, weight).cast::<f64>());
            (row_max, total) = (new_max, &rescaled + own.cast::<f64>());
            let inverses = total.cast::<f32>().map(inverse);
            let shares = own * &inverses;
            // The first form lets no error pile up over many keys, and the second keeps no trace of what has faded.
            let kept =
                shares.zip(&(rescaled.cast::<f32>() * inverses), |own, rest| (own < 0.5).select(1.0 - own, rest));

            let values = means.load_alike(&values.tile((1, width), (0, 0))).cast::<f32>();
            let values =
                (&means, &values, &scores).map(|(_, value, score)| (score == f64::NEG_INFINITY).select(0.0f32, value));
            let shares = self.scorer.score.dropped(&shares, |[i, _]| ((self.query_of_row)(i), key));
            means = shares.mul_add(values, kept * &means);
        }
        (means, [row_max, total])
    }

    /// The first key that a non-finite row sees, and the one after the last.
    fn keys_seen(&self, non_finite: &Tile<bool>) -> [Val<usize>; 2] {
        let edges = |edge: usize, neutral: i32| {
            non_finite.map_indexed(|[i, _], is_non_finite| {
                let (first, end) = self.scorer.visible((self.query_of_row)(i)[2]);
                (is_non_finite & self.queries.contains((i, 0))).select([first, end][edge], neutral)
            })
        };
        let [first, end] =
            [edges(0, i32::MAX).min_all(), edges(1, 0).max_all()].map(|key| key.max(0).min(MAX_LENGTH as i32) as usize);
        [first.max(self.keys[0]), end.min(self.keys[1])]
    }

    /// Each query times the first row of `keys`, with the layout of `column`.
    fn products(&self, means: &Tile<f32>, column: &Tile<bool>, keys: &In<C>) -> Tile<f64> {
        let [rows, width] = self.queries.shape();
        let (part, mut acc) = (means.part([rows, COLUMNS], [0, 0]), column.map(|_| 0.0f64));
        for number in rolled(0..width / COLUMNS) {
            let queries = part.load_alike(&self.queries.tile((rows, COLUMNS), (0, number)));
            let key = part.load_alike(&keys.tile((1, COLUMNS), (0, number)));
            acc += queries.zip(&key, |query, key| query as f64 * key as f64).sum_along(1);
        }
        acc
    }
}
