//! `warploom cache`: the compiled kernels on disk.

use std::io::{self, Write};

use anyhow::Result;
use warploom::cache::{Cache, Error, Usage};

/// Show or empty the cache of compiled kernels
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print its folder, size and limit
    Info,
    /// Remove every compiled kernel; tuning records and NVRTC stay
    Clear,
}

pub fn run(args: Args) -> Result<()> {
    let line = match args.action {
        Action::Info => summary()?,
        Action::Clear => format!("removed {}", amount(Cache::global().clear()?)),
    };
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn summary() -> Result<String, Error> {
    let cache = Cache::global();
    let folder = cache.folder().ok_or(Error::NoDirectory)?;
    Ok(format!("{}: {} of at most {} MiB", folder.display(), amount(cache.usage()?), cache.limit_bytes() >> 20))
}

fn amount(usage: Usage) -> String {
    let plural = if usage.entries == 1 { "" } else { "s" };
    format!("{} kernel{plural}, {:.1} MiB", usage.entries, usage.bytes as f64 / f64::from(1 << 20))
}
