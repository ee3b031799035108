//! A batch of any kind on a device, and the comparison of each pass with the [model](super::model).

use std::ops::Range;

use warploom::prelude::*;
use warploom::{Float, Result, View, ViewMut};
use warploom_kernels::{
    Attention, AttentionGradients, BlockMask, KvCache, PagedAttention, PagedCacheArgs, ScoreArgs, elementwise, masks,
};

use super::model::{Expected, Head, Mask, Rows, Scores, bent, sink_of, stripes};
use super::{noise, widened};

/// What outputs hold beforehand, and keep outside every sequence.
pub const UNTOUCHED: f64 = 77.0;
/// The tokens before the first sequence of a ragged batch, and after the last.
const MARGIN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Dense,
    Ragged,
    /// With the page size.
    Paged(usize),
    Decode(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub kind: Kind,
    /// Each sequence's queries and keys.
    pub lengths: Vec<[usize; 2]>,
    /// Of the queries, and of the keys.
    pub heads: [usize; 2],
    /// Of the keys, and of the values.
    pub sizes: [usize; 2],
    pub scores: Scores,
    /// Whether memory has a head's tokens together, and the elements between its rows.
    pub is_by_heads: bool,
    pub gap: usize,
    pub is_latent: bool,
    pub has_scales: bool,
    pub is_deterministic: bool,
}

/// To a view with any strides.
fn write<T: Float>(device: &Device, view: &mut DeviceTensor<T>, values: &[T]) {
    elementwise(device, [&device.upload(values, view.shape()).unwrap()], view, |[x]| x).unwrap();
}

/// A tensor of `(tokens, heads, size)`, with its values.
pub struct Tokens<T: Float> {
    stored: Buffer<T>,
    shape: [usize; 3],
    order: [usize; 3],
    pub values: Vec<f64>,
}

impl<T: Float> Tokens<T> {
    pub fn view(&self) -> View<'_, T> {
        self.stored.permuted(self.order).unwrap().narrow(2, 0, self.shape[2]).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.stored.view_mut().permuted(self.order).unwrap().narrow(2, 0, self.shape[2]).unwrap()
    }

    /// Changes the values, and rounds them.
    pub fn edit(&mut self, device: &Device, edit: impl FnOnce(&mut [f64])) {
        edit(&mut self.values);
        let rounded = Vec::from_iter(self.values.iter().map(|&value| T::from_f64(value)));
        write(device, &mut self.view_mut(), &rounded);
        self.values = rounded.into_iter().map(T::to_f64).collect();
    }

    /// Changes the rows of some tokens, given each element's column and value.
    pub fn edit_tokens(&mut self, device: &Device, tokens: Range<usize>, edit: impl Fn(usize, f64) -> f64) {
        let [_, heads, size] = self.shape;
        self.edit(device, |all| {
            let elements = all[tokens.start * heads * size..tokens.end * heads * size].iter_mut();
            elements.enumerate().for_each(|(at, value)| *value = edit(at % size, *value));
        });
    }

    pub fn download(&mut self, device: &Device) {
        self.values = widened(device, &self.view());
    }

    pub fn rows(&self, tokens: Range<usize>, head: usize) -> Rows {
        tokens
            .map(|token| self.values[(token * self.shape[1] + head) * self.shape[2]..][..self.shape[2]].to_vec())
            .collect()
    }

    #[track_caller]
    fn assert_rows(&self, name: &str, first: usize, head: usize, expected: &[Vec<Expected>]) {
        let rounding = (T::from_raw(T::from_f64(1.0).to_raw() + 1).to_f64() - 1.0) / 2.0;
        for (row, (found, expected)) in self.rows(first..first + expected.len(), head).iter().zip(expected).enumerate()
        {
            for (column, (found, &Expected { value, squares })) in found.iter().zip(expected).enumerate() {
                let is_close = (found - value).abs() <= 3.0 * rounding * (squares + value * value).sqrt() + 1e-5;
                let agrees = if value.is_finite() { is_close } else { !found.is_finite() };
                assert!(agrees, "{name} of token {first} + {row}, head {head}, has {found} at {column}, not {value}");
            }
        }
    }
}

