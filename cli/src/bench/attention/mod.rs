//! The attention cases, and the reference that they share.

pub mod decode;
pub mod forward;

use anyhow::{Result, ensure};
use warploom::Float;
use warploom::prelude::*;

use super::data::{random, rounding_error};

/// In roundings of the type, for one query's result. Ours rounds the weights and the result, each once.
const TOLERANCE: f64 = 1.5;
/// The most that a head holds.
const WIDTH: usize = 128;

/// As many [`random`] values as `shape` holds, in one row.
fn random_flat<T: Float>(gpu: &Device, shape: &[usize], seed: u64) -> Result<Buffer<T>> {
    let len = shape.iter().try_fold(1usize, |len, &extent| len.checked_mul(extent));
    random(gpu, (1, len.ok_or_else(|| anyhow::anyhow!("{shape:?} is too large"))?), seed)
}

/// The formula as it stands, in f32, a warp to a query. Random scores are small, so it subtracts no maximum.
///
/// `q` and `out` are `(batch, heads, queries, head size)`, and `k` and `v` are `(pages, page size, KV heads, head size)`.
/// With no page table, each sequence is one page.
#[kernel]
fn in_f32<T: Float>(q: In<T>, k: In<T>, v: In<T>, page_table: Option<In<i32>>, out: Out<f32>, keys: Keys) {
    let (query, head, batch) = grid((q.dim(2), q.dim(1), q.dim(0)));
    let lane = threads(32);
    let mine = |row: In<T>| row.tile(WIDTH / 32, lane.thread()).load().cast::<f32>();
    let (own, scale) = (mine(q.slice((batch, head, query, ..))), (q.dim(3) as f32).sqrt().recip());
    let (kv_head, page_size) = (head / (q.dim(1) / k.dim(2)), k.dim(1));
    let sums = Fragment::filled(WIDTH / 32, 0.0f32);
    let mut total = 0.0f32;
    for key in 0..if keys.is_causal { query + 1 } else { keys.count } {
        let at = match &page_table {
            Some(table) => (table[(batch, key / page_size)] as usize, key % page_size, kv_head, ..),
            None => (batch, key, kv_head, ..),
        };
        let product = own.zip(&mine(k.slice(at)), |q, k| q * k).reduce_all(|a, b| a + b);
        let weight = (lane.reduce(product, |a, b| a + b) * scale).exp();
        sums += mine(v.slice(at)).map(|value| weight * value);
        total += weight;
    }
    out.slice((batch, head, query, ..)).tile(WIDTH / 32, lane.thread()).store(&sums.map(|sum| sum / total));
}

#[derive(Argument)]
struct Keys {
    count: Val<usize>,
    is_causal: bool,
}

/// The norm of `result - reference` over the norm of `reference`. Each query's result must be close on its own, since
/// one that averages many values is small beside one that averages few.
fn error_of<T: Float>(gpu: &Device, result: &DeviceTensor<T>, reference: &DeviceTensor<f32>) -> Result<f64> {
    let size = reference.shape()[3];
    let shape = (reference.len() / size, size);
    let mut squares = gpu.uninit((shape.0, 2))?;
    compare_rows(&result.reshape(shape)?, &reference.reshape(shape)?, &mut squares).launch(gpu)?;
    let (squares, limit) = (gpu.download(&squares)?, (TOLERANCE * rounding_error::<T>()).powi(2));
    let close = squares.chunks(2).filter(|row| row[0] <= limit * row[1]).count();
    ensure!(close == shape.0, "the results of {} of {} queries are wrong", shape.0 - close, shape.0);
    let sum = |column: usize| squares.iter().skip(column).step_by(2).sum::<f64>();
    Ok((sum(0) / sum(1)).sqrt())
}

/// Each row's sums of squared differences and of squared references.
#[kernel]
fn compare_rows<T: Float>(result: In<T>, reference: In<f32>, squares: Out<f64>) {
    let (row, warp) = (grid(result.dim(0)), threads(32));
    let expected = warp.load(&reference.tile((1, WIDTH), (row, 0))).cast::<f64>();
    let differences = expected.zip(&expected.load_alike(&result.tile((1, WIDTH), (row, 0))), |a, b| a - b as f64);
    for (column, values) in [differences, expected].iter().enumerate() {
        values.map(|x| x * x).reduce(1, |a, b| a + b).store(&squares.tile((1, 1), (row, column)));
    }
}

#[cfg(test)]
mod tests {
    use warploom_kernels::{ScoreArgs, attention};

    use super::*;

    #[test]
    fn the_reference_accepts_the_right_mask_and_no_other() {
        let (device, shape) = (Device::emulator(Arch::Sm90), [1, 2, 20, 64]);
        let inputs = [1, 2, 3].map(|seed| random_flat::<bf16>(&device, &shape, seed).unwrap());
        let [q, k, v] = inputs.each_ref().map(|x| x.reshape(shape).unwrap());
        let (mut out, mut reference) = (device.zeros(shape).unwrap(), device.zeros(shape).unwrap());
        attention(&device, &q, &k, &v, &mut out, ScoreArgs::causal()).unwrap();
        let [k, v] = [k, v].map(|x| x.permuted((0, 2, 1, 3)).unwrap());
        let mut error = |is_causal| {
            in_f32(&q, &k, &v, None, &mut reference, KeysArgs { count: 20, is_causal }).launch(&device).unwrap();
            error_of(&device, &out, &reference)
        };
        assert!(error(true).unwrap() < rounding_error::<bf16>());
        assert_eq!(error(false).unwrap_err().to_string(), "the results of 38 of 40 queries are wrong");
    }
}
