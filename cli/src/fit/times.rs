//! The measured times of many configs of many products.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressIterator;
use serde::{Deserialize, Serialize};
use warploom::Device;
use warploom::emulator::Options;
use warploom_kernels::GemmConfig;
use warploom_kernels::cost::Candidate;

use super::product::{Kind, Product};
use crate::bench::race::short_race;
use crate::files::read_text;

/// Of each product, the model's favourites are timed, its favourites of other sorts, and a sample of those that it may underrate.
const FAVOURITES: usize = 5;
const SORTS: usize = 12;
const OUTSIDERS: usize = 5;
const OUTSIDERS_AMONG: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Times {
    pub device: String,
    arch: String,
    sm_count: u16,
    products: Vec<Timed>,
}

#[derive(Serialize, Deserialize)]
struct Timed {
    #[serde(flatten)]
    product: Product,
    /// By the config's `Debug` text.
    micros: BTreeMap<String, f64>,
}

fn sample(ranked: &[Candidate], numbers: &mut fastrand::Rng) -> Vec<GemmConfig> {
    let outsiders = numbers.choose_multiple(ranked.iter().skip(FAVOURITES).take(OUTSIDERS_AMONG), OUTSIDERS);
    let (mut sorts, mut taken) = (HashSet::new(), HashSet::new());
    let is_first_of_sort =
        |it: &&Candidate| sorts.insert((it.config().tile()[0], it.config().cluster(), it.config().splits() > 1));
    let all = ranked.iter().take(FAVOURITES).chain(ranked.iter().filter(is_first_of_sort).take(SORTS)).chain(outsiders);
    all.map(Candidate::config).filter(|&config| taken.insert(config)).collect()
}

impl Times {
    pub fn measure(gpu: &Device, kinds: &[Kind], shapes: usize, seed: u64) -> Result<Self> {
        ensure!(!gpu.is_emulator(), "timing needs a GPU; --from fits to the times of an earlier run");
        let (numbers, mut plan) = (&mut fastrand::Rng::with_seed(seed), Vec::new());
        for &kind in kinds.iter().flat_map(|kind| std::iter::repeat_n(kind, shapes)) {
            let product = Product::random(kind, numbers);
            plan.push((product, sample(&product.candidates(gpu)?, numbers)));
        }
        remark!("compiling the configs of {} products", plan.len());
        gpu.warm(&plan, |(product, configs)| {
            let mut launch = product.launcher(gpu, 1)?;
            configs.iter().try_for_each(|&config| launch(0, config))
        })?;

        let time = |(product, configs): &(Product, Vec<GemmConfig>)| {
            let sets = gpu.sets_to_rotate(product.bytes())?;
            let mut launch = product.launcher(gpu, sets)?;
            let timer = |&config: &GemmConfig| {
                gpu.timer(sets, |set| launch(set, config)).with_context(|| format!("{product:?} with {config:?}"))
            };
            let timers = configs.iter().map(timer).collect::<Result<Vec<_>>>()?;
            let micros = configs.iter().map(|config| format!("{config:?}")).zip(short_race(&timers)?).collect();
            Ok(Timed { product: *product, micros })
        };
        let products = plan.iter().progress().map(time).collect::<Result<_>>()?;
        Ok(Times {
            device: gpu.name().into(),
            arch: gpu.arch().to_string(),
            sm_count: gpu.sm_count().try_into()?,
            products,
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(serde_json::from_str(&read_text(path)?)?)
    }

    /// Each product's times, of the configs that are still among its candidates.
    pub fn with_candidates(&self) -> Result<Vec<Vec<(Candidate, Duration)>>> {
        ensure!(
            self.sm_count > 0 && !self.products.is_empty(),
            "the times must be of some products, on a GPU with SMs"
        );
        let card = &Device::emulator_with(self.arch.parse()?, Options::default().with_sm_count(self.sm_count.into()));
        let of_product = |Timed { product, micros }: &Timed| {
            ensure!(
                micros.values().all(|time| (1e-3..1e9).contains(time)),
                "a time of {product:?} is not from 1 ns to 1,000 s"
            );
            let timed =
                |it: Candidate| Some((it, Duration::from_secs_f64(1e-6 * micros.get(&format!("{:?}", it.config()))?)));
            let known = Vec::from_iter(product.candidates(card)?.into_iter().filter_map(timed));
            ensure!(!known.is_empty(), "no timed config is a candidate for {product:?}");
            Ok(known)
        };
        self.products.iter().map(of_product).collect()
    }
}
