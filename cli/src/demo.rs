//! `warploom demo`: one product, checked on the host, and timed if there is a GPU.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use warploom::prelude::*;
use warploom_kernels::Gemm;

use crate::bench::data::{random, rounding_error};
use crate::choices::DeviceChoice;

/// Multiply two random matrices with the tuned GEMM and check the result, on the GPU or else on the emulator
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceChoice,
}

pub fn run(args: Args) -> Result<()> {
    let mut out = io::stdout();
    let device = args.device.open()?;
    // On the emulator, sizes that leave ragged tiles; on a GPU, an odd stride that samples every part of a tile.
    let ((m, n, k), stride) = if device.is_emulator() { ((300, 520, 200), 1) } else { ((4096, 4096, 4096), 1021) };
    if device.is_emulator() {
        writeln!(out, "No GPU is in use: the kernel runs on the emulator, which checks it but says nothing of speed.")?;
    }
    writeln!(out, "Multiplying {m}×{k} by {k}×{n} in bf16 on {}", device.name())?;
    let (a, b) = (random::<bf16>(&device, (m, k), 1)?, random::<bf16>(&device, (n, k), 2)?);
    let mut c = device.zeros::<bf16>((m, n))?;
    let multiply = |c: &mut DeviceTensor<bf16>| Gemm::new(&a, &b.transposed(), c).tuned().launch(&device);
    multiply(&mut c)?;

    let (a_rows, b_cols, product) = (device.download(&a)?, device.download(&b)?, device.download(&c)?);
    let mut worst = 0f64;
    for at in (0..m * n).step_by(stride) {
        let (row, col) = (&a_rows[at / n * k..][..k], &b_cols[at % n * k..][..k]);
        let exact: f64 = row.iter().zip(col).map(|(x, y)| x.to_f64() * y.to_f64()).sum();
        let error = (product[at].to_f64() - exact).abs() / exact.abs().max((k as f64).sqrt());
        ensure!(error <= 1.25 * rounding_error::<bf16>(), "element {at} is {}, and should be {exact}", product[at]);
        worst = worst.max(error);
    }
    let checked = (m * n).div_ceil(stride);
    writeln!(out, "Correct: {checked} elements match an f64 product within bf16 rounding (worst error {worst:.1e})")?;

    if !device.is_emulator() {
        let micros = 1e6 * device.time(|| multiply(&mut c))?.as_secs_f64();
        writeln!(out, "{micros:.1} µs: {:.0} TFLOP/s", 2e-6 * (m * n * k) as f64 / micros)?;
    }
    Ok(())
}
