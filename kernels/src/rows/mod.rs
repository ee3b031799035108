//! Kernels that reduce each row of a matrix and then rewrite it, at the speed of memory.

mod columns;
mod norm;
mod row;
mod softmax;

pub use norm::{Norm, normalize_rows};
pub use row::RowConfig;
pub use softmax::softmax_rows;
use warploom::Result;
use warploom::prelude::*;

fn config_for<T: Element>(x: &DeviceTensor<T>) -> RowConfig {
    RowConfig::for_length(x.shape().last().copied().unwrap_or(0))
}

/// The softmax of each row of the matrix `x`, computed in f32. A row that is all −∞ gives zeros.
pub fn softmax<T: Element>(device: &Device, x: &DeviceTensor<T>, y: &mut DeviceTensor<T>) -> Result<()> {
    softmax_rows(x, y, config_for(x)).launch(device)
}

/// `y = x / sqrt(mean(x²) + epsilon) * weight` for each row of the matrix `x`, computed in f32.
pub fn rms_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    epsilon: f32,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize_rows(x, weight, None, epsilon, y, Norm::Rms, config_for(x)).launch(device)
}

/// `y = (x - mean) / sqrt(variance + epsilon) * weight + bias` for each row of the matrix `x`, computed in f32.
pub fn layer_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    epsilon: f32,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize_rows(x, weight, bias, epsilon, y, Norm::Layer, config_for(x)).launch(device)
}
