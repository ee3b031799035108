//! The kernels that work on each row, or on each element.

use warploom::{Result, prelude::*};
use warploom_kernels::{self as kernels, CrossEntropy};
use warploom_operators::operator;

/// The softmax along the last dimension. A row that is all −∞ gives zeros.
#[operator(T = [f16, bf16, f32, f64], backward = softmax_backward, autocast = f32)]
fn softmax<T: Real>(device: &Device, x: &DeviceTensor<T>, #[like(x)] y: &mut DeviceTensor<T>) -> Result<()> {
    kernels::softmax(device, x, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn softmax_backward<T: Real>(
    device: &Device,
    y: &DeviceTensor<T>,
    d_y: &DeviceTensor<T>,
    #[like(y)] d_x: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::softmax_backward(device, y, d_y, d_x)
}

/// `x / sqrt(mean(x²) + eps) * weight`, along the last dimension.
#[operator(T = [f16, bf16, f32, f64], backward = rms_norm_backward)]
fn rms_norm<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    #[default(1e-6)] eps: f64,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::rms_norm(device, x, weight, eps as f32, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn rms_norm_backward<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    eps: f32,
    d_y: &DeviceTensor<T>,
    #[like(x)] d_x: &mut DeviceTensor<T>,
    #[like(weight)] d_weight: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::rms_norm_backward(device, x, weight, eps, d_y, None, d_x, d_weight)
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, along the last dimension.
#[operator(T = [f16, bf16, f32, f64], backward = layer_norm_backward)]
fn layer_norm<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    #[default(1e-5)] eps: f64,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::layer_norm(device, x, weight, bias, eps as f32, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn layer_norm_backward<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    #[expect(unused_variables, reason = "its gradient is like it")] bias: Option<&DeviceTensor<T>>,
    eps: f32,
    d_y: &DeviceTensor<T>,
    #[like(x)] d_x: &mut DeviceTensor<T>,
    #[like(weight)] d_weight: &mut DeviceTensor<T>,
    #[like(bias)] d_bias: Option<&mut DeviceTensor<T>>,
) -> Result<()> {
    kernels::layer_norm_backward(device, x, weight, eps, d_y, None, d_x, d_weight, d_bias)
}

/// `x + residual`, and its `rms_norm`, from one kernel.
#[operator(T = [f16, bf16, f32, f64], backward = add_rms_norm_backward)]
fn add_rms_norm<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    residual: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    #[default(1e-6)] eps: f64,
    #[like(x)] sum: &mut DeviceTensor<T>,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::add_rms_norm(device, x, residual, weight, eps as f32, sum, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn add_rms_norm_backward<T: Real>(
    device: &Device,
    sum: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    eps: f32,
    d_sum: &DeviceTensor<T>,
    d_y: &DeviceTensor<T>,
    #[like(sum)] d_x_and_residual: &mut DeviceTensor<T>,
    #[like(weight)] d_weight: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::rms_norm_backward(device, sum, weight, eps, d_y, Some(d_sum), d_x_and_residual, d_weight)
}

/// `x + residual`, and its `layer_norm`, from one kernel.
#[operator(T = [f16, bf16, f32, f64], backward = add_layer_norm_backward)]
fn add_layer_norm<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    residual: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    #[default(1e-5)] eps: f64,
    #[like(x)] sum: &mut DeviceTensor<T>,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::add_layer_norm(device, x, residual, weight, bias, eps as f32, sum, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn add_layer_norm_backward<T: Real>(
    device: &Device,
    sum: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    #[expect(unused_variables, reason = "its gradient is like it")] bias: Option<&DeviceTensor<T>>,
    eps: f32,
    d_sum: &DeviceTensor<T>,
    d_y: &DeviceTensor<T>,
    #[like(sum)] d_x_and_residual: &mut DeviceTensor<T>,
    #[like(weight)] d_weight: &mut DeviceTensor<T>,
    #[like(bias)] d_bias: Option<&mut DeviceTensor<T>>,
) -> Result<()> {
    kernels::layer_norm_backward(device, sum, weight, eps, d_y, Some(d_sum), d_x_and_residual, d_weight, d_bias)
}

/// Rotates each element of the first half of the last dimension with its partner in the second.
///
/// `cos` and `sin` have one entry for each pair, and their other dimensions broadcast to those of `x`.
#[operator(T = [f16, bf16, f32], A = [f16, bf16, f32], backward = rope_backward)]
fn rope<T: Real, A: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    cos: &DeviceTensor<A>,
    sin: &DeviceTensor<A>,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::rope(device, x, cos, sin, y)
}

#[operator(T = [f16, bf16, f32], A = [f16, bf16, f32])]
fn rope_backward<T: Real, A: Real>(
    device: &Device,
    d_y: &DeviceTensor<T>,
    cos: &DeviceTensor<A>,
    sin: &DeviceTensor<A>,
    #[like(d_y)] d_x: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::rope_backward(device, d_y, cos, sin, d_x)
}

/// `silu(gate) * up`.
#[operator(T = [f16, bf16, f32, f64], backward = swiglu_backward)]
fn swiglu<T: Real>(
    device: &Device,
    gate: &DeviceTensor<T>,
    up: &DeviceTensor<T>,
    #[like(gate)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::swiglu(device, gate, up, y)
}

#[operator(T = [f16, bf16, f32, f64])]
fn swiglu_backward<T: Real>(
    device: &Device,
    gate: &DeviceTensor<T>,
    up: &DeviceTensor<T>,
    d_y: &DeviceTensor<T>,
    #[like(gate)] d_gate: &mut DeviceTensor<T>,
    #[like(up)] d_up: &mut DeviceTensor<T>,
) -> Result<()> {
    kernels::swiglu_backward(device, gate, up, d_y, d_gate, d_up)
}

#[operator(T = [f16, bf16, f32], backward = cross_entropy_backward)]
fn cross_entropy<T: Real>(
    device: &Device,
    logits: &DeviceTensor<T>,
    targets: &DeviceTensor<i64>,
    ignore_index: i64,
    label_smoothing: f32,
    #[shape(logits[..-1])] losses: &mut DeviceTensor<f32>,
) -> Result<()> {
    CrossEntropy::new(logits, targets, losses)
        .ignore_index(ignore_index)
        .label_smoothing(label_smoothing)
        .launch(device)
}

/// A gradient kept from the forward pass would still have to be read and scaled. This costs the same, and rounds once.
#[operator(T = [f16, bf16, f32])]
fn cross_entropy_backward<T: Real>(
    device: &Device,
    logits: &DeviceTensor<T>,
    targets: &DeviceTensor<i64>,
    ignore_index: i64,
    label_smoothing: f32,
    d_losses: &DeviceTensor<f32>,
    #[like(logits)] d_logits: &mut DeviceTensor<T>,
) -> Result<()> {
    let mut losses = device.uninit(targets.shape())?;
    let call =
        CrossEntropy::new(logits, targets, &mut losses).ignore_index(ignore_index).label_smoothing(label_smoothing);
    call.gradient(d_logits, Some(d_losses)).launch(device)
}
