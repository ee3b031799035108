//! The softmax of rows that arrive one tile at a time.
//!
//! A row's weights are `exp(score - row_max)`, for a `row_max` near its greatest score so far. When `row_max` has to rise, all
//! that was summed under the old one is rescaled by one factor.
//!
//! This is right for all ordinary data. Wherever it may not be, the row's result is not finite, and is then
//! [repaired](super::repair).

use std::f32::consts::LOG2_E;
use std::f64::consts::LN_2;

use warploom::DType;
use warploom::prelude::*;

use super::scorer::Scorer;

/// How far a score may exceed `row_max`, in powers of two. Weights up to 2⁸ lose nothing in f16, and `row_max` then seldom has
/// to rise.
const SLACK: f32 = 8.0;
/// Up to here, rounding a product times the factor to a `row_max` moves the weights by less than a power of two.
const GREATEST_ROUNDED_MAX: f32 = (1 << 24) as f32;
/// Up to here, a log-sum-exp in f32 gives a sink's share more exactly than a result in 16 bits shows.
const GREATEST_BESIDE_SINK: f32 = 1024.0;
/// A sink that is further from a row's greatest score has all of the weight, or none.
const SINK_REACH: f32 = 64.0;

/// The units of a softmax.
#[derive(Clone, Copy)]
pub(super) struct SoftmaxScale {
    /// What turns a product into a power of two, in which `row_max` then counts. Scores that are already scaled have none.
    factor: Option<Val<f32>>,
    /// Above this `row_max`, a key whose product overflowed to −∞ would have had no weight anyway.
    least_max: Val<f32>,
}

/// The weight of two sets of keys together, given the log-sum-exp of each: their shares of it, and its log-sum-exp.
#[device]
pub(super) fn merge_lse(parts: [Val<f32>; 2]) -> ([Val<f32>; 2], Val<f32>) {
    let row_max = parts[0].max(parts[1]);
    let [a, b] = parts.map(|part: Val<f32>| (part == row_max).select(1.0f32, (part - row_max).exp_approx()));
    ([a, b].map(|weight: Val<f32>| weight * (a + b).recip_approx()), row_max + (a + b).ln_approx())
}

#[device]
impl SoftmaxScale {
    /// For what `scorer` makes of products.
    pub(super) fn new<const N: usize>(scorer: &Scorer<N>) -> Self {
        let factor = (!scorer.applies_scale()).then(|| scorer.scale * LOG2_E);
        SoftmaxScale { factor, least_max: scorer.scale.min(1.0).mul_add(f32::MIN / 2.0, 256.0) }
    }

    /// Each row's `row_max` once it has seen `scores`, the factor that rescales its earlier weights, and the new weights.
    pub(super) fn update(self, old_max: &Tile<f32>, scores: &Tile<f32>) -> [Tile<f32>; 3] {
        let row_max = old_max.zip(&scores.reduce(1, Val::max), |row_max, greatest| match self.factor {
            Some(factor) => (greatest * factor > row_max + SLACK).select(greatest * factor, row_max),
            None => (greatest - row_max > SLACK / LOG2_E).select(greatest, row_max),
        });
        let rescale = old_max.zip(&row_max, |old, new| match self.factor {
            Some(_) => (old - new).exp2_approx(),
            None => (old - new).exp_approx(),
        });
        let weights = scores.zip(&row_max, |score, row_max| match self.factor {
            Some(factor) => score.mul_add(factor, -row_max).exp2_approx(),
            None => (score - row_max).exp_approx(),
        });
        [row_max, rescale, weights]
    }

    /// `totals`, or NaN in a row whose `row_max` is out of range. `sees_keys` tells the rows that have keys in their range. A
    /// mask may have hidden them all if it `has_cut_every_tile`.
    pub(super) fn nan_if_out_of_range(
        self,
        totals: &Tile<f32>,
        row_max: &Tile<f32>,
        sees_keys: impl Fn(Val<usize>) -> Val<bool>,
        has_cut_every_tile: Val<bool>,
    ) -> Tile<f32> {
        let is_in_range = |row_max: Val<f32>| (row_max > self.least_max) & (row_max.abs() < GREATEST_ROUNDED_MAX);
        let is_empty =
            |row: Val<usize>, row_max: Val<f32>| !sees_keys(row) | (has_cut_every_tile & (row_max == f32::MIN));
        let is_trusted =
            row_max.map_indexed(|[i, _], row_max| is_in_range(row_max) | is_empty(i, row_max) | self.factor.is_none());
        totals.zip(&is_trusted, |total, is_trusted| is_trusted.select(total, f32::NAN))
    }

