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

/// Launches a product, on tensors of its own, with a config.
pub type Launcher<'a> = Box<dyn FnMut(GemmConfig) -> Result<()> + 'a>;

impl Product {
    /// Each size is as likely to lie in one octave as in another. Half of the products have rows of whole lines, as models do.
    pub fn random(kind: Kind, numbers: &mut fastrand::Rng) -> Self {
        // Longer products tell no more, and take long to time.
        let most_terms = if kind == Kind::F32 { 1 << 33 } else { 1 << 37 };
        let grain = if kind == Kind::Int4 || numbers.bool() { 128 } else { 8 };
        loop {
            let sizes = [(8.0, 1), (256.0, grain), (256.0, grain)].map(|(least, grain): (f64, u32)| {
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
            Kind::F16 => dense::<f16>(device, sizes),
            Kind::F32 => dense::<f32>(device, sizes),
            Kind::Int4 => {
                let (a, mut d) = (Buffer::<f16>::stand_in((m, k))?, Buffer::<f16>::stand_in((m, n))?);
                QuantizedGemm::new(&a, &QuantizedWeights::stand_in((k, n), Int4, GROUP_SIZE)?, &mut d)
                    .all_candidates(device)
            }
        }
    }

    /// The operands are random, since zeros draw less power and so run faster.
    pub fn launcher(self, gpu: &Device) -> Result<Launcher<'_>> {
        fn dense<T: Float>(gpu: &Device, [m, n, k]: [usize; 3]) -> Result<Launcher<'_>> {
            let (a, b, mut d) = (random::<T>(gpu, (m, k), 1)?, random::<T>(gpu, (n, k), 2)?, gpu.zeros::<T>((m, n))?);
            Ok(Box::new(move |config| Gemm::new(&a, &b.transposed(), &mut d).config(config).launch(gpu)))
        }
        let sizes @ [m, n, k] = self.sizes.map(|size| size as usize);
        match self.kind {
            Kind::F16 => dense::<f16>(gpu, sizes),
            Kind::F32 => dense::<f32>(gpu, sizes),
            Kind::Int4 => {
                let weights = QuantizedWeights::quantize(gpu, &random::<f16>(gpu, (k, n), 2)?, Int4, GROUP_SIZE)?;
                let (a, mut d) = (random::<f16>(gpu, (m, k), 1)?, gpu.zeros::<f16>((m, n))?);
                Ok(Box::new(move |config| QuantizedGemm::new(&a, &weights, &mut d).config(config).launch(gpu)))
            }
        }
    }
}
