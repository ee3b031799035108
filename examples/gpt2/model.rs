//! The model on a device, and its forward pass.

use anyhow::{Result, bail, ensure};
use warploom::prelude::*;
use warploom_kernels::{Epilogue, Gemm, ScoreArgs, attention, epilogues, gemm, layer_norm};

use crate::weights::Weights;

/// The same in every size of GPT-2.
pub const HEAD_SIZE: usize = 64;
pub const EPSILON: f32 = 1e-5;

/// The weight and bias of a linear layer or a norm.
struct Affine {
    weight: Buffer<bf16>,
    bias: Buffer<bf16>,
}

struct Layer {
    attention_norm: Affine,
    qkv: Affine,
    attention_out: Affine,
    mlp_norm: Affine,
    mlp_in: Affine,
    mlp_out: Affine,
}

pub struct Model {
    token_embeddings: Buffer<bf16>,
    position_embeddings: Buffer<bf16>,
    layers: Vec<Layer>,
    final_norm: Affine,
}

/// `y[i] = table[rows[i]] + offsets[i % length]`, for sequences of `length` one after another.
#[kernel]
fn look_up(table: In<bf16>, rows: In<u32>, offsets: Option<In<bf16>>, y: Out<bf16>) {
    const TILE: (usize, usize) = (1, 1024);
    let (i, part) = grid((y.dim(0), y.dim(1).div_ceil(TILE.1)));
    let found = threads(128).load(&table.gather(0, &rows).tile(TILE, (i, part)));
    if let Some(offsets) = &offsets {
        found += &found.load_alike(&offsets.tile(TILE, (i % offsets.dim(0), part)));
    }
    found.store(&y.tile(TILE, (i, part)));
}

impl Affine {
    fn normalize(&self, device: &Device, x: &DeviceTensor<bf16>) -> Result<Buffer<bf16>> {
        let mut y = device.uninit(x.shape())?;
        layer_norm(device, x, &self.weight, Some(&self.bias), EPSILON, &mut y)?;
        Ok(y)
    }

    /// `finish(x * weight, bias)`.
    fn project(
        &self,
        device: &Device,
        x: &DeviceTensor<bf16>,
        finish: warploom_kernels::EpilogueFn<1>,
    ) -> Result<Buffer<bf16>> {
        let mut y = device.uninit((x.shape()[0], self.bias.len()))?;
        Gemm::new(x, &self.weight, &mut y)
            .epilogue(Epilogue::default().function(finish, [&self.bias]))
            .launch(device)?;
        Ok(y)
    }

    /// `stream += x * weight + bias`.
    fn project_onto(&self, device: &Device, x: &DeviceTensor<bf16>, stream: &mut DeviceTensor<bf16>) -> Result<()> {
        let epilogue = Epilogue::default().accumulate(1.0).function(epilogues::bias, [&self.bias]);
        Ok(Gemm::new(x, &self.weight, stream).epilogue(epilogue).launch(device)?)
    }
}

impl Layer {
    /// `stream` has a row for each token of `batch` sequences.
    fn forward(&self, device: &Device, stream: &mut DeviceTensor<bf16>, batch: usize) -> Result<()> {
        let (length, heads) = (stream.shape()[0] / batch, stream.shape()[1] / HEAD_SIZE);
        let qkv = self.qkv.project(device, &self.attention_norm.normalize(device, stream)?, epilogues::bias)?;
        let [q, k, v] = qkv.reshape((batch, length, 3, heads, HEAD_SIZE))?.permuted((2, 0, 3, 1, 4))?.unbind(0)?;
        let mut mixed = device.uninit(stream.shape())?;
        let mut by_head = mixed.view_mut().reshape((batch, length, heads, HEAD_SIZE))?.permuted((0, 2, 1, 3))?;
        attention(device, &q, &k, &v, &mut by_head, ScoreArgs::causal())?;
        self.attention_out.project_onto(device, &mixed, stream)?;

        let hidden = self.mlp_in.project(device, &self.mlp_norm.normalize(device, stream)?, epilogues::bias_gelu)?;
        self.mlp_out.project_onto(device, &hidden, stream)
    }
}

impl Model {
    pub fn upload(device: &Device, weights: &Weights) -> Result<Self> {
        let tensor = |name: &str| weights.get(name).and_then(|(shape, values)| Ok(device.upload(values, shape)?));
        let affine = |name: &str| {
            anyhow::Ok(Affine { weight: tensor(&format!("{name}.weight"))?, bias: tensor(&format!("{name}.bias"))? })
        };
        let layer = |number| {
            let part = |name| affine(&format!("h.{number}.{name}"));
            Ok(Layer {
                attention_norm: part("ln_1")?,
                qkv: part("attn.c_attn")?,
                attention_out: part("attn.c_proj")?,
                mlp_norm: part("ln_2")?,
                mlp_in: part("mlp.c_fc")?,
                mlp_out: part("mlp.c_proj")?,
            })
        };
        Ok(Model {
            token_embeddings: tensor("wte.weight")?,
            position_embeddings: tensor("wpe.weight")?,
            layers: (0..weights.layers()).map(layer).collect::<Result<_>>()?,
            final_norm: affine("ln_f")?,
        })
    }

    /// For each prompt, the logit of every token that could follow it.
    pub fn next_token_logits(&self, device: &Device, prompts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let (&[vocabulary, width], &[positions, _]) = (self.token_embeddings.shape(), self.position_embeddings.shape())
        else {
            bail!("the embeddings are no matrices");
        };
        for prompt in prompts {
            ensure!((1..=positions).contains(&prompt.len()), "a prompt has from 1 to {positions} tokens");
            ensure!(prompt.iter().all(|&token| (token as usize) < vocabulary), "token numbers are below {vocabulary}");
        }
        // Padding follows each prompt, where causal attention hides it.
        let (batch, length) = (prompts.len(), prompts.iter().map(Vec::len).max().unwrap_or(0));
        let tokens = prompts.iter().flat_map(|prompt| prompt.iter().copied().chain(std::iter::repeat(0)).take(length));
        let tokens = device.upload(&tokens.collect::<Vec<_>>(), batch * length)?;
        let (offsets, mut stream) =
            (self.position_embeddings.narrow(0, 0, length)?, device.uninit((batch * length, width))?);
        look_up(&self.token_embeddings, &tokens, Some(&offsets), &mut stream).launch(device)?;
        for layer in &self.layers {
            layer.forward(device, &mut stream, batch)?;
        }

        let ends: Vec<_> =
            prompts.iter().enumerate().map(|(i, prompt)| (i * length + prompt.len() - 1) as u32).collect();
        let (mut last, mut logits) = (device.uninit((batch, width))?, device.uninit((batch, vocabulary))?);
        look_up(&stream, &device.upload(&ends, batch)?, None, &mut last).launch(device)?;
        gemm(device, &*self.final_norm.normalize(device, &last)?, &self.token_embeddings.transposed(), &mut logits)?;
        Ok(device.download(&logits)?.chunks(vocabulary).map(<[f32]>::to_vec).collect())
    }
}
