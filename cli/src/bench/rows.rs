//! `softmax`, `tile-softmax`, `rmsnorm`, `layernorm` and `transpose`, each `/TYPE/ROWSxCOLUMNS`, against a copy of as many bytes.

use anyhow::{Context, Result};
use clap::ValueEnum;
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::raw::{Norm, RowConfig, normalize_rows, softmax_rows};
use warploom_kernels::transpose;

use super::case::Case;
use super::data::{fresh_seed, poison, random, relative_error, rounding_error};
use super::race::{race, rotation, stream, timer};
use super::results::Measurement;
use crate::choices::{Config, Precision, sizes, with_precision};
use crate::tile_programs;

pub const EPSILON: f32 = 1e-5;
/// A tile program takes as many short rows at once as make this many elements.
const TILE_ELEMENTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Softmax,
    TileSoftmax,
    Normalize(Norm),
    Transpose,
}

struct Rows {
    operation: Operation,
    precision: Precision,
    shape: (usize, usize),
}

/// Reads `TYPE/ROWSxCOLUMNS`.
pub fn type_and_shape(text: &str) -> Result<(Precision, (usize, usize))> {
    const FORM: &str = "after the operation come bf16 or f16 and the size, as in softmax/bf16/16384x4096";
    let (precision, size) = text.split_once('/').context(FORM)?;
    Ok((Precision::from_str(precision, true).ok().context(FORM)?, sizes::<2>(size)?.into()))
}

pub fn parse(operation: Operation, text: &str) -> Result<Box<dyn Case>> {
    let (precision, shape) = type_and_shape(text)?;
    Ok(Box::new(Rows { operation, precision, shape }))
}

impl Case for Rows {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => self.measure_as::<T>(gpu, configs))
    }
}

impl Rows {
    /// `--tile` gives the threads of a row and the elements of each, the rows of a tile program, or the side of the
    /// transpose's tile.
    fn run<T: Real>(
        &self,
        gpu: &Device,
        config: Config,
        [x, y]: &mut [Buffer<T>; 2],
        weight: &DeviceTensor<T>,
    ) -> Result<()> {
        let len = self.shape.1;
        let usual = match self.operation {
            Operation::Normalize(norm) => RowConfig::for_norm::<T>(norm, len, gpu.arch()),
            _ => RowConfig::for_length(len),
        };
        let rows = config.tile.map_or(usual, |[threads, elements, _]| RowConfig::new(len, threads, elements));
        Ok(match self.operation {
            Operation::Softmax => softmax_rows(x, y, rows).launch(gpu),
            Operation::TileSoftmax => {
                let rows = config.tile.map_or(TILE_ELEMENTS / len.next_power_of_two(), |tile| tile[0]);
                tile_programs::softmax(x, y, rows.max(1), len).hints(config.hints()).launch(gpu)
            }
            Operation::Normalize(norm) => normalize_rows(x, weight, None, EPSILON, y, norm, rows).launch(gpu),
            Operation::Transpose => transpose(x, y, config.tile.map_or(64, |tile| tile[0])).launch(gpu),
        }?)
    }

    fn measure_as<T: Real>(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let (rows, len) = self.shape;
        let (seed, bytes) = (fresh_seed(), rows * len * size_of::<T>());
        let result_shape = if self.operation == Operation::Transpose { (len, rows) } else { (rows, len) };
        let set = |index: usize| Ok([random::<T>(gpu, self.shape, seed ^ index as u64)?, gpu.uninit(result_shape)?]);
        let mut sets = (0..rotation(gpu, 2 * bytes)?).map(set).collect::<Result<Vec<_>>>()?;
        let (weight, mut reference) = (random::<T>(gpu, (1, len), !seed)?, gpu.uninit(result_shape)?);
        let weight = weight.select(0, 0)?;
        in_f64(&sets[0][0], &weight, &mut reference, self.operation).launch(gpu)?;

        let (mut runners, mut errors) = (Vec::new(), Vec::new());
        for &config in configs {
            let runner = timer(gpu, sets.len(), |set| self.run(gpu, config, &mut sets[set], &weight))?;
            poison(gpu, &mut sets[0][1])?;
            runner.replay()?;
            let typical = if matches!(self.operation, Operation::Softmax | Operation::TileSoftmax) {
                1.0 / len as f64
            } else {
                1.0
            };
            errors.push(relative_error(gpu, &sets[0][1], &reference, typical, 1.5 * rounding_error::<T>())?);
            runners.push(runner);
        }
        runners.push(timer(gpu, sets.len(), |set| {
            let [from, to] = sets[set].each_ref().map(|buffer| buffer.address().unwrap_or(0));
            // SAFETY: both buffers hold `bytes`, and outlive the runner.
            Ok(unsafe { cudarc::driver::result::memcpy_dtod_async(to, from, bytes, stream(gpu)?.cu_stream()) }?)
        })?);
        let times = race(&runners.iter().collect::<Vec<_>>())?;
        let measurement = |((config, error), &ours_us): ((&Config, f64), &f64)| {
            let remark = format!("{:.2} TB/s", 2e-6 * bytes as f64 / ours_us);
            Measurement {
                peer: "device copy",
                ours_us,
                peer_us: times[configs.len()],
                dense_us: None,
                error,
                config: Config { tile: config.tile, warps: config.warps, ..Config::default() }.label(),
                remark,
            }
        };
        Ok(configs.iter().zip(errors).zip(&times).map(measurement).collect())
    }
}

/// The mean of `term` over `0..len`, which the threads of `group` share.
#[device]
pub fn mean_by(group: &Group, len: Val<usize>, term: impl Fn(Val<usize>) -> Val<f64>) -> Val<f64> {
    let mut sum = 0.0f64;
    for i in (group.thread()..len).step_by(group.size()) {
        sum += term(i);
    }
    group.reduce(sum, |a, b| a + b) / len as f64
}

/// The textbook formulas, a warp to a row.
#[kernel]
fn in_f64<T: Float>(x: In<T>, weight: In<T>, y: Out<f32>, operation: Operation) {
    let (row, warp, len) = (grid(x.dim(0)), threads(32), x.dim(1));
    let mean_of = |term: &dyn Fn(Val<f64>) -> Val<f64>| mean_by(&warp, len, |i| term(x[(row, i)] as f64));
    let mean = if operation == Operation::Normalize(Norm::Layer) { mean_of(&|x| x) } else { Val::from(0.0) };
    let divisor = match operation {
        Operation::Softmax | Operation::TileSoftmax => mean_of(&|x| x.exp()) * len as f64,
        _ => (mean_of(&|x| (x - mean) * (x - mean)) + f64::from(EPSILON)).sqrt(),
    };
    for i in (warp.thread()..len).step_by(32) {
        let value = x[(row, i)] as f64;
        match operation {
            Operation::Softmax | Operation::TileSoftmax => y[(row, i)] = (value.exp() / divisor) as f32,
            Operation::Normalize(_) => y[(row, i)] = ((value - mean) / divisor * weight[i] as f64) as f32,
            Operation::Transpose => y[(i, row)] = value as f32,
        }
    }
}
