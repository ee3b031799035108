//! The gradients of attention.
//!
//! With `p` a weight and `delta` a query's result times its gradient, a score's gradient is `p * (d_out · v − delta)`.
//!
//! ```text
//! prepare           each query's log-sum-exp and delta, in the order of the tiles
//! key_gradients     a block keeps a tile of keys, sums their gradients, and adds to those of the queries atomically
//! round_gradients   the queries' accumulators in their own type;  or, to be deterministic, query_gradients makes them afresh
//! repair            nothing, unless some gradient is not finite
//! ```

mod config;
mod pairs;
mod products;
mod repair;
mod rows;

use config::BackwardConfig;
use products::{key_gradients, query_gradients};
use repair::{repair_keys, repair_queries};
use rows::{prepare, round_gradients, sink_gradients};
use warploom::prelude::*;
use warploom::{DType, Error, Result, Specialized};

use super::batch::BatchArgs;
use super::call::{Attention, Keys};
use super::run::Run;
use pairs::{InputsArgs, STATISTICS};

/// Below this scale, a product that overflows may still have an ordinary score.
const LEAST_SCALE: f32 = 1e-30;

/// Where [`Attention::backward`] writes the gradients, each of the shape of its input.
#[derive(Debug)]
pub struct AttentionGradients<'a, T: Element> {
    q: &'a mut DeviceTensor<T>,
    k: &'a mut DeviceTensor<T>,
    v: &'a mut DeviceTensor<T>,
    sinks: Option<&'a mut DeviceTensor<f32>>,
}

impl<'a, T: Element> AttentionGradients<'a, T> {
    /// Those of the queries, the keys and the values.
    pub fn new(q: &'a mut DeviceTensor<T>, k: &'a mut DeviceTensor<T>, v: &'a mut DeviceTensor<T>) -> Self {
        AttentionGradients { q, k, v, sinks: None }
    }

    /// And that of the [sinks](super::ScoreArgs::sinks).
    pub fn with_sinks(self, sinks: &'a mut DeviceTensor<f32>) -> Self {
        AttentionGradients { sinks: Some(sinks), ..self }
    }
}

