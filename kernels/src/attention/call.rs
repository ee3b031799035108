//! A description of attention over whole sequences, from which either pass is launched.

use warploom::prelude::*;
use warploom::{Error, Result, Specialized, View, ViewMut};

use super::batch::BatchArgs;
use super::cache::KvCache;
use super::config::{AttentionConfig, MAX_HOPPER_SIZE};
use super::hopper::{hopper_attention, hopper_attention_with_lse};
use super::run::Run;
use super::score::ScoreArgs;
use super::tiled::tiled_attention;

/// `out = softmax(score(q * kᵀ)) * v` for each head, in f16 or bf16 accumulated in f32: [`Attention::new`] and then
/// [`Attention::forward`].
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::{ScoreArgs, attention};
///
/// let device = Device::emulator(Arch::Sm90);
/// let (batch, length, heads, size) = (1, 5, 2, 64);
/// let fused = device.upload(&[bf16::ONE; 5 * 3 * 2 * 64], (batch, length, 3, heads, size))?;
/// let [q, k, v] = fused.permuted((2, 0, 3, 1, 4))?.unbind(0)?;
/// let mut out = device.zeros((batch, heads, length, size))?;
/// attention(&device, &q, &k, &v, &mut out, ScoreArgs::causal())?;
/// assert_eq!(device.download(&out)?, [bf16::ONE; 2 * 5 * 64]);
/// # Ok::<(), warploom::Error>(())
/// ```
pub fn attention<T: Element, const N: usize>(
    device: &Device,
    q: &DeviceTensor<T>,
    k: &DeviceTensor<T>,
    v: &DeviceTensor<T>,
    out: &mut DeviceTensor<T>,
    score: ScoreArgs<'_, N>,
) -> Result<()> {
    Attention::new(q, k, v, score).forward(device, out, None)
}

