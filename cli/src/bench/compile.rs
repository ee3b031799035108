//! `compile/cold` and `compile/cached`: from the first call of the 128×256×64 GEMM to its loaded module.
//! `compile/tile-cold` is the same for the tile program.
//!
//! Each sample is a fresh process, so finding and loading NVRTC count too; creating the CUDA context does not. The peer
//! is what no compiler could avoid: NVRTC on the finished source if cold, and the driver's load of the machine code.

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::Ptx;
use warploom::cache;
use warploom::nvrtc;
use warploom::prelude::*;
use warploom_kernels::GemmConfig;
use warploom_kernels::raw::{FusionArgs, hopper_gemm};

use super::case::Case;
use super::race::{stream, take_turns};
use super::results::Measurement;
use crate::choices::Config;
use crate::tile_programs::matmul;

const ROUNDS: usize = 3;

struct FirstCall {
    cold: bool,
    is_tile_program: bool,
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    let ("cold" | "cached" | "tile-cold") = text else {
        bail!("the cases are compile/cold, compile/cached and compile/tile-cold")
    };
    Ok(Box::new(FirstCall { cold: text != "cached", is_tile_program: text == "tile-cold" }))
}

/// Evaluates `$body` with `$call` as the call that is timed.
macro_rules! with_call {
    ($is_tile_program:expr, $call:ident => $body:expr) => {{
        let (operand, mut d) = (Buffer::<bf16>::stand_in((4096, 4096))?, Buffer::<bf16>::stand_in((4096, 4096))?);
        let b = operand.transposed();
        if $is_tile_program {
            let $call = matmul(&operand, &b, &mut d, [128, 256, 64]);
            $body
        } else {
            let config = GemmConfig::default().with_tile(128, 256, 64);
            let $call = hopper_gemm(&operand, &b, &mut d, FusionArgs::default(), config);
            $body
        }
    }};
}

/// The work of one sample's process: prints the microseconds, and how often NVRTC ran.
pub fn print_first_call(gpu: &Device, kernel: &str) -> Result<()> {
    let start = Instant::now();
    with_call!(kernel == "tile-gemm", call => call.prepare(gpu)?);
    Ok(writeln!(io::stdout(), "{} {}", start.elapsed().as_secs_f64() * 1e6, cache::counts().compiles)?)
}

fn first_call_us(kernel: &str, directory: &Path, expected_compiles: &str) -> Result<f64> {
    let mut process = Command::new(env::current_exe()?);
    process
        .args(["bench", "--first-call", kernel])
        .env("WARPLOOM_CACHE_DIR", directory)
        .env_remove("WARPLOOM_DUMP_DIR");
    // NVRTC keeps a cache of its own wherever the driver does.
    let output =
        process.env("CUDA_CACHE_DISABLE", "1").env("CUDA_CACHE_PATH", directory).stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let (micros, compiles) = printed.trim().split_once(' ').context("the timed process failed")?;
    ensure!(compiles == expected_compiles, "the timed process compiled {compiles} times, not {expected_compiles}");
    Ok(micros.parse()?)
}

impl Case for FirstCall {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        let name = if self.is_tile_program { "tile-gemm" } else { "gemm" };
        let kernel = with_call!(self.is_tile_program, call => call.specialize(gpu.arch())?);
        let compiled = kernel.compile()?;
        let report = compiled.report();
        ensure!(!report.spills() && !report.serialises_wgmma(), "the kernel is badly compiled: {report}");

        let filled = tempfile::tempdir()?;
        if !self.cold {
            first_call_us(name, filled.path(), "1")?;
        }
        let peer = || {
            let start = Instant::now();
            if self.cold {
                nvrtc::compile(kernel.source(), &gpu.arch().to_string())?;
            }
            let module = stream(gpu)?.context().load_module(Ptx::from_binary(compiled.cubin().to_vec()))?;
            module.load_function(&kernel.plan().entry)?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        let times = take_turns(2, ROUNDS, |contestant| match contestant {
            0 if self.cold => first_call_us(name, tempfile::tempdir()?.path(), "1"),
            0 => first_call_us(name, filled.path(), "0"),
            _ => peer(),
        })?;
        let peer = if self.cold { "NVRTC and load" } else { "cuModuleLoadData" };
        Ok(vec![Measurement {
            peer,
            ours_us: times[0],
            peer_us: times[1],
            remark: report.to_string(),
            ..Default::default()
        }])
    }
}