/// The queries have the type `T`, and the keys and values `C`.
pub struct Problem<T: Float, C: Float> {
    pub device: Device,
    pub shape: Shape,
    /// For the queries and for the keys.
    starts: [Vec<usize>; 2],
    pub offsets: [Buffer<i32>; 2],
    pub q: Tokens<T>,
    pub k: Tokens<C>,
    pub v: Tokens<C>,
    pub d_out: Tokens<T>,
    pub out: Tokens<T>,
    pub lse: Tokens<f32>,
    /// Also the tensor of the score function.
    sinks: Buffer<f32>,
}

/// The scale of a KV head's keys, or of its values.
fn cache_scale(shape: &Shape, which: usize, head: usize) -> f32 {
    if shape.has_scales { 0.5 + 0.25 * (head + which) as f32 } else { 1.0 }
}

fn as_offsets(starts: &[usize]) -> Vec<i32> {
    starts.iter().map(|&at| at as i32).collect()
}

impl Shape {
    /// One head of 16, with plain scores.
    pub fn small(kind: Kind, lengths: &[[usize; 2]]) -> Self {
        Shape { kind, lengths: lengths.to_vec(), heads: [1, 1], sizes: [16, 16], ..Shape::default() }
    }

    fn starts(&self, side: usize) -> Vec<usize> {
        let mut starts = vec![if self.is_ragged(side) { MARGIN } else { 0 }];
        self.lengths.iter().for_each(|lengths| starts.push(starts[starts.len() - 1] + lengths[side]));
        starts
    }

    fn is_ragged(&self, side: usize) -> bool {
        self.kind == Kind::Ragged || (side == 0 && matches!(self.kind, Kind::Paged(_)))
    }

    /// Noise, or with no seed an output. The margins of an input are NaN.
    fn tokens<T: Float>(&self, device: &Device, side: usize, size: usize, seed: Option<usize>) -> Tokens<T> {
        let (margin, row) = (if self.is_ragged(side) { MARGIN } else { 0 }, self.heads[side] * size);
        let tokens = self.lengths.iter().map(|lengths| lengths[side]).sum::<usize>();
        let (shape, order) =
            ([tokens + 2 * margin, self.heads[side], size], if self.is_by_heads { [1, 0, 2] } else { [0, 1, 2] });
        let stored = device.zeros((shape[order[0]], shape[order[1]], size + self.gap)).unwrap();
        let mut tensor =
            Tokens { stored, shape, order, values: vec![seed.map_or(UNTOUCHED, |_| f64::NAN); shape[0] * row] };
        tensor.edit(device, |all| {
            seed.into_iter()
                .for_each(|seed| all[margin * row..][..tokens * row].copy_from_slice(&noise(tokens * row, seed)))
        });
        tensor
    }

    /// The shape and the order of modes in which the call takes a tensor of `(tokens, heads, ..)`.
    fn arrangement(&self, side: usize, shape: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let batched = [&[self.lengths.len(), self.lengths[0][side]], &shape[1..]].concat();
        match self.kind {
            Kind::Dense => (batched, [0, 2, 1, 3][..=shape.len()].to_vec()),
            Kind::Decode(_) => (batched, (0..=shape.len()).collect()),
            _ => (shape.to_vec(), (0..shape.len()).collect()),
        }
    }

    fn arranged<'a, T: Element>(&self, side: usize, x: View<'a, T>) -> View<'a, T> {
        let (shape, order) = self.arrangement(side, x.shape());
        x.reshape(&shape[..]).unwrap().permuted(&order[..]).unwrap()
    }

    fn arranged_mut<'a, T: Element>(&self, side: usize, x: ViewMut<'a, T>) -> ViewMut<'a, T> {
        let (shape, order) = self.arrangement(side, x.shape());
        x.reshape(&shape[..]).unwrap().permuted(&order[..]).unwrap()
    }

    fn longest(&self) -> usize {
        self.lengths.iter().map(|lengths| lengths[1]).max().unwrap_or(0).max(1)
    }
}

