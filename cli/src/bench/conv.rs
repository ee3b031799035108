//! `tile-conv/TYPE/IMAGESxHEIGHTxWIDTHxCHANNELS`: the tile program's 3×3 convolution, against cuDNN.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use warploom::Float;
use warploom::Timer;
use warploom::prelude::*;

use super::case::Case;
use super::data::{fresh_seed, poison, random, relative_error, rounding_error};
use super::peers::cudnn::Cudnn;
use super::race::{buildable, race_with, rotation, timer};
use super::results::Measurement;
use crate::choices::{Config, Precision, sizes, with_precision};
use crate::tile_programs::{conv, matmul_tile};

/// The rows and columns of an image that a tile has.
const PATCH: usize = 8;

struct Conv {
    precision: Precision,
    shape: [usize; 4],
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    const FORM: &str = "a convolution is written tile-conv/bf16/IMAGESxHEIGHTxWIDTHxCHANNELS, with bf16 or f16";
    let (precision, size) = text.split_once('/').context(FORM)?;
    let (precision, shape) = (Precision::from_str(precision, true).ok().context(FORM)?, sizes(size)?);
    ensure!(shape.iter().try_fold(9usize, |len, &extent| len.checked_mul(extent)).is_some(), "{size} is too large");
    Ok(Box::new(Conv { precision, shape }))
}

impl Case for Conv {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        Cudnn::with(|cudnn| with_precision!(self.precision, T => self.measure_as::<T>(gpu, configs, cudnn)))
    }
}

impl Conv {
    /// `--tile` gives the pixels, the outputs and the inputs.
    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config], cudnn: &mut Cudnn) -> Result<Vec<Measurement>> {
        let (shape @ [.., channels], seed) = (self.shape, fresh_seed());
        let (flat, terms) = ((shape[..3].iter().product::<usize>(), channels), 9 * channels);
        let set = |index: usize| Ok([random::<T>(gpu, flat, seed ^ index as u64)?, gpu.uninit(flat)?]);
        let count = rotation(gpu, 2 * flat.0 * channels * size_of::<T>())?;
        let mut sets = (0..count).map(set).collect::<Result<Vec<_>>>()?;
        let (weights, mut reference) = (random::<T>(gpu, (channels, terms), !seed)?, gpu.uninit(shape)?);
        let weights = weights.reshape((channels, 3, 3, channels))?;
        in_f32(&sets[0][0].reshape(shape)?, &weights, &mut reference).launch(gpu)?;

        let ours = buildable(configs, |config| {
            let [pixels, outputs, inputs] = config.tile.unwrap_or(matmul_tile(gpu.arch(), T::DTYPE.bits()));
            let runner = timer(gpu, count, |set| {
                let ([x, y], patch) = (&mut sets[set], [pixels.div_ceil(PATCH * PATCH), PATCH, PATCH]);
                let (x, mut y) = (x.reshape(shape)?, y.view_mut().reshape(shape)?);
                Ok(conv(&x, &weights, &mut y, patch, [outputs, inputs]).hints(config.hints()).launch(gpu)?)
            })?;
            poison(gpu, &mut sets[0][1])?;
            runner.replay()?;
            let tolerance = 1.5 * rounding_error::<T>() + terms as f64 * f64::from(f32::EPSILON);
            Ok((runner, relative_error(gpu, &sets[0][1], &reference, (terms as f64).sqrt(), tolerance)?))
        })?;
        cudnn.prepare_conv(T::DTYPE, shape, count)?;
        let (times, peer_us) =
            race_with(&ours.iter().map(|(_, (runner, _))| runner).collect::<Vec<_>>(), || cudnn.lap())?;
        let measurement = |(&(config, (_, error)), ours_us): (&(Config, (Timer, f64)), f64)| {
            let remark = format!("{:.0} TFLOP/s", 2e-6 * flat.0 as f64 * (channels * terms) as f64 / ours_us);
            Measurement { peer: "cuDNN", ours_us, peer_us, dense_us: None, error, config: config.label(), remark }
        };
        Ok(ours.iter().zip(times).map(measurement).collect())
    }
}

/// The formula as it stands, a thread to a result.
#[kernel]
fn in_f32<T: Float>(x: In<T>, w: In<T>, y: Out<f32>) {
    let thread = threads(32).thread();
    let (first, row, image, output) = grid((y.dim(2).div_ceil(32), y.dim(1), y.dim(0), y.dim(3)));
    let column = first * 32 + thread;
    if column < y.dim(2) {
        let mut sum = 0.0f32;
        for tap in rolled(0..9usize) {
            let (i, j) = (row + tap / 3 - 1, column + tap % 3 - 1);
            if i < x.dim(1) && j < x.dim(2) {
                for input in 0..x.dim(3) {
                    sum += x[(image, i, j, input)] as f32 * w[(output, tap / 3, tap % 3, input)] as f32;
                }
            }
        }
        y[(image, row, column, output)] = sum;
    }
}
