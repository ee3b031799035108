//! `gemm/int4/MxNxK` and `gemm/e2m1/MxNxK`: bf16 times 4-bit weights, against the peer's dense product in bf16.

use anyhow::{Context, Result, bail};
use warploom::prelude::*;
use warploom_kernels::{GemmConfig, QuantizedGemm, QuantizedWeights, WeightFormat, elementwise};

use super::inputs::{Inputs, OUR_TOLERANCE};
use super::product::Product;
use super::{Pick, enter_picks, race_peers};
use crate::bench::data::{fresh_seed, poison, random, random_widened, relative_error, rounding_error};
use crate::bench::peers::cublas::Cublas;
use crate::bench::race::{Runner, rotation};
use crate::bench::{Case, Measurement};
use crate::choices::{Config, sizes};
use crate::tune::{Ranked, Search};

const FORM: &str = "4-bit weights are written gemm/int4/MxNxK, with int4 or e2m1, which -groupN and -tuned may follow";
/// How far quantising may move one of the random weights, which are below 3.5 in size.
const WEIGHT_TOLERANCE: f64 = 0.3;

#[derive(Clone, Copy)]
pub struct Quantized {
    format: WeightFormat,
    group_size: usize,
    sizes: [usize; 3],
    is_tuned: bool,
}

impl Quantized {
    /// `None` if the case has another type.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let (variant, size) = text.split_once('/').unwrap_or((text, ""));
        let mut words = variant.split('-');
        let format = match words.next() {
            Some("int4") => WeightFormat::Int4,
            Some("e2m1") => WeightFormat::E2m1,
            _ => return Ok(None),
        };
        let mut case = Quantized { format, group_size: 128, sizes: sizes(size).context(FORM)?, is_tuned: false };
        for word in words {
            match word.strip_prefix("group") {
                Some(size) => [case.group_size] = sizes(size).context(FORM)?,
                None if word == "tuned" => case.is_tuned = true,
                None => bail!(FORM),
            }
        }
        Ok(Some(case))
    }

    /// Of the codes alone.
    fn weight_bytes(&self) -> usize {
        self.sizes[1] * self.sizes[2] / 2
    }
}

/// Sets of A, the weights and D.
struct Operands {
    sets: Vec<(Buffer<bf16>, QuantizedWeights<bf16>, Buffer<bf16>)>,
}

impl Operands {
    fn new(case: &Quantized, device: &Device, sets: usize, seed: u64) -> Result<Self> {
        let [m, n, k] = case.sizes;
        let set = |seed: u64| {
            let weights = random::<bf16>(device, (n, k), !seed)?;
            let weights = QuantizedWeights::quantize(device, &weights.transposed(), case.format, case.group_size)?;
            Ok((random(device, (m, k), seed)?, weights, device.uninit((m, n))?))
        };
        Ok(Operands { sets: (0..sets as u64).map(|index| set(seed ^ index)).collect::<Result<_>>()? })
    }

    fn call(&mut self, set: usize, config: Option<GemmConfig>) -> QuantizedGemm<'_, bf16, bf16> {
        let (a, weights, d) = &mut self.sets[set];
        config.into_iter().fold(QuantizedGemm::new(a, weights, d), QuantizedGemm::config)
    }

    /// cuBLAS's product in f32 of the first set, whose weights must be near those that they were rounded from.
    fn reference(&self, gpu: &Device, seed: u64) -> Result<Buffer<f32>> {
        let (a, weights, d) = &self.sets[0];
        let (m, (k, n)) = (a.shape()[0], weights.shape());
        let (mut rounded, mut b) = (gpu.uninit((n, k))?, random_widened::<bf16>(gpu, (n, k), !seed)?);
        weights.dequantize(gpu, &mut rounded.view_mut().transposed())?;
        relative_error(gpu, &rounded, &b, 1.0, WEIGHT_TOLERANCE).context("quantising")?;
        elementwise(gpu, [&rounded], &mut b, |[weight]| weight.cast())?;
        let (a, mut reference) = (random_widened::<bf16>(gpu, (m, k), seed)?, gpu.uninit(d.shape())?);
        Cublas::new(gpu)?.gemm(&a, &b.transposed(), &mut reference)?;
        gpu.synchronize()?;
        Ok(reference)
    }

    fn tune(&mut self, gpu: &Device) -> Result<GemmConfig> {
        let (candidates, key) = (self.call(0, None).candidates(gpu)?, self.sets[0].1.shape());
        let work = |gpu: &Device, config| self.call(0, Some(config)).launch(gpu);
        Ok(gpu.tuner("quantized_gemm").afresh().run(key, candidates, work)?)
    }
}

impl Case for Quantized {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let (seed, k) = (fresh_seed(), self.sizes[2] as f64);
        let mut operands = Operands::new(self, gpu, rotation(gpu, self.weight_bytes())?, seed)?;
        let reference = operands.reference(gpu, seed)?;
        let enter = |operands: &mut Operands, gpu: &Device, config| {
            let runner =
                Runner::capture(gpu, operands.sets.len(), |set| Ok(operands.call(set, config).launch(gpu)?))?;
            let d = &mut operands.sets[0].2;
            poison(gpu, d)?;
            runner.replay()?;
            let tolerance = OUR_TOLERANCE * rounding_error::<bf16>() + k / 16.0 * f64::from(f32::EPSILON);
            Ok((runner, relative_error(gpu, d, &reference, k.sqrt(), tolerance)?))
        };
        let ours = enter_picks(gpu, &Pick::all(self.is_tuned, configs), &mut operands, Operands::tune, enter)?;
        let mut dense = Inputs::<bf16, bf16>::new(Product::of_sizes(self.sizes), gpu)?;
        let (bytes, rows) = (self.weight_bytes() as f64, self.sizes[0] as f64);
        let remark = |us| format!("{:.0} GB/s of codes, {:.0} TFLOP/s", 1e-3 * bytes / us, 4e-6 * rows * bytes / us);
        race_peers(ours, "cuBLAS bf16", &dense.enter_peers(gpu).context("the peer")?, remark)
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        let mut operands = Operands::new(self, device, 1, 1)?;
        let candidates = operands.call(0, None).candidates(device)?;
        let work = |device: &Device, config| operands.call(0, Some(config)).launch(device);
        search.rank(device, "quantized_gemm", self.sizes, &candidates, work)
    }
}
