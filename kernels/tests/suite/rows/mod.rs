//! The row kernels, the element-wise helper and RoPE, against plain Rust in f64.

mod cross_entropy;
mod elementwise;
mod gradients;
mod norms;
mod pointwise;
mod rope;
mod strided;

use warploom::Float;
use warploom::prelude::*;

fn device() -> Device {
    Device::from_env().unwrap()
}

/// Values from −4 to 4 that repeat only after many rows.
fn wavy<T: Float>(len: usize, seed: usize) -> Vec<T> {
    (0..len).map(|n| T::from_f64(4.0 * ((n * n + seed) as f64 * 0.618).sin())).collect()
}

/// Checks each value to within `roundings` of `T`, relative to its reference or to `floor` if that is larger.
#[track_caller]
fn assert_close<T: Float>(found: &[T], expected: &[f64], floor: f64, roundings: f64) {
    let unit = T::from_raw(T::from_f64(1.0).to_raw() + 1).to_f64() - 1.0;
    assert_eq!(found.len(), expected.len());
    for (at, (found, &expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found.to_f64() - expected).abs() <= roundings * unit / 2.0 * expected.abs().max(floor);
        assert!(is_close, "element {at} is {found:?}, not {expected}");
    }
}
