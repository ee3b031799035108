//! `decode/TYPE-pageN/BATCHxHEADSxKVHEADSxLENGTHxSIZE`, against a copy that reads and writes as many bytes in all. The type is the
//! cache's; with e4m3 the queries are bf16. In `decode-latent` all but the last 64 elements of a key are its value.

use anyhow::{Context, Result, bail, ensure};
use warploom::prelude::*;
use warploom::{DType, Float, e4m3};
use warploom_kernels::{DecodeConfig, KvCache, PagedAttention, PagedCacheArgs, ScoreArgs};

use super::reference::{KeysArgs, error_of, in_f32};
use super::{Variant, random_flat, shuffled_pages};
use crate::bench::case::Case;
use crate::bench::data::{fresh_seed, poison};
use crate::bench::race::{Copies, race, rotation, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, sizes};

/// What a latent key has beyond its value: the part that carries its position.
const ROTARY_SIZE: usize = 64;

struct Decode {
    cache_type: DType,
    page_size: usize,
    sizes: [usize; 5],
    is_latent: bool,
}

pub fn parse(text: &str, is_latent: bool) -> Result<Box<dyn Case>> {
    const FORM: &str = "decoding is written decode/bf16-page16/BATCHxHEADSxKVHEADSxLENGTHxSIZE, with bf16, f16 or e4m3";
    let (variant, size) = text.split_once('/').context(FORM)?;
    let (cache_type, page_size) = variant.split_once("-page").context(FORM)?;
    let cache_type = match cache_type {
        "bf16" | "bfloat16" => DType::BF16,
        "f16" | "fp16" | "float16" | "half" => DType::F16,
        "e4m3" => DType::E4M3,
        _ => bail!(FORM),
    };
    let ([page_size], sizes) = (sizes(page_size)?, sizes::<5>(size)?);
    ensure!(!is_latent || sizes[4] > ROTARY_SIZE, "a latent key has more than {ROTARY_SIZE} elements");
    Ok(Box::new(Decode { cache_type, page_size, sizes, is_latent }))
}

impl Case for Decode {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        match self.cache_type {
            DType::F16 => self.measure_as::<f16, f16>(gpu, configs),
            DType::E4M3 => self.measure_as::<bf16, e4m3>(gpu, configs),
            _ => self.measure_as::<bf16, bf16>(gpu, configs),
        }
    }
}

/// `--tile` gives the warps of a block in its first size, and the keys of a step in a second that is not 1.
fn decode_config(config: Config) -> DecodeConfig {
    let chosen = config.tile.map_or(DecodeConfig::default(), |tile| DecodeConfig::default().with_warps(tile[0]));
    let chosen = config.tile.filter(|tile| tile[1] > 1).map_or(chosen, |tile| chosen.with_keys(tile[1]));
    config.stages.map_or(chosen, |stages| chosen.with_stages(stages))
}

impl Decode {
    fn measure_as<T: Float, C: Float>(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let ([batch, heads, kv_heads, length, size], seed) = (self.sizes, fresh_seed());
        let (columns, tensors) = (length.div_ceil(self.page_size), if self.is_latent { 1 } else { 2 });
        let value_size = if self.is_latent { size - ROTARY_SIZE } else { size };
        let (q_shape, cache_shape) = ([batch, heads, size], [batch * columns, self.page_size, kv_heads, size]);
        let set = |index: usize| {
            (0..tensors)
                .map(|which| random_flat::<C>(gpu, &cache_shape, seed ^ (2 * index + which) as u64))
                .collect::<Result<Vec<_>>>()
        };
        let mut sets = vec![set(0)?];
        let half_bytes = batch * length * kv_heads * size * size_of::<C>() * tensors / 2;
        sets.extend((1..rotation(gpu, 2 * half_bytes)?).map(set).collect::<Result<Vec<_>>>()?);
        let (page_table, lengths) =
            (&shuffled_pages(gpu, batch, columns)?, &gpu.upload(&vec![length as i32; batch], batch)?);
        let (q, mut out) = (random_flat::<T>(gpu, &q_shape, !seed)?, gpu.uninit((batch, heads, value_size))?);
        let caches = |set: usize| {
            anyhow::Ok([
                sets[set][0].reshape(cache_shape)?,
                sets[set][tensors - 1].reshape(cache_shape)?.narrow(3, 0, value_size)?,
            ])
        };

        let (mut reference, [keys, values]) = (gpu.uninit((batch, heads, 1, value_size))?, caches(0)?);
        let (one_query, seen) = (q.reshape([batch, heads, 1, size])?, KeysArgs::new(Variant::default(), length, size));
        in_f32(&one_query, [&keys, &values], Some(page_table), &mut reference, None, seen).launch(gpu)?;

        let (mut ours, ones) = (Vec::new(), gpu.upload(&vec![1.0; kv_heads], kv_heads)?);
        for &config in configs {
            let mut attention =
                PagedAttention::with_config(gpu, [batch, heads, kv_heads, size], 1, decode_config(config))?;
            let runner = timer(gpu, sets.len(), |set| {
                // The set that is checked goes last, since all write one result.
                let [keys, values] = &caches(sets.len() - 1 - set)?;
                let cache = match self.is_latent {
                    true => KvCache::latent(keys, value_size, page_table, lengths),
                    false => PagedCacheArgs { keys, values, page_table, lengths }.into(),
                };
                let cache = if C::DTYPE == DType::E4M3 { cache.with_scales(&ones, &ones) } else { cache };
                Ok(attention.launch_with(gpu, &q.reshape(q_shape)?, cache, (&mut out, None), ScoreArgs::causal())?)
            })?;
            poison(gpu, &mut out)?;
            runner.replay()?;
            ours.push((runner, error_of(gpu, &out, &reference)?, attention));
        }
        let peers = Copies::new(gpu, 2 * half_bytes)?;
        let times = race(&ours.iter().map(|(runner, ..)| runner).chain(&peers.runners).collect::<Vec<_>>())?;
        let measurement = |index: usize| Measurement {
            peer: "device copy",
            ours_us: times[index],
            peer_us: times[configs.len()].min(times[configs.len() + 1]),
            dense_us: None,
            error: ours[index].1,
            config: configs[index].label(),
            remark: format!("{:.2} TB/s", 2e-6 * half_bytes as f64 / times[index]),
        };
        Ok((0..configs.len()).map(measurement).collect())
    }
}
