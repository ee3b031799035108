//! One case's passes, on seeded normal inputs.

use warploom::prelude::*;
use warploom::tile::random_normal;
use warploom::{Result, View, ViewMut};
use warploom_kernels::{Attention, AttentionGradients, PagedAttention, PagedCacheArgs, ScoreArgs};

use crate::cases::{Batch, Case};

const CHUNK: usize = 1024;

type Named = Vec<(&'static str, Buffer<bf16>)>;

#[kernel(tiles)]
fn fill_normal(x: Out<bf16>, seed: Val<u64>) {
    let chunk = grid(x.dim(0).div_ceil(CHUNK));
    store(x.tile(CHUNK, chunk), random_normal(seed, arange(CHUNK) + chunk * CHUNK));
}

fn normal(device: &Device, shape: [usize; 3], seed: u64) -> Result<Buffer<bf16>> {
    let mut x = device.uninit(shape)?;
    fill_normal(&mut x.view_mut().reshape(shape.iter().product::<usize>())?, seed).launch(device)?;
    Ok(x)
}

/// The inputs, the result and any gradients.
pub fn run(device: &Device, case: &Case) -> Result<Named> {
    let [size, value_size] = case.sizes;
    let q = normal(device, case.shape(0, size), 1)?;
    let k = normal(device, case.shape(1, size), 2)?;
    let v = normal(device, case.shape(1, value_size), 3)?;
    let score = if case.is_causal { ScoreArgs::causal() } else { ScoreArgs::full() };
    let score = case.window.map_or(score, |window| score.window(window));
    let mut tensors = match case.batch {
        Batch::Decode => decode(device, case, [&q, &k, &v], score)?,
        Batch::Dense | Batch::Ragged => forward_and_backward(device, case, [&q, &k, &v], score)?,
    };
    tensors.extend([("q", q), ("k", k), ("v", v)]);
    Ok(tensors)
}

/// The shape and the order of modes in which the call takes a tensor of `(tokens, heads, ..)`.
fn arrangement(case: &Case, shape: &[usize]) -> (Vec<usize>, &'static [usize]) {
    let batch = case.lengths.len();
    match case.batch {
        Batch::Dense => ([&[batch, shape[0] / batch], &shape[1..]].concat(), &[0, 2, 1, 3][..=shape.len()]),
        _ => (shape.to_vec(), &[0, 1, 2][..shape.len()]),
    }
}

fn arranged<'a, T: Element>(case: &Case, x: &'a DeviceTensor<T>) -> Result<View<'a, T>> {
    let (shape, order) = arrangement(case, x.shape());
    x.reshape(&shape[..])?.permuted(order)
}

fn arranged_mut<'a, T: Element>(case: &Case, x: &'a mut DeviceTensor<T>) -> Result<ViewMut<'a, T>> {
    let (shape, order) = arrangement(case, x.shape());
    x.view_mut().reshape(&shape[..])?.permuted(order)
}

fn forward_and_backward(
    device: &Device,
    case: &Case,
    [q, k, v]: [&DeviceTensor<bf16>; 3],
    score: ScoreArgs<'_, 0>,
) -> Result<Named> {
    let shape @ [tokens, heads, _] = case.shape(0, case.sizes[1]);
    let (mut out, mut lse, d_out) = (device.uninit(shape)?, device.uninit((tokens, heads))?, normal(device, shape, 4)?);
    let (mut d_q, mut d_k, mut d_v) = (device.uninit(q.shape())?, device.uninit(k.shape())?, device.uninit(v.shape())?);
    let offsets = |side| device.upload(&case.offsets(side), case.lengths.len() + 1);
    let (query_offsets, key_offsets) = (offsets(0)?, offsets(1)?);

    let (q, k, v) = (arranged(case, q)?, arranged(case, k)?, arranged(case, v)?);
    let call = match case.batch {
        Batch::Dense => Attention::new(&q, &k, &v, score),
        _ => Attention::ragged(&q, &k, &v, [&query_offsets, &key_offsets], score),
    };
    let call = if case.is_deterministic { call.deterministic() } else { call };
    call.forward(device, &mut arranged_mut(case, &mut out)?, Some(&mut arranged_mut(case, &mut lse)?))?;
    call.backward(
        device,
        (&arranged(case, &out)?, &arranged(case, &lse)?),
        &arranged(case, &d_out)?,
        AttentionGradients::new(
            &mut arranged_mut(case, &mut d_q)?,
            &mut arranged_mut(case, &mut d_k)?,
            &mut arranged_mut(case, &mut d_v)?,
        ),
    )?;
    Ok(vec![("out", out), ("d_out", d_out), ("d_q", d_q), ("d_k", d_k), ("d_v", d_v)])
}

/// With pages of one token, the keys and the values are a cache as they lie.
fn decode(device: &Device, case: &Case, [q, k, v]: [&DeviceTensor<bf16>; 3], score: ScoreArgs<'_, 0>) -> Result<Named> {
    let (batch, offsets, [heads, kv_heads]) = (case.lengths.len(), case.offsets(1), case.heads);
    let lengths: Vec<_> = case.lengths.iter().map(|&[_, keys]| keys as i32).collect();
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let table: Vec<_> = offsets[..batch].iter().flat_map(|&first| first..first + longest).collect();
    let cache = PagedCacheArgs {
        keys: &k.reshape((k.shape()[0], 1, kv_heads, case.sizes[0]))?,
        values: &v.reshape((v.shape()[0], 1, kv_heads, case.sizes[1]))?,
        page_table: &device.upload(&table, (batch, longest as usize))?,
        lengths: &device.upload(&lengths, batch)?,
    };
    let mut out = device.uninit(case.shape(0, case.sizes[1]))?;
    PagedAttention::new(device, [batch, heads, kv_heads, case.sizes[0]])?.launch(device, q, cache, &mut out, score)?;
    Ok(vec![("out", out)])
}
