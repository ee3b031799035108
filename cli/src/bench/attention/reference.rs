//! Attention's formulas as they stand, in f32, a warp to a row. Random scores are small, so no maximum is subtracted.

use anyhow::{Result, ensure};
use warploom::Float;
use warploom::layout::Gmem;
use warploom::prelude::*;

use super::Variant;
use crate::bench::data::rounding_error;

const WARP: usize = 32;
/// In roundings of the type, for one query's result. Ours rounds the weights and the result, each once.
const TOLERANCE: f64 = 1.5;
/// The same for one row of a gradient, which also has the roundings of the scores' gradients.
const GRADIENT_TOLERANCE: f64 = 3.0;

/// The keys of each sequence, and how a query scores them.
#[derive(Argument)]
pub struct Keys {
    count: Val<usize>,
    is_causal: bool,
    window: Option<Val<usize>>,
    cap: Option<Val<f32>>,
    /// Of a head, for each lane.
    elements: usize,
}

impl KeysArgs {
    pub fn new(variant: Variant, count: usize, head_size: usize) -> Self {
        let Variant { is_causal, window, cap, .. } = variant;
        KeysArgs { count, is_causal, window, cap, elements: head_size.div_ceil(WARP) }
    }
}

#[device]
impl Keys {
    fn own<T, A>(&self, row: warploom::Tensor<T, Gmem, A>, warp: &Group) -> warploom::Tensor<T, Gmem, A> {
        row.tile(self.elements, warp.thread())
    }

    fn seen_by(&self, query: Val<usize>) -> [Val<usize>; 2] {
        let first = self.window.map_or(0.into(), |window| (query + 1).saturating_sub(window));
        [first, if self.is_causal { query + 1 } else { self.count }]
    }

    fn seeing(&self, key: Val<usize>) -> [Val<usize>; 2] {
        let end = self.window.map_or(self.count, |window| (key + window).min(self.count));
        [if self.is_causal { key } else { Val::from(0usize) }, end]
    }

    /// The exponential of a scaled product's score, and the score's derivative.
    fn weigh(&self, product: Val<f32>) -> (Val<f32>, Val<f32>) {
        let Some(cap) = self.cap else { return (product.exp(), 1f32.into()) };
        let share = (product / cap).tanh();
        ((cap * share).exp(), 1.0 - share * share)
    }
}

#[device]
fn product(warp: &Group, a: &Fragment<f32>, b: &Fragment<f32>) -> Val<f32> {
    warp.reduce(a.zip(b, |a, b| a * b).reduce_all(|a, b| a + b), |a, b| a + b)
}

/// `q` and `out` are `(batch, heads, queries, head size)`, and the keys and values `(pages, page size, KV heads, head size)`.
/// With no page table, each sequence is one page. `totals` gets each query's sum of exponentials.
#[kernel]
pub fn in_f32<T: Float, C: Float>(
    q: In<T>,
    cache: [In<C>; 2],
    page_table: Option<In<i32>>,
    out: Out<f32>,
    totals: Option<Out<f32>>,
    keys: Keys,
) {
    let ((query, head, batch), warp, [k, v]) = (grid((q.dim(2), q.dim(1), q.dim(0))), threads(WARP), &cache);
    let (own, scale) =
        (keys.own(q.slice((batch, head, query, ..)), &warp).load().cast(), (q.dim(3) as f32).sqrt().recip());
    let (kv_head, page_size, [first, end]) = (head / (q.dim(1) / k.dim(2)), k.dim(1), keys.seen_by(query));
    let acc = Fragment::filled(keys.elements, 0.0f32);
    let mut total = 0.0f32;
    for key in first..end {
        let at = match &page_table {
            Some(table) => (table[(batch, key / page_size)] as usize, key % page_size, kv_head, ..),
            None => (batch, key, kv_head, ..),
        };
        let [key, value] = [k, v].map(|x| keys.own(x.slice(at), &warp).load().cast::<f32>());
        let weight = keys.weigh(product(&warp, &own, &key) * scale).0;
        acc += value.map(|value| weight * value);
        total += weight;
    }
    keys.own(out.slice((batch, head, query, ..)), &warp).store(&acc.map(|sum| sum / total));
    if let Some(totals) = &totals {
        totals.slice((batch, head, ..)).tile(1, query).masked(warp.thread() == 0).fill(total);
    }
}

/// The gradients of one position's query, key and value. `inputs` are those, `d_out` and `out`, all of one
/// shape: what the backward pass is given.
#[kernel]
pub fn gradients_in_f32<T: Float>(inputs: [In<T>; 5], totals: In<f32>, gradients: [Out<f32>; 3], keys: Keys) {
    let ((own, head, batch), warp) = (grid((totals.dim(2), totals.dim(1), totals.dim(0))), threads(WARP));
    let row =
        |which: usize, at: Val<usize>| keys.own(inputs[which].slice((batch, head, at, ..)), &warp).load().cast::<f32>();
    let scale = (inputs[0].dim(3) as f32).sqrt().recip();
    // A pair's weight, and the gradient of its product.
    let pair = |query: Val<usize>, key: Val<usize>| {
        let (weight, slope) = keys.weigh(product(&warp, &row(0, query), &row(1, key)) * scale);
        let excess = row(2, key) - row(4, query);
        let weight = weight / totals[(batch, head, query)];
        (weight, weight * product(&warp, &row(3, query), &excess) * slope * scale)
    };
    let [d_q, d_k, d_v] = [(); 3].map(|()| Fragment::filled(keys.elements, 0.0f32));
    for key in keys.seen_by(own)[0]..keys.seen_by(own)[1] {
        d_q += row(1, key) * pair(own, key).1;
    }
    for query in keys.seeing(own)[0]..keys.seeing(own)[1] {
        let (weight, d_product) = pair(query, own);
        d_k += row(0, query) * d_product;
        d_v += row(3, query) * weight;
    }
    for (gradient, acc) in gradients.iter().zip([&d_q, &d_k, &d_v]) {
        keys.own(gradient.slice((batch, head, own, ..)), &warp).store(acc);
    }
}

