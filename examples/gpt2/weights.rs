//! A model's tensors on the host, by name.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use safetensors::{Dtype, SafeTensors};
use warploom::prelude::*;

#[derive(Default)]
pub struct Weights(HashMap<String, (Vec<usize>, Vec<bf16>)>);

impl Weights {
    /// Every float tensor of a `.safetensors` file, rounded to bf16.
    pub fn read(path: &str) -> Result<Self> {
        let (bytes, mut weights) = (std::fs::read(path)?, Weights::default());
        for (name, tensor) in SafeTensors::deserialize(&bytes)?.iter() {
            let (words, halves) = (tensor.data().as_chunks().0.iter(), tensor.data().as_chunks().0.iter());
            let values = match tensor.dtype() {
                Dtype::F32 => words.map(|&word| bf16::from_f32(f32::from_le_bytes(word))).collect(),
                Dtype::F16 => halves.map(|&half| bf16::from_f32(f16::from_le_bytes(half).to_f32())).collect(),
                Dtype::BF16 => halves.map(|&half| bf16::from_le_bytes(half)).collect(),
                _ => continue,
            };
            // A model that was saved with its head has this prefix.
            weights.insert(name.trim_start_matches("transformer."), tensor.shape(), values);
        }
        if weights.layers() == 0 {
            bail!("it has no tensor h.0.ln_1.weight");
        }
        Ok(weights)
    }

    pub fn insert(&mut self, name: &str, shape: &[usize], values: Vec<bf16>) {
        self.0.insert(name.to_owned(), (shape.to_vec(), values));
    }

    /// A tensor's shape and its values, row by row.
    pub fn get(&self, name: &str) -> Result<(&[usize], &[bf16])> {
        let (shape, values) = self.0.get(name).with_context(|| format!("there is no tensor {name}"))?;
        Ok((shape, values))
    }

    pub fn layers(&self) -> usize {
        (0..).take_while(|layer| self.0.contains_key(&format!("h.{layer}.ln_1.weight"))).count()
    }
}
