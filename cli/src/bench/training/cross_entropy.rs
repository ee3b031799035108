//! The loss of random targets and its gradient. A set is the logits and the gradient.

use anyhow::{Result, ensure};
use warploom::prelude::*;
use warploom::{DType, Float};
use warploom_kernels::CrossEntropy;

use super::step::{Run, Step};
use crate::bench::data::{fresh_seed, poison, relative_error, rounding_error};
use crate::bench::rows::mean_by;
use crate::choices::Config;

const LOSS_TOLERANCE: f64 = 1e-5;

pub struct Loss {
    targets: Buffer<i64>,
    losses: Buffer<f32>,
}

impl Loss {
    pub fn new(device: &Device, (rows, vocabulary): (usize, usize)) -> Result<Self> {
        let targets: Vec<_> = (0..rows).map(|_| (fresh_seed() % vocabulary.max(1) as u64) as i64).collect();
        Ok(Loss { targets: device.upload(&targets, rows)?, losses: device.uninit(rows)? })
    }
}

impl<T: Real> Step<T> for Loss {
    const MATRICES: usize = 2;

    fn run(&mut self, device: &Device, set: &mut DeviceTensor<T>, config: Config) -> Result<()> {
        let (Loss { targets, losses }, [logits, gradient]) = (self, &mut set.view_mut().unbind(0)?);
        ensure!(config == Config::default(), "cross-entropy has no config");
        Ok(CrossEntropy::new(logits, targets, losses).gradient(gradient, None).launch(device)?)
    }

    fn check(&mut self, device: &Device, set: &mut DeviceTensor<T>, run: Run<Self, T>) -> Result<f64> {
        poison(device, &mut set.view_mut().select(0, 1)?)?;
        poison(device, &mut self.losses)?;
        run(self, set)?;
        let [logits, found] = set.view().unbind(0)?;
        let (mut losses, mut gradient) = (device.uninit(self.losses.len())?, device.uninit(logits.shape())?);
        in_f64(&logits, &self.targets, &mut losses, &mut gradient).launch(device)?;
        relative_error(device, &self.losses, &losses, 1.0, LOSS_TOLERANCE)?;
        // The probabilities of a large vocabulary are subnormal in f16.
        let least = if T::DTYPE == DType::F16 { f16::MIN_POSITIVE.to_f64() } else { 0.0 };
        relative_error(
            device,
            &found,
            &gradient,
            least.max(1.0 / logits.shape()[1] as f64),
            1.5 * rounding_error::<T>(),
        )
    }
}

/// The textbook formulas, a warp to a row.
#[kernel]
fn in_f64<T: Float>(logits: In<T>, targets: In<i64>, losses: Out<f32>, gradient: Out<f32>) {
    let (row, warp, len) = (grid(logits.dim(0)), threads(32), logits.dim(1));
    let (logit, target) = (|i: Val<usize>| logits[(row, i)] as f64, targets[row] as usize);
    let total = mean_by(&warp, len, |i| logit(i).exp()) * len as f64;
    for i in (warp.thread()..len).step_by(32) {
        gradient[(row, i)] = (logit(i).exp() / total - if i == target { 1.0 } else { 0.0 }) as f32;
    }
    if warp.thread() == 0 {
        losses[row] = (total.ln() - logit(target)) as f32;
    }
}
