//! A model's weights on a device.

use anyhow::Result;
use warploom::prelude::*;
use warploom_kernels::{Epilogue, Gemm, QuantizedGemm, QuantizedWeights, WeightFormat};

use crate::config::Config;

const GROUP_SIZE: usize = 128;

/// Fills a tensor with the weights of a name.
pub type Source<'a> = dyn FnMut(&str, &mut DeviceTensor<bf16>) -> Result<()> + 'a;

pub struct Model {
    pub config: Config,
    pub embeddings: Buffer<bf16>,
    pub layers: Vec<Layer>,
    pub norm: Buffer<bf16>,
    head: Option<Buffer<bf16>>,
}

pub struct Layer {
    pub attention_norm: Buffer<bf16>,
    pub qkv: Linear,
    pub out: Linear,
    pub mlp_norm: Buffer<bf16>,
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
    pub fn apply(
        &self,
        device: &Device,
        x: &DeviceTensor<bf16>,
        y: &mut DeviceTensor<bf16>,
        epilogue: Epilogue<bf16>,
    ) -> warploom::Result<()> {
        match self {
            Linear::Dense(weights) => Gemm::new(x, &weights.transposed(), y).epilogue(epilogue).launch(device),
            Linear::Int4(weights) => QuantizedGemm::new(x, weights, y).epilogue(epilogue).launch(device),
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
        let linear = |weights: Buffer<bf16>| -> Result<Linear> {
            let int4 = || QuantizedWeights::quantize(device, &weights.transposed(), WeightFormat::Int4, GROUP_SIZE);
            Ok(if is_int4 { Linear::Int4(Box::new(int4()?)) } else { Linear::Dense(weights) })
        };
        let mut layer = |number: usize| {
            let name = |part: &str| format!("model.layers.{number}.{part}");
            let (mut qkv, mut first) = (device.uninit(((heads + 2 * kv_heads) * head_size, width))?, 0);
            for (part, rows) in [("q", heads * head_size), ("k", kv_heads * head_size), ("v", kv_heads * head_size)] {
                read(&name(&format!("self_attn.{part}_proj.weight")), &mut qkv.view_mut().narrow(0, first, rows)?)?;
                first += rows;
            }
            let mut gate_up = device.uninit((2 * hidden, width))?;
            for (part, mut rows) in
                ["gate", "up"].into_iter().zip(gate_up.view_mut().reshape((hidden, 2, width))?.unbind::<2>(1)?)
            {
                read(&name(&format!("mlp.{part}_proj.weight")), &mut rows)?;
            }
            Ok(Layer {
                attention_norm: tensor(read, &name("input_layernorm"), &[width])?,
                qkv: linear(qkv)?,
                out: linear(tensor(read, &name("self_attn.o_proj"), &[width, heads * head_size])?)?,
                mlp_norm: tensor(read, &name("post_attention_layernorm"), &[width])?,
                gate_up: linear(gate_up)?,
                down: linear(tensor(read, &name("mlp.down_proj"), &[width, hidden])?)?,
            })
        };
        let layers = (0..config.layers).map(&mut layer).collect::<Result<_>>()?;
        let head = (!config.ties_embeddings).then(|| tensor(read, "lm_head", &[vocabulary, width])).transpose()?;
        let embeddings = tensor(read, "model.embed_tokens", &[vocabulary, width])?;
        Ok(Model { config, embeddings, layers, norm: tensor(read, "model.norm", &[width])?, head })
    }

    /// Tokens by the width.
    pub fn head(&self) -> &DeviceTensor<bf16> {
        self.head.as_ref().unwrap_or(&self.embeddings)
    }
}
