//! `warploom fit`: times GEMMs of random sizes with many configs, and fits the cost model to them.

mod product;
mod times;

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::choices::DeviceChoice;
use crate::files::{Format, Output, read_costs};
use product::Kind;
use times::Times;

/// One product in so many is kept from the trial fit, to show what fitting gains on shapes that it never saw.
const HELD_OUT: usize = 4;

/// Time GEMMs on this GPU, and fit the model that picks their configs
#[derive(clap::Args)]
pub struct Args {
    /// Where the fitted table goes
    #[arg(short, long, value_name = "COSTS.tsv")]
    output: PathBuf,
    /// The operands to time
    #[arg(long, value_delimiter = ',', default_value = "f16,int4,f32")]
    kinds: Vec<Kind>,
    /// Random shapes of each kind
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(HELD_OUT as i64..))]
    shapes: u16,
    /// Of the shapes
    #[arg(long, default_value_t = 100)]
    seed: u64,
    /// Also write the times
    #[arg(long, value_name = "TIMES.json")]
    times: Option<PathBuf>,
    /// Fit to the times of an earlier run, with no GPU
    #[arg(long, value_name = "TIMES.json", conflicts_with_all = ["kinds", "shapes", "seed", "times", "device"])]
    from: Option<PathBuf>,
    /// Start from a table that an earlier fit wrote, in place of the shipped one
    #[arg(long, value_name = "COSTS.tsv")]
    costs: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceChoice,
}

pub fn run(args: Args) -> Result<()> {
    let output = Output::new(&args.output, Format::Foreign("tsv"))?;
    let kept = args.times.map(|path| Output::new(&path, Format::Foreign("json"))).transpose()?;
    let start = args.costs.as_deref().map(read_costs).transpose()?.unwrap_or_default();
    let times = match &args.from {
        Some(path) => Times::read(path).with_context(|| format!("cannot read {path:?}"))?,
        None => Times::measure(&args.device.open()?, &args.kinds, args.shapes.into(), args.seed)?,
    };
    kept.map_or(Ok(()), |kept| kept.write(|file| Ok(serde_json::to_writer_pretty(file, &times)?)))?;

    let products = times.with_candidates()?;
    let part = |is_held_out: bool| {
        let own = products.iter().enumerate().filter(|(number, _)| number.is_multiple_of(HELD_OUT) == is_held_out);
        Vec::from_iter(own.map(|(_, product)| product.clone()))
    };
    let (unseen, trial) = (part(true), start.fitted(&part(false)));
    let [before, after] = [&start, &trial].map(|model| 100.0 * model.loss(&unseen));
    remark!(
        "on {} shapes kept from a trial fit, the pick loses {after:.1}% to the best, and before the fit {before:.1}%",
        unseen.len()
    );
    let fitted = start.fitted(&products);
    output.write(|file| write!(file, "# Fitted to {} products on {:?}.\n{fitted}", products.len(), times.device))
}
