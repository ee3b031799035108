//! A GEMM case's tensors, its reference, and the contestants that multiply them.

use anyhow::{Context, Result, ensure};
use warploom::Timer;
use warploom::prelude::*;
use warploom::{Float, View, ViewMut};
use warploom_kernels::{Engine, Epilogue, Gemm, GemmConfig, Scales, elementwise, epilogues};

use super::product::{Format, Fp8Mode, Product};
use crate::bench::data::{fresh_seed, poison, random, random_widened, relative_error, rounding_error};
use crate::bench::peers::cublas::Cublas;
use crate::bench::peers::cublas_lt::{Extras, Matmul};
use crate::bench::race::{fastest, rotation, timer};
use crate::tile_programs::matmul;

/// In roundings of the output type: ours rounds once, after sums in f32.
pub const OUR_TOLERANCE: f64 = 1.5;
/// cuBLAS may round the partial sums of a split K.
const PEER_TOLERANCE: f64 = 8.0;
const SCALE_BLOCK: usize = 128;

/// Sets of A, B and D, each stored as one row-major matrix, and what they all share.
pub struct Operands<T: Float, D: Float> {
    product: Product,
    sets: Vec<(Buffer<T>, Buffer<T>, Buffer<D>)>,
    bias: Buffer<D>,
    /// Those of A are all 2 and those of B all ½, so their order does not matter, and leaving out either shows.
    scales: [Buffer<f32>; 2],
    /// The rows of each expert.
    counts: Buffer<u32>,
}

/// A, B and D as they are multiplied.
type Matrices<'a, T, D> = (View<'a, T>, View<'a, T>, ViewMut<'a, D>);

impl Product {
    /// Of one matrix of A, B and D.
    fn stored_shapes(&self) -> [(usize, usize); 3] {
        let [m, n, k] = self.sizes;
        [if self.is_k_major[0] { (m, k) } else { (k, m) }, if self.is_k_major[1] { (n, k) } else { (k, n) }, (m, n)]
    }

    fn stacked_shapes(&self) -> [(usize, usize); 3] {
        let (shapes, counts) = (self.stored_shapes(), self.counts());
        [0, 1, 2].map(|it| (shapes[it].0 * counts[it].unwrap_or(1), shapes[it].1))
    }

