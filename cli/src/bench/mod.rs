//! `warploom bench`: checks each case on fresh data, then times it beside its peer.
//!
//! A family of cases is one file, one line of [`FAMILIES`] and its rows in `cases.tsv`.

mod attention;
mod cases;
mod compile;
mod conv;
pub mod data;
mod gemm;
mod launch;
mod peers;
mod prune;
pub mod race;
mod results;
mod rows;
mod sample;
mod sparse_gemm;
mod training;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use warploom::{Arch, Device};
use warploom_kernels::raw::Norm;

use crate::choices::{Config, sizes};
use crate::files::read_costs;
use crate::search::{Ranked, Search};
use attention::forward::Kind;
use cases::Selected;
use results::{Measurement, Printer};
use rows::Operation;

/// Reads what follows the family's name and a slash.
type Family = fn(&str) -> Result<Box<dyn Case>>;

const FAMILIES: &[(&str, Family)] = &[
    ("gemm", gemm::parse),
    ("tile-gemm", gemm::tile::parse),
    ("tile-attention", |text| attention::forward::parse(text, Kind::TileProgram)),
    ("tile-conv", conv::parse),
    ("tile-softmax", |text| rows::parse(Operation::TileSoftmax, text)),
    ("grouped", gemm::parse_grouped),
    ("random", gemm::random::parse),
    ("prune", |text| prune::parse(text, false)),
    ("prune-once", |text| prune::parse(text, true)),
    ("ell", sparse_gemm::parse_ell),
    ("launch", launch::parse),
    ("compile", compile::parse),
    ("attention", |text| attention::forward::parse(text, Kind::Dense)),
    ("attention-paged", |text| attention::forward::parse(text, Kind::Paged)),
    ("attention-ragged", attention::ragged::parse),
    ("attention-backward", attention::backward::parse),
    ("decode", |text| attention::decode::parse(text, false)),
    ("decode-latent", |text| attention::decode::parse(text, true)),
    ("softmax", |text| rows::parse(Operation::Softmax, text)),
    ("rmsnorm", |text| rows::parse(Operation::Normalize(Norm::Rms), text)),
    ("layernorm", |text| rows::parse(Operation::Normalize(Norm::Layer), text)),
    ("transpose", |text| rows::parse(Operation::Transpose, text)),
    ("sample", sample::parse),
    ("cross-entropy", |text| training::parse(None, text)),
    ("rmsnorm-backward", |text| training::parse(Some(Norm::Rms), text)),
    ("layernorm-backward", |text| training::parse(Some(Norm::Layer), text)),
];

type Print<'a> = dyn FnMut(&Selected, &Measurement) -> Result<()> + 'a;

pub trait Case {
    /// Checks and times the case: once for each of `configs` if it has such a config, and otherwise once.
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>>;

    /// Prints the measurements. A case that is a set of others can name each, and print it as it comes.
    fn report(&self, gpu: &Device, case: &Selected, configs: &[Config], print: &mut Print) -> Result<()> {
        self.measure(gpu, configs)?.iter().try_for_each(|measurement| print(case, measurement))
    }

    /// Ranks the candidate configs of the case's kernel.
    fn tune(&self, _: &Device, _: &Search) -> Result<Ranked> {
        bail!("it has no config to tune")
    }
}

/// A case that uses only a lesser GPU's features and shared memory.
struct Held(Box<dyn Case>, Arch);

impl Case for Held {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        self.0.measure(&gpu.held_to(self.1)?, configs)
    }

    fn report(&self, gpu: &Device, case: &Selected, configs: &[Config], print: &mut Print) -> Result<()> {
        self.0.report(&gpu.held_to(self.1)?, case, configs, print)
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        self.0.tune(&device.held_to(self.1)?, search)
    }
}