/// A computation that takes scores with any number of tensors.
trait Pass {
    fn run<const N: usize>(self, score: ScoreArgs<'_, N>) -> Result<()>;
}

fn with_scores(device: &Device, shape: &Shape, sinks: &DeviceTensor<f32>, pass: impl Pass) -> Result<()> {
    let (scores, batch, length) = (shape.scores, shape.lengths.len(), shape.longest());
    let of_each = |columns: usize, value: &dyn Fn(usize, usize) -> usize| {
        Vec::from_iter((0..batch * columns).map(|at| value(at / columns, at % columns) as i32))
    };
    let tensor = match scores.mask {
        Some(Mask::Documents(size)) => {
            device.upload(&of_each(length, &|sequence, key| key / (size + sequence)), (batch, length))?
        }
        Some(Mask::Prefix(size)) => device.upload(&of_each(1, &|sequence, _| size + sequence), batch)?,
        _ => device.zeros(1)?,
    };
    let mask = scores.mask.map(|mask| match mask {
        Mask::Documents(_) => BlockMask::new(device, masks::same_document, [&tensor], [batch, 1, length, length]),
        Mask::Prefix(_) => BlockMask::new(device, masks::prefix_lm, [&tensor], [batch, 1, length, length]),
        Mask::Stripes => BlockMask::new(device, stripes, [], [1, shape.heads[0], length, length]),
    });
    let mask = mask.transpose()?;
    let mut score = if scores.is_causal { ScoreArgs::causal() } else { ScoreArgs::full() };
    score = scores.window.map_or(score, |window| score.window(window));
    score = scores.scale.map_or(score, |scale| score.scale(scale));
    score = scores.cap.map_or(score, |cap| score.softcap(cap));
    score = scores.dropout.map_or(score, |(probability, seed)| score.dropout(probability, seed));
    score = mask.as_ref().map_or(score, |mask| score.mask(mask));
    score = if scores.has_sinks { score.sinks(sinks) } else { score };
    if scores.is_bent { pass.run(score.function(bent, [sinks])) } else { pass.run(score) }
}

/// The keys and values scattered over pages that are NaN elsewhere, with their table, lengths and scales.
pub struct Paging<C: Float> {
    pub caches: [Buffer<C>; 2],
    pub page_table: Buffer<i32>,
    pub lengths: Buffer<i32>,
    pub scales: [Buffer<f32>; 2],
}

impl<T: Float, C: Float> Problem<T, C> {
    pub fn new(device: &Device, shape: Shape) -> Self {
        let starts = [0, 1].map(|side| shape.starts(side));
        let upload = |starts: &Vec<usize>| device.upload(&as_offsets(starts), starts.len()).unwrap();
        let [size, value_size] = shape.sizes;
        Problem {
            offsets: starts.each_ref().map(upload),
            starts,
            q: shape.tokens(device, 0, size, Some(1)),
            k: shape.tokens(device, 1, size, Some(2)),
            v: shape.tokens(device, 1, value_size, Some(3)),
            d_out: shape.tokens(device, 0, value_size, Some(4)),
            out: shape.tokens(device, 0, value_size, None),
            lse: shape.tokens(device, 0, 1, None),
            sinks: device.upload(&Vec::from_iter((0..shape.heads[0]).map(sink_of)), shape.heads[0]).unwrap(),
            device: device.clone(),
            shape,
        }
    }

    /// Cuts the same buffers into as many other sequences, with no more tokens than at first, and resets the results.
    pub fn set_lengths(&mut self, lengths: &[[usize; 2]]) {
        self.shape.lengths = lengths.to_vec();
        self.starts = [0, 1].map(|side| self.shape.starts(side));
        for (offsets, starts) in self.offsets.iter_mut().zip(&self.starts) {
            self.device.write(offsets, &as_offsets(starts)).unwrap();
        }
        self.out.edit(&self.device, |all| all.fill(UNTOUCHED));
        self.lse.edit(&self.device, |all| all.fill(UNTOUCHED));
    }

    /// The tokens of all sequences.
    pub fn tokens(&self, side: usize) -> Range<usize> {
        self.starts[side][0]..self.starts[side][self.shape.lengths.len()]
    }

    pub fn span(&self, side: usize, sequence: usize) -> Range<usize> {
        self.starts[side][sequence]..self.starts[side][sequence + 1]
    }

