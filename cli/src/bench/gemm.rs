//! `gemm/TYPE[-MAJORS]/MxNxK`, against the faster of cuBLAS and the best of cuBLASLt's offers.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use warploom::prelude::*;
use warploom_kernels::{gemm, gemm_with};

use super::data::{fresh_seed, poison, random, random_widened, relative_error, rounding_error};
use super::peers::cublas::Cublas;
use super::peers::cublas_lt::Matmul;
use super::race::{Runner, fastest, race, rotation};
use super::{Case, Measurement};
use crate::choices::{Config, Precision, sizes, with_precision};
use crate::gemm::oriented;
use crate::tune::{Ranked, Search};

/// In roundings of the output type: ours rounds once, after sums in f32.
const OUR_TOLERANCE: f64 = 1.5;
/// cuBLAS may round the partial sums of a split K.
const PEER_TOLERANCE: f64 = 8.0;

struct Gemm {
    precision: Precision,
    sizes: [usize; 3],
    a_column_major: bool,
    b_column_major: bool,
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    const FORM: &str = "a GEMM is written gemm/bf16/MxNxK, with bf16 or f16, to which -nn, -nt or -tt may be added";
    let (variant, size) = text.split_once('/').context(FORM)?;
    let (precision, majors) = variant.split_once('-').unwrap_or((variant, "tn"));
    let precision = Precision::from_str(precision, true).ok().context(FORM)?;
    // BLAS's letters: `n` is column-major.
    let [a @ (b'n' | b't'), b @ (b'n' | b't')] = *majors.as_bytes() else { bail!(FORM) };
    Ok(Box::new(Gemm { precision, sizes: sizes(size)?, a_column_major: a == b'n', b_column_major: b == b'n' }))
}

impl Case for Gemm {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => self.measure_as::<T>(gpu, configs))
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        with_precision!(self.precision, T => {
            let ((a_shape, b_shape), [m, n, _]) = (self.stored_shapes(), self.sizes);
            let (a, b, mut d) = (random::<T>(device, a_shape, 1)?, random(device, b_shape, 2)?, device.uninit::<T>((m, n))?);
            let (a, b) = (oriented(&a, self.a_column_major), oriented(&b, self.b_column_major));
            let candidates = warploom_kernels::Gemm::new(&a, &b, &mut d).candidates(device)?;
            let work = |device: &Device, config| gemm_with(device, &a, &b, &mut d, config);
            search.rank(device, "gemm", self.sizes, &candidates, work)
        })
    }
}

/// Sets of A, B and D to rotate through, and the f32 product of the first.
struct Inputs<'a, T: Float> {
    case: &'a Gemm,
    sets: Vec<[Buffer<T>; 3]>,
    reference: Buffer<f32>,
}

impl<'a, T: Float> Inputs<'a, T> {
    fn new(case: &'a Gemm, gpu: &Device, cublas: &Cublas) -> Result<Self> {
        let [m, n, k] = case.sizes;
        let (a_shape, b_shape) = case.stored_shapes();
        let seed = fresh_seed();
        let mut reference = gpu.uninit((m, n))?;
        let (a, b) = (random_widened::<T>(gpu, a_shape, seed)?, random_widened::<T>(gpu, b_shape, !seed)?);
        cublas.gemm(&oriented(&a, case.a_column_major), &oriented(&b, case.b_column_major), &mut reference)?;
        gpu.synchronize()?;

        let set = |index: usize| {
            let seed = seed ^ index as u64;
            Ok([random(gpu, a_shape, seed)?, random(gpu, b_shape, !seed)?, gpu.uninit((m, n))?])
        };
        let count = rotation(gpu, (m * k + k * n + m * n) * size_of::<T>())?;
        Ok(Self { case, sets: (0..count).map(set).collect::<Result<_>>()?, reference })
    }

    fn operands(&mut self, set: usize) -> (View<'_, T>, View<'_, T>, &mut DeviceTensor<T>) {
        let [a, b, d] = &mut self.sets[set];
        (oriented(a, self.case.a_column_major), oriented(b, self.case.b_column_major), d)
    }

    /// Captures `multiply` over every set, and checks what a replay writes. Returns the error too.
    fn enter(
        &mut self,
        gpu: &Device,
        roundings: f64,
        multiply: impl Fn(&DeviceTensor<T>, &DeviceTensor<T>, &mut DeviceTensor<T>) -> Result<()>,
    ) -> Result<(Runner, f64)> {
        let runner = Runner::capture(gpu, self.sets.len(), |set| {
            let (a, b, d) = self.operands(set);
            multiply(&a, &b, d)
        })?;
        let d = &mut self.sets[0][2];
        poison(gpu, d)?;
        runner.replay()?;
        let k = self.case.sizes[2] as f64;
        // The tensor cores truncate each of their f32 sums.
        let tolerance = roundings * rounding_error::<T>() + k / 16.0 * f64::from(f32::EPSILON);
        Ok((runner, relative_error(gpu, d, &self.reference, k.sqrt(), tolerance)?))
    }
}

impl Gemm {
    /// Of the row-major buffers that hold A and B.
    fn stored_shapes(&self) -> ((usize, usize), (usize, usize)) {
        let [m, n, k] = self.sizes;
        (if self.a_column_major { (k, m) } else { (m, k) }, if self.b_column_major { (n, k) } else { (k, n) })
    }

    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let cublas = Cublas::new(gpu)?;
        let mut inputs = Inputs::<T>::new(self, gpu, &cublas)?;

        let mut ours = Vec::new();
        for &config in configs {
            let entered = inputs.enter(gpu, OUR_TOLERANCE, |a, b, d| match config.label() {
                None => Ok(gemm(gpu, a, b, d)?),
                Some(_) => Ok(gemm_with(gpu, a, b, d, config.gemm())?),
            });
            match entered {
                Ok((runner, error)) => ours.push((config, runner, error)),
                // Some combinations of the lists cannot be built. A wrong result is never skipped.
                Err(error) if configs.len() > 1 && error.is::<warploom::Error>() => {
                    eprintln!("skipping {}: {error}", config.label().unwrap_or_default());
                }
                Err(error) => return Err(error.context(config.label().unwrap_or("our kernel".to_owned()))),
            }
        }
        ensure!(!ours.is_empty(), "none of the configs can be built");

        let (plain, _) = inputs.enter(gpu, PEER_TOLERANCE, |a, b, d| cublas.gemm(a, b, d)).context("cuBLAS")?;
        let (a, b, d) = inputs.operands(0);
        let matmul = Matmul::new(gpu, &a, &b, d)?;
        let offer = |algorithm| Ok(inputs.enter(gpu, PEER_TOLERANCE, |a, b, d| matmul.run(algorithm, a, b, d))?.0);
        let best_offer = fastest((0..matmul.algorithms()).map(offer).collect::<Result<_>>().context("cuBLASLt")?)?;

        let runners: Vec<_> = ours.iter().map(|(_, runner, _)| runner).chain([&plain]).chain(&best_offer).collect();
        let times = race(&runners)?;
        let peer_us = times[ours.len()..].iter().copied().fold(f64::INFINITY, f64::min);
        let operations = 2.0 * self.sizes.iter().map(|&size| size as f64).product::<f64>();
        let measurement = |(&(config, _, error), ours_us): (&(Config, Runner, f64), f64)| {
            let remark = format!("{:.0} TFLOP/s", 1e-6 * operations / ours_us);
            Measurement { peer: "cuBLAS", ours_us, peer_us, error, config: config.label(), remark }
        };
        Ok(ours.iter().zip(times).map(measurement).collect())
    }
}
