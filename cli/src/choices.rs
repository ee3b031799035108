//! Options that several commands share.

use anyhow::{Result, bail, ensure};
use warploom::tile::Hints;
use warploom::{Device, Element};
use warploom_kernels::{Attention, GemmConfig};

/// The type that operands are rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Precision {
    #[default]
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(aliases = ["fp16", "float16", "half"])]
    F16,
}

/// Evaluates an expression with `$T` standing for the element type of a [`Precision`].
macro_rules! with_precision {
    ($precision:expr, $T:ident => $body:expr) => {
        match $precision {
            $crate::choices::Precision::Bf16 => {
                type $T = warploom::layout::bf16;
                $body
            }
            $crate::choices::Precision::F16 => {
                type $T = warploom::layout::f16;
                $body
            }
        }
    };
}
pub(crate) use with_precision;

#[derive(clap::Args)]
pub struct DeviceChoice {
    /// cuda, cuda:N, cuda:N:ARCH (held to a lesser GPU), emulator or emulator:ARCH [default: WARPLOOM_DEVICE, or else the GPU if there is one]
    #[arg(long)]
    device: Option<String>,
}

impl DeviceChoice {
    pub fn open(&self) -> Result<Device> {
        Ok(self.device.as_deref().map_or_else(Device::from_env, str::parse)?)
    }
}

/// The parts of a kernel's config that the user fixed; the kernel's defaults fill the rest.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Config {
    pub tile: Option<[usize; 3]>,
    pub stages: Option<usize>,
    pub cluster: Option<usize>,
    /// Only a tile program has it.
    pub warps: Option<usize>,
}

impl Config {
    pub fn gemm(self) -> GemmConfig {
        self.changing(GemmConfig::default())
    }

    pub fn changing(self, config: GemmConfig) -> GemmConfig {
        let config = self.tile.map_or(config, |[m, n, k]| config.with_tile(m, n, k));
        let config = self.stages.map_or(config, |stages| config.with_stages(stages));
        self.cluster.map_or(config, |cluster| config.with_cluster(cluster))
    }

    /// The tile is queries by keys by head size.
    pub fn attention<'a, T: Element, const N: usize>(
        self,
        call: Attention<'a, T, T, N>,
    ) -> Result<Attention<'a, T, T, N>> {
        ensure!(self.cluster.is_none(), "attention has no --cluster");
        let call = self.tile.map_or(call, |[queries, keys, _]| call.with_tile(queries, keys));
        Ok(self.stages.map_or(call, |stages| call.with_stages(stages)))
    }

    pub fn hints(self) -> Hints {
        let hints = self.warps.map_or(Hints::new(), |warps| Hints::new().warps(warps));
        let hints = self.stages.map_or(hints, |stages| hints.stages(stages));
        self.cluster.map_or(hints, |cluster| hints.cluster(cluster))
    }

    /// What was fixed, in words; `None` if nothing was.
    pub fn label(self) -> Option<String> {
        let parts = [
            self.tile.map(|[m, n, k]| format!("tile {m}x{n}x{k}")),
            self.stages.map(|stages| format!("stages {stages}")),
            self.cluster.map(|cluster| format!("cluster {cluster}")),
            self.warps.map(|warps| format!("warps {warps}")),
        ];
        parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
    }
}

/// Sizes written as `4096x4096x64`.
pub fn sizes<const N: usize>(text: &str) -> Result<[usize; N]> {
    // The vendor libraries take sizes as 32-bit integers.
    let size = |part: &str| usize::try_from(part.trim().parse::<i32>().ok()?).ok().filter(|&size| size > 0);
    let sizes: Option<Vec<_>> = text.split(['x', 'X', '×']).map(size).collect();
    match sizes.map(<[usize; N]>::try_from) {
        Some(Ok(sizes)) => Ok(sizes),
        _ => bail!("{text:?} is not of the form {}, with sizes from 1 to {}", ["SIZE"; N].join("x"), i32::MAX),
    }
}

pub fn percentage(text: &str) -> Result<f64> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse()?;
    ensure!((0.0..=100.0).contains(&percent), "a percentage is from 0 to 100");
    Ok(percent)
}
