//! Functions for [`ScoreArgs::function`](super::ScoreArgs::function), and examples of how to write one.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom_kernels::{ScoreArgs, attention, scores};
//!
//! let device = Device::from_env()?;
//! let x = device.upload(&[[f16::ZERO; 8], [f16::ONE; 8]].concat(), (1, 1, 2, 8))?;
//! let mut out = device.zeros((1, 1, 2, 8))?;
//! let steep = device.upload(&[100.0], 1)?;
//! attention(&device, &x, &x, &x, &mut out, ScoreArgs::causal().function(scores::alibi, [&steep]))?;
//! assert_eq!(device.download(&out)?, device.download(&x)?);
//! # Ok::<(), warploom::Error>(())
//! ```

use warploom::prelude::*;

use super::ScorePlace;

/// ALiBi: subtracts the distance times the head's slope.
#[device]
pub fn alibi(score: Val<f32>, place: ScorePlace, [slopes]: &[In<f32>; 1]) -> Val<f32> {
    (place.distance as f32).abs().mul_add(-slopes[place.head], score)
}

/// Hides the keys that are `WINDOW` or more positions away. [`ScoreArgs::window`](super::ScoreArgs::window) gives the
/// same result, and also skips their tiles.
#[device]
pub fn sliding_window<const WINDOW: i32>(score: Val<f32>, place: ScorePlace, []: &[In<f32>; 0]) -> Val<f32> {
    if place.distance.abs() < WINDOW { score } else { f32::NEG_INFINITY }
}