    pub fn model(&self, sequence: usize, head: usize) -> Head {
        let (shape, kv_head) = (&self.shape, head / (self.shape.heads[0] / self.shape.heads[1]));
        let [k, v] = [(0, &self.k), (1, if shape.is_latent { &self.k } else { &self.v })].map(|(which, x)| {
            let scaled = |row: &Vec<f64>| {
                row[..shape.sizes[which]].iter().map(|x| x * f64::from(cache_scale(shape, which, kv_head))).collect()
            };
            x.rows(self.span(1, sequence), kv_head).iter().map(scaled).collect()
        });
        let (q, sink) = (self.q.rows(self.span(0, sequence), head), sink_of(head).into());
        Head { scores: shape.scores, sequence, head, sink, q, k, v, value_size: shape.sizes[1] }
    }

    pub fn paging(&self) -> Option<Paging<C>> {
        let (Problem { device, shape, .. }, batch) = (self, self.shape.lengths.len());
        let (Kind::Paged(page_size) | Kind::Decode(page_size)) = shape.kind else { return None };
        let columns = shape.longest().div_ceil(page_size);
        let page = |sequence: usize, column: usize| (columns - 1 - column) * batch + sequence;
        let entry = |at: usize| {
            if at % columns * page_size < shape.lengths[at / columns][1] {
                page(at / columns, at % columns) as i32
            } else {
                -1
            }
        };
        let caches = [&self.k, &self.v].map(|x| {
            let ([_, heads, size], row) = (x.shape, x.shape[1] * x.shape[2]);
            let mut all = vec![C::from_f32(f32::NAN); batch * columns * page_size * row];
            for (sequence, (key, token)) in
                (0..batch).flat_map(|sequence| self.span(1, sequence).enumerate().map(move |key| (sequence, key)))
            {
                let slot = &mut all[(page(sequence, key / page_size) * page_size + key % page_size) * row..][..row];
                slot.iter_mut().zip(&x.values[token * row..]).for_each(|(slot, &value)| *slot = C::from_f64(value));
            }
            let (order, whole) = (self.cache_order(), [batch * columns, page_size, heads, size]);
            let mut cache = device.zeros(order.map(|mode| whole[mode])).unwrap();
            write(device, &mut cache.view_mut().permuted(order).unwrap(), &all);
            cache
        });
        let scales = |which| Vec::from_iter((0..shape.heads[1]).map(|head| cache_scale(shape, which, head)));
        Some(Paging {
            caches,
            page_table: device.upload(&Vec::from_iter((0..batch * columns).map(entry)), (batch, columns)).unwrap(),
            lengths: device
                .upload(&Vec::from_iter(shape.lengths.iter().map(|lengths| lengths[1] as i32)), batch)
                .unwrap(),
            scales: [0, 1].map(|which| device.upload(&scales(which), shape.heads[1]).unwrap()),
        })
    }

    fn cache_order(&self) -> [usize; 4] {
        if self.shape.is_by_heads { [0, 2, 1, 3] } else { [0, 1, 2, 3] }
    }

    pub fn forward(&mut self, paging: Option<&Paging<C>>) -> Result<()> {
        struct Forward<'a, T: Float, C: Float>(&'a mut Problem<T, C>, Option<&'a Paging<C>>);

        impl<T: Float, C: Float> Pass for Forward<'_, T, C> {
            fn run<const N: usize>(self, score: ScoreArgs<'_, N>) -> Result<()> {
                let order = self.0.cache_order();
                let Problem { device, shape, offsets, q, k, v, out, lse, .. } = self.0;
                let (q, mut out) = (shape.arranged(0, q.view()), shape.arranged_mut(0, out.view_mut()));
                let mut lse = shape.arranged_mut(0, lse.view_mut().select(2, 0)?);
                let Some(Paging { caches, page_table, lengths, scales }) = self.1 else {
                    let (k, v) = (shape.arranged(1, k.view().recast()?), shape.arranged(1, v.view().recast()?));
                    return whole(shape, [&q, &k, &v], offsets, score).forward(device, &mut out, Some(&mut lse));
                };
                let (keys, values) = (&*caches[0].permuted(order)?, &*caches[1].permuted(order)?);
                let cache = match shape.is_latent {
                    true => KvCache::latent(keys, shape.sizes[1], page_table, lengths),
                    false => PagedCacheArgs { keys, values, page_table, lengths }.into(),
                };
                let cache = if shape.has_scales { cache.with_scales(&scales[0], &scales[1]) } else { cache };
                if let Kind::Paged(_) = shape.kind {
                    return Attention::paged(&q, &offsets[0], cache, score).forward(device, &mut out, Some(&mut lse));
                }
                let sizes = [shape.lengths.len(), shape.heads[0], shape.heads[1], shape.sizes[0].max(shape.sizes[1])];
                PagedAttention::for_tokens(device, sizes, shape.lengths[0][0])?.launch_with(
                    device,
                    &q,
                    cache,
                    (&mut out, Some(&mut lse)),
                    score,
                )
            }
        }

