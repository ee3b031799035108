//! A GEMM that is timed for the fit.

use serde::{Deserialize, Serialize};
use warploom::prelude::*;
use warploom::{Float, Result};
use warploom_kernels::WeightFormat::Int4;
use warploom_kernels::cost::Candidate;
use warploom_kernels::{Gemm, GemmConfig, QuantizedGemm, QuantizedWeights};

use crate::bench::data::random;

const LARGEST: f64 = 16384.0;
const GROUP_SIZE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Bf16,
    F16,
    Int4,
    F32,
}

/// Both operands are K-major.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Product {
    pub kind: Kind,
    pub sizes: [u32; 3],
}

/// Launches a product with a config, on one of its sets of tensors.
pub type Launcher<'a> = Box<dyn FnMut(usize, GemmConfig) -> Result<()> + 'a>;

impl Product {
    /// Each size is as likely to lie in one octave as in another. A third of the products have rows of whole lines, as models do.
    pub fn random(kind: Kind, numbers: &mut fastrand::Rng) -> Self {
        // Longer products tell no more, and take long to time.
        let most_terms = if kind == Kind::F32 { 1 << 33 } else { 1 << 38 };
        let grain = if kind == Kind::Int4 || numbers.u8(..3) == 0 { 128 } else { 8 };
        loop {
            let sizes = [(8.0, 1), (128.0, grain), (128.0, grain)].map(|(least, grain): (f64, u32)| {
                ((least * (LARGEST / least).powf(numbers.f64())) as u32).next_multiple_of(grain)
            });
            if sizes.into_iter().map(u64::from).product::<u64>() <= most_terms {
                return Product { kind, sizes };
            }
        }
    }

    /// The model's favourite first. It allocates nothing.
    pub fn candidates(self, device: &Device) -> Result<Vec<Candidate>> {
        fn dense<T: Element>(device: &Device, [m, n, k]: [usize; 3]) -> Result<Vec<Candidate>> {
            let (a, b) = (Buffer::<T>::stand_in((m, k))?, Buffer::<T>::stand_in((n, k))?);
            Gemm::new(&a, &b.transposed(), &mut *Buffer::<T>::stand_in((m, n))?).all_candidates(device)
        }
        let sizes @ [m, n, k] = self.sizes.map(|size| size as usize);
        match self.kind {
            Kind::Bf16 => dense::<bf16>(device, sizes),
            Kind::F16 => dense::<f16>(device, sizes),
            Kind::F32 => dense::<f32>(device, sizes),
            Kind::Int4 => {
                let (a, mut d) = (Buffer::<f16>::stand_in((m, k))?, Buffer::<f16>::stand_in((m, n))?);
                QuantizedGemm::new(&a, &QuantizedWeights::stand_in((k, n), Int4, GROUP_SIZE)?, &mut d)
                    .all_candidates(device)
            }
        }
    }

    /// Of one set of its tensors.
    pub fn bytes(self) -> usize {
        let [m, n, k] = self.sizes.map(|size| size as usize);
        match self.kind {
            Kind::Bf16 | Kind::F16 => 2 * (m * k + n * k + m * n),
            Kind::F32 => 4 * (m * k + n * k + m * n),
            Kind::Int4 => 2 * (m * k + m * n) + n * k / 2,
        }
    }

    /// The operands are random, since zeros draw less power and so run faster.
    pub fn launcher(self, gpu: &Device, sets: usize) -> Result<Launcher<'_>> {
        fn dense<T: Float>(gpu: &Device, [m, n, k]: [usize; 3], sets: usize) -> Result<Launcher<'_>> {
            let set = |_| Ok((random::<T>(gpu, (m, k), 1)?, random::<T>(gpu, (n, k), 2)?, gpu.zeros::<T>((m, n))?));
            let mut sets = (0..sets).map(set).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(move |set, config| {
                let (a, b, d) = &mut sets[set];
                Gemm::new(a, &b.transposed(), d).config(config).launch(gpu)
            }))
        }
        let sizes @ [m, n, k] = self.sizes.map(|size| size as usize);
        match self.kind {
            Kind::Bf16 => dense::<bf16>(gpu, sizes, sets),
            Kind::F16 => dense::<f16>(gpu, sizes, sets),
            Kind::F32 => dense::<f32>(gpu, sizes, sets),
            Kind::Int4 => {
                let b = random::<f16>(gpu, (k, n), 2)?;
                let weights = || QuantizedWeights::quantize(gpu, &b, Int4, GROUP_SIZE);
                let set = |_| Ok((random::<f16>(gpu, (m, k), 1)?, weights()?, gpu.zeros::<f16>((m, n))?));
                let mut sets = (0..sets).map(set).collect::<Result<Vec<_>>>()?;
                Ok(Box::new(move |set, config| {
                    let (a, weights, d) = &mut sets[set];
                    QuantizedGemm::new(a, weights, d).config(config).launch(gpu)
                }))
            }
        }
    }
}
