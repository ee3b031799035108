//! RMSNorm and LayerNorm. Each thread keeps the moments of its elements, scaled so that squares cannot overflow.

use std::ops::RangeInclusive;

use warploom::blocks_per_sm;
use warploom::prelude::*;

use super::columns::Columns;
use super::row::{Row, RowConfig};

/// Sums of squares up to this need no scale: all of a row's together cannot overflow.
const MAX_PLAIN_SQUARES: f32 = (1u128 << 68) as f32;
/// Threads with fewer elements need no limit on their registers, and those with more would spill under one.
const CROWDED_ELEMENTS: RangeInclusive<usize> = 48..=56;

/// Which normalisation [`normalize_rows`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Norm {
    /// Divides by the root of the mean square.
    Rms,
    /// Subtracts the mean and divides by the standard deviation.
    Layer,
}

/// A power of two, at most 1, that brings `magnitude` below 2³⁴. Multiplying by it rounds nothing.
#[device]
fn shrinking(magnitude: Val<f32>) -> Val<f32> {
    let excess = (magnitude.to_bits() >> 23u32).saturating_sub(127 + 32);
    Val::<f32>::from_bits((127 - excess) << 23u32)
}

/// Of some elements times a scale: that scale, their number, their mean, and their squared distances from it.
/// [`Norm::Rms`] takes the mean to be zero.
type Moments = [Val<f32>; 4];

/// Chan's rule for the moments of two sets together.
#[device]
fn joined(norm: Norm, ours: Moments, theirs: Moments) -> Moments {
    let scale = ours[0].min(theirs[0]);
    let rescaled = |[own_scale, count, mean, squares]: Moments| {
        let ratio = ratio_of(scale, own_scale);
        [count, mean * ratio, squares * ratio * ratio]
    };
    let ([count, mean, squares], [more, their_mean, their_squares]) = (rescaled(ours), rescaled(theirs));
    if norm == Norm::Rms {
        return [scale, count, mean, squares + their_squares];
    }
    let (step, their_part) = (their_mean - mean, more / (count + more).max(1.0));
    [scale, count + more, mean + step * their_part, squares + their_squares + step * step * count * their_part]
}

/// `smaller / larger` for two powers of two, with no division.
#[device]
fn ratio_of(smaller: Val<f32>, larger: Val<f32>) -> Val<f32> {
    Val::<f32>::from_bits(smaller.to_bits() + 1f32.to_bits() - larger.to_bits())
}

/// The sum of each value times its `factor`, in short chains of fused steps.
fn sum_of_products(values: &Fragment<f32>, factor: impl Fn(Val<f32>) -> Val<f32>) -> Val<f32> {
    let step = |sum, &x: &Val<f32>| x.mul_add(factor(x), sum);
    let chain = |run: &[Val<f32>]| run[1..].iter().fold(run[0] * factor(run[0]), step);
    Fragment::from_values(values.values().chunks(8).map(chain)).reduce_all(|a, b| a + b)
}

/// A long displaced chunk takes so many registers that too few rows would be in flight. Spilling a few costs less.
fn limit_registers<T: Element>(row: &Row<T>, is_plain_rms: bool) {
    let elements = row.displaced_chunk().map_or(0, |chunk| chunk.len / row.block.size());
    if size_of::<T>() == 2 && CROWDED_ELEMENTS.contains(&elements) {
        let threads_per_sm = if is_plain_rms { 896 } else { 640 };
        blocks_per_sm(usize::max(threads_per_sm / row.block.size(), 1));
    }
}

/// The kernel of [`rms_norm`](super::rms_norm) and [`layer_norm`](super::layer_norm).
#[kernel]
pub fn normalize_rows<T: Element>(
    x: In<T>,
    weight: In<T>,
    bias: Option<In<T>>,
    epsilon: Val<f32>,
    y: Out<T>,
    norm: Norm,
    config: RowConfig,
) {
    let row = Row::new(&x, &y, 0.0, config);
    let (weight, bias) = (Columns::fetch(&row, &weight), bias.as_ref().map(|bias| Columns::fetch(&row, bias)));
    limit_registers(&row, norm == Norm::Rms && bias.is_none());
    require(epsilon >= 0.0, "epsilon must be zero or more");
    let add = |a: Val<f32>, b: Val<f32>| a + b;

    let zero = Val::from(0.0f32);
    let mut mine: Moments = [Val::from(1.0f32), zero, zero, zero];
    row.read(|part, values| {
        let moments_at = |scale: Val<f32>| -> Moments {
            if norm == Norm::Rms {
                return [scale, zero, zero, sum_of_products(&values.map(|x| x * scale), |x| x)];
            }
            let count = row.count(part) as f32;
            let mean = sum_of_products(&values, |_| scale) / count.max(1.0);
            let distances = values.zip(&row.exists(part), |x, exists| exists.select(x.mul_add(scale, -mean), 0.0f32));
            [scale, count, mean, sum_of_products(&distances, |x| x)]
        };
        let mut moments = moments_at(1.0.into());
        let is_moderate = moments[2].mul_add(moments[2], moments[3]) < MAX_PLAIN_SQUARES;
        if !is_moderate {
            moments = moments_at(shrinking(values.map(Val::abs).reduce_all(Val::max)));
        }
        mine = joined(norm, mine, moments);
    });

    let [scale, count, mean, squares] = mine;
    let block_scale = row.reduce(scale, Val::min);
    let (ratio, total) = (ratio_of(block_scale, scale), |x| if norm == Norm::Rms { zero } else { row.reduce(x, add) });
    let block_count = total(count);
    let block_mean = total(count * mean * ratio) / block_count.max(1.0);
    let distance = mean * ratio - block_mean;
    let block_squares = row.reduce(squares * ratio * ratio + count * distance * distance, add);
    let of_block = [block_scale, block_count, block_mean, block_squares];
    let [row_scale, _, row_mean, squares] = row.join(of_block, |ours, theirs| joined(norm, ours, theirs));
    let variance = squares / row.len() as f32;
    // A scaled epsilon can vanish, and a constant row must still give zeros.
    let factor = (variance + epsilon * row_scale * row_scale).max(f32::MIN_POSITIVE).sqrt().recip();
    let factor = variance.is_nan().select(variance, factor);
    [&weight].into_iter().chain(&bias).for_each(Columns::wait);
    row.write(|part, values| {
        let of_part = |vector: &Columns<T>| vector.load(part).cast::<f32>();
        let normalized = |x: Val<f32>| match norm {
            Norm::Rms => x * (row_scale * factor),
            Norm::Layer => x.mul_add(row_scale, -row_mean) * factor,
        };
        let scaled = values.zip(&of_part(&weight), |x, weight| normalized(x) * weight);
        bias.as_ref().map_or(scaled.clone(), |bias| scaled.zip(&of_part(bias), add))
    });
}
