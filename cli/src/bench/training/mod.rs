//! `cross-entropy`, `rmsnorm-backward` and `layernorm-backward`, each `/TYPE/ROWSxCOLUMNS`, against a copy that moves as
//! many bytes as their matrices have.

mod cross_entropy;
mod norm_backward;
mod step;

use anyhow::Result;
use warploom::prelude::*;
use warploom_kernels::raw::Norm;

use super::case::Case;
use super::data::{fresh_seed, random};
use super::race::{race, rotation, stream, timer};
use super::results::Measurement;
use super::rows::type_and_shape;
use crate::choices::{Config, Precision, with_precision};
use cross_entropy::Loss;
use norm_backward::NormBackward;
use step::Step;

struct Training {
    /// Cross-entropy has none.
    norm: Option<Norm>,
    precision: Precision,
    shape: (usize, usize),
}

pub fn parse(norm: Option<Norm>, text: &str) -> Result<Box<dyn Case>> {
    let (precision, shape) = type_and_shape(text)?;
    Ok(Box::new(Training { norm, precision, shape }))
}

impl Case for Training {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => match self.norm {
            None => self.time::<T, _>(gpu, Loss::new(gpu, self.shape)?, configs),
            Some(norm) => self.time::<T, _>(gpu, NormBackward::new(gpu, norm, self.shape.1)?, &[Config::default()]),
        })
    }
}

impl Training {
    fn time<T: Real, S: Step<T>>(&self, gpu: &Device, mut step: S, configs: &[Config]) -> Result<Vec<Measurement>> {
        let (rows, len) = self.shape;
        let (shape, bytes) = ((S::MATRICES, rows, len), S::MATRICES * rows * len * size_of::<T>());
        let sets = (0..rotation(gpu, bytes)?).map(|_| random::<T>(gpu, (S::MATRICES * rows, len), fresh_seed()));
        let mut buffers = sets.collect::<Result<Vec<_>, _>>()?;
        let mut sets = buffers.iter_mut().map(|set| set.view_mut().reshape(shape)).collect::<Result<Vec<_>, _>>()?;

        let (mut runners, mut errors) = (Vec::new(), Vec::new());
        for &config in configs {
            let runner = timer(gpu, sets.len(), |set| step.run(gpu, &mut sets[set], config))?;
            // The small outputs are those of the last set.
            let last = sets.len() - 1;
            errors.push(step.check(gpu, &mut sets[last], &|_, _| Ok(runner.replay()?))?);
            runners.push(runner);
        }
        runners.push(timer(gpu, sets.len(), |set| {
            // Halves that start at multiples of 256 bytes, as buffers of their own would.
            let (from, half) =
                (sets[set].address().unwrap_or(0), if bytes < 512 { bytes / 2 } else { bytes / 512 * 256 });
            let (to, stream) = (from + half as u64, stream(gpu)?.cu_stream());
            // SAFETY: the set holds both halves, and outlives the runner.
            Ok(unsafe { cudarc::driver::result::memcpy_dtod_async(to, from, half, stream) }?)
        })?);
        let times = race(&runners.iter().collect::<Vec<_>>())?;
        let measurement = |((config, error), &ours_us): ((&Config, f64), &f64)| Measurement {
            peer: "device copy",
            ours_us,
            peer_us: times[configs.len()],
            dense_us: None,
            error,
            config: Config { tile: config.tile, ..Config::default() }.label(),
            remark: format!("{:.2} TB/s", 1e-6 * bytes as f64 / ours_us),
        };
        Ok(configs.iter().zip(errors).zip(&times).map(measurement).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: (usize, usize) = (3, 40);

    fn passes_only_if_it_runs<S: Step<bf16>>(device: &Device, mut step: S) -> Result<()> {
        let mut set = random::<bf16>(device, (S::MATRICES * SHAPE.0, SHAPE.1), 1)?;
        let mut set = set.view_mut().reshape((S::MATRICES, SHAPE.0, SHAPE.1))?;
        let error = step.check(device, &mut set, &|step, set| step.run(device, set, Config::default()))?;
        assert!((1e-4..4e-3).contains(&error), "{error}");
        assert!(step.check(device, &mut set, &|_, _| Ok(())).is_err_and(|error| error.to_string().contains("wrong")));
        Ok(())
    }

    #[test]
    fn the_references_agree_with_the_kernels() -> Result<()> {
        let device = &Device::emulator(Arch::Sm90);
        passes_only_if_it_runs(device, Loss::new(device, SHAPE)?)?;
        passes_only_if_it_runs(device, NormBackward::new(device, Norm::Rms, SHAPE.1)?)?;
        passes_only_if_it_runs(device, NormBackward::new(device, Norm::Layer, SHAPE.1)?)
    }
}
