//! From the product of a query and a key to its score: the scale, the user's function, and the mask.

#![allow(clippy::type_complexity, reason = "behind an alias, the function would make `ScoreArgs` invariant")]

use std::f32::consts::LOG2_E;

use warploom::DType;
use warploom::prelude::*;

/// Positions, their differences and a window added to either all fit an `i32`.
const MAX_LENGTH: usize = 1 << 29;

/// Changes a scaled score, given where it is and the tensors passed to [`ScoreArgs::function`]. −∞ hides the key.
pub type ScoreFn<const N: usize> = fn(Val<f32>, ScorePlace, &[In<f32>; N]) -> Val<f32>;

/// Which query and key a score belongs to. Both exist.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ScorePlace {
    /// The sequence.
    pub batch: Val<usize>,
    /// The query's head.
    pub head: Val<usize>,
    /// The query's number.
    pub query: Val<usize>,
    /// The key's number.
    pub key: Val<usize>,
    /// How far the key lies before the query. The last query is level with the last key.
    pub distance: Val<i32>,
}

/// Which keys a query sees and how it scores them, as a kernel's parameter. Callers build a [`ScoreArgs`].
#[derive(Argument)]
pub struct Score<const N: usize> {
    scale: Option<Val<f32>>,
    is_causal: bool,
    window: Option<Val<i32>>,
    function: Option<fn(Val<f32>, ScorePlace, &[In<f32>; N]) -> Val<f32>>,
    tensors: [In<f32>; N],
}

impl ScoreArgs<'_, 0> {
    /// Each query sees every key.
    pub fn full() -> Self {
        ScoreArgs { scale: None, is_causal: false, window: None, function: None, tensors: [] }
    }

    /// Each query sees the keys up to its own position. The last query is level with the last key.
    pub fn causal() -> Self {
        ScoreArgs { is_causal: true, ..Self::full() }
    }
}

impl<const N: usize> ScoreArgs<'_, N> {
    /// Multiplies the products by `scale`, which must be positive, in place of `1 / sqrt(head size)`.
    pub fn scale(self, scale: f32) -> Self {
        ScoreArgs { scale: Some(scale), ..self }
    }

    /// Hides the keys that are `window` or more positions from the query. Tiles of such keys are never read.
    pub fn window(self, window: usize) -> Self {
        ScoreArgs { window: Some(window.min(2 * MAX_LENGTH) as i32), ..self }
    }

    /// Passes each scaled score through `function`, which may read `tensors`.
    pub fn function<const M: usize>(self, function: ScoreFn<M>, tensors: [&DeviceTensor<f32>; M]) -> ScoreArgs<'_, M> {
        let ScoreArgs { scale, is_causal, window, .. } = self;
        ScoreArgs { scale, is_causal, window, function: Some(function), tensors }
    }

    pub(super) fn is_causal(&self) -> bool {
        self.is_causal
    }
}

/// A [`Score`] over the queries and keys of one sequence.
pub(super) struct Scorer<'a, const N: usize> {
    score: &'a Score<N>,
    scale: Val<f32>,
    queries: Val<i32>,
    keys: Val<i32>,
}

/// Refuses sequences that are too long to score.
#[device]
pub(super) fn require_length(length: Val<usize>) {
    require(length <= MAX_LENGTH, "a sequence has more than 2²⁹ positions");
}

/// Refuses queries and keys, each given as `[heads, head size]`, that do not go together in tiles of `width`.
#[device]
pub(super) fn require_heads<T: Element>([heads, size]: [Val<usize>; 2], keys: [Val<usize>; 2], width: usize) {
    require(matches!(T::DTYPE, DType::F16 | DType::BF16), "attention takes f16 or bf16");
    require((keys[0] > 0) & (heads % keys[0].max(1) == 0), "the query heads must be a multiple of the KV heads");
    require(keys[1] == size, "the queries and the keys must have one head size");
    require(size <= width, format!("the head size must be at most {width}"));
}

