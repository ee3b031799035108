//! A model's weights on a device.

use anyhow::Result;
use warploom::prelude::*;
use warploom_kernels::{ProjectionWeights, QuantizedWeights, WeightFormat, elementwise};

use crate::config::Config;

const GROUP_SIZE: usize = 128;

/// Fills a tensor with the weights of a name.
pub type Source<'a> = dyn FnMut(&str, &mut DeviceTensor<bf16>) -> Result<()> + 'a;

pub struct Model {
    pub config: Config,
    pub embeddings: Buffer<bf16>,
    pub layers: Vec<Layer>,
    pub norm: Buffer<f32>,
    head: Option<Buffer<bf16>>,
}

pub struct Layer {
    pub attention_norm: Buffer<f32>,
    /// The two halves of each head of queries and of keys take turns, so that RoPE's pairs are neighbours.
    pub qkv: Linear,
    pub out: Linear,
    pub mlp_norm: Buffer<f32>,
    /// The outputs of the gate and of `up` take turns, as a gated epilogue needs.
    pub gate_up: Linear,
    pub down: Linear,
}

pub enum Linear {
    /// Outputs by inputs.
    Dense(Buffer<bf16>),
    Int4(Box<QuantizedWeights<bf16>>),
}

impl Linear {
    pub fn weights(&self) -> ProjectionWeights<'_, bf16> {
        match self {
            Linear::Dense(weights) => weights.transposed().into(),
            Linear::Int4(weights) => (&**weights).into(),
        }
    }
}

impl Model {
    /// With `is_int4`, the layers' matrices are rounded to 4 bits. The embeddings and the head stay in bf16.
    pub fn new(device: &Device, config: Config, is_int4: bool, read: &mut Source) -> Result<Self> {
        let Config { vocabulary, width, hidden, heads, kv_heads, head_size, .. } = config;
        let tensor = |read: &mut Source, name: &str, shape: &[usize]| {
            let mut tensor = device.uninit(shape)?;
            read(&format!("{name}.weight"), &mut tensor).map(|()| tensor)
        };
        let norm = |read: &mut Source, name: &str| -> Result<_> {
            let mut wide = device.uninit(width)?;
            Ok(elementwise(device, [&tensor(read, name, &[width])?], &mut wide, |[x]| x.cast()).map(|()| wide)?)
        };
        let linear = |weights: Buffer<bf16>| -> Result<Linear> {
            let int4 = || QuantizedWeights::quantize(device, &weights.transposed(), WeightFormat::Int4, GROUP_SIZE);
            Ok(if is_int4 { Linear::Int4(Box::new(int4()?)) } else { Linear::Dense(weights) })
        };
        let mut layer = |number: usize| {
            let name = |part: &str| format!("model.layers.{number}.{part}");
            let (mut qkv, mut first) = (device.uninit(((heads + 2 * kv_heads) * head_size, width))?, 0);
            for (part, count, halves) in [("q", heads, 2), ("k", kv_heads, 2), ("v", kv_heads, 1)] {
                let (rows, half) = (count * head_size, head_size / halves);
                let stored = tensor(read, &name(&format!("self_attn.{part}_proj")), &[rows, width])?;
                let mut place = qkv.view_mut().narrow(0, first, rows)?.reshape((count, half, halves, width))?;
                let in_turns = stored.reshape((count, halves, half, width))?.permuted((0, 2, 1, 3))?;
                elementwise(device, [&in_turns], &mut place, |[x]| x)?;
                first += rows;
            }
            let mut gate_up = device.uninit((2 * hidden, width))?;
            for (part, mut rows) in
                ["gate", "up"].into_iter().zip(gate_up.view_mut().reshape((hidden, 2, width))?.unbind::<2>(1)?)
            {
                read(&name(&format!("mlp.{part}_proj.weight")), &mut rows)?;
            }
            Ok(Layer {
                attention_norm: norm(read, &name("input_layernorm"))?,
                qkv: linear(qkv)?,
                out: linear(tensor(read, &name("self_attn.o_proj"), &[width, heads * head_size])?)?,
                mlp_norm: norm(read, &name("post_attention_layernorm"))?,
                gate_up: linear(gate_up)?,
                down: linear(tensor(read, &name("mlp.down_proj"), &[width, hidden])?)?,
            })
        };
        let layers = (0..config.layers).map(&mut layer).collect::<Result<_>>()?;
        let head = (!config.ties_embeddings).then(|| tensor(read, "lm_head", &[vocabulary, width])).transpose()?;
        let embeddings = tensor(read, "model.embed_tokens", &[vocabulary, width])?;
        Ok(Model { config, embeddings, layers, norm: norm(read, "model.norm")?, head })
    }

    /// Tokens by the width.
    pub fn head(&self) -> &DeviceTensor<bf16> {
        self.head.as_ref().unwrap_or(&self.embeddings)
    }
}
