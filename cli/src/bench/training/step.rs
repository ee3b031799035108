//! What the training kernels' cases have in common.

use anyhow::Result;
use warploom::prelude::*;

use crate::choices::Config;

/// A kernel with its small operands. Its large ones are a set: matrices of one shape, one above the other.
pub trait Step<T: Real> {
    /// In a set. The last is the output.
    const MATRICES: usize;

    fn run(&mut self, device: &Device, set: &mut DeviceTensor<T>, config: Config) -> Result<()>;

    /// Fills the outputs with NaN, has `run` compute them, and gives the error of the matrix among them.
    fn check(&mut self, device: &Device, set: &mut DeviceTensor<T>, run: Run<Self, T>) -> Result<f64>;
}

pub type Run<'a, S, T> = &'a dyn Fn(&mut S, &mut DeviceTensor<T>) -> Result<()>;