#[device]
impl<const N: usize> Score<N> {
    /// The lengths must have passed [`require_length`].
    pub(super) fn over(&self, [queries, keys]: [Val<usize>; 2], head_size: Val<usize>) -> Scorer<'_, N> {
        let scale = self.scale.unwrap_or_else(|| (head_size as f32).sqrt().recip());
        Scorer { score: self, scale, queries: queries.min(MAX_LENGTH) as i32, keys: keys.min(MAX_LENGTH) as i32 }
    }

    /// Refuses a scale that would not keep the order of the products, since their maximum is taken before it.
    pub(super) fn require_scale(&self) {
        if let Some(scale) = self.scale {
            require((scale > 0.0) & (scale < f32::INFINITY), "the scale must be positive and finite");
        }
    }

    /// Whether later queries see more keys.
    pub(super) fn is_causal(&self) -> bool {
        self.is_causal
    }
}

#[device]
impl<const N: usize> Scorer<'_, N> {
    fn position(&self, query: Val<usize>) -> Val<i32> {
        query as i32 + self.keys - self.queries
    }

    /// The first key that `query` sees, and the one after its last. Neither ever falls as `query` rises.
    fn visible(&self, query: Val<usize>) -> (Val<i32>, Val<i32>) {
        let (position, window) = (self.position(query), self.score.window);
        let ahead = if self.score.is_causal { Some(Val::from(1i32)) } else { window };
        let first = window.map_or(Val::from(0i32), |window| position + 1 - window);
        (first, ahead.map_or(self.keys, |ahead| self.keys.min(position + ahead)))
    }

    /// The first tile of `size` keys that any of the queries `first..=last` sees, and the number of such tiles. It is
    /// at least one, which may be all hidden.
    pub(super) fn tiles(&self, [first, last]: [Val<usize>; 2], size: usize) -> (Val<usize>, Val<usize>) {
        let [start, end] = [self.visible(first).0, self.visible(last).1].map(|key| key.max(0).min(MAX_LENGTH as i32));
        let first_tile = start as usize / size;
        (first_tile, (end as usize).div_ceil(size).saturating_sub(first_tile).max(1))
    }

    /// What turns the result of [`Scorer::apply`] into a power of two. Leaving it out saves a product for each score.
    pub(super) fn factor(&self) -> Val<f32> {
        if self.score.function.is_some() { Val::from(1.0f32) } else { self.scale * LOG2_E }
    }

    /// Turns a tile of products into scores, in place. Its columns are the keys from `first_key` on, and `row` gives
    /// the batch, head and query of each of its rows, the queries in order.
    pub(super) fn apply(&self, tile: &Tile<f32>, first_key: Val<usize>, row: impl Fn(Val<usize>) -> [Val<usize>; 3]) {
        if let Some(function) = self.score.function {
            if self.keys > 0 {
                tile.assign(&tile.map_indexed(|[i, j], product| {
                    let [batch, head, query] = row(i);
                    // Padding repeats the last query or key, so that a function that indexes by them stays in range.
                    let query = query.min((self.queries as usize).saturating_sub(1));
                    let key = (first_key + j).min((self.keys as usize).saturating_sub(1));
                    let place = ScorePlace { batch, head, query, key, distance: self.position(query) - key as i32 };
                    function(product * self.scale, place, &self.score.tensors) * LOG2_E
                }));
            }
        }
        let ([rows, columns], first_key) = (tile.shape(), first_key as i32);
        let visible = |i: Val<usize>| {
            let (first, end) = self.visible(row(i)[2]);
            (if self.score.window.is_some() { first - first_key } else { Val::from(0i32) }, end - first_key)
        };
        // Most tiles lie wholly inside what every row sees.
        if (visible((rows - 1).into()).0 > 0) | (visible(0.into()).1 < columns as i32) {
            tile.assign(&tile.map_indexed(|[i, j], score| {
                let (first, end) = visible(i);
                ((j as i32 >= first) & ((j as i32) < end)).select(score, f32::NEG_INFINITY)
            }));
        }
    }
}
