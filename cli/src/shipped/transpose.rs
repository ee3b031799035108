//! The tiled transpose.

use anyhow::{Context, Result, ensure};
use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::transpose;

use super::{Request, Shipped};
use crate::choices::{sizes, with_precision};

pub const TRANSPOSE: Shipped =
    Shipped { name: "transpose", about: "y = xᵀ through shared memory", specialize, exercise };

fn tile(request: &Request) -> Result<usize> {
    ensure!(request.stages.is_none() && request.cluster.is_none(), "transpose has no --stages or --cluster");
    let [tile] = request.tile.as_deref().map_or(Ok([64]), sizes).context("transpose's --tile is one size")?;
    Ok(tile)
}

fn specialize(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let tile = tile(request)?;
    with_precision!(request.dtype(), T => {
        // Aligned rows move in vectors; the second specialisation takes any others.
        let specialize = |side: usize| {
            let (x, mut y) = (Buffer::<T>::stand_in((side, side))?, Buffer::<T>::stand_in((side, side))?);
            Ok(transpose(&x, &mut y, tile).specialize(arch)?)
        };
        [4096, 4095].into_iter().map(specialize).collect()
    })
}

fn exercise(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let [rows, columns] = size.map_or(Ok([520, 264]), sizes).context("transpose's --size is ROWSxCOLUMNS")?;
    with_precision!(request.dtype(), T => {
        let (x, mut y) = (device.zeros::<T>((rows, columns))?, device.zeros((columns, rows))?);
        Ok(transpose(&x, &mut y, tile(request)?).launch(device)?)
    })
}