    /// `totals`, or NaN in a row whose `row_max` is so large, and so near its head's sink, that rounding it would move the
    /// sink's share.
    pub(super) fn nan_if_near_sink(
        self,
        totals: Tile<f32>,
        row_max: &Tile<f32>,
        sinks: Option<&In<f32>>,
        head_of: impl Fn(Val<usize>) -> Val<usize>,
    ) -> Tile<f32> {
        let Some(sinks) = sinks else { return totals };
        let is_near = row_max.map_indexed(|[i, _], row_max| {
            let score = row_max * if self.factor.is_some() { LN_2 as f32 } else { 1.0f32 };
            let reach = score.abs().mul_add(1.0 / 65536.0, SINK_REACH);
            (score.abs() > GREATEST_BESIDE_SINK) & ((score - sinks[head_of(i)]).abs() < reach)
        });
        totals.zip(&is_near, |total, is_near| is_near.select(f32::NAN, total))
    }

    /// Each row's `row_max`, as a scaled score.
    pub(super) fn scaled_max(self, row_max: &Tile<f32>) -> Tile<f64> {
        row_max.map(|row_max| if self.factor.is_some() { row_max as f64 * LN_2 } else { row_max as f64 })
    }

    /// Each row's log-sum-exp.
    pub(super) fn lse(self, row_max: &Tile<f32>, total: &Tile<f32>) -> Tile<f32> {
        row_max.zip(total, |row_max, total| {
            row_max.mul_add(if self.factor.is_some() { LN_2 as f32 } else { 1.0f32 }, total.ln_approx())
        })
    }
}

/// The state of the rows that a group of an explicit kernel holds.
pub(super) struct OnlineSoftmax {
    scale: SoftmaxScale,
    has_mask: bool,
    row_max: Tile<f32>,
    /// The factor by which the last tile rescaled each row's earlier weights.
    rescale: Tile<f32>,
    /// Of each thread's own weights, so that threads reduce only once, at the end.
    totals: Tile<f32>,
}

#[device]
impl OnlineSoftmax {
    /// For what `scorer` makes of tiles with the layout of `scores`.
    pub(super) fn new<const N: usize>(scores: &Tile<f32>, scorer: &Scorer<N>) -> Self {
        let [rows, _] = scores.shape();
        // A finite start keeps −∞ from being subtracted from itself.
        let row_max = scores.filled_alike([rows, 1], f32::MIN);
        let totals = scores.filled_alike(scores.shape::<2>(), 0.0f32).reduce_in_threads(1, |a, b| a + b);
        OnlineSoftmax {
            scale: SoftmaxScale::new(scorer),
            has_mask: scorer.has_mask(),
            row_max,
            rescale: scores.filled_alike([rows, 1], 1.0f32),
            totals,
        }
    }

    /// Sets to NaN the rows whose `products` of `T` have overflowed. Once a function has had them, that would look like
    /// a mask.
    pub(super) fn flag_overflow<T: Element>(&self, products: &Tile<f32>) {
        if self.scale.factor.is_none() && T::DTYPE == DType::BF16 {
            if instr::ballot(self.row_max.fragment().reduce_all(Val::min) < self.scale.least_max) != 0 {
                self.totals += &nan_unless_finite(products);
            }
        }
    }

    /// Turns `scores` into weights, in place.
    pub(super) fn update(&self, scores: &Tile<f32>) {
        let [row_max, rescale, weights] = self.scale.update(&self.row_max, scores);
        scores.assign(&weights);
        let more = scores.reduce_in_threads(1, |a, b| a + b);
        self.totals
            .assign(&self.totals.zip_all([&rescale, &more], |total, [rescale, more]| total.mul_add(rescale, more)));
        self.row_max.assign(&row_max);
        self.rescale.assign(&rescale);
    }

    /// Brings what was summed before the last tile to that tile's `row_max`. A warp none of whose rows has changed skips it.
    pub(super) fn rescale(&self, acc: &Tile<f32>) {
        if instr::ballot(self.rescale.fragment().reduce_all(Val::min) < 1.0) != 0 {
            acc.assign(&acc.zip(&self.rescale, |sum, rescale| sum * rescale));
        }
    }

    /// The sum of each row's weights, or NaN if its `row_max` is out of range. `sees_keys` tells the rows that have a `row_max`.
    pub(super) fn total(
        &self,
        sees_keys: impl Fn(Val<usize>) -> Val<bool>,
        sinks: Option<&In<f32>>,
        head: Val<usize>,
    ) -> Tile<f32> {
        let totals = self.scale.nan_if_out_of_range(&self.totals, &self.row_max, sees_keys, self.has_mask.into());
        self.scale.nan_if_near_sink(totals, &self.row_max, sinks, |_| head).reduce(1, |a, b| a + b)
    }

