//! `gemm/TYPE[-OPTION..]/MxNxK` and `grouped/TYPE-expertsN/MxNxK`, against the faster of cuBLAS and the best of
//! cuBLASLt's offers.

mod bytes;
mod inputs;
mod picks;
mod product;
mod quantized;
pub mod random;
pub mod tile;

use anyhow::{Context, Result, ensure};
use warploom::prelude::*;
use warploom::{Float, e4m3};

use super::case::Case;
use super::results::Measurement;
use crate::choices::Config;
use crate::search::{Ranked, Search};
use bytes::Bytes;
use inputs::{Inputs, Operands};
use picks::{Pick, enter_picks, race_peers};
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
