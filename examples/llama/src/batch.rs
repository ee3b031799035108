//! Some sequences that are generated together: their cache, and the passes that give each its next token.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{
    Attention, Epilogue, PagedAttention, PagedCacheArgs, Projection, RopeCacheArgs, RopeConfig, Sampler, Sampling,
    ScoreArgs, elementwise, embedding, epilogues,
};

use crate::config::Config;
use crate::model::{Layer, Model};

const PAGE_SIZE: usize = 64;

pub struct Batch<'m> {
    model: &'m Model,
    /// Each with its keys and its values.
    layers: Vec<(&'m Layer, [Buffer<bf16>; 2])>,
    angles: Buffer<f32>,
    page_table: Buffer<i32>,
    /// How many tokens of each sequence are in the cache.
    lengths: Buffer<i32>,
    decode: PagedAttention,
    sampler: Sampler,
    /// Each sequence's latest token, which is not yet in the cache, and the logits that it was drawn from.
    pub tokens: Buffer<u32>,
    pub logits: Buffer<f32>,
}

impl<'m> Batch<'m> {
    /// A sequence for each of `samplings`, with room for `length` tokens. Fewer than all `layers` need the same kernels.
    pub fn new(
        device: &Device,
        model: &'m Model,
        layers: &'m [Layer],
        samplings: &[Sampling],
        length: usize,
    ) -> Result<Self> {
        let Config { vocabulary, heads, kv_heads, head_size, ref frequencies, .. } = model.config;
        let (count, pages) = (samplings.len(), length.div_ceil(PAGE_SIZE));
        let cache = || device.zeros((count * pages, PAGE_SIZE, kv_heads, head_size));
        let angles_at = |position: usize| {
            [f64::cos, f64::sin]
                .into_iter()
                .flat_map(move |f| frequencies.iter().map(move |it| f(it * position as f64) as f32))
        };
        Ok(Batch {
            model,
            layers: layers.iter().map(|layer| Ok((layer, [cache()?, cache()?]))).collect::<Result<_>>()?,
            angles: device.upload(&Vec::from_iter((0..length).flat_map(angles_at)), (length, 2, head_size / 2))?,
            page_table: device.upload(&Vec::from_iter(0..(count * pages) as i32), (count, pages))?,
            lengths: device.zeros(count)?,
            decode: PagedAttention::new(device, [count, heads, kv_heads, head_size])?,
            sampler: Sampler::new(device, samplings)?,
            tokens: device.zeros(count)?,
            logits: device.uninit((count, vocabulary))?,
        })
    }

    /// Starts each sequence with its prompt, which is not empty. They go through the model end to end, as one ragged batch.
    pub fn prefill(&mut self, device: &Device, prompts: &[Vec<u32>]) -> Result<()> {
        let upload = |numbers: Vec<i32>| device.upload(&numbers, numbers.len());
        let (tokens, lengths) = (prompts.concat(), Vec::from_iter(prompts.iter().map(|prompt| prompt.len() as i32)));
        let offsets = Vec::from_iter((0..=lengths.len()).map(|count| lengths[..count].iter().sum::<i32>()));
        let positions = upload(lengths.iter().flat_map(|&length| 0..length).collect())?;
        let sequences =
            upload(lengths.iter().zip(0..).flat_map(|(&length, it)| (0..length).map(move |_| it)).collect())?;
        let last_rows = upload(offsets[1..].iter().map(|end| end - 1).collect())?;
        device.write(&mut self.lengths, &lengths)?;
        let mut pages = device.uninit((tokens.len(), self.page_table.shape()[1]))?;
        embedding(device, &self.page_table, &sequences, &mut pages)?;

        let embedded = self.embed(device, &device.upload(&tokens, tokens.len())?)?;
        let all = self.transform(device, embedded, &positions, Some((&pages, &*upload(offsets)?)))?;
        let mut last = device.uninit((prompts.len(), self.model.config.width))?;
        embedding(device, &all, &last_rows, &mut last)?;
        self.choose(device, &last)
    }

