//! Attention with every option, in f64, for one head of one sequence.

use warploom::prelude::*;
use warploom_kernels::ScorePlace;

/// Which mask function there is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    /// Documents of this length, and one more for each later sequence.
    Documents(usize),
    Prefix(usize),
    /// Whole rows and whole blocks, by head.
    Stripes,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Scores {
    pub is_causal: bool,
    pub window: Option<usize>,
    pub scale: Option<f32>,
    pub cap: Option<f32>,
    pub is_bent: bool,
    pub has_sinks: bool,
    pub dropout: Option<(f32, u64)>,
    pub mask: Option<Mask>,
}

/// A score function with a branch, a loop and a tensor.
#[device]
pub fn bent(score: Val<f32>, place: ScorePlace, [sinks]: &[In<f32>; 1]) -> Val<f32> {
    let mut bent = if place.distance % 2 == 0 { score + (0.5 * score).sin() } else { score * 0.75 };
    for _ in 0..place.query % 2 {
        bent = bent.mul_add(0.1 * sinks[place.head], bent);
    }
    if place.key % 11 == 7 { f32::NEG_INFINITY } else { bent }
}

#[device]
pub fn stripes(place: ScorePlace, []: &[In<i32>; 0]) -> Val<bool> {
    let position = (place.key as i32 + place.distance) as usize;
    (position % 7 != 3) & ((position / 128 + place.key / 128 + place.head) % 3 != 1)
}

pub fn sink_of(head: usize) -> f32 {
    1.5 - head as f32
}

/// Philox4x32-10.
fn philox(seed: u64, mut words: [u32; 4]) -> [u32; 4] {
    for round in 0..10u32 {
        let key = |half: u32, step: u32| ((seed >> half) as u32).wrapping_add(step.wrapping_mul(round));
        let (first, second) = (u64::from(words[0]) * 0xd251_1f53, u64::from(words[2]) * 0xcd9e_8d57);
        let high = |product: u64| (product >> 32) as u32;
        words = [
            high(second) ^ words[1] ^ key(0, 0x9e37_79b9),
            second as u32,
            high(first) ^ words[3] ^ key(32, 0xbb67_ae85),
            first as u32,
        ];
    }
    words
}

pub type Rows = Vec<Vec<f64>>;

/// A number, and how large the terms were whose roundings it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    pub value: f64,
    pub squares: f64,
}

impl Expected {
    fn add(&mut self, term: f64, doubt: f64) {
        *self = Expected { value: self.value + term, squares: self.squares + term * term + doubt };
    }
}

#[derive(Clone)]
pub struct Head {
    pub scores: Scores,
    pub sequence: usize,
    pub head: usize,
    pub sink: f64,
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub value_size: usize,
}

