//! Attention against plain Rust in f64.

mod backward_extremes;
mod bad_input;
mod block_mask;
mod code;
mod decode;
mod determinism;
mod differences;
mod extremes;
mod forward;
mod merge;
mod model;
mod on_gpu;
mod problem;
mod random;
mod sinks;

use warploom::Float;
use warploom::prelude::*;

fn device() -> Device {
    Device::from_env().unwrap()
}

/// The same tests again for the tile program, which Hopper does not use.
#[path = "."]
#[allow(clippy::duplicate_mod, reason = "each copy has a device of its own")]
mod on_ampere {
    mod extremes;
    mod forward;

    use super::{assert_close, assert_rounded, attend, noise, widened};

    fn device() -> warploom::Device {
        crate::device_as(warploom::Arch::Sm86)
    }
}

/// Seeded values from −2 to 2.
fn noise<T: Float>(len: usize, seed: usize) -> Vec<T> {
    let mixed = |n: usize| ((n + (seed << 32)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    (0..len).map(|n| T::from_f64((mixed(n).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 48) as f64 / 16384.0 - 2.0)).collect()
}

fn widened<T: Float>(device: &Device, tensor: &DeviceTensor<T>) -> Vec<f64> {
    device.download(tensor).unwrap().into_iter().map(T::to_f64).collect()
}

/// The result for one query. `score` takes the product with a key, and how far that lies before the last.
fn attend(query: &[f64], keys: &[f64], values: &[f64], score: impl Fn(f64, i64) -> f64) -> Vec<f64> {
    let (size, last) = (query.len(), (keys.len() / query.len()) as i64 - 1);
    let product = |key: &[f64]| query.iter().zip(key).map(|(a, b)| a * b).sum();
    let scores: Vec<_> = keys.chunks(size).zip(0..).map(|(key, n)| score(product(key), last - n)).collect();
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - top).exp()).sum();
    let mut result = vec![0.0; size];
    for (score, value) in scores.iter().zip(values.chunks(size)).filter(|(score, _)| **score != f64::NEG_INFINITY) {
        let weight = (score - top).exp() / total;
        result.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
    }
    result
}

/// [`assert_rounded`] for values whose magnitudes are about 1.
#[track_caller]
fn assert_close<T: Float>(found: &[f64], expected: &[f64]) {
    assert_rounded::<T>(found, expected, &vec![1.0; expected.len()]);
}

/// The weights and the result are each rounded once to `T`. `magnitudes` are the weighted means of the values' own.
/// What should not be finite must not be.
#[track_caller]
fn assert_rounded<T: Float>(found: &[f64], expected: &[f64], magnitudes: &[f64]) {
    let unit = T::from_raw(T::from_f64(1.0).to_raw() + 1).to_f64() - 1.0;
    assert_eq!(found.len(), expected.len());
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= unit / 2.0 * (magnitudes[at] + expected.abs());
        let agrees = if expected.is_finite() { is_close } else { !found.is_finite() };
        assert!(agrees, "element {at} is {found}, not {expected}");
    }
}

/// What ptxas makes of a kernel must need no memory for registers, and keep its wgmmas asynchronous.
#[track_caller]
fn assert_compiles_cleanly(kernel: &warploom::Specialized) {
    let report = kernel.report().unwrap();
    assert!(!report.spills() && report.warnings.is_empty(), "{report}");
}