    /// Takes each sequence one token further. Nothing passes through the host, so one graph serves every step.
    pub fn step(&mut self, device: &Device) -> Result<()> {
        let mut positions = device.uninit(self.lengths.len())?;
        elementwise(device, [&self.lengths], &mut positions, |[length]| length)?;
        elementwise(device, [&positions], &mut self.lengths, |[position]| position + 1)?;
        let last = self.transform(device, self.embed(device, &self.tokens)?, &positions, None)?;
        self.choose(device, &last)
    }

    /// The start of the residual stream, which in f32 halves the error of the logits.
    fn embed(&self, device: &Device, tokens: &DeviceTensor<u32>) -> Result<Buffer<f32>> {
        let shape = (tokens.len(), self.model.config.width);
        let (mut rows, mut stream) = (device.uninit(shape)?, device.uninit(shape)?);
        embedding(device, &self.model.embeddings, tokens, &mut rows)?;
        elementwise(device, [&rows], &mut stream, |[x]| x.cast()).map(|()| stream)
    }

    fn choose(&mut self, device: &Device, last: &DeviceTensor<f32>) -> Result<()> {
        let head = Projection::new(last, self.model.head().transposed(), &mut self.logits);
        head.rms_norm(&self.model.norm, self.model.config.epsilon).launch(device)?;
        self.sampler.sample(device, &self.logits, &mut self.tokens)
    }

    /// The layers, on a row of `stream` for each token. `prompts` has each token's pages, and each prompt's offset.
    fn transform(
        &mut self,
        device: &Device,
        mut stream: Buffer<f32>,
        positions: &DeviceTensor<i32>,
        prompts: Option<(&DeviceTensor<i32>, &DeviceTensor<i32>)>,
    ) -> Result<Buffer<f32>> {
        let Config { hidden, heads, kv_heads, head_size, epsilon, .. } = self.model.config;
        let (tokens, all_heads, config) =
            (positions.len(), heads + 2 * kv_heads, RopeConfig::new(head_size).interleaved());
        let matrix = |columns: usize| device.uninit::<bf16>((tokens, columns));
        let (mut qkv, mut mixed, mut gated) =
            (matrix(all_heads * head_size)?, matrix(heads * head_size)?, matrix(hidden)?);
        let (angles, page_table) = (&*self.angles, prompts.map_or(&*self.page_table, |(pages, _)| pages));
        let residual = Epilogue::default().accumulate(1.0);

        for (layer, [keys, values]) in &mut self.layers {
            Projection::new(&stream, layer.qkv.weights(), &mut qkv)
                .rms_norm(&layer.attention_norm, epsilon)
                .rope_append(RopeCacheArgs { angles, positions, page_table, keys, values, config })
                .launch(device)?;
            let all = qkv.reshape((tokens, all_heads, head_size))?;
            let (q, mut by_head) = (all.narrow(1, 0, heads)?, mixed.view_mut().reshape((tokens, heads, head_size))?);
            if let Some((_, offsets)) = prompts {
                let (k, v) = (all.narrow(1, heads, kv_heads)?, all.narrow(1, heads + kv_heads, kv_heads)?);
                Attention::ragged(&q, &k, &v, [offsets; 2], ScoreArgs::causal()).forward(device, &mut by_head, None)?;
            } else {
                let cache = PagedCacheArgs { keys, values, page_table, lengths: &self.lengths };
                self.decode.launch(device, &q, cache, &mut by_head, ScoreArgs::full())?;
            }
            Projection::new(&mixed, layer.out.weights(), &mut stream).epilogue(residual).launch(device)?;

            Projection::new(&stream, layer.gate_up.weights(), &mut gated)
                .rms_norm(&layer.mlp_norm, epsilon)
                .epilogue(Epilogue::default().gated(epilogues::swiglu))
                .launch(device)?;
            Projection::new(&gated, layer.down.weights(), &mut stream).epilogue(residual).launch(device)?;
        }
        Ok(stream)
    }
}