pub fn product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Head {
    fn scale(&self) -> f64 {
        self.scores.scale.map_or(1.0 / (self.q[0].len() as f64).sqrt(), f64::from)
    }

    fn position(&self, query: usize) -> i64 {
        (query + self.k.len()) as i64 - self.q.len() as i64
    }

    fn sees(&self, query: usize, key: usize) -> bool {
        let (position, scores) = (self.position(query), &self.scores);
        let distance = position - key as i64;
        let is_allowed = scores.mask.is_none_or(|mask| match mask {
            Mask::Documents(length) => position as usize / (length + self.sequence) == key / (length + self.sequence),
            Mask::Prefix(length) => key < length + self.sequence || distance >= 0,
            Mask::Stripes => position % 7 != 3 && (position as usize / 128 + key / 128 + self.head) % 3 != 1,
        });
        let is_in_range =
            (distance >= 0 || !scores.is_causal) && scores.window.is_none_or(|window| distance.abs() < window as i64);
        is_allowed && is_in_range && !(scores.is_bent && key % 11 == 7)
    }

    fn score(&self, scaled: f64, query: usize, key: usize) -> f64 {
        let score = self.scores.cap.map(f64::from).map_or(scaled, |cap| cap * (scaled / cap).tanh());
        if !self.scores.is_bent {
            return score;
        }
        let bent =
            if (self.position(query) - key as i64) % 2 == 0 { score + (0.5 * score).sin() } else { score * 0.75 };
        bent + (query % 2) as f64 * bent * 0.1 * f64::from(sink_of(self.head))
    }

    /// What dropout multiplies a weight by.
    fn kept(&self, query: usize, key: usize) -> f64 {
        let Some((probability, seed)) = self.scores.dropout.map(|(probability, seed)| (f64::from(probability), seed))
        else {
            return 1.0;
        };
        let pair = |at: usize| (at / 16 * 8 + at % 8) as u32;
        let word = philox(seed, [pair(query), pair(key), self.head as u32, self.sequence as u32])
            [query / 8 % 2 + key / 8 % 2 * 2];
        f64::from(word >= (probability * 2f64.powi(32)) as u32) / (1.0 - probability)
    }

    /// The keys that a query sees, each with its scaled product and its weight; the sink's weight; and the log-sum-exp.
    fn weights(&self, query: usize) -> (Vec<(usize, f64, f64)>, f64, f64) {
        let scaled = |key: usize| product(&self.q[query], &self.k[key]) * self.scale();
        let seen = (0..self.k.len()).filter(|&key| self.sees(query, key)).map(|key| (key, scaled(key)));
        let seen = Vec::from_iter(seen.map(|(key, scaled)| (key, scaled, self.score(scaled, query, key))));
        let sink = if self.scores.has_sinks { self.sink } else { f64::NEG_INFINITY };
        let top = seen.iter().fold(sink.max(f64::MIN), |top, seen| top.max(seen.2));
        let total = seen.iter().map(|seen| (seen.2 - top).exp()).sum::<f64>() + (sink - top).exp();
        let weight = |score: f64| if total == 0.0 { 0.0 } else { (score - top).exp() / total };
        (
            seen.iter().map(|&(key, scaled, score)| (key, scaled, weight(score))).collect(),
            weight(sink),
            top + total.ln(),
        )
    }

    /// One query's result and log-sum-exp.
    pub fn forward(&self, query: usize) -> (Vec<Expected>, f64) {
        let ((weights, _, lse), mut out) = (self.weights(query), vec![Expected::default(); self.value_size]);
        for (key, _, weight) in weights {
            let weight = weight * self.kept(query, key);
            out.iter_mut().zip(&self.v[key]).for_each(|(sum, value)| sum.add(weight * value, 0.0));
        }
        (out, lse)
    }

    /// Adds to the gradients of the queries, the keys, the values and the sink.
    pub fn backward(&self, d_out: &Rows, [d_q, d_k, d_v]: [&mut [Vec<Expected>]; 3], d_sink: &mut Expected) {
        for (query, d_out) in d_out.iter().enumerate() {
            let ((weights, sink_weight, _), mut delta) = (self.weights(query), Expected::default());
            self.forward(query)
                .0
                .iter()
                .zip(d_out)
                .for_each(|(out, d_out)| delta.add(out.value * d_out, out.squares * d_out * d_out));
            // The rounding of a weight moves the whole result one way.
            let term =
                |&(key, _, weight): &(usize, f64, f64)| weight * self.kept(query, key) * product(d_out, &self.v[key]);
            delta.squares += weights.iter().map(|seen| term(seen).powi(2)).sum::<f64>();
            d_sink.add(-sink_weight * delta.value, sink_weight * sink_weight * delta.squares);
            for (key, scaled, weight) in weights {
                let step = 1e-6 * scaled.abs().max(1.0);
                let slope = (self.score(scaled + step, query, key) - self.score(scaled - step, query, key))
                    / (2.0 * step)
                    * self.scale();
                let kept = self.kept(query, key);
                let d_product = weight * slope * (kept * product(d_out, &self.v[key]) - delta.value);
                // One error in delta goes into all of a query's terms.
                let doubt = weight * slope * slope * delta.squares;
                d_q[query].iter_mut().zip(&self.k[key]).for_each(|(sum, k)| sum.add(d_product * k, doubt * k * k));
                d_k[key]
                    .iter_mut()
                    .zip(&self.q[query])
                    .for_each(|(sum, q)| sum.add(d_product * q, weight * doubt * q * q));
                d_v[key].iter_mut().zip(d_out).for_each(|(sum, d_out)| sum.add(weight * kept * d_out, 0.0));
            }
        }
    }
}