impl<T: Element, const N: usize> Attention<'_, T, T, N> {
    /// Has [`Attention::backward`] give the same bits on every run, as the forward pass always does. It takes seven products
    /// in place of five, and needs no accumulators in global memory.
    pub fn deterministic(self) -> Self {
        Attention { is_deterministic: true, ..self }
    }

    /// Queues the backward pass of a dense or ragged batch, given what [`Attention::forward`] wrote and the gradient of
    /// `out`. It overwrites `gradients`. A score function's tensors get none.
    pub fn backward(
        &self,
        device: &Device,
        (out, lse): (&DeviceTensor<T>, &DeviceTensor<f32>),
        d_out: &DeviceTensor<T>,
        gradients: AttentionGradients<'_, T>,
    ) -> Result<()> {
        self.run_backward(&mut Run::Launch(device), (out, lse), d_out, gradients)
    }

    /// The kernels that [`Attention::backward`] would launch, in order. The tensors may be stand-ins.
    pub fn specialize_backward(
        &self,
        arch: Arch,
        results: (&DeviceTensor<T>, &DeviceTensor<f32>),
        d_out: &DeviceTensor<T>,
        gradients: AttentionGradients<'_, T>,
    ) -> Result<Vec<Specialized>> {
        Run::specialized(arch, |run| self.run_backward(run, results, d_out, gradients))
    }

    fn run_backward(
        &self,
        run: &mut Run,
        (out, lse): (&DeviceTensor<T>, &DeviceTensor<f32>),
        d_out: &DeviceTensor<T>,
        gradients: AttentionGradients<'_, T>,
    ) -> Result<()> {
        let (Keys::Whole([k, v]), mut score) = (self.keys, self.score) else {
            return Err(Error::argument("attention over a paged cache has no backward pass"));
        };
        let pairs = [("q", self.q, &*gradients.q), ("k", k, gradients.k), ("v", v, gradients.v), ("out", out, d_out)];
        if let Some((name, x, gradient)) = pairs.into_iter().find(|(_, x, gradient)| x.shape() != gradient.shape()) {
            return Err(Error::argument(format!(
                "`{name}` is {:?}, and its gradient is {:?}",
                x.shape(),
                gradient.shape()
            )));
        }
        if gradients.sinks.as_ref().is_some_and(|it| score.sinks.map(DeviceTensor::shape) != Some(it.shape())) {
            return Err(Error::argument("the sinks have a gradient only if there are sinks, and then of their shape"));
        }
        let [q_copy, k_copy, v_copy, d_out_copy] = &mut [None, None, None, None];
        let aligned = |name, x, copy| run.aligned(self.arranged(name, x)?, copy);
        let (q, k, v) = (aligned("q", self.q, q_copy)?, aligned("k", k, k_copy)?, aligned("v", v, v_copy)?);
        let (d_out, out, lse) =
            (aligned("d_out", d_out, d_out_copy)?, self.arranged("out", out)?, self.arranged("lse", lse)?);
        let mut d_q = self.arranged_mut("q", gradients.q)?;
        let (mut d_k, mut d_v) = (self.arranged_mut("k", gradients.k)?, self.arranged_mut("v", gradients.v)?);

        let config = BackwardConfig::new([q.shape()[3], v.shape()[3]], run.arch(), &score).with(self.tile, self.stages);
        let [batch, heads, length] = [0, 1, 2].map(|mode| q.shape()[mode]);
        // In a ragged batch each sequence starts a new tile.
        let slots =
            self.offsets[0].map_or(length.div_ceil(config.queries), |offsets| length / config.queries + offsets.len());
        let rows = slots * config.queries;
        let mut needs_repair = run.zeros::<u32>(1)?;
        let mut sink_parts =
            gradients.sinks.is_some().then(|| run.zeros::<f32>((batch, heads, rows, 1))).transpose()?;
        let (mut statistics, mut exact) =
            (run.uninit((batch, heads, STATISTICS, rows))?, run.uninit((batch, heads, rows, 2))?);
        let sequences = self.offsets[1].map_or(1, |offsets| offsets.len().saturating_sub(1).max(1));
        let keys_seen = k.shape()[2] / sequences / if score.is_causal { 2 } else { 1 };
        let is_by_products = self.is_deterministic || config.prefers_products(run.arch(), q.len(), keys_seen);
        let acc_shape = (config.sums_queries && !is_by_products).then_some((batch, heads, rows, config.widths[0]));
        let mut d_q_acc = acc_shape.map(|shape| run.uninit(shape)).transpose()?;

        // Past these, a log-sum-exp in f32 would round the weights more than their own type does.
        let limit = if T::DTYPE == DType::F16 { 2f32.powi(11) } else { 2f32.powi(14) };
        // As an argument, the scale takes none of the scarce registers.
        let scale = *score.scale.get_or_insert((q.shape()[3].max(1) as f32).sqrt().recip());
        let limit = if scale < LEAST_SCALE { 0.0 } else { limit };
        let (sinks, results) = (score.sinks.zip(sink_parts.as_deref_mut()), (&*out, &*lse, &*d_out));
        run.kernel(prepare(
            [&q, &k, &v],
            results,
            (&mut statistics, d_q_acc.as_deref_mut(), sinks),
            limit,
            BatchArgs::of(self.offsets),
            score,
            config,
        ))?;
        let inputs = InputsArgs {
            q: &q,
            k: &k,
            v: &v,
            d_out: &d_out,
            statistics: &statistics,
            batch: BatchArgs::of(self.offsets),
            score,
            config,
        };
        run.kernel(key_gradients(inputs.reborrow(), [&mut d_k, &mut d_v], d_q_acc.as_deref_mut(), &mut needs_repair))?;
        match &d_q_acc {
            Some(d_q_acc) => run.kernel(round_gradients(
                d_q_acc,
                &mut d_q,
                &mut needs_repair,
                BatchArgs::of(self.offsets),
                scale,
                config,
            )),
            None => run.kernel(query_gradients(inputs.reborrow(), &mut d_q, &mut needs_repair)),
        }?;
        run.kernel(repair_queries(
            inputs.reborrow(),
            &lse,
            &mut exact,
            &mut d_q,
            sink_parts.as_deref_mut(),
            &needs_repair,
        ))?;
        run.kernel(repair_keys(inputs.reborrow(), &exact, [&mut d_k, &mut d_v], &needs_repair))?;
        match (&sink_parts, gradients.sinks) {
            (Some(parts), Some(d_sinks)) => run.kernel(sink_gradients(parts, d_sinks)),
            _ => Ok(()),
        }
    }
}
