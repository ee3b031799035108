//! What the kernels of the backward pass read, and their arithmetic on each pair of a query and a key.

use std::f32::consts::LOG2_E;

use warploom::prelude::*;

use super::config::BackwardConfig;
use crate::attention::batch::{Batch, BatchArgs, Side, Span};
use crate::attention::repair::non_finite_rows;
use crate::attention::score::Score;
use crate::attention::scorer::{Query, Scorer};

/// Each query has its log-sum-exp in powers of two, and its delta. The first is +∞ for a query that has no weights, and NaN
/// for one that needs repair.
pub(super) const STATISTICS: usize = 2;

#[derive(Argument)]
pub(super) struct Inputs<T: Element, const N: usize> {
    pub(super) q: In<T>,
    pub(super) k: In<T>,
    pub(super) v: In<T>,
    pub(super) d_out: In<T>,
    /// `(batch, heads, STATISTICS, queries)`, in which each sequence starts a tile.
    pub(super) statistics: In<f32>,
    pub(super) batch: Batch,
    pub(super) score: Score<N>,
    pub(super) config: BackwardConfig,
}

impl<T: Element, const N: usize> InputsArgs<'_, T, N> {
    /// A copy for one launch, which borrows the launch's other tensors no longer than that.
    pub(super) fn reborrow(&self) -> InputsArgs<'_, T, N> {
        let InputsArgs { q, k, v, d_out, statistics, score, config, .. } = *self;
        InputsArgs { q, k, v, d_out, statistics, batch: BatchArgs::of(self.batch.offsets), score, config }
    }
}

#[device]
impl<T: Element, const N: usize> Inputs<T, N> {
    /// The query heads of each KV head.
    pub(super) fn group(&self) -> Val<usize> {
        (self.q.dim(1) / self.k.dim(1).max(1)).max(1)
    }

    /// A sequence's queries and keys, and what scores them.
    pub(super) fn sequence(&self, number: Val<usize>) -> (Span, Span, Scorer<'_, N>) {
        let (queries, keys) =
            (self.batch.span(Side::Queries, number, &self.q), self.batch.span(Side::Keys, number, &self.k));
        (queries, keys, Scorer::new(&self.score, [queries.len, keys.len], self.q.dim(3)))
    }

    /// `(STATISTICS, queries)` for one head, from the sequence's first query on.
    pub(super) fn statistics(&self, queries: Span, head: Val<usize>) -> In<f32> {
        queries.matrix(&self.statistics, head).skip(1, queries.first_slot(self.config.queries) * self.config.queries)
    }
}

/// A tile of pairs, whose rows are of one side and whose columns of the other.
pub(super) struct Pairs<'a, const N: usize> {
    pub(super) scorer: &'a Scorer<'a, N>,
    pub(super) rows: Side,
    pub(super) first_query: Query,
    pub(super) first_key: Val<usize>,
    /// Whether the mask's function may hide some.
    pub(super) is_cut: Val<bool>,
}

#[device]
impl<const N: usize> Pairs<'_, N> {
    fn query(&self, number: Val<usize>) -> Query {
        [self.first_query[0], self.first_query[1], self.first_query[2] + number]
    }

    fn at(&self, coord: [Val<usize>; 2]) -> (Query, Val<usize>) {
        (self.query(coord[self.rows as usize]), self.first_key + coord[1 - self.rows as usize])
    }

    /// The weights of `products`, before dropout.
    pub(super) fn weights(&self, products: &Tile<f32>, lse: &Tile<f32>) -> Tile<f32> {
        let (scorer, shape) = (self.scorer, products.shape::<2>());
        let change = |coord, x: Val<f32>| {
            let (query, key) = self.at(coord);
            // A product that has overflowed must not pass for a mask.
            x.mul_add(0.0, scorer.changed(x, scorer.scale, query, key))
        };
        let (first, factor) = match scorer.applies_scale() {
            true => (products.map_indexed(change), Val::from(LOG2_E)),
            false => (products.clone(), scorer.scale * LOG2_E),
        };
        let mut scores = first;
        let by_queries = [shape[self.rows as usize], shape[1 - self.rows as usize]];
        if scorer.has_edge(by_queries, self.first_key, |row| self.query(row)) | self.is_cut {
            scores = match self.rows {
                Side::Queries => scorer.masked(&scores, self.first_key, |row| self.query(row)),
                Side::Keys => scorer.masked_by_keys(&scores, self.first_key, self.first_query),
            };
        }
        scores.zip(lse, |score, lse| score.mul_add(factor, -lse).exp2_approx())
    }

    pub(super) fn dropped(&self, tile: &Tile<f32>) -> Tile<f32> {
        self.scorer.score.dropped(tile, |coord| self.at(coord))
    }

    /// The gradients of the scaled `products`, given `d_weights = d_out · v`.
    pub(super) fn gradients(&self, [products, weights, d_weights, delta]: [&Tile<f32>; 4]) -> Tile<f32> {
        let (scorer, kept) = (self.scorer, self.dropped(d_weights));
        let excess = match scorer.score.dropout_gain() {
            Some(gain) => kept.mul_add(gain, -delta),
            None => kept - delta,
        };
        if !scorer.applies_scale() {
            return weights * &excess;
        }
        let slopes = products.map_indexed(|coord, product| {
            let (query, key) = self.at(coord);
            scorer.slope(product, scorer.scale, query, key)
        });
        weights * slopes * &excess
    }
}

/// Sets `needs_repair` unless all of `gradients` are finite.
#[device]
pub(super) fn flag_overflow<T: Element>(gradients: &Tile<T>, needs_repair: &InOut<u32>) {
    non_finite_rows(gradients).for_each(|[_, _], is_non_finite| {
        if is_non_finite {
            needs_repair.atomic(0).store(1u32);
        }
    });
}
