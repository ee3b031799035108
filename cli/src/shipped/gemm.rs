//! The dense GEMM.

use anyhow::{Context, Result};
use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::hopper_gemm;

use super::{Request, Shipped};
use crate::choices::{Config, sizes, with_precision};
use crate::gemm::oriented;

pub const GEMM: Shipped = Shipped { name: "gemm", about: "d = a·b on Hopper's tensor cores", specialize };

fn specialize(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let tile = request.tile.as_deref().map(sizes).transpose().context("gemm's --tile is MxNxK")?;
    let config = Config { tile, stages: request.stages, cluster: request.cluster }.gemm();
    with_precision!(request.dtype, T => {
        // Sizes stay run-time values; these only stand for aligned rows.
        let (operand, mut d) = (Buffer::<T>::stand_in((4096, 4096))?, Buffer::<T>::stand_in((4096, 4096))?);
        let specialize = |(a_column_major, b_column_major)| {
            let (a, b) = (oriented(&operand, a_column_major), oriented(&operand, b_column_major));
            Ok(hopper_gemm(&a, &b, &mut d, config).specialize(arch)?)
        };
        [(false, true), (false, false), (true, true), (true, false)].into_iter().map(specialize).collect()
    })
}
