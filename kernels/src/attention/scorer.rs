//! From the product of a query and a key to its score: the scale, the cap, the user's functions, and the masks.

use std::f32::consts::LOG2_E;

use warploom::derivative;
use warploom::prelude::*;

use super::score::{MAX_LENGTH, Score, ScorePlace};

/// The batch, the head and the number of a query.
pub(super) type Query = [Val<usize>; 3];

/// A [`Score`] over the queries and keys of one sequence.
pub(super) struct Scorer<'a, const N: usize> {
    pub(super) score: &'a Score<N>,
    pub(super) scale: Val<f32>,
    queries: Val<i32>,
    keys: Val<i32>,
    /// Which of the mask's queries has the position of the sequence's first.
    pub(super) mask_shift: Val<usize>,
}

/// A position that lies within a sequence, or at its nearer end.
#[device]
fn clamped(position: Val<i32>) -> Val<usize> {
    position.max(0).min(MAX_LENGTH as i32) as usize
}

#[device]
impl<'a, const N: usize> Scorer<'a, N> {
    /// The lengths must be at most [`MAX_LENGTH`].
    pub(super) fn new(score: &'a Score<N>, [queries, keys]: [Val<usize>; 2], head_size: Val<usize>) -> Self {
        let scale = score.scale.unwrap_or_else(|| (head_size as f32).sqrt().recip());
        let [queries, keys] = [queries, keys].map(|length: Val<usize>| length.min(MAX_LENGTH) as i32);
        let mask_shift = score.mask.as_ref().map_or(Val::from(0usize), |&(.., [_, _, mask_queries, mask_keys])| {
            let shift = (keys - queries) - (mask_keys as i32 - mask_queries as i32);
            let fits = (shift >= 0) & (keys <= mask_keys as i32);
            assert!(fits | (queries == 0) | (keys == 0), "a sequence has positions that its mask was not made for");
            clamped(shift)
        });
        Scorer { score, scale, queries, keys, mask_shift }
    }

    /// For keys that are stored divided by `key_scale`.
    pub(super) fn for_scaled_keys(self, key_scale: Option<Val<f32>>) -> Self {
        Scorer { scale: key_scale.map_or(self.scale, |key_scale| self.scale * key_scale), ..self }
    }

    fn position(&self, query: Val<usize>) -> Val<i32> {
        query as i32 + self.keys - self.queries
    }

    /// How far past its own position a query's keys end.
    fn reach(&self) -> Option<Val<i32>> {
        if self.score.is_causal { Some(Val::from(1i32)) } else { self.score.window }
    }

    /// The first key in the range of `query`, and the one after its last. Neither ever falls as `query` rises.
    pub(super) fn visible(&self, query: Val<usize>) -> (Val<i32>, Val<i32>) {
        let position = self.position(query);
        let first = self.score.window.map_or(Val::from(0i32), |window| position + 1 - window);
        (first, self.reach().map_or(self.keys, |reach| self.keys.min(position + reach)))
    }

    /// The first query whose range has `key`, and the one after the last, if the key exists.
    pub(super) fn queries_seeing(&self, key: Val<usize>) -> (Val<i32>, Val<i32>) {
        let level = key as i32 + self.queries - self.keys;
        let first = self.reach().map_or(Val::from(0i32), |reach| level + 1 - reach);
        (first, self.score.window.map_or(self.queries, |window| self.queries.min(level + window)))
    }

    /// Whether the range of `query` has any key.
    pub(super) fn sees_keys(&self, query: Val<usize>) -> Val<bool> {
        let (first, end) = self.visible(query);
        first.max(0) < end
    }

    /// The range of the keys that any of the queries `first..=last` has in its own.
    pub(super) fn keys_of(&self, [first, last]: [Val<usize>; 2]) -> [Val<usize>; 2] {
        [self.visible(first).0, self.visible(last).1].map(clamped)
    }