/// The inputs of attention, in f16 or bf16 with any strides, and heads of up to 256.
///
/// The keys and values may have fewer heads than the queries, each of which serves a run of query heads, and the values a head
/// size of their own. A query that sees no key gives zeros, and no key or value that it does not see can spoil it. An input
/// whose last mode is not contiguous and aligned to 16 bytes is first copied to one whose is, unless it is a paged cache.
#[derive(Clone, Copy)]
#[must_use = "nothing runs before `forward` or `backward`"]
pub struct Attention<'a, T: Element, C: Element, const N: usize> {
    pub(super) q: &'a DeviceTensor<T>,
    pub(super) keys: Keys<'a, C>,
    pub(super) offsets: [Option<&'a DeviceTensor<i32>>; 2],
    pub(super) score: ScoreArgs<'a, N>,
    pub(super) tile: Option<[usize; 2]>,
    pub(super) stages: Option<usize>,
    pub(super) is_deterministic: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Keys<'a, C: Element> {
    Whole([&'a DeviceTensor<C>; 2]),
    Paged(KvCache<'a, C>),
}

/// The shape of four modes that has a row of `size` for each coordinate of `rows`, which has two or three.
pub(super) fn as_rows(rows: &[usize], size: usize) -> [usize; 4] {
    let mut shape = [1, 1, 1, size];
    shape[3 - rows.len()..3].copy_from_slice(rows);
    shape
}

impl<'a, T: Element, const N: usize> Attention<'a, T, T, N> {
    /// For a dense batch, in which all three are `(batch, heads, length, head size)`.
    pub fn new(
        q: &'a DeviceTensor<T>,
        k: &'a DeviceTensor<T>,
        v: &'a DeviceTensor<T>,
        score: ScoreArgs<'a, N>,
    ) -> Self {
        Attention::of(q, Keys::Whole([k, v]), [None; 2], score)
    }

    /// For sequences of different lengths, laid end to end in tensors of `(tokens, heads, head size)`.
    ///
    /// `offsets` has a vector for the queries and one for the keys, with each sequence's first token and then the end of
    /// the last. Only the device reads them, and tokens outside them are left alone.
    pub fn ragged(
        q: &'a DeviceTensor<T>,
        k: &'a DeviceTensor<T>,
        v: &'a DeviceTensor<T>,
        offsets: [&'a DeviceTensor<i32>; 2],
        score: ScoreArgs<'a, N>,
    ) -> Self {
        Attention::of(q, Keys::Whole([k, v]), offsets.map(Some), score)
    }
}

impl<'a, T: Element, C: Element, const N: usize> Attention<'a, T, C, N> {
    /// For [ragged](Attention::ragged) queries whose keys and values are in a paged cache. Each sequence's queries are its last
    /// positions, so a prompt may come in chunks.
    pub fn paged(
        q: &'a DeviceTensor<T>,
        offsets: &'a DeviceTensor<i32>,
        cache: impl Into<KvCache<'a, C>>,
        score: ScoreArgs<'a, N>,
    ) -> Self {
        Attention::of(q, Keys::Paged(cache.into()), [Some(offsets), None], score)
    }

    fn of(
        q: &'a DeviceTensor<T>,
        keys: Keys<'a, C>,
        offsets: [Option<&'a DeviceTensor<i32>>; 2],
        score: ScoreArgs<'a, N>,
    ) -> Self {
        Attention { q, keys, offsets, score, tile: None, stages: None, is_deterministic: false }
    }

    /// Has the pass that is launched take so many queries and keys at a step, in place of its own choice.
    pub fn with_tile(self, queries: usize, keys: usize) -> Self {
        Attention { tile: Some([queries, keys]), ..self }
    }

    /// Has its shared memory hold the operands of so many steps.
    pub fn with_stages(self, stages: usize) -> Self {
        Attention { stages: Some(stages), ..self }
    }

    /// Queues the forward pass. `out` has the shape of `q` with the values' head size. `lse` has it with none, and gets the
    /// natural logarithm of each query's sum of exponentials, which is −∞ if it sees no key.
    pub fn forward(
        &self,
        device: &Device,
        out: &mut DeviceTensor<T>,
        lse: Option<&mut DeviceTensor<f32>>,
    ) -> Result<()> {
        self.run_forward(&mut Run::Launch(device), out, lse)
    }

    /// The kernel that [`Attention::forward`] would launch, for its source or its report. The tensors may be stand-ins.
    pub fn specialize_forward(
        &self,
        arch: Arch,
        out: &mut DeviceTensor<T>,
        lse: Option<&mut DeviceTensor<f32>>,
    ) -> Result<Specialized> {
        Ok(Run::specialized(arch, |run| self.run_forward(run, out, lse))?.remove(0))
    }

    /// The shape and the order of modes that make a tensor `(batch, heads, length, size)`. A log-sum-exp has no size.
    fn arrangement(&self, name: &str, shape: &[usize], has_size: bool) -> Result<([usize; 4], [usize; 4])> {
        let (modes, order) = match self.offsets[0] {
            Some(_) => (&["tokens", "heads", "head size"][..], [0, 2, 1, 3]),
            None => (&["batch", "heads", "length", "head size"][..], [0, 1, 2, 3]),
        };
        let (rows, wanted) = (modes.len() - 1, &modes[..modes.len() - usize::from(!has_size)]);
        if shape.len() != wanted.len() {
            return Err(Error::argument(format!("`{name}` must be ({}), and is {shape:?}", wanted.join(", "))));
        }
        Ok((as_rows(&shape[..rows], shape.get(rows).copied().unwrap_or(1)), order))
    }

    pub(super) fn arranged<'x, U: Element>(&self, name: &str, x: &'x DeviceTensor<U>) -> Result<View<'x, U>> {
        let (shape, order) = self.arrangement(name, x.shape(), name != "lse")?;
        x.reshape(shape)?.permuted(order)
    }

    pub(super) fn arranged_mut<'x, U: Element>(
        &self,
        name: &str,
        x: &'x mut DeviceTensor<U>,
    ) -> Result<ViewMut<'x, U>> {
        let (shape, order) = self.arrangement(name, x.shape(), name != "lse")?;
        x.view_mut().reshape(shape)?.permuted(order)
    }

    fn run_forward(&self, run: &mut Run, out: &mut DeviceTensor<T>, lse: Option<&mut DeviceTensor<f32>>) -> Result<()> {
        let (mut q_copy, [mut k_copy, mut v_copy], score) = (None, [None, None], self.score);
        let q = run.aligned(self.arranged("q", self.q)?, &mut q_copy)?;
        let ([k, v], pages) = match &self.keys {
            Keys::Whole([k, v]) => (
                [run.aligned(self.arranged("k", k)?, &mut k_copy)?, run.aligned(self.arranged("v", v)?, &mut v_copy)?],
                None,
            ),
            Keys::Paged(cache) => cache.parts().map(|(tensors, pages)| (tensors, Some(pages)))?,
        };
        let (mut out, mut lse) =
            (self.arranged_mut("out", out)?, lse.map(|lse| self.arranged_mut("lse", lse)).transpose()?);
        let (sizes, has_mask) = ([q.shape()[3], v.shape()[3]], score.mask.is_some());
        let chosen = |config: AttentionConfig| {
            let config = self.tile.map_or(config, |[queries, keys]| config.with_tile(queries, keys));
            self.stages.map_or(config, |stages| config.with_stages(stages))
        };
        // Its blocks are dealt out in advance, which suits neither lengths nor masks that only the device knows.
        let is_by_hand = run.arch().has(Feature::Wgmma) && self.offsets[0].is_none() && !has_mask;
        if !is_by_hand || sizes.iter().any(|&size| size > MAX_HOPPER_SIZE) {
            let converted = C::DTYPE != T::DTYPE && C::DTYPE.bits() == 16;
            let config = chosen(AttentionConfig::for_tiles(sizes, run.arch(), score.is_causal, has_mask, converted));
            let batch = BatchArgs { offsets: self.offsets, pages };
            return run.kernel(tiled_attention(&q, &k, &v, &mut out, lse.as_deref_mut(), batch, score, config));
        }
        let (k, v, config) =
            (k.recast()?, v.recast()?, chosen(AttentionConfig::for_hopper(sizes, q.shape()[2], score.is_causal)));
        match &mut lse {
            Some(lse) => run.kernel(hopper_attention_with_lse([&q, &k, &v], &mut out, lse, score, config)),
            None => run.kernel(hopper_attention(&q, &k, &v, &mut out, score, config)),
        }
    }
}
