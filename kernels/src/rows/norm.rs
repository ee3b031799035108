//! RMSNorm and LayerNorm. Each thread keeps the moments of its elements, scaled so that squares cannot overflow.

use warploom::prelude::*;

use super::row::{Row, RowConfig};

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
    for vector in [&weight].into_iter().chain(&bias) {
        require(vector.rank() == 1 && vector.dim(0) == row.len(), "the weight and the bias must be as long as a row");
    }
    let add = |a: Val<f32>, b: Val<f32>| a + b;

    let zero = Val::from(0.0f32);
    let mut mine: Moments = [Val::from(1.0f32), zero, zero, zero];
    row.read(|part, values| {
        let scale = shrinking(values.map(Val::abs).reduce_all(Val::max));
        let values = values.map(|x| x * scale);
        let moments = if norm == Norm::Rms {
            [scale, zero, zero, values.map(|x| x * x).reduce_all(add)]
        } else {
            let exists = row.exists(part);
            let count = exists.cast::<f32>().reduce_all(add);
            let mean = values.reduce_all(add) / count.max(1.0);
            let distances = values.zip(&exists, |x, exists| exists.select(x - mean, 0.0f32));
            [scale, count, mean, distances.map(|x| x * x).reduce_all(add)]
        };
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
    row.write(|part, values| {
        let of_part = |vector: &In<T>| row.share(vector, part).load().cast::<f32>();
        let scaled = values.zip(&of_part(&weight), |x, weight| x.mul_add(row_scale, -row_mean) * factor * weight);
        bias.as_ref().map_or(scaled.clone(), |bias| scaled.zip(&of_part(bias), add))
    });
}