    fn matrices<'a, T: Float, D: Float>(
        &self,
        (a, b, d): &'a mut (Buffer<T>, Buffer<T>, Buffer<D>),
    ) -> warploom::Result<Matrices<'a, T, D>> {
        let (shapes, counts) = (self.stored_shapes(), self.counts());
        let shape = |it: usize| counts[it].into_iter().chain([shapes[it].0, shapes[it].1]).collect::<Vec<_>>();
        let (a, b) = (a.reshape(&shape(0)[..])?, b.reshape(&shape(1)[..])?);
        let (a, b) =
            (if self.is_k_major[0] { a } else { a.transposed() }, if self.is_k_major[1] { b.transposed() } else { b });
        Ok((a, b, d.view_mut().reshape(&shape(2)[..])?))
    }

    /// M cut at random places, so the experts' shares are very uneven.
    pub fn rows_of_experts(&self, seed: u64) -> Vec<u32> {
        let (m, mut places) = (self.sizes[0] as u32, fastrand::Rng::with_seed(seed));
        let mut cuts: Vec<_> = (1..self.experts.unwrap_or(1)).map(|_| places.u32(0..=m)).chain([0, m]).collect();
        cuts.sort_unstable();
        cuts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

impl<T: Float, D: Float> Operands<T, D> {
    pub fn new(product: Product, device: &Device, sets: usize, seed: u64) -> Result<Self> {
        let ([a, b, d], counts) = (product.stacked_shapes(), product.rows_of_experts(seed));
        let set = |seed: u64| Ok((random(device, a, seed)?, random(device, b, !seed)?, device.uninit(d)?));
        let [m, n, k] = product.sizes;
        let scales = |scale: f32, rows: usize| match product.fp8_mode {
            // cuBLASLt pads each mode to a multiple of 4.
            Fp8Mode::Block => {
                let shape @ (depth, rows) = (k.div_ceil(SCALE_BLOCK).next_multiple_of(4), rows.next_multiple_of(4));
                device.upload(&vec![scale; depth * rows], shape)
            }
            _ => device.upload(&[scale], 1),
        };
        Ok(Operands {
            product,
            sets: (0..sets as u64).map(|index| set(seed ^ index)).collect::<Result<_>>()?,
            bias: random(device, (1, d.1), seed.reverse_bits())?,
            scales: [scales(2.0, m)?, scales(0.5, n.div_ceil(SCALE_BLOCK))?],
            counts: device.upload(&counts, counts.len())?,
        })
    }

    /// Hands our call on one set to `plain`, or with its epilogue to `fused`.
    fn with_call<R>(
        &mut self,
        set: usize,
        config: Option<GemmConfig>,
        plain: impl FnOnce(Gemm<T, T, D>) -> warploom::Result<R>,
        fused: impl FnOnce(Gemm<T, T, D, 1>) -> warploom::Result<R>,
    ) -> warploom::Result<R> {
        let (a, b, mut d) = self.product.matrices(&mut self.sets[set])?;
        let ([m, n, k], [of_a, of_b]) = (self.product.sizes, &self.scales);
        let blocks;
        let mut call = Gemm::new(&a, &b, &mut d);
        call = match (self.product.format, self.product.fp8_mode) {
            (Format::E4m3, Fp8Mode::Fast) => {
                call.scales(Scales::Tensor(of_a), Scales::Tensor(of_b)).fast_accumulation()
            }
            (Format::E4m3, Fp8Mode::Exact) => call.scales(Scales::Tensor(of_a), Scales::Tensor(of_b)),
            (Format::E4m3, Fp8Mode::Block) => {
                let (depth, columns) = (k.div_ceil(SCALE_BLOCK), n.div_ceil(SCALE_BLOCK));
                let (of_a, of_b) =
                    (of_a.narrow(0, 0, depth)?.narrow(1, 0, m)?, of_b.narrow(0, 0, depth)?.narrow(1, 0, columns)?);
                blocks = [of_a.transposed(), of_b.transposed()];
                call.scales(Scales::RowBlocks(&blocks[0]), Scales::Blocks(&blocks[1]))
            }
            _ => call,
        };
        if self.product.experts.is_some() {
            call = call.grouped(&self.counts);
        }
        if self.product.uses_mma_sync {
            call = call.engine(Engine::MmaSync);
        }
        if let Some(config) = config {
            call = call.config(config);
        }
        match self.product.has_bias_gelu {
            true => fused(call.epilogue(Epilogue::default().function(epilogues::bias_gelu, [&self.bias]))),
            false => plain(call),
        }
    }

    pub fn launch(&mut self, device: &Device, set: usize, config: Option<GemmConfig>) -> warploom::Result<()> {
        self.with_call(set, config, |call| call.launch(device), |call| call.launch(device))
    }

    /// The tile program on one set.
    pub fn launch_program(
        &mut self,
        device: &Device,
        set: usize,
        tile: [usize; 3],
        hints: Hints,
    ) -> warploom::Result<()> {
        let (a, b, mut d) = self.product.matrices(&mut self.sets[set])?;
        let hints = if (self.product.format, self.product.fp8_mode) == (Format::E4m3, Fp8Mode::Fast) {
            hints.fast_accumulation()
        } else {
            hints
        };
        matmul(&a, &b, &mut d, tile).hints(hints).launch(device)
    }

    pub fn candidates(&mut self, device: &Device) -> warploom::Result<Vec<GemmConfig>> {
        self.with_call(0, None, |call| call.candidates(device), |call| call.candidates(device))
    }
}

/// Operands to rotate through, and the result of the first set in f32.
pub struct Inputs<T: Float, D: Float> {
    operands: Operands<T, D>,
    reference: Buffer<f32>,
    cublas: Cublas,
}

/// The peer's contestants, and what their graphs point into.
pub struct Peers {
    pub runners: Vec<Timer>,
    _matmul: Matmul,
}

/// cuBLAS's product in f32, one expert at a time, and then an exact epilogue.
fn reference<T: Float, D: Float>(product: Product, gpu: &Device, cublas: &Cublas, seed: u64) -> Result<Buffer<f32>> {
    let [a, b, shape] = product.stacked_shapes();
    let mut set = (random_widened::<T>(gpu, a, seed)?, random_widened::<T>(gpu, b, !seed)?, gpu.uninit(shape)?);
    let (a, b, mut d) = product.matrices(&mut set)?;
    if product.experts.is_some() {
        let mut first = 0;
        for (expert, rows) in product.rows_of_experts(seed).into_iter().enumerate().filter(|(_, rows)| *rows > 0) {
            let (a, mut d) = (a.narrow(0, first, rows as usize)?, d.view_mut().narrow(0, first, rows as usize)?);
            cublas.gemm(&a, &b.select(0, expert)?, &mut d)?;
            first += rows as usize;
        }
    } else {
        cublas.gemm(&a, &b, &mut d)?;
    }
    gpu.synchronize()?;
    if !product.has_bias_gelu {
        return Ok(set.2);
    }
    let (bias, mut result) = (random_widened::<D>(gpu, (1, shape.1), seed.reverse_bits())?, gpu.uninit(shape)?);
    let gelu = |x: Val<f32>| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x * x * x)).tanh());
    elementwise(gpu, [&set.2, &bias], &mut result, move |[sum, bias]| gelu(sum + bias))?;
    Ok(result)
}

