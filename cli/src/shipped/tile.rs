//! The tile programs of the examples.

use anyhow::{Context, Result};
use warploom::Specialized;
use warploom::prelude::*;

use super::{Request, Shipped};
use crate::choices::{sizes, with_precision};
use crate::operand::oriented;
use crate::tile_programs::{attention, attention_tile, matmul, matmul_tile};

pub const GEMM: Shipped = Shipped {
    name: "tile-gemm",
    about: "d = a·b, as the plain tile program of examples/tile/matmul.rs",
    specialize: specialize_gemm,
    exercise: exercise_gemm,
};

pub const ATTENTION: Shipped = Shipped {
    name: "tile-attention",
    about: "attention, as the plain tile program of examples/tile/attention.rs",
    specialize: specialize_attention::<false>,
    exercise: exercise_attention::<false>,
};

pub const CAUSAL_ATTENTION: Shipped = Shipped {
    name: "tile-causal-attention",
    about: "tile-attention in which no query sees a later key",
    specialize: specialize_attention::<true>,
    exercise: exercise_attention::<true>,
};

fn tile_and_hints(request: &Request, usual: [usize; 3], form: &str) -> Result<([usize; 3], Hints)> {
    let tile = request
        .tile
        .as_deref()
        .map_or(Ok(usual), sizes)
        .with_context(|| format!("{}'s --tile is {form}", request.name()))?;
    Ok((tile, request.config(None).hints()))
}

fn specialize_gemm(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let (tile, hints) = tile_and_hints(request, matmul_tile(arch, 16), "MxNxK")?;
    with_precision!(request.dtype(), T => {
        let (x, mut d) = (Buffer::<T>::stand_in((4096, 4096))?, Buffer::<T>::stand_in((4096, 4096))?);
        let specialize = |(a, b)| Ok(matmul(&oriented(&x, a), &oriented(&x, b), &mut d, tile).hints(hints).specialize(arch)?);
        [(false, true), (false, false), (true, true), (true, false)].into_iter().map(specialize).collect()
    })
}

fn exercise_gemm(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let [m, n, k] = size.map_or(Ok([520, 520, 520]), sizes).context("tile-gemm's --size is MxNxK")?;
    let (tile, hints) = tile_and_hints(request, matmul_tile(device.arch(), 16), "MxNxK")?;
    with_precision!(request.dtype(), T => {
        let (a, b, mut d) = (device.zeros::<T>((m, k))?, device.zeros::<T>((n, k))?, device.zeros::<T>((m, n))?);
        Ok(matmul(&a, &b.transposed(), &mut d, tile).hints(hints).launch(device)?)
    })
}

fn specialize_attention<const IS_CAUSAL: bool>(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let (tile, hints) = tile_and_hints(request, attention_tile(arch, 128), "QUERIESxKEYSxSIZE")?;
    with_precision!(request.dtype(), T => {
        let (x, mut out) = (Buffer::<T>::stand_in((32, 4096, tile[2]))?, Buffer::stand_in((32, 4096, tile[2]))?);
        Ok(vec![attention(&x, &x, &x, &mut out, IS_CAUSAL, tile).hints(hints).specialize(arch)?])
    })
}

fn exercise_attention<const IS_CAUSAL: bool>(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let shape = size.map_or(Ok([2, 392, 128]), sizes).context("tile-attention's --size is HEADSxLENGTHxSIZE")?;
    let (tile, hints) = tile_and_hints(request, attention_tile(device.arch(), shape[2]), "QUERIESxKEYSxSIZE")?;
    with_precision!(request.dtype(), T => {
        let (x, mut out) = (device.zeros::<T>(shape)?, device.zeros(shape)?);
        Ok(attention(&x, &x, &x, &mut out, IS_CAUSAL, tile).hints(hints).launch(device)?)
    })
}
