//! `warploom bench`: checks each case on fresh data, then times it beside its peer.

mod attention;
mod case;
mod cases;
mod compile;
mod conv;
pub mod data;
mod families;
mod gemm;
mod launch;
mod peers;
mod prune;
pub mod race;
mod results;
mod rows;
mod sample;
mod selection;
mod sparse_gemm;
mod training;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use warploom::Device;

use crate::choices::{Config, sizes};
use crate::files::read_costs;
use cases::Selected;
pub use families::parse;
use results::{Measurement, Printer};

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
    let selected = selection::select(&args.prefixes)?;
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
