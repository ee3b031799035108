//! Attention. A dense batch is `(batch, length, heads, head size)` here, so that a new result has the order that models use.

use warploom::{Error, Result, prelude::*};
use warploom_kernels::{Attention, AttentionGradients, BlockMask, ScoreArgs, ScorePlace, elementwise};
use warploom_operators::operator;

/// To `(batch, heads, length, head size)`.
const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];

fn score<'a>(
    mask: Option<&'a BlockMask<'a>>,
    sinks: Option<&'a DeviceTensor<f32>>,
    causal: bool,
    scale: Option<f32>,
    window: Option<usize>,
    softcap: Option<f32>,
    dropout: f32,
    seed: u64,
) -> ScoreArgs<'a, 0> {
    let score = if causal { ScoreArgs::causal() } else { ScoreArgs::full() }.dropout(dropout, seed);
    let score = scale.into_iter().fold(score, ScoreArgs::scale);
    let score = window.into_iter().fold(score, ScoreArgs::window);
    let score = softcap.into_iter().fold(score, ScoreArgs::softcap);
    let score = sinks.into_iter().fold(score, ScoreArgs::sinks);
    mask.into_iter().fold(score, ScoreArgs::mask)
}

#[device]
fn is_set(place: ScorePlace, [mask]: &[In<i32>; 1]) -> Val<bool> {
    mask[(place.batch, place.head, place.query, place.key)] != 0
}

/// `mask` is `(batch or 1, heads or 1, queries, keys)`.
fn survey<'a, T: Element>(
    device: &Device,
    mask: Option<&'a DeviceTensor<i32>>,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
) -> Result<Option<BlockMask<'a>>> {
    let Some(mask) = mask.filter(|_| !q.is_empty() && !k.is_empty()) else { return Ok(None) };
    match *mask.shape() {
        [batch, heads, queries, keys] if [queries, keys] == [q.shape()[2], k.shape()[2]] => {
            BlockMask::new(device, is_set, [mask], [batch, heads, queries, keys]).map(Some)
        }
        _ => Err(Error::argument(format!("`mask` must be (batch, heads, queries, keys), not {:?}", mask.shape()))),
    }
}

fn backward<T: Element>(
    device: &Device,
    call: Attention<'_, T, T, 0>,
    deterministic: bool,
    saved: (&DeviceTensor<T>, &DeviceTensor<f32>),
    d_out: &DeviceTensor<T>,
    [d_q, d_k, d_v]: [&mut DeviceTensor<T>; 3],
    d_sinks: Option<&mut DeviceTensor<f32>>,
) -> Result<()> {
    let gradients = d_sinks.into_iter().fold(AttentionGradients::new(d_q, d_k, d_v), AttentionGradients::with_sinks);
    if deterministic { call.deterministic() } else { call }.backward(device, saved, d_out, gradients)
}

#[operator(T = [f16, bf16], backward = attention_backward, autocast = lower)]
fn attention<T: Element>(
    device: &Device,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
    v: &DeviceTensor<T>,
    mask: Option<&DeviceTensor<i32>>,
    sinks: Option<&DeviceTensor<f32>>,
    causal: bool,
    scale: Option<f32>,
    window: Option<usize>,
    softcap: Option<f32>,
    dropout: f32,
    seed: u64,
    #[expect(unused_variables, reason = "it is for the backward pass")] deterministic: bool,
    #[shape(q[..3], v[3])] out: &mut DeviceTensor<T>,
    #[shape(q[0], q[2], q[1])] lse: &mut DeviceTensor<f32>,
) -> Result<()> {
    let (q, k, v) = (q.permuted(HEADS_FIRST)?, k.permuted(HEADS_FIRST)?, v.permuted(HEADS_FIRST)?);
    let mask = survey(device, mask, &q, &k)?;
    let score = score(mask.as_ref(), sinks, causal, scale, window, softcap, dropout, seed);
    Attention::new(&q, &k, &v, score).forward(device, &mut out.view_mut().permuted(HEADS_FIRST)?, Some(lse))
}

