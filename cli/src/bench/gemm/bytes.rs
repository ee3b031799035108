//! `gemm/i8/MxNxK`, into i32 against cuBLASLt, and `gemm/bf16-e4m3/MxNxK`, with a scale for each column of the weights,
//! against the peer's product in bf16.

use anyhow::{Context, Result};
use warploom::Timer;
use warploom::e4m3;
use warploom::prelude::*;
use warploom_kernels::{Gemm, GemmConfig, Scales, elementwise};

use super::inputs::{Inputs, OUR_TOLERANCE};
use super::picks::{Pick, enter_picks, race_peers};
use super::product::Product;
use crate::bench::case::Case;
use crate::bench::data::{fresh_seed, random, relative_error, rounding_error};
use crate::bench::peers::cublas::Cublas;
use crate::bench::peers::cublas_lt::{Extras, Matmul};
use crate::bench::race::{fastest, rotation, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, sizes};
use crate::search::{Ranked, Search};

/// The deviation of the random operands. Integers then use all their bits, and f32 still holds their sums exactly.
const DEVIATION: f32 = 32.0;

pub struct Bytes {
    are_integers: bool,
    sizes: [usize; 3],
    is_tuned: bool,
}

impl Bytes {
    /// `None` if the case has other types.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let (variant, size) = text.split_once('/').unwrap_or((text, ""));
        let types = variant.trim_end_matches("-tuned");
        let case = |sizes| Bytes { are_integers: types != "bf16-e4m3", sizes, is_tuned: types != variant };
        ["i8", "int8", "bf16-e4m3"].contains(&types).then(|| sizes(size).map(case)).transpose()
    }
}

/// Sets of A, Bᵀ and D.
struct Operands<A, B, D> {
    sets: Vec<(Buffer<A>, Buffer<B>, Buffer<D>)>,
    /// Ones.
    scales: Option<Buffer<f32>>,
}

fn cast<T: Element, U: Element>(device: &Device, x: &DeviceTensor<T>) -> Result<Buffer<U>> {
    let mut y = device.uninit(x.shape())?;
    elementwise(device, [x], &mut y, |[x]| x.cast())?;
    Ok(y)
}

impl<A: Element, B: Element, D: Element> Operands<A, B, D> {
    fn new(device: &Device, [m, n, k]: [usize; 3], sets: usize) -> Result<Self> {
        fn drawn<T: Element>(device: &Device, shape: (usize, usize)) -> Result<Buffer<T>> {
            let mut matrix = device.uninit(shape)?;
            elementwise(device, [&random::<f32>(device, shape, fresh_seed())?], &mut matrix, |[x]| {
                (x * DEVIATION).cast()
            })?;
            Ok(matrix)
        }
        let set = |_| Ok((drawn(device, (m, k))?, drawn(device, (n, k))?, device.uninit((m, n))?));
        let scales = A::DTYPE.is_float().then(|| device.upload(&vec![1.0; n], n)).transpose()?;
        Ok(Operands { sets: (0..sets).map(set).collect::<Result<_>>()?, scales })
    }

    fn with_call<R>(&mut self, set: usize, config: Option<GemmConfig>, then: impl FnOnce(Gemm<A, B, D>) -> R) -> R {
        let (a, b, d) = &mut self.sets[set];
        let b = b.transposed();
        let call = config.into_iter().fold(Gemm::new(a, &b, d), Gemm::config);
        then(self.scales.iter().fold(call, |call, scales| call.scales(Scales::None, Scales::Rows(scales))))
    }

    fn rank(&mut self, device: &Device, search: &Search, sizes: [usize; 3]) -> Result<Ranked> {
        let candidates = self.with_call(0, None, |call| call.candidates(device))?;
        search.rank(device, "gemm", sizes, &candidates, |device, config| {
            self.with_call(0, Some(config), |it| it.launch(device))
        })
    }

