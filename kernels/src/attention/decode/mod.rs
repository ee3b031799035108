//! Decode attention over a paged KV cache: one or a few new tokens of each sequence, at the speed of memory.
//!
//! The first kernel cuts the keys of all sequences into equal shares and attends over each. The second merges the
//! parts of each sequence. Neither's launch depends on the lengths or the table, so a CUDA graph serves any.

mod config;
mod merge;
mod pages;

pub use config::DecodeConfig;
use config::max_blocks_per_sm;
use merge::merge_parts;
use pages::{STATISTICS, attend_pages};
use warploom::prelude::*;
use warploom::{Error, Result, Specialized};

use super::run::Run;
use super::{KvCache, PagedCacheArgs, ScoreArgs};

/// Decode attention, with the memory that its two kernels share. One serves every layer, on one stream at a time.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::{PagedAttention, PagedCacheArgs, ScoreArgs};
///
/// let device = Device::emulator(Arch::Sm90);
/// let (batch, heads, kv_heads, size) = (2, 4, 1, 64);
/// let pages = device.upload(&[bf16::ONE; 3 * 16 * 64], (3, 16, kv_heads, size))?;
/// let (page_table, lengths) = (device.upload(&[2, 0, 1, -1], (batch, 2))?, device.upload(&[20, 5], batch)?);
/// let (q, mut out) = (device.zeros((batch, heads, size))?, device.zeros((batch, heads, size))?);
///
/// let mut decode = PagedAttention::new(&device, [batch, heads, kv_heads, size])?;
/// let cache = PagedCacheArgs { keys: &pages, values: &pages, page_table: &page_table, lengths: &lengths };
/// decode.launch(&device, &q, cache, &mut out, ScoreArgs::causal())?;
/// assert_eq!(device.download(&out)?, [bf16::ONE; 2 * 4 * 64]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[derive(Debug)]
pub struct PagedAttention {
    config: DecodeConfig,
    /// The most that there is room for.
    shares: usize,
    /// Of the largest batch, so that a smaller one needs no other kernel.
    heads_per_sm: usize,
    /// `(parts, tokens, heads, head size)`. A share that reaches into a sequence is part number `share + sequence`.
    means: Buffer<f32>,
    /// `(parts, tokens, heads, STATISTICS)`.
    statistics: Buffer<f64>,
    /// `(batch, 2)`: each sequence's first part, and how many it has.
    spans: Buffer<u32>,
}

impl PagedAttention {
    /// For one token of each sequence, with the sizes `[batch, heads, KV heads, head size]`. It also serves a smaller batch.
    /// If the keys and the values differ in size, give the greater.
    pub fn new(device: &Device, sizes: [usize; 4]) -> Result<Self> {
        Self::for_tokens(device, sizes, 1)
    }

    /// [`PagedAttention::new`] for up to `tokens` new tokens of each sequence, as speculative decoding has.
    pub fn for_tokens(device: &Device, sizes: [usize; 4], tokens: usize) -> Result<Self> {
        Self::with_config(device, sizes, tokens, DecodeConfig::default())
    }

    /// [`PagedAttention::for_tokens`] with a config of the caller's choice.
    pub fn with_config(device: &Device, sizes: [usize; 4], tokens: usize, config: DecodeConfig) -> Result<Self> {
        let ([batch, heads, kv_heads, head_size], sm_count) = (sizes, device.sm_count());
        if heads == 0 || !heads.is_multiple_of(kv_heads) {
            return Err(Error::argument(format!("{heads} heads are no positive multiple of {kv_heads} KV heads")));
        }
        let shares = (sm_count * max_blocks_per_sm(device.arch()) / kv_heads).max(1);
        let parts = shares.saturating_add(batch);
        let (means, statistics) =
            (device.uninit((parts, tokens, heads, head_size))?, device.uninit((parts, tokens, heads, STATISTICS))?);
        Ok(PagedAttention {
            config,
            shares,
            heads_per_sm: batch.saturating_mul(kv_heads) / sm_count,
            means,
            statistics,
            spans: device.uninit((batch, 2))?,
        })
    }

    /// Queues `out = softmax(score(q * keysᵀ)) * values`. `q` is `(batch, heads, head size)` or `(batch, tokens, heads, head
    /// size)`, and `out` is the same with the values' head size.
    ///
    /// Each sequence's last query is level with its last key, and a sequence of no keys gives zeros. Nothing past a length
    /// is read, in the table or in the cache. A length or a page out of range fails the launch.
    pub fn launch<T: Element, const N: usize>(
        &mut self,
        device: &Device,
        q: &DeviceTensor<T>,
        cache: PagedCacheArgs<'_, T>,
        out: &mut DeviceTensor<T>,
        score: ScoreArgs<'_, N>,
    ) -> Result<()> {
        self.launch_with(device, q, cache, (out, None), score)
    }

