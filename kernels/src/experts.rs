//! A mixture of experts, round its grouped products: choosing each token's experts, sorting the tokens by expert, and
//! adding up what comes back.

use warploom::prelude::*;
use warploom::{Error, Result};

use crate::{elementwise, embedding};

const MAX_EXPERTS: usize = 4096;
const MAX_CHOICES: usize = 64;
const MAX_SLOTS: usize = i32::MAX as usize;
const TILE_ELEMENTS: usize = 1024;

/// Which experts each token goes to. Each choice has a *slot*: its row once the rows are sorted by expert, and then by token.
///
/// Only the device reads any of it, so one CUDA graph serves every routing, and every run gives the same bits.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::{Gemm, Routing};
///
/// let device = Device::from_env()?;
/// let (tokens, experts, choices, width) = (2, 3, 2, 8);
/// let logits = device.upload(&[0.0f32, -9.0, 0.0, -9.0, 5.0, 5.0], (tokens, experts))?;
/// let x = device.upload(&[f16::ONE; 2 * 8], (tokens, width))?;
/// let weights = [1.0, 2.0, 4.0].map(|value| [f16::from_f32(value); 8]).concat();
/// let weights = device.upload(&weights, (experts, width, 1))?;
///
/// let routing = Routing::top_k(&device, &logits, choices, true)?;
/// let (mut sorted, mut results) = (device.uninit((tokens * choices, width))?, device.uninit::<f32>((tokens * choices, 1))?);
/// let mut out = device.uninit::<f32>((tokens, 1))?;
/// routing.permute(&device, &x, &mut sorted)?;
/// Gemm::new(&sorted, &weights, &mut results).grouped(routing.counts()).launch(&device)?;
/// routing.combine(&device, &results, &mut out)?;
/// assert_eq!(device.download(&out)?, [20.0, 24.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[derive(Debug)]
pub struct Routing {
    /// `(tokens, choices)`, like the weights and the slots.
    experts: Buffer<u32>,
    weights: Buffer<f32>,
    slots: Buffer<u32>,
    /// The token of each slot.
    tokens: Buffer<u32>,
    counts: Buffer<u32>,
}

impl Routing {
    /// Sends each token to the `choices` experts with the greatest of its `logits`, which are `(tokens, experts)`. Of equal ones, the first
    /// wins. The weights are the softmax of the logits: over the chosen ones if it `renormalizes`, and else over all.
    pub fn top_k<T: Real>(
        device: &Device,
        logits: &DeviceTensor<T>,
        choices: usize,
        renormalizes: bool,
    ) -> Result<Self> {
        let &[tokens, experts] = logits.shape() else {
            return Err(Error::argument(format!("the logits must be (tokens, experts), not {:?}", logits.shape())));
        };
        if choices > experts {
            return Err(Error::argument(format!("a token cannot choose {choices} of {experts} experts")));
        }
        let mut this = Routing::allocate(device, [tokens, experts, choices])?;
        choose_experts(logits, &mut this.experts, &mut this.weights, [experts, choices], renormalizes)
            .launch(device)?;
        this.sorted(device)
    }

    /// For a router of your own, which has `chosen` among so many `experts`, with these `weights`. Both are `(tokens, choices)`.
    /// A choice out of range fails the launch.
    pub fn from_choices<I: Integer, T: Real>(
        device: &Device,
        chosen: &DeviceTensor<I>,
        weights: &DeviceTensor<T>,
        experts: usize,
    ) -> Result<Self> {
        let (&[tokens, choices], true) = (chosen.shape(), chosen.shape() == weights.shape()) else {
            let shapes = (chosen.shape(), weights.shape());
            return Err(Error::argument(format!(
                "the choices and their weights must be (tokens, choices), not {shapes:?}"
            )));
        };
        let mut this = Routing::allocate(device, [tokens, experts, choices])?;
        elementwise(device, [chosen], &mut this.experts, |[it]| it.cast::<u64>().min(MAX_EXPERTS as u64).cast())?;
        elementwise(device, [weights], &mut this.weights, |[weight]| weight.cast())?;
        this.sorted(device)
    }

    fn allocate(device: &Device, [tokens, experts, choices]: [usize; 3]) -> Result<Self> {
        if !(1..=MAX_EXPERTS).contains(&experts)
            || !(1..=MAX_CHOICES).contains(&choices)
            || tokens > MAX_SLOTS / choices
        {
            return Err(Error::argument(format!(
                "a routing has 1 to {MAX_EXPERTS} experts, 1 to {MAX_CHOICES} choices for a token and under 2³¹ in all, not \
                 {experts} experts and {choices} choices for {tokens} tokens"
            )));
        }
        let shape = (tokens, choices);
        Ok(Routing {
            experts: device.uninit(shape)?,
            weights: device.uninit(shape)?,
            slots: device.uninit(shape)?,
            tokens: device.uninit(tokens * choices)?,
            counts: device.uninit(experts)?,
        })
    }

    fn sorted(mut self, device: &Device) -> Result<Self> {
        let (len, choices) = (self.tokens.len(), self.slots.shape()[1]);
        let (experts, mut slots) = (self.experts.reshape(len)?, self.slots.view_mut().reshape(len)?);
        sort_by_expert(&experts, &mut slots, &mut self.tokens, &mut self.counts, choices).launch(device)?;
        Ok(self)
    }

