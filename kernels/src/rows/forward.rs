//! The calls of softmax and the norms, which check the shapes, merge the leading modes and choose a config.

use warploom::prelude::*;
use warploom::{Call, Error, Kernel, Result};

use super::moments::Measure;
use super::{Norm, RowConfig, norm, softmax_rows};
use crate::modes::{MergedModes, require_one_shape, rows_of};

/// The softmax of each row of `x`. A row that is all −∞ gives zeros.
pub fn softmax<T: Element>(device: &Device, x: &DeviceTensor<T>, y: &mut DeviceTensor<T>) -> Result<()> {
    require_one_shape(("x", x.shape()), &[("y", y.shape())])?;
    let (leading, len) = rows_of(x.shape())?;
    let modes = MergedModes::new(leading, &[y.strides(), x.strides()]);
    softmax_rows(&modes.view(x)?, &mut modes.view_mut(y)?, RowConfig::for_length(len)).launch(device)
}

/// `y = x / sqrt(mean(x²) + epsilon) * weight` for each row of `x`.
pub fn rms_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    epsilon: f32,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize(device, x, None, (weight, None), epsilon, y, Norm::Rms)
}

/// `y = (x - mean) / sqrt(variance + epsilon) * weight + bias` for each row of `x`.
pub fn layer_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    epsilon: f32,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize(device, x, None, (weight, bias), epsilon, y, Norm::Layer)
}

/// `sum = x + residual`, rounded to `T`, and the [`rms_norm`] of that, in one kernel.
pub fn add_rms_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    residual: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    epsilon: f32,
    sum: &mut DeviceTensor<T>,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize(device, x, Some((residual, sum)), (weight, None), epsilon, y, Norm::Rms)
}

/// `sum = x + residual`, rounded to `T`, and the [`layer_norm`] of that, in one kernel.
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub fn add_layer_norm<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    residual: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    epsilon: f32,
    sum: &mut DeviceTensor<T>,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    normalize(device, x, Some((residual, sum)), (weight, bias), epsilon, y, Norm::Layer)
}

/// Refuses a vector that has no element for each of `len` columns.
pub(super) fn require_row_long(name: &str, shape: &[usize], len: usize) -> Result<()> {
    let refusal = || Error::argument(format!("`{name}` must be a vector as long as a row, [{len}], not {shape:?}"));
    (shape == [len]).then_some(()).ok_or_else(refusal)
}

pub(crate) fn normalize<T: Element, Y: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    added: Option<(&DeviceTensor<T>, &mut DeviceTensor<T>)>,
    (weight, bias): (&DeviceTensor<T>, Option<&DeviceTensor<T>>),
    epsilon: f32,
    y: &mut DeviceTensor<Y>,
    norm: Norm,
) -> Result<()> {
    let (residual, sum) = added.as_ref().map_or((x, x), |(residual, sum)| (residual, sum));
    require_one_shape(("x", x.shape()), &[("residual", residual.shape()), ("sum", sum.shape()), ("y", y.shape())])?;
    let (leading, len) = rows_of(x.shape())?;
    require_row_long("weight", weight.shape(), len)?;
    require_row_long("bias", bias.unwrap_or(weight).shape(), len)?;
    let modes = MergedModes::new(leading, &[y.strides(), x.strides(), residual.strides(), sum.strides()]);
    let (x, mut y, (residual, sum)) = (modes.view(x)?, modes.view_mut(y)?, added.unzip());
    let residual = residual.map(|residual| modes.view(residual)).transpose()?;
    let mut sum = sum.map(|sum| modes.view_mut(sum)).transpose()?;
    // A residual takes the registers that a longer share would need.
    let config = if residual.is_some() {
        RowConfig::for_length(len)
    } else {
        RowConfig::for_norm::<T>(norm, len, device.arch())
    };
    let measure = Measure::new::<T>(norm, epsilon);
    norm::normalize_rows(&x, residual.as_deref(), weight, bias, epsilon, sum.as_deref_mut(), &mut y, measure, config)
        .launch(device)
}

/// The kernel of [`rms_norm`] and [`layer_norm`]. An epsilon of zero, or nearly, has a specialisation of its own.
pub fn normalize_rows<'a, T: Element>(
    x: &'a DeviceTensor<T>,
    weight: &'a DeviceTensor<T>,
    bias: Option<&'a DeviceTensor<T>>,
    epsilon: f32,
    y: &'a mut DeviceTensor<T>,
    norm: Norm,
    config: RowConfig,
) -> Call<impl Kernel> {
    norm::normalize_rows(x, None, weight, bias, epsilon, None, y, Measure::new::<T>(norm, epsilon), config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_norm_with_a_residual_compiles_with_no_spill() -> Result<()> {
        let matrix = || Buffer::<bf16>::stand_in((8, 4096));
        let (x, weight, mut sum, mut y) = (matrix()?, Buffer::stand_in(4096)?, matrix()?, matrix()?);
        let (measure, config) = (Measure::new::<bf16>(Norm::Layer, 1e-5), RowConfig::for_length(4096));
        let call =
            norm::normalize_rows(&x, Some(&x), &weight, Some(&weight), 1e-5, Some(&mut sum), &mut y, measure, config);
        let report = call.report(Arch::Sm90)?;
        assert!(!report.spills() && report.warnings.is_empty(), "{report}");
        Ok(())
    }
}