    /// The range of the queries that have any of the keys `first..=last` in theirs.
    pub(super) fn queries_of(&self, [first, last]: [Val<usize>; 2]) -> [Val<usize>; 2] {
        [self.queries_seeing(first).0, self.queries_seeing(last).1].map(clamped)
    }

    /// The first tile of `size` in [`Scorer::keys_of`], and the number of such tiles. It is at least one, which may be all
    /// hidden.
    pub(super) fn tiles(&self, queries: [Val<usize>; 2], size: usize) -> (Val<usize>, Val<usize>) {
        let [start, end] = self.keys_of(queries);
        (start / size, end.div_ceil(size).saturating_sub(start / size).max(1))
    }

    /// Whether [`Scorer::apply`] multiplies by the scale. Leaving that to the softmax saves a product for each score.
    pub(super) fn applies_scale(&self) -> bool {
        self.score.has_functions() || self.score.cap.is_some()
    }

    pub(super) fn has_mask(&self) -> bool {
        self.score.mask.is_some()
    }

    /// Padding repeats the last query or key, so that a function that indexes by them stays in range.
    fn place(&self, [batch, head, query]: Query, key: Val<usize>) -> ScorePlace {
        let query = query.min((self.queries as usize).saturating_sub(1));
        let key = key.min((self.keys as usize).saturating_sub(1));
        ScorePlace { batch, head, query, key, distance: self.position(query) - key as i32 }
    }

    /// Turns a tile of products into scores, in place. Its columns are the keys from `first_key` on, and `row` gives
    /// the query of each of its rows, in order.
    pub(super) fn apply(&self, tile: &Tile<f32>, first_key: Val<usize>, row: impl Fn(Val<usize>) -> Query) {
        if self.applies_scale() && self.keys > 0 {
            tile.assign(&tile.map_indexed(|[i, j], product| self.changed(product, self.scale, row(i), first_key + j)));
        }
        if self.has_edge(tile.shape(), first_key, &row) | self.has_mask() {
            tile.assign(&self.masked(tile, first_key, &row));
        }
    }

    /// [`Scorer::apply`] in a tile program. The mask hides nothing in a tile unless it `is_cut`. There must be a key.
    pub(super) fn scores(
        &self,
        products: Tile<f32>,
        first_key: Val<usize>,
        row: impl Fn(Val<usize>) -> Query,
        is_cut: Val<bool>,
    ) -> Tile<f32> {
        let mut scores = products;
        if self.applies_scale() {
            // A product that has overflowed must not pass for a mask.
            scores = scores.map_indexed(|[i, j], x| x.mul_add(0.0, self.changed(x, self.scale, row(i), first_key + j)));
        }
        if self.has_edge(scores.shape(), first_key, &row) | is_cut {
            scores = self.masked(&scores, first_key, &row);
        }
        scores
    }

    /// `product * scale` under any cap, and its derivative by that.
    fn capped(&self, product: Val<f32>, scale: Val<f32>) -> (Val<f32>, Option<Val<f32>>) {
        let Some(cap) = self.score.cap else { return (product * scale, None) };
        // tanh(x) is 1 − 2 / (1 + e²ˣ). The hardware's own has only 11 bits, which the cap would magnify.
        let share = (1.0 + (product * (scale * (2.0 * LOG2_E) / cap)).exp2_approx()).recip_approx();
        (share.mul_add(-2.0 * cap, cap), Some(share * share.mul_add(-4.0, 4.0)))
    }

    /// `product * scale` after the cap and the functions. There must be a key.
    pub(super) fn changed(&self, product: Val<f32>, scale: Val<f32>, query: Query, key: Val<usize>) -> Val<f32> {
        self.score.changed(self.capped(product, scale).0, self.place(query, key))
    }

