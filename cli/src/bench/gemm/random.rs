//! `random/bf16[-seedN]/COUNT`: GEMMs of random sizes, each with the heuristic's config and with the tuned one.

use anyhow::{Context, Result};
use warploom::prelude::*;
use warploom_kernels::Gemm;

use super::picks::Pick;
use super::product::Product;
use crate::bench::case::{Case, Print};
use crate::bench::cases::{Need, Selected};
use crate::bench::results::Measurement;
use crate::choices::{Config, sizes};

const SMALLEST: f64 = 64.0;
const LARGEST: f64 = 16384.0;
/// Rows of this many elements are aligned to 16 bytes.
const GRAIN: usize = 8;
const LEAST_TUNED: f64 = 0.85;
const MEAN_UNTUNED: f64 = 0.92;
/// Where cuBLAS takes this long, starting under the kernel before counts for little.
const LARGE_US: f64 = 20.0;
const LARGE_MEAN_UNTUNED: f64 = 1.01;
const LARGE_LEAST_UNTUNED: f64 = 0.95;
const LEAST_TUNED_OVER_UNTUNED: f64 = 0.98;

struct Sample {
    count: usize,
    seed: u64,
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    const FORM: &str = "random shapes are written random/bf16/COUNT or random/bf16-seedN/COUNT";
    let (variant, count) = text.split_once('/').context(FORM)?;
    let seed =
        if variant == "bf16" { Some(0) } else { variant.strip_prefix("bf16-seed").and_then(|it| it.parse().ok()) };
    Ok(Box::new(Sample { count: sizes::<1>(count).context(FORM)?[0], seed: seed.context(FORM)? }))
}

impl Sample {
    /// Each size is as likely to lie in one octave as in another.
    fn shapes(&self) -> impl Iterator<Item = [usize; 3]> {
        let mut numbers = fastrand::Rng::with_seed(self.seed);
        let mut size =
            move || (SMALLEST * (LARGEST / SMALLEST).powf(numbers.f64()) / GRAIN as f64).round() as usize * GRAIN;
        (0..self.count).map(move |_| [size(), size(), size()])
    }

    fn compile_candidates(&self, gpu: &Device) -> Result<()> {
        Ok(gpu.warm(self.shapes(), |[m, n, k]| {
            let (a, b, mut d) = (gpu.zeros::<bf16>((m, k))?, gpu.zeros::<bf16>((n, k))?, gpu.zeros::<bf16>((m, n))?);
            let configs = Gemm::new(&a, &b.transposed(), &mut d).candidates(gpu)?;
            configs.into_iter().try_for_each(|config| Gemm::new(&a, &b.transposed(), &mut d).config(config).launch(gpu))
        })?)
    }
}

fn geometric_mean(all: &[Measurement]) -> Measurement {
    let mean =
        |time: fn(&Measurement) -> f64| (all.iter().map(|it| time(it).ln()).sum::<f64>() / all.len() as f64).exp();
    let error = all.iter().map(|it| it.error).fold(0.0, f64::max);
    Measurement {
        peer: "cuBLAS",
        ours_us: mean(|it| it.ours_us),
        peer_us: mean(|it| it.peer_us),
        error,
        ..Default::default()
    }
}

fn least(all: impl IntoIterator<Item = Measurement>) -> Option<Measurement> {
    all.into_iter().min_by(|a, b| (a.peer_us / a.ours_us).total_cmp(&(b.peer_us / b.ours_us)))
}

impl Case for Sample {
    /// The tuned GEMM's geometric mean.
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let mut last = Vec::new();
        self.report(gpu, &Selected { name: String::new(), need: None }, configs, &mut |_, measurement| {
            last = vec![measurement.clone()];
            Ok(())
        })?;
        Ok(last)
    }

    fn report(&self, gpu: &Device, case: &Selected, _: &[Config], print: &mut Print) -> Result<()> {
        self.compile_candidates(gpu)?;
        let row = |name: String, need: Option<f64>| Selected { name, need: case.need.and(need).map(Need::Speedup) };
        let (mut untuned, mut tuned) = (Vec::new(), Vec::new());
        for shape @ [m, n, k] in self.shapes() {
            let pair = Product::of_sizes(shape).race::<bf16, bf16>(gpu, &[Pick::Given(Config::default()), Pick::Tuned]);
            let pair = pair.with_context(|| format!("{m}x{n}x{k}"))?;
            let [first, second] = pair.try_into().ok().context("a config cannot be built")?;
            print(&row(format!("gemm/bf16/{m}x{n}x{k}"), None), &first)?;
            print(&row(format!("gemm/bf16-tuned/{m}x{n}x{k}"), Some(LEAST_TUNED)), &second)?;
            untuned.push(first);
            tuned.push(second);
        }
        let mut summary = |name: &str, need: f64, measurement: Option<Measurement>| {
            measurement.map_or(Ok(()), |it| print(&row(format!("{}/{name}", case.name), Some(need)), &it))
        };
        let large = Vec::from_iter(untuned.iter().filter(|it| it.peer_us >= LARGE_US).cloned());
        let over_untuned = |(tuned, untuned): (&Measurement, &Measurement)| Measurement {
            peer: "ours, untuned",
            peer_us: untuned.ours_us,
            ..tuned.clone()
        };
        summary("heuristic-mean", MEAN_UNTUNED, Some(geometric_mean(&untuned)))?;
        summary("large-heuristic-mean", LARGE_MEAN_UNTUNED, (!large.is_empty()).then(|| geometric_mean(&large)))?;
        summary("large-heuristic-least", LARGE_LEAST_UNTUNED, least(large))?;
        summary("tuning-least", LEAST_TUNED_OVER_UNTUNED, least(tuned.iter().zip(&untuned).map(over_untuned)))?;
        summary("tuned-least", LEAST_TUNED, least(tuned.clone()))?;
        print(&Selected { name: format!("{}/tuned-mean", case.name), need: case.need }, &geometric_mean(&tuned))
    }
}
