//! `ell/TYPE-blockSIZE/MxNxK/keepPERCENT` against cuSPARSE, and `gemm/TYPE-2of4/MxNxK` against cuSPARSELt.
//!
//! Both operands are K-major. Each peer is timed with D in either major, and cuSPARSE with B in either too; the fastest counts.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use warploom::Timer;
use warploom::prelude::*;
use warploom::tune::combinations;
use warploom::{Float, View, ViewMut};
use warploom_kernels::Epilogue;
use warploom_kernels::sparse::{
    EllConfig, EllView, IndexBase, TwoFour, ell_gemm, ell_gemm_with, two_four_candidates, two_four_gemm,
    two_four_gemm_with,
};

use super::case::Case;
use super::data::{fresh_seed, poison, random, random_widened, relative_error, rounding_error};
use super::peers::cublas::Cublas;
use super::peers::cusparse::Cusparse;
use super::peers::cusparse_lt::Plan;
use super::race::{fastest, race, rotation, timer};
use super::results::Measurement;
use crate::choices::{Config, Precision, sizes, with_precision};
use crate::operand::oriented;
use crate::search::{Ranked, Search};

/// In roundings of the output type.
const OUR_TOLERANCE: f64 = 1.5;
const PEER_TOLERANCE: f64 = 8.0;

struct Ell {
    precision: Precision,
    sizes: [usize; 3],
    block: usize,
    /// The blocks in each block row.
    slots: usize,
}

struct Halved {
    precision: Precision,
    sizes: [usize; 3],
}

pub fn parse_ell(text: &str) -> Result<Box<dyn Case>> {
    const FORM: &str = "a Blocked-ELL product is written ell/f16-block32/MxNxK/keep10, with f16 or bf16";
    let [kind, size, keep] = text.split('/').collect::<Vec<_>>()[..] else { bail!(FORM) };
    let (precision, block) = kind.split_once("-block").context(FORM)?;
    let (precision, [block], sizes) =
        (Precision::from_str(precision, true).ok().context(FORM)?, sizes(block)?, sizes(size)?);
    ensure!(sizes[0] % block == 0 && sizes[2] % block == 0, "cuSPARSE needs an M and a K that the blocks divide");
    let slots = ((sizes[2] / block) as f64 * super::prune::kept(keep)? / 100.0).round().max(1.0) as usize;
    Ok(Box::new(Ell { precision, sizes, block, slots }))
}

pub fn parse_two_four(precision: &str, size: &str) -> Result<Box<dyn Case>> {
    let precision = Precision::from_str(precision, true).ok().context("a 2:4 product takes f16 or bf16")?;
    Ok(Box::new(Halved { precision, sizes: sizes(size)? }))
}

/// The dense side of a product: sets of Bᵀ and D to rotate through, and the f32 result for the first.
struct Dense<'a, T: Float> {
    gpu: &'a Device,
    sets: Vec<(Buffer<T>, Buffer<T>)>,
    reference: Buffer<f32>,
    /// Of each sum.
    terms: usize,
}

impl<'a, T: Float> Dense<'a, T> {
    fn new(gpu: &'a Device, [m, n, k]: [usize; 3], terms: usize, first_a: &DeviceTensor<f32>) -> Result<Self> {
        let (seed, mut reference, cublas) = (fresh_seed(), gpu.uninit((m, n))?, Cublas::new(gpu)?);
        cublas.gemm(first_a, &random_widened::<T>(gpu, (n, k), seed)?.transposed(), &mut reference)?;
        gpu.synchronize()?;
        let set = |index: usize| Ok((random(gpu, (n, k), seed ^ index as u64)?, gpu.uninit((m, n))?));
        let sets = (0..rotation(gpu, (m * terms + k * n + m * n) * size_of::<T>())?).map(set).collect::<Result<_>>()?;
        Ok(Dense { gpu, sets, reference, terms })
    }

    fn operands(&mut self, set: usize, column_major: bool) -> Result<(View<'_, T>, ViewMut<'_, T>)> {
        let ((b, d), shape) = (&mut self.sets[set], self.reference.shape());
        let d = if column_major { d.view_mut().reshape((shape[1], shape[0]))?.transposed() } else { d.view_mut() };
        Ok((b.transposed(), d))
    }

