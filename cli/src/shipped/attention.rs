//! Attention, causal or not, and the main kernel of its backward pass.

use anyhow::{Context, Result, ensure};
use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients, ScoreArgs};

use super::{Request, Shipped};
use crate::choices::{Config, sizes, with_precision};

pub const ATTENTION: Shipped = Shipped {
    name: "attention",
    about: "softmax(q·kᵀ/√size)·v on the tensor cores",
    specialize: specialize::<false>,
    exercise: exercise::<false>,
};

pub const CAUSAL_ATTENTION: Shipped = Shipped {
    name: "causal-attention",
    about: "attention in which no query sees a later key",
    specialize: specialize::<true>,
    exercise: exercise::<true>,
};

pub const ATTENTION_BACKWARD: Shipped = Shipped {
    name: "attention-backward",
    about: "the products of causal attention's gradients",
    specialize: specialize_backward,
    exercise: exercise_backward,
};

fn config(request: &Request) -> Result<Config> {
    let tile = request.tile.as_deref().map(sizes).transpose().context("attention's --tile is QUERIESxKEYSxSIZE")?;
    Ok(request.config(tile))
}

/// Heads are padded to the tile's size, so one specialisation takes all smaller ones too.
fn stand_in_shape(config: Config) -> [usize; 4] {
    [2, 16, 4096, config.tile.map_or(128, |tile| tile[2].next_multiple_of(8))]
}

fn exercised_shape(config: Config, size: Option<&str>) -> Result<[usize; 4]> {
    let usual = [1, 2, 392, config.tile.map_or(128, |tile| tile[2])];
    let shape = size.map_or(Ok(usual), sizes).context("attention's --size is BATCHxHEADSxLENGTHxSIZE")?;
    ensure!(config.tile.is_none() || shape[3] <= usual[3], "the head size must be at most the tile's, {}", usual[3]);
    Ok(shape)
}

fn score(is_causal: bool) -> ScoreArgs<'static, 0> {
    if is_causal { ScoreArgs::causal() } else { ScoreArgs::full() }
}

fn specialize<const IS_CAUSAL: bool>(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let config = config(request)?;
    with_precision!(request.dtype(), T => {
        let (x, mut out) = (Buffer::<T>::stand_in(stand_in_shape(config))?, Buffer::stand_in(stand_in_shape(config))?);
        Ok(vec![config.attention(Attention::new(&x, &x, &x, score(IS_CAUSAL)))?.specialize_forward(arch, &mut out, None)?])
    })
}

fn exercise<const IS_CAUSAL: bool>(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let config = config(request)?;
    let shape = exercised_shape(config, size)?;
    with_precision!(request.dtype(), T => {
        let (x, mut out) = (device.zeros::<T>(shape)?, device.zeros(shape)?);
        Ok(config.attention(Attention::new(&x, &x, &x, score(IS_CAUSAL)))?.forward(device, &mut out, None)?)
    })
}

fn specialize_backward(request: &Request, arch: Arch) -> Result<Vec<Specialized>> {
    let config = config(request)?;
    let shape = stand_in_shape(config);
    with_precision!(request.dtype(), T => {
        let ([x, d_q, d_k, d_v], lse) = ([(); 4].map(|()| Buffer::<T>::stand_in(shape)), Buffer::stand_in(&shape[..3])?);
        let (x, [d_q, d_k, d_v]) = (x?, &mut [d_q?, d_k?, d_v?]);
        let call = config.attention(Attention::new(&x, &x, &x, score(true)))?;
        Ok(vec![call.specialize_backward(arch, (&x, &lse), &x, AttentionGradients::new(d_q, d_k, d_v))?.swap_remove(1)])
    })
}

fn exercise_backward(request: &Request, device: &Device, size: Option<&str>) -> Result<()> {
    let config = config(request)?;
    let shape = exercised_shape(config, size)?;
    with_precision!(request.dtype(), T => {
        let ([x, d_q, d_k, d_v], lse) = ([(); 4].map(|()| device.zeros::<T>(shape)), device.zeros(&shape[..3])?);
        let (x, [d_q, d_k, d_v]) = (x?, &mut [d_q?, d_k?, d_v?]);
        let call = config.attention(Attention::new(&x, &x, &x, score(true)))?;
        Ok(call.backward(device, (&x, &lse), &x, AttentionGradients::new(d_q, d_k, d_v))?)
    })
}
