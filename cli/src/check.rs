//! `warploom check`: a shipped kernel under all of the emulator's checks, and its advice.

use std::io::{self, Write};

use anyhow::Result;
use warploom::{Arch, Device};

use crate::shipped::Request;

/// Run a shipped kernel on the emulator, and report races, deadlocks and the memory traffic of each line
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: Request,
    /// The GPU architecture [default: sm_90a, or sm_100a for gemm-tmem]
    #[arg(long)]
    arch: Option<Arch>,
    /// The problem's sizes, such as 512x512x512 for gemm [default: a small problem with ragged edges]
    #[arg(long)]
    size: Option<String>,
}

pub fn run(Args { request, arch, size }: Args) -> Result<()> {
    let arch = arch.unwrap_or(request.usual_arch());
    let device = Device::emulator(arch);
    request.exercise(&device, size.as_deref())?;
    device.synchronize()?;
    let advice = device.take_advice();
    let (name, conflicts) = (request.name(), advice.bank_conflicts());
    Ok(write!(io::stdout(), "{name} on {arch}: no findings, {conflicts} bank conflicts\n\n{advice}")?)
}
