//! Kernels that Warploom does not ship, written with only what the manual tells.

mod histogram;
mod stencil;
mod swiglu;

use warploom::prelude::*;
use warploom::{Call, Kernel};

fn device() -> Device {
    Device::from_env().unwrap()
}

/// Small multiples of an eighth, so that sums of their products are exact.
fn values(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| f32::from(random.i8(-8..=8)) / 8.0).collect()
}

#[track_caller]
fn compiles_cleanly(call: Call<impl Kernel>, arch: Arch) {
    let report = call.report(arch).unwrap();
    assert!(!report.spills() && report.warnings.is_empty(), "{report}");
}
