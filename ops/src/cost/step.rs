//! One step of a pipelined product, which needs no size of a matrix.

use super::Terms;

/// The K of one instruction.
const INSTRUCTION_BYTES: f32 = 32.0;

/// The nanoseconds that an SM's parts each take for one step of all its blocks.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The tensor cores: see [`Terms::products`].
    pub products: f32,
    /// Bringing the stages' lines into the SM.
    pub loading: f32,
    /// Asking L2 for them.
    pub requests: f32,
}

/// The `power`-norm of `bounds`, which is their maximum, or more where several are close.
pub fn p_norm(bounds: &[f32], power: f32) -> f32 {
    let (greatest, power) = (bounds.iter().copied().fold(f32::MIN_POSITIVE, f32::max), power.max(1.0));
    greatest * bounds.iter().map(|bound| (bound / greatest).powf(power)).sum::<f32>().powf(power.recip())
}

impl Terms {
    /// The time in which so many `warpgroups` each multiply 64 rows by `columns`, over `depth_bytes` of K.
    pub fn products(&self, warpgroups: f32, columns: f32, depth_bytes: f32) -> f32 {
        let instruction =
            (self.product + self.product_per_column * columns).max(self.feed + self.feed_per_column * columns);
        let unhidden = if warpgroups <= 1.0 { self.lone_warpgroup } else { 0.0 };
        warpgroups * depth_bytes / INSTRUCTION_BYTES * (instruction + unhidden)
    }

    /// The time of a step in a ring of two `stages` or more.
    pub fn step_time(&self, Step { products, loading, requests }: Step, stages: usize) -> f32 {
        let multiplying = products + self.step;
        let bounds = [multiplying, loading, requests, self.latency / (stages - 1) as f32];
        p_norm(&bounds, self.step_norm) + self.step_unhidden * multiplying.min(loading)
    }
}
