//! Sampling with no sort. A block takes one row, and makes a few passes over it, of which all but the first find it in L2.
//!
//! A search finds the k-th logit. Top-p is by rejection: a token is drawn, and kept if the likelier ones weigh less than `p`
//! together. Otherwise the next is drawn from those alone, which on average halves their weight.

use std::f32::consts::LOG2_E;

use warploom::prelude::*;
use warploom::tile::{gather_or, random_uniform};

/// Of a row's state: the bits of the temperature, top-k, the bits of top-p and of min-p, the seed, and the draws so far.
pub(super) const FIELDS: usize = 6;
const DRAWS: usize = 5;
/// A logit that lies this many temperatures below the greatest has no weight in f32.
const REACH: f32 = 104.0;
/// Each pass of the search tries this many logits.
const PIVOTS: usize = 3;
const LOADS_IN_FLIGHT: usize = 8;

/// A row is dealt out to `count` buckets, token by token, and each bucket gets up to `depth`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Buckets {
    count: usize,
    depth: usize,
}

impl Buckets {
    pub(super) fn for_vocabulary(vocabulary: usize) -> Self {
        let padded = vocabulary.next_power_of_two();
        let count = (padded / LOADS_IN_FLIGHT).clamp(32, 2048);
        Buckets { count, depth: padded.div_ceil(count) }
    }
}

struct Row<T> {
    logits: In<T>,
    buckets: Buckets,
}

#[kernel(tiles)]
pub(super) fn sample_rows<T: Real, I: Integer>(
    logits: In<T>,
    states: InOut<u64>,
    #[unaligned] tokens: Out<I>,
    buckets: Buckets,
) {
    hint(Hints::new().warps(buckets.count.div_ceil(128)));
    let number = grid(logits.dim(0));
    let row = Row { logits: logits.slice((number, ..)), buckets };
    let [temperature, top_k, top_p, min_p, seed, draws] = std::array::from_fn(|field| states[(number, field)]);
    let [temperature, top_p, min_p] = [temperature, top_p, min_p].map(|bits| (bits as u32).bitcast::<f32>());

    let [best, chunks, nans] = row.fold([f32::NEG_INFINITY, 0.0, 0.0], |[best, chunks, nans], x, chunk| {
        [best.max(x), x.gt(&best).select(chunk as f32, chunks), x.is_nan().select(1.0f32, nans)]
    });
    let row_max = best.max_all();
    let first_best =
        best.eq(row_max).select(chunks.cast::<u32>() * buckets.count as u32 + best.indices(0).cast::<u32>(), u32::MAX);
    let mut token = nans.gt(0.0).select(-1i64, first_best.cast::<i64>()).min_all();
    assert!((token >= 0) & (row_max > f32::NEG_INFINITY), "a row of logits has a NaN, or nothing but −∞");

    if temperature > 0.0 {
        let mut least = (row_max - REACH * temperature).max(f32::MIN);
        if (top_k > 0) & (top_k < logits.dim(1) as u64) {
            // Each bucket has a logit of at least the least of their greatest.
            let start = (top_k <= buckets.count as u64).select(best.min_all().max(least), least);
            least = row.kth_logit(top_k as f32, [start, row_max]);
        }
        let likely = (row_max + temperature * min_p.ln()).max(least).min(row_max);
        let weight =
            |x: Val<f32>| (x == row_max).select(1.0f32, ((x - row_max) * (LOG2_E / temperature)).exp2_approx());
        // The weights of the logits from `least` on that are above `bar`.
        let weights = |x: &Tile<f32>, [least, bar]: [Val<f32>; 2]| {
            x.map(|x| ((x >= least) & (x > bar)).select(weight(x), 0.0f32))
        };
        let sums_of = |limits: [Val<f32>; 2]| row.fold([0.0], |[sums], x, _| [sums + weights(x, limits)])[0].clone();

        let mut limits = [(top_p < 1.0).select(least, likely), Val::from(f32::NEG_INFINITY)];
        let mut sums = sums_of(limits);
        let allowed = top_p * sums.sum_all();
        let mut counter = draws << 32u32;
        loop {
            let bucket = exponential_race(&sums, seed, counter);
            token = (bucket
                + buckets.count
                    * exponential_race(&weights(&row.bucket(bucket), limits), seed, counter + buckets.count as u64))
                as i64;
            if top_p >= 1.0 {
                break;
            }
            let logit = row.logits[token as usize] as f32;
            (limits, counter) = ([likely, logit], counter + 2 * buckets.count as u64);
            sums = sums_of(limits);
            let likelier = sums.sum_all();
            if (likelier == 0.0) | ((likelier < allowed) & (logit >= likely)) {
                break;
            }
        }
    }
    tokens[number] = token as I;
    states[(number, DRAWS)] = draws + 1;
}

