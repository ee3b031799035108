//! `gemm/int4/MxNxK` and `gemm/e2m1/MxNxK`: bf16 times 4-bit weights, against the peer's dense product in bf16.
//! `grouped/int4-expertsN/MxNxK` is against a copy of as many bytes as it must move.

use anyhow::{Context, Result, bail, ensure};
use warploom::prelude::*;
use warploom_kernels::{GemmConfig, QuantizedGemm, QuantizedWeights, WeightFormat, elementwise};

use super::inputs::{Inputs, OUR_TOLERANCE};
use super::picks::{Pick, enter_picks, race_peers};
use super::product::Product;
use crate::bench::case::Case;
use crate::bench::data::{fresh_seed, poison, random, random_widened, relative_error, rounding_error};
use crate::bench::peers::cublas::Cublas;
use crate::bench::race::{Copies, rotation, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, sizes};
use crate::search::{Ranked, Search};

const FORM: &str = "4-bit weights are written gemm/int4/MxNxK, with int4 or e2m1, which -groupN and -tuned may follow; \
                    or grouped/int4-expertsN/MxNxK";
/// How far quantising may move one of the random weights, which are below 3.5 in size.
const WEIGHT_TOLERANCE: f64 = 0.3;

#[derive(Clone, Copy)]
pub struct Quantized {
    format: WeightFormat,
    group_size: usize,
    sizes: [usize; 3],
    experts: Option<usize>,
    is_tuned: bool,
}

impl Quantized {
    /// `None` if the case has another type.
    pub fn parse(text: &str, is_grouped: bool) -> Result<Option<Self>> {
        let (variant, size) = text.split_once('/').unwrap_or((text, ""));
        let mut words = variant.split('-');
        let format = match words.next() {
            Some("int4") => WeightFormat::Int4,
            Some("e2m1") => WeightFormat::E2m1,
            _ => return Ok(None),
        };
        let mut case =
            Quantized { format, group_size: 128, sizes: sizes(size).context(FORM)?, experts: None, is_tuned: false };
        for word in words {
            match (word.strip_prefix("group"), word.strip_prefix("experts")) {
                (Some(size), _) => [case.group_size] = sizes(size).context(FORM)?,
                (_, Some(count)) => case.experts = Some(sizes::<1>(count).context(FORM)?[0]),
                _ if word == "tuned" => case.is_tuned = true,
                _ => bail!(FORM),
            }
        }
        ensure!(case.experts.is_some() == is_grouped, FORM);
        Ok(Some(case))
    }

    /// Of one matrix's codes alone.
    fn weight_bytes(&self) -> usize {
        self.sizes[1] * self.sizes[2] / 2
    }
}

/// Sets of A, the weights and D.
struct Operands {
    sets: Vec<(Buffer<bf16>, QuantizedWeights<bf16>, Buffer<bf16>)>,
    /// Of each expert. A dense product has one.
    rows: Vec<u32>,
    counts: Option<Buffer<u32>>,
}

impl Operands {
    fn new(case: &Quantized, device: &Device, sets: usize, seed: u64) -> Result<Self> {
        let [m, n, k] = case.sizes;
        let rows = Product { experts: case.experts, ..Product::of_sizes(case.sizes) }.rows_of_experts(seed);
        let set = |seed: u64| {
            let weights = random::<bf16>(device, (rows.len() * n, k), !seed)?;
            let weights = weights.reshape((rows.len(), n, k))?.transposed();
            let weights = QuantizedWeights::quantize(device, &weights, case.format, case.group_size)?;
            Ok((random(device, (m, k), seed)?, weights, device.uninit((m, n))?))
        };
        let sets = (0..sets as u64).map(|index| set(seed ^ index)).collect::<Result<_>>()?;
        Ok(Operands { sets, counts: case.experts.map(|experts| device.upload(&rows, experts)).transpose()?, rows })
    }