    /// Each row's log-sum-exp, given its [`OnlineSoftmax::total`].
    pub(super) fn lse(&self, total: &Tile<f32>) -> Tile<f32> {
        self.scale.lse(&self.row_max, total)
    }
}

/// For each thread's elements of each row, NaN if one of them is not finite, and otherwise zero.
#[device]
pub(super) fn nan_unless_finite<T: Element>(tile: &Tile<T>) -> Tile<f32> {
    // One instruction takes two 16-bit elements.
    match T::DTYPE {
        DType::F16 => times_zero::<f16>(&tile.cast()).cast(),
        DType::BF16 => times_zero::<bf16>(&tile.cast()).cast(),
        _ => times_zero::<f32>(&tile.cast()),
    }
}

#[device]
fn times_zero<T: Real>(tile: &Tile<T>) -> Tile<T> {
    const COLUMNS: usize = 16;
    let [rows, columns] = tile.shape();
    let part = |number: usize| tile.part([rows, COLUMNS], [0, number]);
    let add = |acc: Tile<T>, number: usize| acc.zip(&part(number), |sum, x| x.mul_add(T::default(), sum));
    (1..columns / COLUMNS).fold(part(0).map(|x| x * T::default()), add).reduce_in_threads(1, |a, b| a + b)
}

/// What turns a weight into its share of `total`. A row that saw no key has no shares.
#[device]
pub(super) fn inverse(total: Val<f32>) -> Val<f32> {
    (total == 0.0).select(0.0f32, total.recip_approx())
}

/// `exp(score - row_max)`.
#[device]
pub(super) fn weight(score: Val<f64>, row_max: Val<f64>) -> Val<f32> {
    ((score - row_max) as f32).exp_approx()
}

/// Each row of `acc` over its total weight.
#[device]
pub(super) fn normalized(acc: &Tile<f32>, total: &Tile<f32>) -> Tile<f32> {
    acc.zip(&total.map(inverse), |sum, inverse| sum * inverse)
}

/// The weight that each row gives its keys in all.
#[derive(Clone, Copy)]
pub(super) enum Denominator<'a> {
    /// A log-sum-exp, of scores that are small enough for it to weigh a sink.
    Rounded(&'a Tile<f32>),
    /// The greatest score, and the total weight under that.
    Exact(&'a Tile<f64>, &'a Tile<f32>),
}

/// The results and the log-sum-exps of one head's rows, from the means over their keys alone.
#[device]
pub(super) fn finished<const N: usize>(
    scorer: &Scorer<N>,
    head: Val<usize>,
    means: Tile<f32>,
    denominator: Denominator,
    value_scale: Option<Val<f32>>,
) -> [Tile<f32>; 2] {
    let means = scorer.score.dropout_gain().into_iter().chain(value_scale).fold(means, |means, gain| means * gain);
    let sink = scorer.score.sinks.as_ref().map(|sinks| sinks[head]);
    let (Denominator::Rounded(rows) | Denominator::Exact(_, rows)) = denominator;
    let sinks = sink.map(|sink| rows.map(|_| sink));
    with_sinks(means, denominator, sinks)
}

/// The same once any `sinks`, one for each row, have had their share.
#[device]
pub(super) fn with_sinks(means: Tile<f32>, denominator: Denominator, sinks: Option<Tile<f32>>) -> [Tile<f32>; 2] {
    let lse = host!(match denominator {
        Denominator::Rounded(lse) => lse.clone(),
        Denominator::Exact(row_max, total) => log_sum_exp(row_max, total),
    });
    let Some(sinks) = sinks else { return [means, lse] };
    let of_keys = host!(match denominator {
        Denominator::Exact(row_max, total) => {
            let of_sinks = sinks.cast::<f64>().zip(row_max, weight);
            total.zip(&of_sinks, |total, of_sink| total * inverse(total + of_sink))
        }
        Denominator::Rounded(_) => lse.zip(&sinks, |lse, sink| merge_lse([lse, sink]).0[0]),
    });
    [means * of_keys, lse.zip(&sinks, |lse, sink| merge_lse([lse, sink]).1)]
}

/// Of rows with these greatest scores, and total weights under those.
#[device]
fn log_sum_exp(row_max: &Tile<f64>, total: &Tile<f32>) -> Tile<f32> {
    row_max.zip(total, |row_max, total| row_max as f32 + total.ln_approx())
}
