//! From prompts to their continuations.

use anyhow::{Result, ensure};
use warploom::Device;
use warploom_kernels::Sampling;

use crate::batch::Batch;
use crate::config::Config;
use crate::model::Model;

/// How many tokens the longest sequence will have in its cache.
pub fn check_prompts(config: &Config, prompts: &[Vec<u32>], count: usize) -> Result<usize> {
    ensure!(prompts.iter().all(|prompt| !prompt.is_empty()), "a prompt has no tokens");
    let is_known = prompts.iter().flatten().all(|&token| (token as usize) < config.vocabulary);
    ensure!(is_known, "the tokenizer has tokens beyond the model's {}", config.vocabulary);
    let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
    let length = longest.saturating_add(count.saturating_sub(1));
    ensure!(
        length <= config.positions,
        "a prompt of {longest} tokens and {count} more pass the model's {} positions",
        config.positions
    );
    Ok(length)
}

/// Takes up to `count` steps. After each, `emit` gets the batch and each sequence's new token, unless that sequence has ended.
pub fn generate(
    device: &Device,
    model: &Model,
    (prompts, samplings): (&[Vec<u32>], &[Sampling]),
    count: usize,
    mut emit: impl FnMut(&Batch, &[Option<u32>]) -> Result<()>,
) -> Result<()> {
    let mut batch = Batch::new(device, model, &model.layers, samplings, check_prompts(&model.config, prompts, count)?)?;
    device.warm([prompts], |prompts| batch.prefill(device, prompts).and_then(|()| batch.step(device)))?;
    let device = &device.frozen();
    batch.prefill(device, prompts)?;
    let step = device.capture(|| batch.step(device))?;

    let mut latest = vec![Some(0); prompts.len()];
    for number in 0..count {
        if number > 0 {
            step.replay()?;
        }
        for (latest, token) in latest.iter_mut().zip(device.download(&batch.tokens)?) {
            *latest = latest.and(Some(token)).filter(|token| !model.config.end_tokens.contains(token));
        }
        emit(&batch, &latest)?;
        if latest.iter().all(Option::is_none) {
            break;
        }
    }
    Ok(())
}
