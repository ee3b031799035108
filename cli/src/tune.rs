//! `warploom tune`: ranks the candidate configs of one benchmark case.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use warploom::cache;

use crate::bench;
use crate::choices::DeviceChoice;
use crate::search::{Ranked, Search};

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