impl<T: Float, D: Float> Inputs<T, D> {
    pub fn new(product: Product, gpu: &Device) -> Result<Self> {
        let (cublas, seed) = (Cublas::new(gpu)?, fresh_seed());
        let [a, b, d] = product.stacked_shapes().map(|(rows, columns)| rows.saturating_mul(columns));
        let bytes = a.saturating_add(b).saturating_mul(size_of::<T>()).saturating_add(d.saturating_mul(size_of::<D>()));
        let reference = reference::<T, D>(product, gpu, &cublas, seed)?;
        Ok(Inputs { operands: Operands::new(product, gpu, rotation(gpu, bytes)?, seed)?, reference, cublas })
    }

    /// Of the first set's result.
    fn error(&self, gpu: &Device, roundings: f64) -> Result<f64> {
        let k = self.operands.product.sizes[2] as f64;
        // The tensor cores truncate each instruction's sums: to f32, or for fp8 to about 14 bits.
        let truncation = match size_of::<T>() {
            1 => k / 32.0 / 8192.0,
            2 => k / 16.0 * f64::from(f32::EPSILON),
            // The CUDA cores round each term's sum to nearest, here and in the reference, in different orders.
            _ => 4.0 * k.sqrt() * f64::from(f32::EPSILON),
        };
        let tolerance = roundings * rounding_error::<D>() + truncation;
        relative_error(gpu, &self.operands.sets[0].2, &self.reference, k.sqrt(), tolerance)
    }

    /// Captures `multiply` over every set, and checks what a replay writes. Returns the error too.
    fn enter(
        &mut self,
        gpu: &Device,
        roundings: f64,
        multiply: impl Fn(&mut Self, usize) -> Result<()>,
    ) -> Result<(Timer, f64)> {
        let runner = timer(gpu, self.operands.sets.len(), |set| multiply(self, set))?;
        poison(gpu, &mut self.operands.sets[0].2)?;
        runner.replay()?;
        Ok((runner, self.error(gpu, roundings)?))
    }

    pub fn enter_ours(&mut self, gpu: &Device, config: Option<GemmConfig>) -> Result<(Timer, f64)> {
        self.enter(gpu, OUR_TOLERANCE, |inputs, set| Ok(inputs.operands.launch(gpu, set, config)?))
    }

    pub fn enter_program(&mut self, gpu: &Device, tile: [usize; 3], hints: Hints) -> Result<(Timer, f64)> {
        self.enter(gpu, OUR_TOLERANCE, |inputs, set| Ok(inputs.operands.launch_program(gpu, set, tile, hints)?))
    }

    pub fn enter_peers(&mut self, gpu: &Device) -> Result<Peers> {
        let Operands { product, sets, bias, scales, .. } = &mut self.operands;
        let product = *product;
        let (a, b, d) = product.matrices(&mut sets[0])?;
        let extras = Extras {
            bias_for_gelu: bias.address().filter(|_| product.has_bias_gelu),
            fp8_scales: scales[0].address().zip(scales[1].address()).filter(|_| product.format == Format::E4m3),
            has_block_scales: product.fp8_mode == Fp8Mode::Block,
            accumulates_fast: (product.format, product.fp8_mode) == (Format::E4m3, Fp8Mode::Fast),
        };
        let matmul = Matmul::new(gpu, &a, &b, &d, extras)?;
        let mut enter = |algorithm: Option<usize>| {
            let entered = self.enter(gpu, PEER_TOLERANCE, |inputs, set| {
                let (a, b, mut d) = product.matrices(&mut inputs.operands.sets[set])?;
                match algorithm {
                    Some(algorithm) => matmul.run(algorithm, &a, &b, &mut d),
                    None => inputs.cublas.gemm(&a, &b, &mut d),
                }
            });
            Ok(entered.context(if algorithm.is_some() { "cuBLASLt" } else { "cuBLAS" })?.0)
        };
        let offers = (0..matmul.algorithms()).map(|algorithm| enter(Some(algorithm))).collect::<Result<_>>()?;
        let plain = product.is_plain().then(|| enter(None)).transpose()?;
        let runners: Vec<_> = plain.into_iter().chain(fastest(offers)?).collect();
        ensure!(!runners.is_empty(), "cuBLASLt has no algorithm for this");
        Ok(Peers { runners, _matmul: matmul })
    }

    /// The search of `Gemm::tuned`.
    pub fn tune(&mut self, gpu: &Device) -> Result<GemmConfig> {
        let (sizes, candidates) = (self.operands.product.sizes, self.operands.candidates(gpu)?);
        let work = |device: &Device, config| self.operands.launch(device, 0, Some(config));
        Ok(gpu.tuner("gemm").afresh().run(sizes, candidates, work)?)
    }
}