/// The norm of `result - reference` over the norm of `reference`. Each query's result must be close on its own, since
/// one that averages many values is small beside one that averages few.
pub fn error_of<T: Float>(gpu: &Device, result: &DeviceTensor<T>, reference: &DeviceTensor<f32>) -> Result<f64> {
    rows_error(gpu, result, reference, TOLERANCE, 0.0)
}

/// [`error_of`] for a gradient. Terms cancel in some rows, so none counts as less than a quarter of the largest.
pub fn gradient_error<T: Float>(gpu: &Device, result: &DeviceTensor<T>, reference: &DeviceTensor<f32>) -> Result<f64> {
    let error = rows_error(gpu, result, reference, GRADIENT_TOLERANCE, 0.25)?;
    ensure!(error <= TOLERANCE * rounding_error::<T>(), "a gradient has the relative error {error:.1e}");
    Ok(error)
}

fn rows_error<T: Float>(
    gpu: &Device,
    result: &DeviceTensor<T>,
    reference: &DeviceTensor<f32>,
    tolerance: f64,
    least: f64,
) -> Result<f64> {
    let size = reference.shape()[reference.rank() - 1];
    let shape = (reference.len() / size, size);
    let mut squares = gpu.uninit((shape.0, 2))?;
    compare_rows(&result.reshape(shape)?, &reference.reshape(shape)?, &mut squares, size.next_power_of_two())
        .launch(gpu)?;
    let (squares, limit) = (gpu.download(&squares)?, (tolerance * rounding_error::<T>()).powi(2));
    let column = |column: usize| squares.iter().copied().skip(column).step_by(2);
    let least = least.powi(2) * column(1).fold(0.0, f64::max);
    let close = squares.chunks(2).filter(|row| row[0] <= limit * row[1].max(least)).count();
    ensure!(close == shape.0, "{} of {} rows are wrong", shape.0 - close, shape.0);
    Ok((column(0).sum::<f64>() / column(1).sum::<f64>()).sqrt())
}

/// Each row's sums of squared differences and of squared references.
#[kernel]
fn compare_rows<T: Float>(result: In<T>, reference: In<f32>, squares: Out<f64>, width: usize) {
    let (row, warp) = (grid(result.dim(0)), threads(WARP));
    let expected = warp.load(&reference.tile((1, width), (row, 0))).cast::<f64>();
    let differences = expected.zip(&expected.load_alike(&result.tile((1, width), (row, 0))), |a, b| a - b as f64);
    for (column, values) in [differences, expected].iter().enumerate() {
        values.map(|x| x * x).reduce(1, |a, b| a + b).store(&squares.tile((1, 1), (row, column)));
    }
}

#[cfg(test)]
mod tests {
    use warploom_kernels::{Attention, AttentionGradients};

    use super::super::random_flat;
    use super::*;

    #[test]
    fn the_references_accept_the_right_mask_and_no_other() {
        let (device, shape) = (Device::emulator(Arch::Sm90), [1, 2, 20, 64]);
        let inputs = [1, 2, 3, 4].map(|seed| random_flat::<bf16>(&device, &shape, seed).unwrap());
        let [q, k, v, d_out] = inputs.each_ref().map(|x| x.reshape(shape).unwrap());
        let [mut out, mut d_q, mut d_k, mut d_v] = [(); 4].map(|()| device.zeros(shape).unwrap());
        let [mut lse, mut totals] = [(); 2].map(|()| device.zeros(&shape[..3]).unwrap());
        let right = Variant { is_causal: true, window: Some(9), cap: Some(2.0), ..Variant::default() };
        let call = Attention::new(&q, &k, &v, right.score());
        call.forward(&device, &mut out, Some(&mut lse)).unwrap();
        call.backward(&device, (&out, &lse), &d_out, AttentionGradients::new(&mut d_q, &mut d_k, &mut d_v)).unwrap();
        let mut errors = |variant| {
            let [mut reference, mut of_q, mut of_k, mut of_v] = [(); 4].map(|()| device.zeros(shape).unwrap());
            let (cache, keys) = ([k, v].map(|x| x.permuted((0, 2, 1, 3)).unwrap()), || KeysArgs::new(variant, 20, 64));
            in_f32(&q, [&cache[0], &cache[1]], None, &mut reference, Some(&mut totals), keys())
                .launch(&device)
                .unwrap();
            gradients_in_f32([&q, &k, &v, &d_out, &out], &totals, [&mut of_q, &mut of_k, &mut of_v], keys())
                .launch(&device)
                .unwrap();
            let of_gradients =
                [(&d_q, &of_q), (&d_k, &of_k), (&d_v, &of_v)].map(|(ours, of)| gradient_error(&device, ours, of));
            Vec::from_iter([error_of(&device, &out, &reference)].into_iter().chain(of_gradients))
        };
        assert!(errors(right).into_iter().all(|error| error.unwrap() < rounding_error::<bf16>()));
        let wrong = errors(Variant { window: Some(10), ..right });
        assert_eq!(wrong[0].as_ref().unwrap_err().to_string(), "22 of 40 rows are wrong");
        assert!(wrong.iter().all(Result::is_err));
    }
}
