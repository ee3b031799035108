//! `decode/TYPE-pageN/BATCHxHEADSxKVHEADSxLENGTHxSIZE`, against a copy that reads and writes as many bytes in all.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use cudarc::driver::result::memcpy_dtod_async;
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::{DecodeConfig, PagedAttention, PagedCacheArgs, ScoreArgs};

use super::{KeysArgs, WIDTH, error_of, in_f32, random_flat};
use crate::bench::data::{fresh_seed, poison};
use crate::bench::race::{Runner, race, rotation, stream};
use crate::bench::{Case, Measurement};
use crate::choices::{Config, Precision, sizes, with_precision};

const PIECE_BYTES: usize = 128 << 20;

struct Decode {
    precision: Precision,
    page_size: usize,
    sizes: [usize; 5],
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    const FORM: &str = "decoding is written decode/bf16-page16/BATCHxHEADSxKVHEADSxLENGTHxSIZE, with bf16 or f16";
    let (variant, size) = text.split_once('/').context(FORM)?;
    let (precision, page_size) = variant.split_once("-page").context(FORM)?;
    let precision = Precision::from_str(precision, true).ok().context(FORM)?;
    let ([page_size], sizes) = (sizes(page_size)?, sizes::<5>(size)?);
    ensure!(sizes[4] <= WIDTH, "the head size must be at most {WIDTH}");
    Ok(Box::new(Decode { precision, page_size, sizes }))
}

impl Case for Decode {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        with_precision!(self.precision, T => self.measure_as::<T>(gpu, configs))
    }
}

impl Decode {
    /// `--tile` gives the warps of a block, in its first size.
    fn config(&self, gpu: &Device, config: Config) -> DecodeConfig {
        let usual = DecodeConfig::new(self.sizes[4], gpu.arch());
        let chosen = config.tile.map_or(usual, |tile| usual.with_warps(tile[0]));
        config.stages.map_or(chosen, |stages| chosen.with_stages(stages))
    }

    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        let ([batch, heads, kv_heads, length, size], seed) = (self.sizes, fresh_seed());
        let columns = length.div_ceil(self.page_size);
        let (q_shape, cache_shape) = ([batch, heads, size], [batch * columns, self.page_size, kv_heads, size]);
        let set = |index: usize| -> Result<[Buffer<T>; 2]> {
            let cache = |which: usize| random_flat(gpu, &cache_shape, seed ^ (2 * index + which) as u64);
            Ok([cache(0)?, cache(1)?])
        };
        let mut sets = vec![set(0)?];
        let half_bytes = batch * length * kv_heads * size * size_of::<T>();
        sets.extend((1..rotation(gpu, 2 * half_bytes)?).map(set).collect::<Result<Vec<_>>>()?);
        // A server's pages lie in no order.
        let (mut pages, order) = ((0..i32::try_from(batch * columns)?).collect::<Vec<_>>(), RandomState::new());
        pages.sort_by_cached_key(|page| order.hash_one(page));
        let page_table = &gpu.upload(&pages, (batch, columns))?;
        let lengths = &gpu.upload(&vec![length as i32; batch], batch)?;
        let (q, mut out) = (random_flat::<T>(gpu, &q_shape, !seed)?, gpu.uninit(q_shape)?);
        let caches = |set: usize| anyhow::Ok([sets[set][0].reshape(cache_shape)?, sets[set][1].reshape(cache_shape)?]);

        let (one_query, [keys, values]) = ([batch, heads, 1, size], caches(0)?);
        let (mut reference, seen) = (gpu.uninit(one_query)?, KeysArgs { count: length, is_causal: false });
        in_f32(&q.reshape(one_query)?, &keys, &values, Some(page_table), &mut reference, seen).launch(gpu)?;

        let mut ours = Vec::new();
        for &config in configs {
            let mut attention =
                PagedAttention::with_config(gpu, [batch, heads, kv_heads, size], self.config(gpu, config))?;
            let runner = Runner::capture(gpu, sets.len(), |set| {
                // The set that is checked goes last, since all write one result.
                let [keys, values] = &caches(sets.len() - 1 - set)?;
                let cache = PagedCacheArgs { keys, values, page_table, lengths };
                Ok(attention.launch(gpu, &q.reshape(q_shape)?, cache, &mut out, ScoreArgs::causal())?)
            })?;
            poison(gpu, &mut out)?;
            runner.replay()?;
            ours.push((runner, error_of(gpu, &out, &reference)?, attention));
        }
        let copies = sets.iter().map(|_| gpu.uninit::<u8>(half_bytes)).collect::<warploom::Result<Vec<_>>>()?;
        // The driver copies a long range another way than a short one, and either may be the faster.
        let copy_in = |piece_bytes: usize| {
            Runner::capture(gpu, sets.len(), |set| {
                let [from, to] = [sets[set][0].address(), copies[set].address()].map(|address| address.unwrap_or(0));
                (0..half_bytes).step_by(piece_bytes).try_for_each(|start| {
                    let (bytes, start) = (piece_bytes.min(half_bytes - start), start as u64);
                    // SAFETY: both buffers hold `half_bytes`, and outlive the runner.
                    Ok(unsafe { memcpy_dtod_async(to + start, from + start, bytes, stream(gpu)?.cu_stream()) }?)
                })
            })
        };
        let peers = [copy_in(half_bytes)?, copy_in(PIECE_BYTES)?];
        let times = race(&ours.iter().map(|(runner, ..)| runner).chain(&peers).collect::<Vec<_>>())?;
        let measurement = |index: usize| Measurement {
            peer: "device copy",
            ours_us: times[index],
            peer_us: times[configs.len()].min(times[configs.len() + 1]),
            error: ours[index].1,
            config: configs[index].label(),
            remark: format!("{:.2} TB/s", 2e-6 * half_bytes as f64 / times[index]),
        };
        Ok((0..configs.len()).map(measurement).collect())
    }
}
