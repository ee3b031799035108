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

    // Of this thread's elements times `scale`: their number, their mean, and their squared distances from it.
    let (mut scale, mut count, mut mean, mut squares) = (1.0f32, 0.0f32, 0.0f32, 0.0f32);
    row.read(|part, values| {
        let new_scale = shrinking(values.map(Val::abs).reduce_all(Val::max)).min(scale);
        let (ratio, values) = (new_scale / scale, values.map(|x| x * new_scale));
        (scale, mean, squares) = (new_scale, mean * ratio, squares * ratio * ratio);
        if norm == Norm::Rms {
            squares += values.map(|x| x * x).reduce_all(add);
        } else {
            // Chan's rule joins the moments of two sets.
            let exists = row.exists(part);
            let more = exists.cast::<f32>().reduce_all(add);
            let their_mean = values.reduce_all(add) / more.max(1.0);
            let distances = values.zip(&exists, |x, exists| exists.select(x - their_mean, 0.0f32));
            let (step, their_part) = (their_mean - mean, more / (count + more).max(1.0));
            squares += distances.map(|x| x * x).reduce_all(add) + step * step * count * their_part;
            (count, mean) = (count + more, mean + step * their_part);
        }
    });

    let (len, row_scale) = (row.len() as f32, row.reduce(scale, Val::min));
    let ratio = row_scale / scale;
    let row_mean = if norm == Norm::Rms { Val::from(0.0) } else { row.reduce(count * mean * ratio, add) / len };
    let distance = mean * ratio - row_mean;
    let variance = row.reduce(squares * ratio * ratio + count * distance * distance, add) / len;
    // A scaled epsilon can vanish, and a constant row must still give zeros.
    let factor = (variance + epsilon * row_scale * row_scale).max(f32::MIN_POSITIVE).sqrt().recip();
    let factor = variance.is_nan().select(variance, factor);
    row.write(|part, values| {
        let of_part = |vector: &In<T>| row.share(vector, part).load().cast::<f32>();
        let scaled = values.zip(&of_part(&weight), |x, weight| x.mul_add(row_scale, -row_mean) * factor * weight);
        bias.as_ref().map_or(scaled.clone(), |bias| scaled.zip(&of_part(bias), add))
    });
}
