//! `tile-gemm/TYPE[-nn|-nt|-tt]/MxNxK`: the plain tile program, against the same peers.

use anyhow::{Context, Result, ensure};
use warploom::prelude::*;
use warploom::{Float, e4m3};

use super::inputs::{Inputs, Operands};
use super::picks::race_peers;
use super::product::{Format, Product};
use super::with_format;
use crate::bench::case::Case;
use crate::bench::race::buildable;
use crate::bench::results::Measurement;
use crate::choices::Config;
use crate::search::{Ranked, Search};
use crate::tile_programs::matmul_tile;

struct Program(Product);

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    let product @ Product { batches, experts, has_bias_gelu, uses_mma_sync, is_tuned, .. } = Product::parse(text)?;
    let is_plain = batches.or(experts).is_none() && !(has_bias_gelu || uses_mma_sync || is_tuned);
    ensure!(is_plain, "the only options of tile-gemm are -nn, -nt, -tt and -as-smN");
    Ok(Box::new(Program(product)))
}

impl Case for Program {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_format!(self.0.format, T, D => self.race::<T, D>(gpu, configs))
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        with_format!(self.0.format, T, D => {
            let mut operands = Operands::<T, D>::new(self.0, device, 1, 1)?;
            let usual @ [.., k] = matmul_tile(device.arch(), T::DTYPE.bits());
            let others = [[128, 256, k], [256, 128, k], [128, 128, k], [64, 128, k], [64, 64, k]];
            let tiles = [usual].into_iter().chain(others.into_iter().filter(|&tile| tile != usual));
            let candidates: Vec<_> = tiles.flat_map(|tile| Hints::candidates().map(move |hints| (tile, hints))).collect();
            search.rank(device, "tile-gemm", self.0.sizes, &candidates, |device, (tile, hints)| {
                operands.launch_program(device, 0, tile, hints)
            })
        })
    }
}

impl Program {
    fn race<T: Float, D: Float>(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let (mut inputs, usual) = (Inputs::<T, D>::new(self.0, gpu)?, matmul_tile(gpu.arch(), T::DTYPE.bits()));
        let ours =
            buildable(configs, |config| inputs.enter_program(gpu, config.tile.unwrap_or(usual), config.hints()))?;
        let ours = ours.into_iter().map(|(config, (runner, error))| (config.label(), runner, error)).collect();
        let (peers, peer) =
            (inputs.enter_peers(gpu).context("the peer")?, if self.0.is_plain() { "cuBLAS" } else { "cuBLASLt" });
        let operations = self.0.sizes.iter().map(|&size| size as f64).product::<f64>() * 2.0;
        race_peers(ours, peer, &peers.runners, |us| format!("{:.0} TFLOP/s", 1e-6 * operations / us))
    }
}