    fn tune(&mut self, gpu: &Device) -> Result<GemmConfig> {
        let (candidates, key) =
            (self.with_call(0, None, |call| call.candidates(gpu))?, self.sets[0].2.shape().to_vec());
        let work = |gpu: &Device, config| self.with_call(0, Some(config), |call| call.launch(gpu));
        Ok(gpu.tuner("gemm").afresh().run(key, candidates, work)?)
    }

    /// Captures `multiply` over every set, and holds what a replay writes to cuBLAS's product in f32.
    fn enter(&mut self, gpu: &Device, multiply: impl Fn(&mut Self, usize) -> Result<()>) -> Result<(Timer, f64)> {
        let runner = timer(gpu, self.sets.len(), |set| multiply(self, set))?;
        let (a, b, d) = &mut self.sets[0];
        let (k, mut reference) = (a.shape()[1] as f64, gpu.zeros::<f32>(d.shape())?);
        elementwise(gpu, [&reference], d, |[zero]| zero.cast())?;
        runner.replay()?;
        Cublas::new(gpu)?.gemm(&*cast::<A, f32>(gpu, a)?, &cast::<B, f32>(gpu, b)?.transposed(), &mut reference)?;
        let rounding = OUR_TOLERANCE * rounding_error::<bf16>() + k / 16.0 * f64::from(f32::EPSILON);
        let (typical, tolerance) =
            (k.sqrt() * f64::from(DEVIATION).powi(2), if A::DTYPE.is_float() { rounding } else { 0.0 });
        Ok((runner, relative_error(gpu, &*cast::<D, f32>(gpu, d)?, &reference, typical, tolerance)?))
    }

    fn enter_ours(&mut self, gpu: &Device, config: Option<GemmConfig>) -> Result<(Timer, f64)> {
        self.enter(gpu, |this, set| Ok(this.with_call(set, config, |call| call.launch(gpu))?))
    }
}

impl Case for Bytes {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let ([m, n, k], picks) = (self.sizes, Pick::all(self.is_tuned, configs));
        if !self.are_integers {
            let mut operands = Operands::<bf16, e4m3, bf16>::new(gpu, self.sizes, rotation(gpu, n * k)?)?;
            let ours = enter_picks(gpu, &picks, &mut operands, Operands::tune, Operands::enter_ours)?;
            let mut dense = Inputs::<bf16, bf16>::new(Product::of_sizes(self.sizes), gpu)?;
            let remark = |us| format!("{:.0} GB/s of weights", 1e-3 * (n * k) as f64 / us);
            return race_peers(ours, "cuBLAS bf16", &dense.enter_peers(gpu).context("the peer")?.runners, remark);
        }
        let mut operands = Operands::<i8, i8, i32>::new(gpu, self.sizes, rotation(gpu, (m + n) * k + 4 * m * n)?)?;
        let ours = enter_picks(gpu, &picks, &mut operands, Operands::tune, Operands::enter_ours)?;
        let (a, b, d) = &operands.sets[0];
        let matmul = Matmul::new(gpu, a, &b.transposed(), d, Extras::default())?;
        let mut enter = |algorithm| {
            let multiply = |operands: &mut Operands<i8, i8, i32>, set: usize| {
                let (a, b, d) = &mut operands.sets[set];
                matmul.run(algorithm, a, &b.transposed(), d)
            };
            Ok(operands.enter(gpu, multiply).context("cuBLASLt")?.0)
        };
        let offers = (0..matmul.algorithms()).map(&mut enter).collect::<Result<_>>()?;
        let runners = [fastest(offers)?.context("cuBLASLt has no algorithm for this")?];
        let remark = |us| format!("{:.0} TOP/s", 2e-6 * m as f64 * n as f64 * k as f64 / us);
        race_peers(ours, "cuBLASLt", &runners, remark)
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        match self.are_integers {
            true => Operands::<i8, i8, i32>::new(device, self.sizes, 1)?.rank(device, search, self.sizes),
            false => Operands::<bf16, e4m3, bf16>::new(device, self.sizes, 1)?.rank(device, search, self.sizes),
        }
    }
}
