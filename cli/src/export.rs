//! `warploom export`: compiles a shipped kernel into a bundle.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use warploom::{Arch, Bundle};

use crate::interrupt;
use crate::shipped::Request;

/// Compile a shipped kernel into a bundle, which Rust and PyTorch launch with no NVRTC
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: Request,
    /// The GPU architectures [default: sm_90a, or sm_100a for gemm-tmem]
    #[arg(long, value_name = "ARCH,...", value_delimiter = ',')]
    arch: Vec<Arch>,
    /// The folder to write; a bundle that is there is replaced
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let (mut bundle, name) = (Bundle::new(), args.request.name());
    ensure!(!args.request.is_partial(), "{name} is one of several kernels, so its bundle would give no result");
    for arch in if args.arch.is_empty() { vec![args.request.usual_arch()] } else { args.arch } {
        args.request.specialize(arch)?.iter().try_for_each(|kernel| bundle.add(name, kernel))?;
    }
    interrupt::postponed(|| bundle.save(&args.output))?;
    let count = bundle.kernels().len();
    let plural = if count == 1 { "" } else { "s" };
    Ok(writeln!(io::stdout(), "wrote {count} specialisation{plural} of {name} to {}", args.output.display())?)
}
