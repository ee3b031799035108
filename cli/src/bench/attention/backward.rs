//! `attention-backward/VARIANT/BATCHxHEADSxLENGTHxSIZE`: every kernel of the backward pass, and none of the forward one.

use anyhow::{Context, Result};
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients};

use super::reference::{KeysArgs, error_of, gradient_error, gradients_in_f32, in_f32};
use super::{Variant, measured, random_sets};
use crate::bench::case::Case;
use crate::bench::data::poison;
use crate::bench::peers::cudnn::{Cudnn, Pass};
use crate::bench::race::{buildable, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, with_precision};

struct Backward {
    variant: Variant,
    shape: [usize; 4],
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    let (variant, shape) = Variant::parse(text, &["window", "softcap", "deterministic"])
        .context("the backward pass is written attention-backward/bf16-causal/BATCHxHEADSxLENGTHxSIZE")?;
    Ok(Box::new(Backward { variant, shape }))
}

impl Case for Backward {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        Cudnn::with(|cudnn| with_precision!(self.variant.precision, T => self.measure_as::<T>(gpu, configs, cudnn)))
    }
}

impl Backward {
    /// The gradients of a set's queries, keys and values. It also checks the set's `out`.
    fn references<T: Float>(&self, gpu: &Device, set: &[Buffer<T>]) -> Result<[Buffer<f32>; 3]> {
        let (shape, keys) = (self.shape, || KeysArgs::new(self.variant, self.shape[2], self.shape[3]));
        let [q, k, v, d_out] =
            [set[0].reshape(shape)?, set[1].reshape(shape)?, set[2].reshape(shape)?, set[3].reshape(shape)?];
        let (mut out, mut totals) = (gpu.uninit(shape)?, gpu.uninit(&shape[..3])?);
        in_f32(&q, [&k.permuted((0, 2, 1, 3))?, &v.permuted((0, 2, 1, 3))?], None, &mut out, Some(&mut totals), keys())
            .launch(gpu)?;
        let ours = set[4].reshape(shape)?;
        error_of(gpu, &ours, &out)?;
        let mut gradients = [gpu.uninit(shape)?, gpu.uninit(shape)?, gpu.uninit(shape)?];
        gradients_in_f32([&q, &k, &v, &d_out, &ours], &totals, gradients.each_mut().map(|it| &mut **it), keys())
            .launch(gpu)?;
        Ok(gradients)
    }

    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config], cudnn: &mut Cudnn) -> Result<Vec<Measurement>> {
        let (shape @ [batch, heads, length, size], variant) = (self.shape, self.variant);
        // The queries, keys, values, `d_out` and `out`, and then the gradients.
        let mut sets = random_sets::<T, 8>(gpu, &shape)?;
        let (count, mut lses) = (sets.len(), Vec::new());
        for [q, k, v, _, out, ..] in &mut sets {
            let (q, k, v, mut lse) =
                (q.reshape(shape)?, k.reshape(shape)?, v.reshape(shape)?, gpu.uninit(&shape[..3])?);
            Attention::new(&q, &k, &v, variant.score()).forward(
                gpu,
                &mut out.view_mut().reshape(shape)?,
                Some(&mut lse),
            )?;
            lses.push(lse);
        }
        let references = self.references(gpu, &sets[0])?;
        let ours = buildable(configs, |config| {
            let runner = timer(gpu, count, |set| {
                let [q, k, v, d_out, out, d_q, d_k, d_v] = &mut sets[set];
                let (q, k, v) = (q.reshape(shape)?, k.reshape(shape)?, v.reshape(shape)?);
                let [d_q, d_k, d_v] = [d_q, d_k, d_v].map(|gradient| gradient.view_mut().reshape(shape));
                let [d_q, d_k, d_v] = &mut [d_q?, d_k?, d_v?];
                let call = config.attention(Attention::new(&q, &k, &v, variant.score()))?;
                let call = if variant.is_deterministic { call.deterministic() } else { call };
                let (results, gradients) =
                    ((&*out.reshape(shape)?, &*lses[set]), AttentionGradients::new(d_q, d_k, d_v));
                Ok(call.backward(gpu, results, &d_out.reshape(shape)?, gradients)?)
            })?;
            sets[0][5..].iter_mut().try_for_each(|gradient| poison(gpu, gradient))?;
            runner.replay()?;
            let mut errors =
                sets[0][5..].iter().zip(&references).map(|(ours, reference)| gradient_error(gpu, ours, reference));
            Ok((runner, errors.try_fold(0.0, |worst, error| error.map(|error| error.max(worst)))?))
        })?;
        cudnn.prepare_attention(variant.for_peer(), variant.backend(gpu), Pass::Backward, shape, count)?;
        measured(&ours, variant.backend(gpu), cudnn, 5.0 * variant.operations(length, batch * heads * size))
    }
}
