//! The shipped kernels by name, for `emit`, `export` and `check`. A family is one file and one line of `KERNELS`.

mod attention;
mod gemm;
mod quantized;
mod rows;
mod tile;
mod transpose;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use warploom::{Arch, Device, Specialized};

use crate::choices::{Config, Precision};

/// A kernel and how to specialise it.
#[derive(Clone, Copy)]
struct Shipped {
    name: &'static str,
    about: &'static str,
    /// One specialisation for each layout of the operands that is worth exporting, the usual one first.
    specialize: fn(&Request, Arch) -> Result<Vec<Specialized>>,
    /// Launches it on a problem of the size given, or else on a small one that takes every path of its main loop.
    exercise: fn(&Request, &Device, Option<&str>) -> Result<()>,
}

const KERNELS: &[Shipped] = &[
    tile::GEMM,
    tile::ATTENTION,
    tile::CAUSAL_ATTENTION,
    gemm::GEMM,
    gemm::MMA_SYNC,
    gemm::F32,
    gemm::TMEM,
    quantized::GEMM_INT4,
    attention::ATTENTION,
    attention::CAUSAL_ATTENTION,
    attention::ATTENTION_BACKWARD,
    transpose::TRANSPOSE,
    rows::SOFTMAX,
    rows::RMS_NORM,
    rows::LAYER_NORM,
];

/// A shipped kernel with its constants.
#[derive(clap::Args)]
pub struct Request {
    /// The kernel
    #[arg(value_parser = kernel_parser())]
    kernel: Shipped,
    /// The operands' type [default: bf16]
    #[arg(long, value_enum, ignore_case = true)]
    dtype: Option<Precision>,
    /// The tile of one block: MxNxK for gemm, such as 128x256x64; NxMxK for gemm-int4; QUERIESxKEYSxSIZE for attention;
    /// THREADSxELEMENTS for a row; one size for transpose
    #[arg(long)]
    tile: Option<String>,
    /// The stages of the pipeline
    #[arg(long)]
    stages: Option<usize>,
    /// The blocks in a cluster
    #[arg(long)]
    cluster: Option<usize>,
    /// The warps that compute, in a tile program
    #[arg(long)]
    warps: Option<usize>,
}

impl Request {
    pub fn name(&self) -> &'static str {
        self.kernel.name
    }

    fn dtype(&self) -> Precision {
        self.dtype.unwrap_or_default()
    }

    fn config(&self, tile: Option<[usize; 3]>) -> Config {
        Config { tile, stages: self.stages, cluster: self.cluster, warps: self.warps }
    }

    fn refuse_warps(&self) -> Result<()> {
        ensure!(self.warps.is_none() || self.name().starts_with("tile-"), "{} has no --warps", self.name());
        Ok(())
    }

    /// The architecture for a command that was given none.
    pub fn usual_arch(&self) -> Arch {
        if self.name() == gemm::TMEM.name { Arch::Sm100 } else { Arch::Sm90 }
    }

    /// Whether it is one of several kernels, and gives no result alone.
    pub fn is_partial(&self) -> bool {
        self.name() == attention::ATTENTION_BACKWARD.name
    }

    pub fn specialize(&self, arch: Arch) -> Result<Vec<Specialized>> {
        self.refuse_warps()?;
        (self.kernel.specialize)(self, arch)
    }

    pub fn exercise(&self, device: &Device, size: Option<&str>) -> Result<()> {
        self.refuse_warps()?;
        (self.kernel.exercise)(self, device, size)
    }
}

fn kernel_parser() -> impl TypedValueParser<Value = Shipped> {
    PossibleValuesParser::new(KERNELS.iter().map(|kernel| PossibleValue::new(kernel.name).help(kernel.about)))
        .try_map(|name| KERNELS.iter().copied().find(|kernel| kernel.name == name).ok_or("no such kernel"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use warploom::Feature;

    use super::*;

    /// The kernels that only some targets can run.
    const NEEDS: [(&str, Feature); 1] = [("gemm-tmem", Feature::TensorMemory)];

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        request: Request,
    }

    fn check(archs: impl Iterator<Item = Arch>) {
        let mut faults = Vec::new();
        for (arch, kernel) in archs.flat_map(|arch| KERNELS.iter().map(move |kernel| (arch, kernel))) {
            let request = Command::parse_from(["emit", kernel.name]).request;
            let is_possible = NEEDS.iter().all(|&(name, feature)| name != kernel.name || arch.has(feature));
            let fault = match request.specialize(arch).and_then(|kernels| Ok(kernels[0].report()?)) {
                Ok(_) if !is_possible => "it builds, so take it out of NEEDS".into(),
                Ok(report) if report.spills() || !report.warnings.is_empty() => report.to_string(),
                Err(error) if is_possible => error.to_string(),
                _ => continue,
            };
            faults.push(format!("{} for {arch}: {fault}", kernel.name));
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    #[test]
    fn every_kernel_compiles_with_no_spill_for_targets_without_tma() {
        check(Arch::ALL.iter().copied().filter(|arch| !arch.has(Feature::Tma)));
    }

    #[test]
    fn every_kernel_compiles_with_no_spill_for_targets_with_tma() {
        check(Feature::Tma.archs());
    }
}
