//! The softmax of rows that arrive one tile at a time.
//!
//! A row's weights are `2^(score - top)`, for a `top` near its greatest score so far. When `top` has to rise, all
//! that was summed under the old one fades by one factor.

use warploom::prelude::*;

/// How far a score may exceed `top`. Weights up to 2⁸ lose nothing in f16, and `top` then seldom has to rise.
const SLACK: f32 = 8.0;

pub(super) struct OnlineSoftmax {
    /// What turns a score into a power of two.
    factor: Val<f32>,
    top: Tile<f32>,
    /// The factor by which the last tile made each row's earlier weights fade.
    fading: Tile<f32>,
    /// Of each thread's own weights, so that threads meet only once, at the end.
    totals: Tile<f32>,
}

#[device]
impl OnlineSoftmax {
    /// For tiles spread like `scores`.
    pub(super) fn new(scores: &Tile<f32>, factor: Val<f32>) -> Self {
        let [rows, _] = scores.shape();
        // A finite start keeps −∞ from being subtracted from itself.
        let top = scores.filled_alike([rows, 1], f32::MIN);
        let totals = scores.filled_alike(scores.shape::<2>(), 0.0f32).reduce_in_threads(1, |a, b| a + b);
        OnlineSoftmax { factor, top, fading: scores.filled_alike([rows, 1], 1.0f32), totals }
    }

    /// Turns `scores` into weights, in place.
    pub(super) fn weigh(&self, scores: &Tile<f32>) {
        let greatest = scores.reduce(1, Val::max).map(|score| score * self.factor);
        let top = self.top.zip(&greatest, |top, greatest| (greatest > top + SLACK).select(greatest, top));
        let fading = self.top.zip(&top, |old, new| (old - new).exp2_approx());
        scores.assign(&scores.zip(&top, |score, top| score.mul_add(self.factor, -top).exp2_approx()));
        let more = scores.reduce_in_threads(1, |a, b| a + b);
        self.totals.assign(&self.totals.zip_all([&fading, &more], |total, [fading, more]| total.mul_add(fading, more)));
        self.top.assign(&top);
        self.fading.assign(&fading);
    }

    /// Brings what was summed before the last tile to that tile's `top`. A warp none of whose rows has changed skips it.
    pub(super) fn fade(&self, sums: &Tile<f32>) {
        if instr::ballot(self.fading.fragment().reduce_all(Val::min) < 1.0) != 0 {
            sums.assign(&sums.zip(&self.fading, |sum, fading| sum * fading));
        }
    }

    /// Each row's `top`.
    pub(super) fn top(&self) -> &Tile<f32> {
        &self.top
    }

    /// The sum of each row's weights.
    pub(super) fn total(&self) -> Tile<f32> {
        self.totals.reduce(1, |a, b| a + b)
    }
}

/// Each row of `sums` over its total weight. A row that saw no key is zero.
#[device]
pub(super) fn averaged(sums: &Tile<f32>, total: &Tile<f32>) -> Tile<f32> {
    let inverse = total.map(|total| (total == 0.0).select(0.0f32, total.recip_approx()));
    sums.zip(&inverse, |sum, inverse| sum * inverse)
}