    /// Captures `multiply(set, b, d)` over every set, and checks what a replay writes. Returns the error too.
    fn enter(
        &mut self,
        (column_major, roundings): (bool, f64),
        multiply: &impl Fn(usize, &DeviceTensor<T>, &mut DeviceTensor<T>) -> Result<()>,
    ) -> Result<(Timer, f64)> {
        let gpu = self.gpu;
        let runner = timer(gpu, self.sets.len(), |set| {
            let (b, mut d) = self.operands(set, column_major)?;
            multiply(set, &b, &mut d)
        })?;
        poison(gpu, &mut self.sets[0].1)?;
        runner.replay()?;
        let (shape, terms) = (self.reference.shape(), self.terms as f64);
        let mut transposed = gpu.uninit((shape[1], shape[0]))?;
        warploom_kernels::transpose(&self.reference, &mut transposed, 32).launch(gpu)?;
        // The tensor cores truncate each of their f32 sums.
        let tolerance = roundings * rounding_error::<T>() + terms / 16.0 * f64::from(f32::EPSILON);
        let reference = if column_major { &transposed } else { &self.reference };
        Ok((runner, relative_error(gpu, &self.sets[0].1, reference, terms.sqrt(), tolerance)?))
    }

    /// Races `ours` against the fastest of the peer's entries that it did not refuse.
    fn race(
        &self,
        (ours, error): (Timer, f64),
        (peer, entries): (&'static str, Vec<Result<Timer>>),
        dense: Option<&Timer>,
    ) -> Result<Vec<Measurement>> {
        let (entries, refusals): (Vec<_>, Vec<_>) = entries.into_iter().partition(Result::is_ok);
        let Some(best) = fastest(entries.into_iter().flatten().collect())? else {
            return Err(refusals.into_iter().find_map(Result::err).context("it has no algorithm")?.context(peer));
        };
        let times = race(&Vec::from_iter([&ours, &best].into_iter().chain(dense)))?;
        let remark = format!("{:.0} useful TFLOP/s", 2e-6 * (self.reference.len() * self.terms) as f64 / times[0]);
        let (ours_us, peer_us, dense_us) = (times[0], times[1], times.get(2).copied());
        Ok(vec![Measurement { peer, ours_us, peer_us, dense_us, error, config: None, remark }])
    }
}

impl Ell {
    fn values_shape(&self) -> (usize, usize) {
        (self.sizes[0], self.slots * self.block)
    }

    /// Random block columns, in rising order.
    fn indices(&self, device: &Device) -> Result<Buffer<i32>> {
        let (block_rows, state) = (self.sizes[0] / self.block, RandomState::new());
        let row = |row: usize| {
            let mut columns: Vec<_> = (0..(self.sizes[2] / self.block) as i32).collect();
            columns.sort_by_cached_key(|&column| state.hash_one((row, column)));
            columns.truncate(self.slots);
            columns.sort_unstable();
            columns
        };
        Ok(device.upload(&(0..block_rows).flat_map(row).collect::<Vec<_>>(), (block_rows, self.slots))?)
    }