    /// The derivative of [`Scorer::changed`] by `product * scale`.
    pub(super) fn slope(&self, product: Val<f32>, scale: Val<f32>, query: Query, key: Val<usize>) -> Val<f32> {
        let (score, of_cap) = self.capped(product, scale);
        let of_functions = |score| derivative(|score| self.score.changed(score, self.place(query, key)), score);
        let slopes = self.score.has_functions().then(|| of_functions(score)).into_iter().chain(of_cap);
        slopes.reduce(|a, b| a * b).unwrap_or(1f32.into())
    }

    /// [`Scorer::visible`], counted from a tile's first key.
    fn visible_from(&self, first_key: Val<usize>, query: Query) -> (Val<i32>, Val<i32>) {
        let (first, end) = self.visible(query[2]);
        (if self.score.window.is_some() { first - first_key as i32 } else { Val::from(0i32) }, end - first_key as i32)
    }

    /// Whether the range of some row of a tile does not have all of it. Most tiles have no such edge.
    pub(super) fn has_edge(
        &self,
        [rows, columns]: [usize; 2],
        first_key: Val<usize>,
        row: impl Fn(Val<usize>) -> Query,
    ) -> Val<bool> {
        (self.visible_from(first_key, row((rows - 1).into())).0 > 0)
            | (self.visible_from(first_key, row(0.into())).1 < columns as i32)
    }

    fn allows(&self, [batch, head, query]: Query, key: Val<usize>) -> Val<bool> {
        self.score.allows([batch, head, query + self.mask_shift, key])
    }

    /// With −∞ for the keys that are hidden.
    pub(super) fn masked(
        &self,
        tile: &Tile<f32>,
        first_key: Val<usize>,
        row: impl Fn(Val<usize>) -> Query,
    ) -> Tile<f32> {
        tile.map_indexed(|[i, j], score| {
            let (first, end) = self.visible_from(first_key, row(i));
            let is_seen = (j as i32 >= first) & ((j as i32) < end) & self.allows(row(i), first_key + j);
            // Only the scores tell whether a mask has left a row anything, so none of those that it leaves may look hidden.
            let looks_hidden = (self.has_mask() && !self.applies_scale()) & (score * self.scale < f32::MIN / 2.0);
            is_seen.select(looks_hidden.select(f32::NAN, score), f32::NEG_INFINITY)
        })
    }

    /// [`Scorer::masked`] for a tile whose rows are keys, and whose columns are the queries from `first` on. Those
    /// past the last query may stay.
    pub(super) fn masked_by_keys(&self, tile: &Tile<f32>, first_key: Val<usize>, first: Query) -> Tile<f32> {
        let [batch, head, first_query] = first;
        tile.map_indexed(|[i, j], score| {
            let (key, (first, end)) = (first_key + i, self.queries_seeing(first_key + i));
            let first = ((key as i32) < self.keys).select(first, MAX_LENGTH as i32 * 2) - first_query as i32;
            let is_in_window = self.score.window.is_none() | ((j as i32) < end - first_query as i32);
            let is_seen = (j as i32 >= first) & is_in_window & self.allows([batch, head, first_query + j], key);
            is_seen.select(score, f32::NEG_INFINITY)
        })
    }

    /// The scaled score of one product, whatever its magnitude, or −∞ if the key is hidden.
    pub(super) fn exact(&self, product: Val<f64>, query: Query, key: Val<usize>) -> Val<f64> {
        let ((first, end), score) = (self.visible(query[2]), product * self.scale as f64);
        let is_visible = (key as i32 >= first) & ((key as i32) < end) & self.allows(query, key);
        if !self.applies_scale() {
            return is_visible.select(score, f64::NEG_INFINITY);
        }
        let changed = |score: Val<f32>| self.changed(score, 1f32.into(), query, key);
        // A mask that is added to NaN or +∞ gives NaN, so only a finite score can show that it hides the key.
        let is_masked = !(score as f32).is_finite() & (changed(0.0.into()) == f32::NEG_INFINITY);
        (is_visible & !is_masked).select(changed(score as f32) as f64, f64::NEG_INFINITY)
    }
}
