//! The dense GEMM.

use anyhow::{Context, Result};
use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::{FusionArgs, GemmConfig, gemm_with, hopper_gemm};

use super::{Request, Shipped};
use crate::choices::{Config, sizes, with_precision};
use crate::gemm::oriented;

pub const GEMM: Shipped = Shipped { name: "gemm", about: "d = a·b on Hopper's tensor cores", specialize, exercise };

fn config(request: &Request) -> Result<GemmConfig> {
    let tile = request.tile.as_deref().map(sizes).transpose().context("gemm's --tile is MxNxK")?;
    Ok(Config { tile, stages: request.stages, cluster: request.cluster }.gemm())
}

fn specialize(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let config = config(request)?;
    with_precision!(request.dtype, T => {
        // Sizes stay run-time values; these only stand for aligned rows.
        let (operand, mut d) = (Buffer::<T>::stand_in((4096, 4096))?, Buffer::<T>::stand_in((4096, 4096))?);
        let specialize = |(a_column_major, b_column_major)| {
            let (a, b) = (oriented(&operand, a_column_major), oriented(&operand, b_column_major));
            Ok(hopper_gemm(&a, &b, &mut d, FusionArgs::default(), config).specialize(arch)?)
        };
        [(false, true), (false, false), (true, true), (true, false)].into_iter().map(specialize).collect()
    })
}

fn exercise(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let [m, n, k] = size.map_or(Ok([520, 520, 520]), sizes).context("gemm's --size is MxNxK")?;
    with_precision!(request.dtype, T => {
        let (a, b, mut d) = (device.zeros::<T>((m, k))?, device.zeros((n, k))?, device.zeros::<T>((m, n))?);
        Ok(gemm_with(device, &a, &b.transposed(), &mut d, config(request)?)?)
    })
}
