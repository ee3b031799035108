//! `gemm/TYPE[-OPTION..]/MxNxK` and `grouped/TYPE-expertsN/MxNxK`, against the faster of cuBLAS and the best of
//! cuBLASLt's offers.

mod bytes;
mod inputs;
mod product;
mod quantized;
pub mod random;
pub mod tile;

use anyhow::{Context, Result, ensure};
use warploom::Timer;
use warploom::prelude::*;
use warploom::{Float, e4m3};
use warploom_kernels::GemmConfig;

use super::race::race;
use super::{Case, Measurement};
use crate::choices::Config;
use crate::search::{Ranked, Search};
use bytes::Bytes;
use inputs::{Inputs, Operands};
use product::{Format, Product};
use quantized::Quantized;

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    if let Some(quantized) = Quantized::parse(text, false)? {
        return Ok(Box::new(quantized));
    }
    if let Some(bytes) = Bytes::parse(text)? {
        return Ok(Box::new(bytes));
    }
    let product = Product::parse(text)?;
    ensure!(product.experts.is_none(), "a GEMM with experts is written grouped/bf16-experts8/MxNxK");
    Ok(Box::new(product))
}

pub fn parse_grouped(text: &str) -> Result<Box<dyn Case>> {
    if let Some(quantized) = Quantized::parse(text, true)? {
        return Ok(Box::new(quantized));
    }
    let product = Product::parse(text)?;
    ensure!(product.experts.is_some(), "a grouped GEMM is written grouped/bf16-experts8/MxNxK");
    Ok(Box::new(product))
}

/// How one of our contestants gets its config.
#[derive(Clone, Copy)]
enum Pick {
    /// With nothing fixed, this is the heuristic's.
    Given(Config),
    Tuned,
}

impl Pick {
    fn all(is_tuned: bool, configs: &[Config]) -> Vec<Pick> {
        if is_tuned { vec![Pick::Tuned] } else { configs.iter().copied().map(Pick::Given).collect() }
    }
}

/// One of our contestants: its label, its calls and its error.
type Entry = (Option<String>, Timer, f64);

/// Evaluates an expression with `$T` and `$D` standing for the types of the operands and of the result.
macro_rules! with_format {
    ($format:expr, $T:ident, $D:ident => $body:expr) => {
        with_format!(@ $format, $T, $D, $body; Bf16 bf16 bf16, F16 f16 f16, F32 f32 f32, E4m3 e4m3 bf16)
    };
    (@ $format:expr, $T:ident, $D:ident, $body:expr; $($name:ident $operand:ident $result:ident),*) => {
        match $format {$(
            Format::$name => {
                type $T = $operand;
                type $D = $result;
                $body
            }
        )*}
    };
}
use with_format;

impl Case for Product {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_format!(self.format, T, D => self.race::<T, D>(gpu, &Pick::all(self.is_tuned, configs)))
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        with_format!(self.format, T, D => {
            let mut operands = Operands::<T, D>::new(*self, device, 1, 1)?;
            let candidates = operands.candidates(device)?;
            search.rank(device, "gemm", self.sizes, &candidates, |device, config| operands.launch(device, 0, Some(config)))
        })
    }
}

impl Product {
    fn race<T: Float, D: Float>(&self, gpu: &Device, picks: &[Pick]) -> Result<Vec<Measurement>> {
        let mut inputs = Inputs::<T, D>::new(*self, gpu)?;
        let ours = enter_picks(gpu, picks, &mut inputs, Inputs::tune, Inputs::enter_ours)?;
        let mut dense = self.experts.map(|_| Inputs::new(Product { experts: None, ..*self }, gpu)).transpose()?;
        let peers = dense.as_mut().unwrap_or(&mut inputs).enter_peers(gpu).context("the peer")?;
        let peer = match self {
            Product { experts: Some(_), .. } => "cuBLAS dense",
            _ if self.is_plain() => "cuBLAS",
            _ => "cuBLASLt",
        };
        let operations = self.sizes.iter().chain(&self.batches).map(|&size| size as f64).product::<f64>() * 2.0;
        race_peers(ours, peer, &peers.runners, |us| format!("{:.0} TFLOP/s", 1e-6 * operations / us))
    }
}

fn enter_picks<I>(
    gpu: &Device,
    picks: &[Pick],
    inputs: &mut I,
    tune: impl Fn(&mut I, &Device) -> Result<GemmConfig>,
    enter: impl Fn(&mut I, &Device, Option<GemmConfig>) -> Result<(Timer, f64)>,
) -> Result<Vec<Entry>> {
    let mut ours = Vec::new();
    for &pick in picks {
        let (config, label) = match pick {
            Pick::Given(given) => (given.label().map(|_| given.gemm()), given.label()),
            Pick::Tuned => tune(inputs, gpu).map(|config| (Some(config), Some(format!("{config:?}"))))?,
        };
        match enter(inputs, gpu, config) {
            Ok((runner, error)) => ours.push((label, runner, error)),
            // Some combinations of the lists cannot be built. A wrong result is never skipped.
            Err(error) if picks.len() > 1 && label.is_some() && error.is::<warploom::Error>() => {
                remark!("skipping {}: {error}", label.unwrap_or_default());
            }
            Err(error) => return Err(error.context(label.unwrap_or("our kernel".to_owned()))),
        }
    }
    ensure!(!ours.is_empty(), "none of the configs can be built");
    Ok(ours)
}

/// Times each of ours against the fastest of the peers.
fn race_peers(
    ours: Vec<Entry>,
    peer: &'static str,
    peers: &[Timer],
    remark: impl Fn(f64) -> String,
) -> Result<Vec<Measurement>> {
    let times = race(&ours.iter().map(|(_, runner, _)| runner).chain(peers).collect::<Vec<_>>())?;
    let peer_us = times[ours.len()..].iter().copied().fold(f64::INFINITY, f64::min);
    let measurement = |((config, _, error), ours_us): (Entry, f64)| Measurement {
        peer,
        ours_us,
        peer_us,
        dense_us: None,
        error,
        config,
        remark: remark(ours_us),
    };
    Ok(ours.into_iter().zip(times).map(measurement).collect())
}
