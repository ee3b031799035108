//! Choosing each sequence's next token from its logits, on the device.

mod kernel;

use kernel::{Buckets, sample_rows};
use warploom::prelude::*;
use warploom::{Error, Result};

const MAX_VOCABULARY: usize = 1 << 20;

/// How one row's token is chosen. The filters apply in the order of Hugging Face transformers: temperature, top-k, top-p and
/// min-p. Equal logits are kept or dropped together, and the likeliest token is always kept.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    seed: u64,
}

impl Sampling {
    /// The first of the likeliest tokens.
    pub fn greedy() -> Self {
        Sampling::seeded(0).temperature(0.0)
    }

    /// A draw from the softmax. The draws depend on the seed and the logits, and not on the row or the other rows.
    pub fn seeded(seed: u64) -> Self {
        Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed }
    }

    /// Divides the logits by this. Zero is greedy.
    pub fn temperature(self, temperature: f32) -> Self {
        Sampling { temperature, ..self }
    }

    /// Keeps the `k` likeliest tokens. Zero keeps all.
    pub fn top_k(self, k: usize) -> Self {
        Sampling { top_k: k, ..self }
    }

    /// Of those, keeps the fewest likeliest that together have this part of their probability.
    pub fn top_p(self, part: f32) -> Self {
        Sampling { top_p: part, ..self }
    }

    /// Of those, keeps the ones that have at least this part of the likeliest's probability.
    pub fn min_p(self, part: f32) -> Self {
        Sampling { min_p: part, ..self }
    }

    /// A row of the kernel's `states`, with no draw made yet.
    fn state(&self) -> Result<[u64; kernel::FIELDS]> {
        let Sampling { temperature, top_k, top_p, min_p, seed } = *self;
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error::argument(format!("a temperature is finite and not negative, unlike {temperature}")));
        }
        if let Some((name, part)) = [("top-p", top_p), ("min-p", min_p)].iter().find(|it| !(0.0..=1.0).contains(&it.1))
        {
            return Err(Error::argument(format!("{name} is from 0 to 1, not {part}")));
        }
        let [temperature, top_p, min_p] = [temperature, top_p, min_p].map(|value| value.to_bits().into());
        Ok([temperature, top_k as u64, top_p, min_p, seed, 0])
    }
}

/// The settings of each row of a batch, and how many tokens each has drawn. Both are on the device, so each replay of a graph
/// draws afresh.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::{Sampler, Sampling};
///
/// let device = Device::from_env()?;
/// let logits = device.upload(&[0.0f32, 3.0, 1.0, 9.0, 0.0, 8.0], (2, 3))?;
/// let mut sampler = Sampler::new(&device, &[Sampling::greedy(), Sampling::seeded(7).temperature(0.8).top_p(0.5)])?;
/// let mut tokens = device.uninit::<u32>(2)?;
/// sampler.sample(&device, &logits, &mut tokens)?;
/// assert_eq!(device.download(&tokens)?, [1, 0]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[derive(Debug)]
pub struct Sampler {
    states: Buffer<u64>,
}

impl Sampler {
    /// For these rows. It also serves the first few of them.
    pub fn new(device: &Device, rows: &[Sampling]) -> Result<Self> {
        let states = rows.iter().map(Sampling::state).collect::<Result<Vec<_>>>()?;
        Ok(Sampler { states: device.upload(states.as_flattened(), (rows.len(), kernel::FIELDS))? })
    }

    /// Gives a row to a new sequence, whose draws start from the first.
    pub fn set(&mut self, device: &Device, row: usize, sampling: Sampling) -> Result<()> {
        device.write(&mut self.states.view_mut().select(0, row)?, &sampling.state()?)
    }

    /// Writes a token for each row of `logits`, which is `(rows, vocabulary)` with up to 2²⁰ columns. It computes in f32.
    ///
    /// A logit of −∞ rules a token out. A NaN, or a row with nothing else, fails the launch.
    pub fn sample<T: Real, I: Integer>(
        &mut self,
        device: &Device,
        logits: &DeviceTensor<T>,
        tokens: &mut DeviceTensor<I>,
    ) -> Result<()> {
        let (most_rows, most_tokens) = (
            self.states.shape()[0],
            MAX_VOCABULARY.min(1 << (I::DTYPE.bits().min(32) - u32::from(I::DTYPE.is_signed()))),
        );
        match *logits.shape() {
            [rows, vocabulary]
                if rows <= most_rows && (1..=most_tokens).contains(&vocabulary) && tokens.shape() == [rows] =>
            {
                sample_rows(logits, &mut self.states, tokens, Buckets::for_vocabulary(vocabulary)).launch(device)
            }
            _ => Err(Error::argument(format!(
                "this sampler takes up to {most_rows} rows of 1 to {most_tokens} logits, and a token for each, not {:?} and {:?}",
                logits.shape(),
                tokens.shape()
            ))),
        }
    }
}
