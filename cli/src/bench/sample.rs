//! `sample/f32-FILTER/ROWSxVOCABULARY`, against PyTorch's sort and multinomial. The filter is `top-p`, of 0.9, or `top-k`, of 50.

use anyhow::{Context, Result, bail, ensure};
use warploom::prelude::*;
use warploom_kernels::{Sampler, Sampling};

use super::case::Case;
use super::data::{fresh_seed, random};
use super::peers::cudnn::Cudnn;
use super::race::{race_with, rotation, timer};
use super::results::Measurement;
use crate::choices::{Config, sizes};

const FORM: &str = "sampling is written sample/f32-top-p/64x128256, with top-p or top-k";

struct Sample {
    shape: (usize, usize),
    top_k: usize,
    top_p: f32,
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    let (variant, size) = text.split_once('/').context(FORM)?;
    let shape @ (_, vocabulary) = sizes::<2>(size)?.into();
    Ok(Box::new(match variant {
        "f32-top-p" => Sample { shape, top_k: vocabulary, top_p: 0.9 },
        "f32-top-k" => Sample { shape, top_k: vocabulary.min(50), top_p: 1.0 },
        _ => bail!(FORM),
    }))
}

impl Sample {
    /// Whether the filter keeps a token, to within the rounding of f32.
    fn keeps(&self, logits: &[f32], token: u32) -> bool {
        let Some(&own) = logits.get(token as usize) else { return false };
        let likelier = || logits.iter().filter(|&&logit| logit > own);
        let weight = |logit: &f32| f64::from(*logit).exp();
        let part = likelier().map(weight).sum::<f64>() / logits.iter().map(weight).sum::<f64>();
        likelier().count() < self.top_k && part < f64::from(self.top_p) + 1e-5
    }
}

impl Case for Sample {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        let ((rows, vocabulary), bytes) = (self.shape, self.shape.0 * self.shape.1 * size_of::<f32>());
        Cudnn::with(|peer| {
            let sets = (0..rotation(gpu, bytes)?).map(|_| random::<f32>(gpu, self.shape, fresh_seed()));
            let sets = sets.collect::<Result<Vec<_>, _>>()?;
            let samplings = (0..rows).map(|_| Sampling::seeded(fresh_seed()).top_k(self.top_k).top_p(self.top_p));
            let (mut sampler, mut tokens) = (Sampler::new(gpu, &Vec::from_iter(samplings))?, gpu.uninit::<u32>(rows)?);
            let runner = timer(gpu, sets.len(), |set| Ok(sampler.sample(gpu, &sets[set], &mut tokens)?))?;
            gpu.write(&mut tokens, &vec![u32::MAX; rows])?;
            runner.replay()?;
            let (logits, tokens) = (gpu.download(&sets[sets.len() - 1])?, gpu.download(&tokens)?);
            let is_right = logits.chunks(vocabulary).zip(tokens).all(|(logits, token)| self.keeps(logits, token));
            ensure!(is_right, "a token that the filter drops was drawn");

            peer.prepare_sampling(self.shape, self.top_k, self.top_p, sets.len())?;
            let (times, peer_us) = race_with(&[&runner], || peer.lap())?;
            let (peer, remark) =
                ("PyTorch sort and multinomial", format!("{:.2} TB/s", 1e-6 * bytes as f64 / times[0]));
            Ok(vec![Measurement { peer, ours_us: times[0], peer_us, dense_us: None, error: 0.0, config: None, remark }])
        })
    }
}