#[operator(T = [f16, bf16])]
fn attention_backward<T: Element>(
    device: &Device,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
    v: &DeviceTensor<T>,
    mask: Option<&DeviceTensor<i32>>,
    sinks: Option<&DeviceTensor<f32>>,
    causal: bool,
    scale: Option<f32>,
    window: Option<usize>,
    softcap: Option<f32>,
    dropout: f32,
    seed: u64,
    deterministic: bool,
    out: &DeviceTensor<T>,
    lse: &DeviceTensor<f32>,
    d_out: &DeviceTensor<T>,
    #[like(q)] d_q: &mut DeviceTensor<T>,
    #[like(k)] d_k: &mut DeviceTensor<T>,
    #[like(v)] d_v: &mut DeviceTensor<T>,
    #[like(sinks)] d_sinks: Option<&mut DeviceTensor<f32>>,
) -> Result<()> {
    let [q, k, v, out, d_out] = [q, k, v, out, d_out].map(|it| it.permuted(HEADS_FIRST));
    let (q, k, v, out, d_out) = (q?, k?, v?, out?, d_out?);
    let [d_q, d_k, d_v] = [d_q, d_k, d_v].map(|it| it.view_mut().permuted(HEADS_FIRST));
    let mask = survey(device, mask, &q, &k)?;
    let call = Attention::new(&q, &k, &v, score(mask.as_ref(), sinks, causal, scale, window, softcap, dropout, seed));
    backward(device, call, deterministic, (&out, lse), &d_out, [&mut d_q?, &mut d_k?, &mut d_v?], d_sinks)
}

/// The kernels leave alone the tokens that are in no sequence, and a new tensor holds anything.
fn clear<T: Element>(device: &Device, result: &mut DeviceTensor<T>) -> Result<()> {
    elementwise::<T, T, 0>(device, [], result, |[]| Val::from(T::default()))
}

#[operator(T = [f16, bf16], backward = ragged_attention_backward, autocast = lower)]
fn ragged_attention<T: Element>(
    device: &Device,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
    v: &DeviceTensor<T>,
    query_offsets: &DeviceTensor<i32>,
    key_offsets: &DeviceTensor<i32>,
    sinks: Option<&DeviceTensor<f32>>,
    causal: bool,
    scale: Option<f32>,
    window: Option<usize>,
    softcap: Option<f32>,
    dropout: f32,
    seed: u64,
    #[expect(unused_variables, reason = "it is for the backward pass")] deterministic: bool,
    #[shape(q[..2], v[2])] out: &mut DeviceTensor<T>,
    #[shape(q[..2])] lse: &mut DeviceTensor<f32>,
) -> Result<()> {
    clear(device, out)?;
    clear(device, lse)?;
    let score = score(None, sinks, causal, scale, window, softcap, dropout, seed);
    Attention::ragged(q, k, v, [query_offsets, key_offsets], score).forward(device, out, Some(lse))
}

#[operator(T = [f16, bf16])]
fn ragged_attention_backward<T: Element>(
    device: &Device,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
    v: &DeviceTensor<T>,
    query_offsets: &DeviceTensor<i32>,
    key_offsets: &DeviceTensor<i32>,
    sinks: Option<&DeviceTensor<f32>>,
    causal: bool,
    scale: Option<f32>,
    window: Option<usize>,
    softcap: Option<f32>,
    dropout: f32,
    seed: u64,
    deterministic: bool,
    out: &DeviceTensor<T>,
    lse: &DeviceTensor<f32>,
    d_out: &DeviceTensor<T>,
    #[like(q)] d_q: &mut DeviceTensor<T>,
    #[like(k)] d_k: &mut DeviceTensor<T>,
    #[like(v)] d_v: &mut DeviceTensor<T>,
    #[like(sinks)] d_sinks: Option<&mut DeviceTensor<f32>>,
) -> Result<()> {
    let mut gradients = [d_q, d_k, d_v];
    gradients.iter_mut().try_for_each(|gradient| clear(device, gradient))?;
    let score = score(None, sinks, causal, scale, window, softcap, dropout, seed);
    let call = Attention::ragged(q, k, v, [query_offsets, key_offsets], score);
    backward(device, call, deterministic, (out, lse), d_out, gradients, d_sinks)
}