        let (device, shape, sinks) =
            (self.device.clone(), self.shape.clone(), std::mem::replace(&mut self.sinks, Buffer::stand_in(0)?));
        let outcome = with_scores(&device, &shape, &sinks, Forward(self, paging));
        self.sinks = sinks;
        outcome
    }

    /// Holds what the forward pass has written to the model.
    #[track_caller]
    pub fn assert_forward(&mut self) {
        self.out.download(&self.device);
        self.lse.download(&self.device);
        for (sequence, head) in (0..self.shape.lengths.len())
            .flat_map(|sequence| (0..self.shape.heads[0]).map(move |head| (sequence, head)))
        {
            let (model, span) = (self.model(sequence, head), self.span(0, sequence));
            let (out, lse): (Vec<_>, Vec<_>) = (0..span.len()).map(|query| model.forward(query)).unzip();
            self.out.assert_rows("the result", span.start, head, &out);
            for (query, (found, expected)) in self.lse.rows(span, head).concat().into_iter().zip(lse).enumerate() {
                let agrees = found == f64::from(expected as f32)
                    || (found - expected).abs() <= 2e-4 * expected.abs().max(1.0)
                    || expected.is_nan();
                assert!(
                    agrees,
                    "query {query} of sequence {sequence}, head {head}, has the log-sum-exp {found}, not {expected}"
                );
            }
        }
        self.assert_margins(0, &self.out);
        self.assert_margins(0, &self.lse);
    }

    /// Nothing must be written to `x` outside every sequence, or between its rows.
    #[track_caller]
    pub fn assert_margins<U: Float>(&self, side: usize, x: &Tokens<U>) {
        let (tokens, size) = (self.tokens(side), x.shape[2]);
        for margin in [0..tokens.start, tokens.end..x.shape[0]] {
            let found = widened(&self.device, &x.view().narrow(0, margin.start, margin.len()).unwrap());
            assert!(found.iter().all(|&value| value == UNTOUCHED), "something is written outside every sequence");
        }
        let gaps = widened(&self.device, &x.stored.narrow(2, size, self.shape.gap).unwrap());
        assert!(gaps.iter().all(|&value| value == 0.0), "something is written between the rows");
    }

    #[track_caller]
    pub fn check_forward(&mut self) {
        self.forward(self.paging().as_ref()).unwrap_or_else(|error| panic!("{error}"));
        self.assert_forward();
    }
}

fn whole<'a, T: Float, const N: usize>(
    shape: &Shape,
    [q, k, v]: [&'a DeviceTensor<T>; 3],
    offsets: &'a [Buffer<i32>; 2],
    score: ScoreArgs<'a, N>,
) -> Attention<'a, T, T, N> {
    let call = if shape.kind == Kind::Dense {
        Attention::new(q, k, v, score)
    } else {
        Attention::ragged(q, k, v, [&offsets[0], &offsets[1]], score)
    };
    if shape.is_deterministic { call.deterministic() } else { call }
}

/// Of the queries, the keys and the values, and of the sinks.
pub type Gradients<T> = ([Tokens<T>; 3], Buffer<f32>);
/// By head, token and column.
type ByHeads = Vec<Vec<Vec<Expected>>>;

