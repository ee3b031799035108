//! `warploom profile`: where the kernels of one benchmark case spend their time.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use warploom::Device;

use crate::bench::{self, race};
use crate::choices::Config;
use crate::files::{Format, Output};

/// Print what the kernels of a case wait for, line by line
#[derive(clap::Args)]
pub struct Args {
    /// A case as `bench` names it, such as gemm/bf16/4096x4096x4096
    case: String,
    /// Also write the timeline as a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let name = args.case.trim().to_lowercase().replace('×', "x");
    let cannot = || format!("cannot profile {name:?}");
    let case = bench::parse(&name).with_context(cannot)?;
    let output = args.trace.map(|path| Output::new(&path, Format::Foreign("json"))).transpose()?;
    let gpu = Device::cuda(0).context("profiles of benchmarks need a GPU")?;
    let (measured, profiles) = race::with_profiles(|| case.measure(&gpu, &[Config::default()]));
    let (measured, profile) = (measured.with_context(cannot)?, profiles.first());
    let (measured, profile) = measured.first().zip(profile).context("the host times it").with_context(cannot)?;
    let (ours, peer, theirs) = (measured.ours_us, measured.peer, measured.peer_us);
    writeln!(io::stdout(), "{name} on {gpu}: {ours:.1} µs with no marks, and {theirs:.1} for {peer}\n\n{profile}")?;
    output.map_or(Ok(()), |output| output.write(|file| profile.write_trace(file)))
}
