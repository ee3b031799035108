//! Operators that use each part of the attribute. The tests of every framework share them.

use warploom::{Real, Result, prelude::*};
use warploom_kernels::elementwise;
use warploom_operators::operator;

#[kernel]
fn axpy_elements<T: Real>(a: Val<f32>, x: In<T>, y: InOut<T>) {
    let i = grid(y.dim(0));
    y[i] += a.cast::<T>() * x[i];
}

/// `y += a * x`, with a "quote" and a \ in its documentation.
#[operator(T = [f32, f64])]
pub fn axpy<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    y: &mut DeviceTensor<T>,
    #[default(1.0)] a: f32,
) -> Result<()> {
    axpy_elements(a, x, y).launch(device)
}

/// `x * w + bias`, and `x * x`.
#[operator(T = [bf16, f32, f64], backward = affine_backward)]
pub fn affine<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    w: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    #[like(x)] y: &mut DeviceTensor<T>,
    #[like(x)] square: &mut DeviceTensor<T>,
) -> Result<()> {
    let mut product = device.zeros(x.shape())?;
    elementwise(device, [x, w], &mut product, |[x, w]| x * w)?;
    let zero = device.zeros(())?;
    elementwise(device, [&product, bias.unwrap_or(&zero)], y, |[product, bias]| product + bias)?;
    elementwise(device, [x], square, |[x]| x * x)
}

#[operator(T = [bf16, f32, f64])]
#[allow(clippy::too_many_arguments)]
pub fn affine_backward<T: Real>(
    device: &Device,
    d_square: &DeviceTensor<T>,
    d_y: &DeviceTensor<T>,
    x: &DeviceTensor<T>,
    w: &DeviceTensor<T>,
    bias: Option<&DeviceTensor<T>>,
    #[like(bias)] d_bias: Option<&mut DeviceTensor<T>>,
    #[like(x)] d_x: &mut DeviceTensor<T>,
) -> Result<()> {
    assert_eq!(bias.is_some(), d_bias.is_some());
    d_bias.map_or(Ok(()), |d_bias| elementwise(device, [d_y], d_bias, |[d_y]| d_y))?;
    elementwise(device, [d_y, w, d_square, x], d_x, |[d_y, w, d_square, x]| d_y * w + d_square * (x + x))
}

#[kernel]
fn look_up_elements<T: Element, I: Integer>(table: In<T>, indices: In<I>, found: Out<T>) {
    let (i, copy) = grid((found.dim(0), found.dim(1)));
    found[(i, copy)] = table[indices[i + 1]];
}

/// Skips the first index, and gives `2 * pairs` copies of what each other names.
#[operator(T = [f16, f32], I = [i32, i64], autocast = lower)]
pub fn look_up<T: Element, I: Integer>(
    device: &Device,
    table: &DeviceTensor<T>,
    indices: &DeviceTensor<I>,
    pairs: u8,
    #[shape(indices[-1] - 1, (pairs * 8) / 4)] found: &mut DeviceTensor<T>,
) -> Result<()> {
    assert!(pairs != 13, "thirteen is unlucky");
    look_up_elements(table, indices, found).launch(device)
}

#[kernel]
fn add_rows(x: In<f32>, sums: InOut<f64>, threads_per_block: usize) {
    let i = grid(x.dim(0).div_ceil(threads_per_block)) * threads_per_block + threads(threads_per_block).thread();
    if i < x.dim(0) {
        let mut sum = Val::from(0.0);
        for j in 0..x.dim(1) {
            sum += x[(i, j)] as f64;
        }
        sums[i] = sum;
    }
}

/// It tunes, has no backward pass, and its result has another type than its input.
#[operator(autocast = f32)]
pub fn row_sums(device: &Device, x: &DeviceTensor<f32>, #[shape(x[..-1])] sums: &mut DeviceTensor<f64>) -> Result<()> {
    device
        .autotune("row_sums", x.len(), [32, 64], |device, threads| add_rows(x, sums, threads).launch(device))
        .map(drop)
}