/// An index, each with a probability in proportion to its weight: that of the first of as many exponential clocks to ring.
#[device]
fn exponential_race(weights: &Tile<f32>, seed: Val<u64>, first_counter: Val<u64>) -> Val<usize> {
    let uniform = random_uniform(seed, weights.indices(0).cast::<u64>() + first_counter);
    (weights / -uniform.max(f32::EPSILON / 4.0).ln()).argmax_along(0).item()
}

#[device]
impl<T: Real> Row<T> {
    /// One pass, which takes each chunk of a logit for each bucket, with its number, into the buckets' `N` values.
    fn fold<const N: usize>(
        &self,
        start: [f32; N],
        step: impl Fn([Tile<f32>; N], &Tile<f32>, Val<usize>) -> [Tile<f32>; N],
    ) -> [Tile<f32>; N] {
        let (count, at_once) = (self.buckets.count, self.buckets.depth.min(LOADS_IN_FLIGHT));
        let mut state = start.map(|value| full(count, value));
        for iteration in 0..self.logits.dim(0).div_ceil(count * at_once) {
            let read = |chunk: Val<usize>| (load_or(self.logits.tile(count, chunk), f32::NEG_INFINITY), chunk);
            let chunks: Vec<_> = (0..at_once).map(|n| read(iteration * at_once + n)).collect();
            state = chunks.iter().fold(state.clone(), |state, (x, chunk)| step(state, &x.cast(), *chunk));
        }
        state
    }

    /// The logits of one bucket.
    fn bucket(&self, bucket: Val<usize>) -> Tile<f32> {
        let tokens = arange(self.buckets.depth) * self.buckets.count + bucket;
        gather_or(&self.logits, 0, tokens.lt(self.logits.dim(0)).select(&tokens, usize::MAX), f32::NEG_INFINITY).cast()
    }

    /// The `k`-th greatest logit, or `low` if that is greater. `high` is the greatest.
    fn kth_logit(&self, k: Val<f32>, [low, high]: [Val<f32>; 2]) -> Val<f32> {
        let (mut low, mut high) = (low, high);
        while low < high {
            let pivots: [_; PIVOTS] = std::array::from_fn(|n| {
                let part = (n + 1) as f32 / (PIVOTS + 1) as f32;
                let between = (low * (1.0 - part) + high * part).min(high);
                (between > low).select(between, high)
            });
            // For each pivot: how many logits reach it, the least of those, and the greatest of the others.
            let start: [f32; 3 * PIVOTS] = std::array::from_fn(|n| [0.0, f32::INFINITY, f32::NEG_INFINITY][n % 3]);
            let found = self.fold(start, |found, x, _| {
                std::array::from_fn(|n| {
                    let reaches = x.ge(pivots[n / 3]);
                    host!(match n % 3 {
                        0 => reaches.select(&found[n] + 1.0, &found[n]),
                        1 => reaches.select(found[n].min(x), &found[n]),
                        _ => reaches.select(&found[n], found[n].max(x)),
                    })
                })
            });
            for found in found.chunks(3) {
                let join = |(a, b, c): (Val<f32>, Val<f32>, Val<f32>), (d, e, f): (Val<f32>, Val<f32>, Val<f32>)| {
                    (a + d, b.min(e), c.max(f))
                };
                let (count, least, next) = (&found[0], &found[1], &found[2]).reduce(0, join);
                let (count, least, next) = (count.item(), least.item(), next.item());
                low = (count >= k).select(low.max(least), low);
                high = (count > k).select(high, high.min(next));
            }
        }
        low
    }
}