    /// `(tokens, choices)`: each token's experts, from [`Routing::top_k`] the likeliest first.
    pub fn experts(&self) -> &DeviceTensor<u32> {
        &self.experts
    }

    /// `(tokens, choices)`: their weights.
    pub fn weights(&self) -> &DeviceTensor<f32> {
        &self.weights
    }

    /// How many slots each expert has, for [`Gemm::grouped`](crate::Gemm::grouped).
    pub fn counts(&self) -> &DeviceTensor<u32> {
        &self.counts
    }

    /// Copies each token's row of `x` to its slots in `sorted`, which has `tokens * choices` rows.
    pub fn permute<T: Element>(
        &self,
        device: &Device,
        x: &DeviceTensor<T>,
        sorted: &mut DeviceTensor<T>,
    ) -> Result<()> {
        self.ensure_fit(x.shape(), sorted.shape())?;
        embedding(device, x, &self.tokens, sorted)
    }

    /// Writes to each token's row of `out` the weighted sum, in f32, of its slots' rows of `sorted`.
    pub fn combine<T: Real, U: Real>(
        &self,
        device: &Device,
        sorted: &DeviceTensor<T>,
        out: &mut DeviceTensor<U>,
    ) -> Result<()> {
        self.ensure_fit(out.shape(), sorted.shape())?;
        combine_slots(sorted, &self.slots, &self.weights, out, self.slots.shape()[1]).launch(device)
    }

    fn ensure_fit(&self, by_token: &[usize], by_slot: &[usize]) -> Result<()> {
        let (tokens, slots) = (self.slots.shape()[0], self.slots.len());
        match *by_token {
            [rows, width] if rows == tokens && by_slot == [slots, width] => Ok(()),
            _ => Err(Error::argument(format!(
                "{tokens} tokens with {slots} slots need matrices of as many rows and one width, not {by_token:?} and {by_slot:?}"
            ))),
        }
    }
}

#[kernel(tiles)]
fn choose_experts<T: Real>(
    logits: In<T>,
    experts: Out<u32>,
    weights: Out<f32>,
    [count, choices]: [usize; 2],
    renormalizes: bool,
) {
    let rows = (TILE_ELEMENTS / count.next_power_of_two()).clamp(1, 4);
    let i = grid(logits.dim(0).div_ceil(rows));
    // The sum makes −0 a tie with 0.
    let logits = load(logits.tile((rows, count), (i, 0))).cast::<f32>() + 0.0;
    let has_nan = logits.is_nan().reduce(1, |a, b| a | b);
    let (row_max, (best, chosen)) = (logits.max_along(1), logits.top_k_along(1, choices));
    let kept = (best - &row_max).exp();
    let total = if renormalizes { kept.sum_along(1) } else { (logits - &row_max).exp().sum_along(1) };
    store(experts.tile((rows, choices), (i, 0)), chosen);
    store(weights.tile((rows, choices), (i, 0)), has_nan.select(f32::NAN, kept / total));
}

/// A block takes one expert. It counts the choices of the experts before, and then numbers its own.
#[kernel(tiles)]
fn sort_by_expert(
    #[unaligned] experts: In<u32>,
    #[unaligned] slots: Out<u32>,
    #[unaligned] tokens: Out<u32>,
    #[unaligned] counts: Out<u32>,
    choices: usize,
) {
    const NONE: u32 = u32::MAX;
    let (own, chunks) = (grid(counts.dim(0)) as u32, experts.dim(0).div_ceil(TILE_ELEMENTS));
    let read = |chunk: Val<usize>| load_or(experts.tile(TILE_ELEMENTS, chunk), NONE);
    let mut earlier = zeros::<u32>(TILE_ELEMENTS);
    for chunk in 0..chunks {
        earlier += read(chunk).lt(own).cast::<u32>();
    }
    let first = earlier.sum_all();
    let mut next = first;
    for chunk in 0..chunks {
        let is_own = read(chunk).eq(own);
        let (ranks, places) =
            (is_own.cast::<u32>().cumsum_along(0), (arange(TILE_ELEMENTS) + chunk * TILE_ELEMENTS).cast::<u32>());
        let own_slots = &ranks + (next - 1);
        scatter(&tokens, 0, is_own.select(&own_slots, NONE), &places / choices as u32);
        scatter(&slots, 0, is_own.select(places, NONE), own_slots);
        next += ranks.max_all();
    }
    assert!((own as usize + 1 < counts.dim(0)) | (next as usize == experts.dim(0)), "a chosen expert is out of range");
    counts[own] = next - first;
}

#[kernel(tiles)]
fn combine_slots<T: Real, U: Real>(sorted: In<T>, slots: In<u32>, weights: In<f32>, out: Out<U>, choices: usize) {
    let (j, token) = grid((out.dim(1).div_ceil(TILE_ELEMENTS), out.dim(0)));
    let term = |choice: usize| {
        load(sorted.slice((slots[(token, choice)], ..)).tile(TILE_ELEMENTS, j)).cast::<f32>() * weights[(token, choice)]
    };
    store(out.slice((token, ..)).tile(TILE_ELEMENTS, j), (1..choices).fold(term(0), |sum, choice| sum + term(choice)));
}
