//! `attention-ragged/VARIANT/TOKENSxHEADSxSIZE`, against FlashAttention-2, over sequences of random lengths.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::Attention;

use super::reference::{KeysArgs, error_of, in_f32};
use super::{Variant, measured, random_sets};
use crate::bench::case::Case;
use crate::bench::data::poison;
use crate::bench::peers::cudnn::{Backend, Cudnn};
use crate::bench::race::{buildable, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, with_precision};

/// Lengths are log-uniform between these, but for the last, which the tokens cut short.
const LENGTHS: [f64; 2] = [64.0, 8192.0];

struct Ragged {
    variant: Variant,
    shape: [usize; 3],
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    let (variant, shape) = Variant::parse(text, &[])
        .context("a ragged batch is written attention-ragged/bf16-causal/TOKENSxHEADSxSIZE")?;
    Ok(Box::new(Ragged { variant, shape }))
}

fn random_offsets(tokens: i32) -> Vec<i32> {
    let (random, [least, most]) = (RandomState::new(), LENGTHS);
    let length = |start: i32| (least * (most / least).powf(random.hash_one(start) as f64 / u64::MAX as f64)) as i32;
    std::iter::successors(Some(0), |&start| (start < tokens).then(|| tokens.min(start.saturating_add(length(start)))))
        .collect()
}

impl Case for Ragged {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        Cudnn::with(|cudnn| with_precision!(self.variant.precision, T => self.measure_as::<T>(gpu, configs, cudnn)))
    }
}

impl Ragged {
    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config], cudnn: &mut Cudnn) -> Result<Vec<Measurement>> {
        let (shape @ [tokens, heads, size], variant) = (self.shape, self.variant);
        let (starts, mut sets) = (random_offsets(tokens.try_into()?), random_sets::<T, 4>(gpu, &shape)?);
        let (offsets, count) = (gpu.upload(&starts, starts.len())?, sets.len());
        let (mut reference, mut operations) = (gpu.uninit((1, tokens, heads, size))?, 0.0);
        for (start, length) in starts.windows(2).map(|ends| (ends[0] as usize, (ends[1] - ends[0]) as usize)) {
            let own = |which: usize| sets[0][which].reshape((1, tokens, heads, size))?.narrow(1, start, length);
            let (q, mut out) = (
                own(0)?.permuted((0, 2, 1, 3))?,
                reference.view_mut().narrow(1, start, length)?.permuted((0, 2, 1, 3))?,
            );
            in_f32(&q, [&own(1)?, &own(2)?], None, &mut out, None, KeysArgs::new(variant, length, size)).launch(gpu)?;
            operations += 2.0 * variant.operations(length, heads * size);
        }
        let ours = buildable(configs, |config| {
            let runner = timer(gpu, count, |set| {
                let [q, k, v, out] = &mut sets[set];
                let (q, k, v) = (q.reshape(shape)?, k.reshape(shape)?, v.reshape(shape)?);
                let call = config.attention(Attention::ragged(&q, &k, &v, [&offsets; 2], variant.score()))?;
                Ok(call.forward(gpu, &mut out.view_mut().reshape(shape)?, None)?)
            })?;
            poison(gpu, &mut sets[0][3])?;
            runner.replay()?;
            Ok((runner, error_of(gpu, &sets[0][3], &reference)?))
        })?;
        cudnn.prepare_ragged(variant.for_peer(), [heads, size], &starts, count)?;
        measured(&ours, Backend::Flash, cudnn, operations)
    }
}
