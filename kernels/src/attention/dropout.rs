//! Which weights dropout keeps.
//!
//! One call of Philox serves the queries `q` and `q + 8` with the keys `k` and `k + 8`. A thread holds all four scores,
//! whether the queries are the rows of its products or the columns.

use warploom::prelude::*;

use super::score::Score;
use super::scorer::Query;

const APART: usize = 8;

#[device]
impl<const N: usize> Score<N> {
    /// `value`, or zero if the weight of this query and key is dropped.
    pub(super) fn kept(&self, value: Val<f32>, [batch, head, query]: Query, key: Val<usize>) -> Val<f32> {
        let Some((probability, seed)) = self.dropout else { return value };
        let pair = |at: Val<usize>| (at / (2 * APART) * APART + at % APART) as u64;
        let is_second = |at: Val<usize>| at / APART % 2 == 1;
        let [a, b, c, d] =
            instr::philox(seed, [pair(query) | (pair(key) << 32u32), head as u64 | ((batch as u64) << 32u32)]);
        let word = is_second(key).select(is_second(query).select(d, c), is_second(query).select(b, a));
        (word >= (probability as f64 * 2f64.powi(32)) as u32).select(value, 0.0f32)
    }

    /// [`Score::kept`] of each element, given the query and the key of each coordinate.
    pub(super) fn dropped(
        &self,
        tile: &Tile<f32>,
        place: impl Fn([Val<usize>; 2]) -> (Query, Val<usize>),
    ) -> Tile<f32> {
        if self.dropout.is_none() {
            return tile.clone();
        }
        tile.map_indexed(|at, value| {
            let (query, key) = place(at);
            self.kept(value, query, key)
        })
    }

    /// What makes up for the weights that are dropped.
    pub(super) fn dropout_gain(&self) -> Option<Val<f32>> {
        self.dropout.map(|(probability, _)| (1.0 - probability).recip())
    }
}