impl<T: Float> Problem<T, T> {
    pub fn untouched_gradients(&self) -> Gradients<T> {
        let Problem { device, shape, .. } = self;
        let tensors =
            [(0, 0), (1, 0), (1, 1)].map(|(side, which)| shape.tokens(device, side, shape.sizes[which], None));
        (tensors, device.zeros(shape.heads[0]).unwrap())
    }

    /// The forward pass must have run.
    pub fn backward_into(&self, gradients: &mut Gradients<T>) -> Result<()> {
        struct Backward<'a, T: Float>(&'a Problem<T, T>, &'a mut Gradients<T>);

        impl<T: Float> Pass for Backward<'_, T> {
            fn run<const N: usize>(self, score: ScoreArgs<'_, N>) -> Result<()> {
                let (Problem { device, shape, offsets, q, k, v, d_out, out, lse, .. }, ([d_q, d_k, d_v], d_sinks)) =
                    (self.0, self.1);
                let [q, k, v, d_out, out] =
                    [(0, q), (1, k), (1, v), (0, d_out), (0, out)].map(|(side, x)| shape.arranged(side, x.view()));
                let [d_q, d_k, d_v] =
                    &mut [(0, d_q), (1, d_k), (1, d_v)].map(|(side, x)| shape.arranged_mut(side, x.view_mut()));
                let (gradients, lse) =
                    (AttentionGradients::new(d_q, d_k, d_v), shape.arranged(0, lse.view().select(2, 0)?));
                let gradients = if shape.scores.has_sinks { gradients.with_sinks(d_sinks) } else { gradients };
                whole(shape, [&q, &k, &v], offsets, score).backward(device, (&out, &lse), &d_out, gradients)
            }
        }

        with_scores(&self.device, &self.shape, &self.sinks, Backward(self, gradients))
    }

    #[track_caller]
    pub fn backward(&self) -> Gradients<T> {
        let mut gradients = self.untouched_gradients();
        let outcome = self.backward_into(&mut gradients).and_then(|()| self.device.synchronize());
        outcome.unwrap_or_else(|error| panic!("{error}"));
        gradients.0.iter_mut().for_each(|gradient| gradient.download(&self.device));
        gradients
    }

    /// The model's [`Gradients`].
    pub fn expected_gradients(&self) -> ([ByHeads; 3], Vec<Expected>) {
        let [mut d_q, mut d_k, mut d_v] = [&self.q, &self.k, &self.v]
            .map(|Tokens { shape, .. }| vec![vec![vec![Expected::default(); shape[2]]; shape[0]]; shape[1]]);
        let [heads, kv_heads] = self.shape.heads;
        let mut d_sinks = vec![Expected::default(); heads];
        for sequence in 0..self.shape.lengths.len() {
            for (head, d_sink) in d_sinks.iter_mut().enumerate() {
                let (queries, keys) = (|| self.span(0, sequence), || self.span(1, sequence));
                let kv_head = head / (heads / kv_heads);
                let sums = [&mut d_q[head][queries()], &mut d_k[kv_head][keys()], &mut d_v[kv_head][keys()]];
                self.model(sequence, head).backward(&self.d_out.rows(queries(), head), sums, d_sink);
            }
        }
        ([d_q, d_k, d_v], d_sinks)
    }

    /// Runs both passes, and holds them to the model.
    #[track_caller]
    pub fn check_both(&mut self) -> Gradients<T> {
        self.check_forward();
        let ((found, found_sinks), (expected, d_sinks)) = (self.backward(), self.expected_gradients());
        let names = [("the queries' gradient", 0), ("the keys' gradient", 1), ("the values' gradient", 1)];
        for ((found, expected), (name, side)) in found.iter().zip(&expected).zip(names) {
            for (head, rows) in expected.iter().enumerate() {
                found.assert_rows(name, self.tokens(side).start, head, &rows[self.tokens(side)]);
            }
            self.assert_margins(side, found);
        }
        for (found, Expected { value, squares }) in widened(&self.device, &found_sinks).into_iter().zip(d_sinks) {
            let is_close = (found - value).abs() <= 0.012 * squares.sqrt() + 1e-5;
            assert!(is_close || !value.is_finite(), "a sink's gradient is {found}, not {value}");
        }
        (found, found_sinks)
    }
}
