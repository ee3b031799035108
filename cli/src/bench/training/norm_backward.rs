//! All the gradients of a norm. A set is `x`, `dy` and `dx`.

use anyhow::Result;
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::raw::Norm;
use warploom_kernels::{layer_norm_backward, rms_norm_backward};

use super::step::{Run, Step};
use crate::bench::data::{fresh_seed, poison, random, relative_error, rounding_error};
use crate::bench::rows::{EPSILON, mean_by};
use crate::choices::Config;

pub struct NormBackward<T> {
    norm: Norm,
    /// The weight, its gradient and the bias's.
    vectors: Buffer<T>,
}

impl<T: Real> NormBackward<T> {
    pub fn new(device: &Device, norm: Norm, len: usize) -> Result<Self> {
        Ok(NormBackward { norm, vectors: random(device, (3, len), fresh_seed())? })
    }
}

impl<T: Real> Step<T> for NormBackward<T> {
    const MATRICES: usize = 3;

    fn run(&mut self, device: &Device, set: &mut DeviceTensor<T>, _: Config) -> Result<()> {
        let [x, dy, dx] = &mut set.view_mut().unbind(0)?;
        let [weight, dweight, dbias] = &mut self.vectors.view_mut().unbind(0)?;
        Ok(match self.norm {
            Norm::Rms => rms_norm_backward(device, x, weight, EPSILON, dy, None, dx, dweight),
            _ => layer_norm_backward(device, x, weight, EPSILON, dy, None, dx, dweight, Some(dbias)),
        }?)
    }

    fn check(&mut self, device: &Device, set: &mut DeviceTensor<T>, run: Run<Self, T>) -> Result<f64> {
        let (rows, len, sums) = (set.shape()[1], set.shape()[2], if self.norm == Norm::Rms { 1 } else { 2 });
        poison(device, &mut set.view_mut().select(0, 2)?)?;
        poison(device, &mut self.vectors.view_mut().narrow(0, 1, sums)?)?;
        run(self, set)?;
        let ([x, dy, found], tolerance) = (set.view().unbind(0)?, 1.5 * rounding_error::<T>());
        let (mut dx, mut moments) = (device.uninit((rows, len))?, device.uninit((rows, 2))?);
        let mut totals = device.uninit((sums, len))?;
        rows_in_f64(&x, &self.vectors.select(0, 0)?, &dy, &mut dx, &mut moments, self.norm).launch(device)?;
        columns_in_f64(&x, &dy, &moments, &mut totals).launch(device)?;
        relative_error(device, &self.vectors.narrow(0, 1, sums)?, &totals, (rows as f64).sqrt(), tolerance)?;
        relative_error(device, &found, &dx, 1.0, tolerance)
    }
}

/// The textbook formula, a warp to a row. It also gives each row's mean and deviation.
#[kernel]
fn rows_in_f64<T: Float>(x: In<T>, weight: In<T>, dy: In<T>, dx: Out<f32>, moments: Out<f64>, norm: Norm) {
    let (row, warp, len) = (grid(x.dim(0)), threads(32), x.dim(1));
    let centre = |term: &dyn Fn(Val<usize>) -> Val<f64>| {
        if norm == Norm::Rms { Val::from(0.0) } else { mean_by(&warp, len, term) }
    };
    let mean = centre(&|i| x[(row, i)] as f64);
    let distance = |i: Val<usize>| x[(row, i)] as f64 - mean;
    let deviation = (mean_by(&warp, len, |i| distance(i) * distance(i)) + f64::from(EPSILON)).sqrt();
    let g = |i: Val<usize>| dy[(row, i)] as f64 * weight[i] as f64;
    let (mean_g, mean_product) = (centre(&g), mean_by(&warp, len, |i| g(i) * distance(i) / deviation));
    for i in (warp.thread()..len).step_by(32) {
        dx[(row, i)] = ((g(i) - mean_g - distance(i) / deviation * mean_product) / deviation) as f32;
    }
    if warp.thread() == 0 {
        moments[(row, 0)] = mean;
        moments[(row, 1)] = deviation;
    }
}

/// The gradients of the weight and, if `totals` has a second row, of the bias: a warp to an element.
#[kernel]
fn columns_in_f64<T: Float>(x: In<T>, dy: In<T>, moments: In<f64>, totals: Out<f32>) {
    let ((column, which), warp, rows) = (grid((totals.dim(1), totals.dim(0))), threads(32), x.dim(0));
    let mean = mean_by(&warp, rows, |row| {
        let normalized = (x[(row, column)] as f64 - moments[(row, 0)]) / moments[(row, 1)];
        dy[(row, column)] as f64 * if which == 0 { normalized } else { 1.0 }
    });
    if warp.thread() == 0 {
        totals[(which, column)] = (mean * rows as f64) as f32;
    }
}
