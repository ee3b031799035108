//! `warploom tune`: ranks the candidate configs of one benchmark case.

use std::fmt::Debug;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use warploom::tune::Progress;
use warploom::{Constant, Device, cache};

use crate::bench;
use crate::choices::DeviceChoice;

/// Check and time every candidate config of a case, and print the ranking
#[derive(clap::Args)]
pub struct Args {
    /// A case as `bench` names it, such as gemm/bf16/4096x4096x4096
    case: String,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(clap::Args)]
pub struct Search {
    /// Tune again even if there is a record
    #[arg(long)]
    afresh: bool,
    /// Tune again, and time every candidate in full instead of dropping clear losers
    #[arg(long)]
    exhaustive: bool,
}

/// A ranking with its candidates' type erased.
pub struct Ranked {
    table: String,
    is_recalled: bool,
}

impl Search {
    /// Runs the tuner, with a progress bar if standard error is a terminal.
    pub fn rank<C: Constant + Debug>(
        &self,
        device: &Device,
        name: &str,
        key: impl Constant + Debug,
        candidates: &[C],
        work: impl FnMut(&Device, C) -> warploom::Result<()>,
    ) -> Result<Ranked> {
        let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{msg:10} {bar:40} {pos}/{len}")?);
        let show = |progress: Progress| {
            bar.set_length(progress.total as u64);
            bar.set_position(progress.done as u64);
            bar.set_message(progress.stage);
        };
        let tuner = device.tuner(name).on_progress(&show);
        let tuner = match self {
            Search { exhaustive: true, .. } => tuner.exhaustive(),
            Search { afresh: true, .. } => tuner.afresh(),
            _ => tuner,
        };
        let ranking = tuner.rank(key, candidates, work);
        bar.finish_and_clear();
        Ok(ranking.map(|ranking| Ranked { table: ranking.to_string(), is_recalled: ranking.is_recalled() })?)
    }
}

pub fn run(args: Args) -> Result<()> {
    let name = args.case.trim().to_lowercase();
    let cannot = || format!("cannot tune {name:?}");
    let case = bench::parse(&name).with_context(cannot)?;
    let device = args.device.open()?;
    let start = Instant::now();
    let Ranked { table, is_recalled } = case.tune(&device, &args.search).with_context(cannot)?;
    let (seconds, compiles) = (start.elapsed().as_secs_f64(), cache::counts().compiles);
    let how = match (is_recalled, device.is_emulator()) {
        (true, _) => "read from its record",
        (false, true) => "checked but not timed",
        (false, false) => "tuned",
    };
    Ok(writeln!(io::stdout(), "{table}{name} on {device}: {how} in {seconds:.2} s, with {compiles} compiles")?)
}