/// Any case can have `-as-smN` among its options, as in `gemm/bf16-as-sm80/4096x4096x4096`.
pub fn parse(name: &str) -> Result<Box<dyn Case>> {
    if let Some((head, tail)) = name.split_once("-as-") {
        let (arch, rest) = tail.split_at(tail.find(['-', '/']).unwrap_or(tail.len()));
        return Ok(Box::new(Held(parse(&format!("{head}{rest}"))?, arch.parse()?)));
    }
    let (family, rest) = name.split_once('/').unwrap_or((name, ""));
    if let ("gemm", Some((precision, size))) = (family, rest.split_once("-2of4/")) {
        return sparse_gemm::parse_two_four(precision, size);
    }
    match FAMILIES.iter().find(|(known, _)| *known == family) {
        Some((_, parse)) => parse(rest),
        None => bail!("the families are {}", FAMILIES.iter().map(|family| family.0).collect::<Vec<_>>().join(", ")),
    }
}

/// Check the shipped kernels and time them beside NVIDIA's libraries
#[derive(clap::Args)]
pub struct Args {
    /// The start of a suite or a case, or a case with other sizes, such as gemm/bf16/3000x5120x640 [default: all]
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print the cases' names and run nothing
    #[arg(long, conflicts_with = "json")]
    list: bool,
    /// Tiles to compare, in place of the kernel's own choice
    #[arg(long, value_name = "MxNxK,...", value_delimiter = ',', value_parser = sizes::<3>)]
    tile: Vec<[usize; 3]>,
    /// Numbers of stages to compare
    #[arg(long, value_name = "S,...", value_delimiter = ',')]
    stages: Vec<usize>,
    /// Cluster sizes to compare
    #[arg(long, value_name = "C,...", value_delimiter = ',')]
    cluster: Vec<usize>,
    /// Numbers of warps to compare, for the tile programs
    #[arg(long, value_name = "W,...", value_delimiter = ',')]
    warps: Vec<usize>,
    /// Pick the GEMMs' configs by a table that `fit` wrote
    #[arg(long, value_name = "COSTS.tsv")]
    costs: Option<PathBuf>,
    /// The fresh process that this compile case starts
    #[arg(long, hide = true)]
    first_call: Option<String>,
}

impl Args {
    /// Every combination of the lists.
    fn configs(&self) -> Vec<Config> {
        fn or_unset<T: Copy>(list: &[T]) -> Vec<Option<T>> {
            if list.is_empty() { vec![None] } else { list.iter().copied().map(Some).collect() }
        }
        let mut configs = Vec::new();
        for tile in or_unset(&self.tile) {
            for stages in or_unset(&self.stages) {
                for cluster in or_unset(&self.cluster) {
                    configs.extend(or_unset(&self.warps).into_iter().map(|warps| Config {
                        tile,
                        stages,
                        cluster,
                        warps,
                    }));
                }
            }
        }
        configs
    }
}

pub fn run(args: Args) -> Result<()> {
    let selected = cases::select(&args.prefixes)?;
    let explicit = selected.iter().find(|case| !case.name.starts_with("tile-")).filter(|_| !args.warps.is_empty());
    ensure!(explicit.is_none(), "only tile programs have --warps");
    if let Some(path) = &args.costs {
        read_costs(path)?.install()?;
    }
    if args.list {
        return Ok(selected.iter().try_for_each(|case| writeln!(io::stdout(), "{}", case.name))?);
    }
    let gpu = Device::cuda(0).context("benchmarks need a GPU")?;
    if let Some(case) = &args.first_call {
        return compile::print_first_call(&gpu, case);
    }
    let printer = Printer::start(gpu.name(), args.json)?;
    let mut failures = 0;
    for case in &selected {
        let mut print = |case: &Selected, measurement: &Measurement| Ok(printer.print(case, measurement)?);
        match parse(&case.name)?.report(&gpu, case, &args.configs(), &mut print) {
            Ok(()) => {}
            Err(error)
                if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
            {
                return Err(error);
            }
            Err(error) => {
                remark!("{} failed: {error:#}", case.name);
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} cases failed", selected.len());
    Ok(())
}
