//! Times a model with random weights: warming it for every length, and then decoding.

use std::time::Instant;

use anyhow::{Result, ensure};
use warploom::Bundle;
use warploom::prelude::*;
use warploom::tile::random_normal;
use warploom_kernels::Sampling;

use crate::batch::Batch;
use crate::config::Config;
use crate::model::Model;

const CONTEXT: usize = 1024;
const STEPS: usize = 16;
const ROUNDS: usize = 9;

#[kernel(tiles)]
fn fill_at_random(x: Out<bf16>, seed: Val<u64>, mean: Val<f32>) {
    let (j, row) = grid((x.dim(1).div_ceil(1024), x.dim(0)));
    let counters = arange(1024) + (row * x.dim(1) + j * 1024);
    store(x.slice((row, ..)).tile(1024, j), random_normal(seed, counters) * 0.02 + mean);
}

pub fn random_model(device: &Device, config: Config, is_int4: bool) -> Result<Model> {
    let mut seeds = fastrand::Rng::with_seed(1);
    Model::new(device, config, is_int4, &mut |_, place| {
        // A vector is a norm's.
        let (mean, shape) = if place.rank() == 1 { (1.0, vec![1, place.len()]) } else { (0.0, place.shape().to_vec()) };
        Ok(fill_at_random(&mut place.view_mut().reshape(&shape[..])?, seeds.u64(..), mean).launch(device)?)
    })
}

/// Compiles all that one sequence of any length needs, and gives those kernels.
pub fn warm(device: &Device, model: &Model) -> Result<Bundle> {
    let longest = model.config.positions;
    let mut batch = Batch::new(device, model, &model.layers[..1], &[Sampling::greedy()], longest)?;
    Ok(device.record(|| {
        device.warm(1..=longest, |length| batch.prefill(device, &[vec![0; length]]))?;
        device.warm([()], |()| batch.step(device))
    })?)
}

pub fn run(device: &Device, config: Config, is_int4: bool) -> Result<()> {
    ensure!(!device.is_emulator(), "--bench needs a GPU");
    let model = random_model(device, config, is_int4)?;
    device.synchronize()?;
    let (start, before) = (Instant::now(), warploom::cache::counts().compiles);
    let kernels = warm(device, &model)?.kernels().len();
    let (seconds, compiles) = (start.elapsed().as_secs_f64(), warploom::cache::counts().compiles - before);
    println!(
        "warm-up for 1 to {} tokens: {seconds:.1} s, {kernels} kernels, {compiles} compiled",
        model.config.positions
    );

    let device = &device.frozen();
    let mut batch = Batch::new(device, &model, &model.layers, &[Sampling::greedy()], model.config.positions)?;
    let step = device.capture(|| batch.step(device))?;
    let prompt = [Vec::from_iter(0..(CONTEXT - STEPS / 2) as u32)];
    let mut round = || {
        batch.prefill(device, &prompt)?;
        device.synchronize()?;
        let start = Instant::now();
        (0..STEPS).try_for_each(|_| step.replay())?;
        device.synchronize().map(|()| start.elapsed() / STEPS as u32)
    };
    let mut times = (0..ROUNDS).map(|_| round()).collect::<warploom::Result<Vec<_>>>()?;
    times.sort();
    println!("{:.3} ms a token, at a context of {CONTEXT}", 1e3 * times[ROUNDS / 2].as_secs_f64());
    Ok(())
}