    fn call(&mut self, set: usize, config: Option<GemmConfig>) -> QuantizedGemm<'_, bf16, bf16> {
        let (a, weights, d) = &mut self.sets[set];
        let call = self.counts.iter().fold(QuantizedGemm::new(a, weights, d), |call, counts| call.grouped(counts));
        config.into_iter().fold(call, QuantizedGemm::config)
    }

    /// cuBLAS's product in f32 of the first set, whose weights must be near those that they were rounded from.
    fn reference(&self, gpu: &Device, seed: u64) -> Result<Buffer<f32>> {
        let (a, weights, d) = &self.sets[0];
        let (m, (k, n), experts) = (a.shape()[0], weights.shape(), self.rows.len());
        let (mut rounded, mut b) =
            (gpu.uninit((experts * n, k))?, random_widened::<bf16>(gpu, (experts * n, k), !seed)?);
        weights.dequantize(gpu, &mut rounded.view_mut().reshape((experts, n, k))?.transposed())?;
        relative_error(gpu, &rounded, &b, 1.0, WEIGHT_TOLERANCE).context("quantising")?;
        elementwise(gpu, [&rounded], &mut b, |[weight]| weight.cast())?;
        let (a, mut reference) = (random_widened::<bf16>(gpu, (m, k), seed)?, gpu.uninit(d.shape())?);
        let (cublas, mut first) = (Cublas::new(gpu)?, 0);
        for (expert, rows) in self.rows.iter().map(|&rows| rows as usize).enumerate().filter(|(_, rows)| *rows > 0) {
            let (a, b) = (a.narrow(0, first, rows)?, b.narrow(0, expert * n, n)?);
            cublas.gemm(&a, &b.transposed(), &mut *reference.view_mut().narrow(0, first, rows)?)?;
            first += rows;
        }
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
        let mut operands =
            Operands::new(self, gpu, rotation(gpu, self.weight_bytes() * self.experts.unwrap_or(1))?, seed)?;
        let reference = operands.reference(gpu, seed)?;
        let enter = |operands: &mut Operands, gpu: &Device, config| {
            let runner = timer(gpu, operands.sets.len(), |set| Ok(operands.call(set, config).launch(gpu)?))?;
            let d = &mut operands.sets[0].2;
            poison(gpu, d)?;
            runner.replay()?;
            let tolerance = OUR_TOLERANCE * rounding_error::<bf16>() + k / 16.0 * f64::from(f32::EPSILON);
            Ok((runner, relative_error(gpu, d, &reference, k.sqrt(), tolerance)?))
        };
        let ours = enter_picks(gpu, &Pick::all(self.is_tuned, configs), &mut operands, Operands::tune, enter)?;
        if self.experts.is_some() {
            // The weights of the experts that have rows, with their scales and zero points, and then A and D.
            let ([m, n, k], busy) = (self.sizes, operands.rows.iter().filter(|&&rows| rows > 0).count());
            let per_group = if self.format == WeightFormat::Int4 { 4 } else { 2 };
            let bytes = busy * (self.weight_bytes() + n * k.div_ceil(self.group_size) * per_group) + 2 * m * (n + k);
            return race_peers(ours, "device copy", &Copies::new(gpu, bytes)?.runners, |us| {
                format!("{:.2} TB/s", 1e-6 * bytes as f64 / us)
            });
        }
        let mut dense = Inputs::<bf16, bf16>::new(Product::of_sizes(self.sizes), gpu)?;
        let (bytes, rows) = (self.weight_bytes() as f64, self.sizes[0] as f64);
        let remark = |us| format!("{:.0} GB/s of codes, {:.0} TFLOP/s", 1e-3 * bytes / us, 4e-6 * rows * bytes / us);
        race_peers(ours, "cuBLAS bf16", &dense.enter_peers(gpu).context("the peer")?.runners, remark)
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        let mut operands = Operands::new(self, device, 1, 1)?;
        let candidates = operands.call(0, None).candidates(device)?;
        let work = |device: &Device, config| operands.call(0, Some(config)).launch(device);
        search.rank(device, "quantized_gemm", self.sizes, &candidates, work)
    }
}