    /// [`PagedAttention::launch`] for a cache of any kind and type. It also writes each query's log-sum-exp, if given a
    /// tensor with the shape of `q` less the head size.
    pub fn launch_with<'a, T: Element, C: Element, const N: usize>(
        &mut self,
        device: &Device,
        q: &DeviceTensor<T>,
        cache: impl Into<KvCache<'a, C>>,
        results: (&mut DeviceTensor<T>, Option<&mut DeviceTensor<f32>>),
        score: ScoreArgs<'_, N>,
    ) -> Result<()> {
        self.run(&mut Run::Launch(device), q, cache.into(), results, score)
    }

    /// The two kernels that [`PagedAttention::launch_with`] would run, for their source or their reports.
    pub fn specialize<'a, T: Element, C: Element, const N: usize>(
        &mut self,
        arch: Arch,
        q: &DeviceTensor<T>,
        cache: impl Into<KvCache<'a, C>>,
        results: (&mut DeviceTensor<T>, Option<&mut DeviceTensor<f32>>),
        score: ScoreArgs<'_, N>,
    ) -> Result<Vec<Specialized>> {
        Run::specialized(arch, |run| self.run(run, q, cache.into(), results, score))
    }

    fn run<T: Element, C: Element, const N: usize>(
        &mut self,
        run: &mut Run,
        q: &DeviceTensor<T>,
        cache: KvCache<'_, C>,
        (out, lse): (&mut DeviceTensor<T>, Option<&mut DeviceTensor<f32>>),
        score: ScoreArgs<'_, N>,
    ) -> Result<()> {
        let [batch, tokens, heads, size] = match *q.shape() {
            [batch, heads, size] => [batch, 1, heads, size],
            [batch, tokens, heads, size] => [batch, tokens, heads, size],
            _ => {
                return Err(Error::argument(
                    "`q` must be (batch, heads, head size) or (batch, tokens, heads, head size)",
                ));
            }
        };
        let (([keys, values], pages), rows) = (cache.parts()?, &q.shape()[..q.rank() - 1]);
        let (kv_heads, value_size) = (keys.shape()[1].max(1), values.shape()[3]);
        if out.shape().split_last() != Some((&value_size, rows)) || lse.as_ref().is_some_and(|lse| lse.shape() != rows)
        {
            let (q, out, lse) =
                (q.shape(), out.shape(), lse.as_ref().map(|lse| format!(", `lse` is {:?}", lse.shape())));
            let cause = format!(
                "`q` is {q:?}, the values have {value_size} elements{}, and `out` is {out:?}",
                lse.unwrap_or_default()
            );
            return Err(Error::argument(cause));
        }
        let room = self.means.shape();
        if batch > self.spans.shape()[0] || tokens > room[1] || heads != room[2] || size.max(value_size) > room[3] {
            return Err(Error::argument(
                "this `PagedAttention` was made for a smaller batch, fewer tokens or other heads",
            ));
        }
        if !heads.is_multiple_of(kv_heads) {
            return Err(Error::argument(format!("{heads} heads are no multiple of {kv_heads} KV heads")));
        }
        let group = heads / kv_heads;
        let plan = self.config.plan(
            run.arch(),
            [size, value_size],
            cache.latent_size.is_some(),
            size_of::<C>(),
            [group, tokens, self.heads_per_sm],
        );
        // Few sequences have many parts each, and a warp that takes few columns loads those at once.
        let merged = match self.shares / self.spans.shape()[0].max(1) {
            ..4 => [plan.widths[1].min(128).next_power_of_two(), 8, 4],
            4..=64 => [32, 1, 16],
            _ => [16, 1, 64],
        };

        let mut means = self.means.view_mut().narrow(1, 0, tokens)?.narrow(3, 0, value_size)?;
        let mut statistics = self.statistics.view_mut().narrow(1, 0, tokens)?;
        let mut out = out.view_mut().reshape((batch, tokens, heads, value_size))?;
        let mut lse = lse.map(|lse| lse.view_mut().reshape((batch, tokens, heads))).transpose()?;
        let by_group = |count: usize, size: usize| [count, tokens, kv_heads, group, size];
        let part_count = means.shape()[0];
        run.kernel(attend_pages(
            &*q.reshape(by_group(batch, size))?,
            [&keys, &values],
            pages,
            &mut *out.view_mut().reshape(by_group(batch, value_size))?,
            lse.as_mut().map(|lse| lse.view_mut().reshape(by_group(batch, 1))).transpose()?.as_deref_mut(),
            &mut self.spans,
            (
                &mut *means.view_mut().reshape(by_group(part_count, value_size))?,
                &mut *statistics.view_mut().reshape(by_group(part_count, STATISTICS))?,
            ),
            self.shares,
            score,
            plan,
        ))?;
        run.kernel(merge_parts(&self.spans, (&means, &statistics), &mut out, lse.as_deref_mut(), score.sinks, merged))
    }
}