    fn view<'a, T: Element>(
        &self,
        values: &'a Buffer<T>,
        indices: &'a Buffer<i32>,
    ) -> warploom::Result<EllView<'a, T>> {
        EllView::new(values, indices, self.sizes[2], self.block, IndexBase::Zero)
    }

    fn measure_as<T: Float>(&self, gpu: &Device) -> Result<Vec<Measurement>> {
        let (seed, shape, indices) = (fresh_seed(), self.values_shape(), self.indices(gpu)?);
        let first = self.view(&random_widened::<T>(gpu, shape, seed)?, &indices)?.to_dense(gpu)?;
        let mut dense = Dense::<T>::new(gpu, self.sizes, shape.1, &first)?;
        let values =
            (0..dense.sets.len()).map(|set| random(gpu, shape, seed ^ set as u64)).collect::<Result<Vec<_>, _>>()?;
        let a = |set: usize| self.view(&values[set], &indices);

        let ours =
            dense.enter((false, OUR_TOLERANCE), &|set, b, d| Ok(ell_gemm(gpu, a(set)?, b, d, Epilogue::default())?))?;
        let cusparse = Cusparse::new(gpu)?;
        let row_major = |(b, _): &(Buffer<T>, Buffer<T>)| {
            let mut copy = gpu.uninit((b.shape()[1], b.shape()[0]))?;
            warploom_kernels::transpose(b, &mut copy, 32).launch(gpu).map(|()| copy)
        };
        let row_major = dense.sets.iter().map(row_major).collect::<warploom::Result<Vec<_>>>()?;
        let entry = |(column_major, transposes, is_b_row_major): (bool, bool, bool)| {
            let entered = dense.enter((column_major, PEER_TOLERANCE), &|set, b, d| {
                cusparse.ell_gemm(a(set)?, (if is_b_row_major { &row_major[set] } else { b }, transposes), d)
            });
            Ok(entered?.0)
        };
        let entries = combinations(([false, true], [false, true], [false, true])).into_iter().map(entry).collect();

        let (cublas, whole) = (Cublas::new(gpu)?, (0..values.len()).map(|set| a(set)?.to_dense(gpu)));
        let whole = whole.collect::<warploom::Result<Vec<_>>>()?;
        let (full, _) = dense.enter((false, PEER_TOLERANCE), &|set, b, d| cublas.gemm(&whole[set], b, d))?;
        dense.race(ours, ("cuSPARSE", entries), Some(&full))
    }
}

impl Case for Ell {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => self.measure_as::<T>(gpu))
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        let ([m, n, k], indices) = (self.sizes, self.indices(device)?);
        with_precision!(self.precision, T => {
            let (values, b) = (random::<T>(device, self.values_shape(), 1)?, random(device, (n, k), 2)?);
            let (a, b, mut d) = (self.view(&values, &indices)?, oriented(&b, true), device.uninit::<T>((m, n))?);
            let work = |device: &Device, config| ell_gemm_with(device, a, &b, &mut d, Epilogue::default(), &[config]);
            search.rank(device, "ell", (self.sizes, self.slots), &EllConfig::candidates(self.block, device.arch()), work)
        })
    }
}

impl Halved {
    fn measure_as<T: Real>(&self, gpu: &Device) -> Result<Vec<Measurement>> {
        let ([m, _, k], seed) = (self.sizes, fresh_seed());
        let first = TwoFour::prune(gpu, &random_widened::<T>(gpu, (m, k), seed)?)?.to_dense(gpu)?;
        let mut dense = Dense::<T>::new(gpu, self.sizes, k.div_ceil(2), &first)?;
        let pruned = |set: usize| Ok(TwoFour::prune(gpu, &random::<T>(gpu, (m, k), seed ^ set as u64)?)?);
        let a = (0..dense.sets.len()).map(pruned).collect::<Result<Vec<_>>>()?;
        let ours = dense
            .enter((false, OUR_TOLERANCE), &|set, b, d| Ok(two_four_gemm(gpu, &a[set], b, d, Epilogue::default())?))?;

        // What the peer's graphs read.
        let mut alive = Vec::new();
        let entries = [false, true].map(|column_major| {
            let (b, mut d) = dense.operands(0, column_major)?;
            let plan = Plan::new(gpu, &a[0].to_dense(gpu)?, &b, &d)?;
            let compressed = a.iter().map(|a| plan.compress(&a.to_dense(gpu)?)).collect::<Result<Vec<_>>>()?;
            plan.run(&compressed[0], &b, &mut d, true)?;
            let entered =
                dense.enter((column_major, PEER_TOLERANCE), &|set, b, d| plan.run(&compressed[set], b, d, false));
            alive.push((plan, compressed));
            Ok(entered?.0)
        });
        dense.race(ours, ("cuSPARSELt", entries.into()), None)
    }
}

impl Case for Halved {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => self.measure_as::<T>(gpu))
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        let [m, n, k] = self.sizes;
        with_precision!(self.precision, T => {
            let (a, b) = (TwoFour::prune(device, &random::<T>(device, (m, k), 1)?)?, random(device, (n, k), 2)?);
            let (b, mut d) = (oriented(&b, true), device.uninit::<T>((m, n))?);
            let work = |device: &Device, config| two_four_gemm_with(device, &a, &b, &mut d, Epilogue::default(), &[config]);
            search.rank(device, "two_four", self.sizes, &two_four_candidates(device.arch()), work)
        })
    }
}
