//! Functions for [`ScoreArgs::function`](super::ScoreArgs::function), and examples of how to write one.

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
