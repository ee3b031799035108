//! Products with 4-bit weights: rounding, packing, the kernel's results, and what ptxas makes of it.

mod checkpoints;
mod experts;
mod products;
mod source;
mod weights;

use warploom::prelude::*;
use warploom::{Float, e2m1, u4};
use warploom_kernels::{QuantizedWeights, WeightFormat};

/// Seeded numbers below `limit`.
fn draws(len: usize, limit: u64, seed: u64) -> impl Iterator<Item = u64> {
    let next =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), next).skip(2).take(len).map(move |state| (state >> 33) % limit)
}

/// Packed weights of K by N from random codes, and their row-major values as the host computes them. The scales are
/// small multiples of a quarter, so that every weight is exact.
fn random_weights<T: Real + Float>(
    device: &Device,
    [k, n]: [usize; 2],
    format: WeightFormat,
    group_size: usize,
) -> (QuantizedWeights<T>, Vec<f32>) {
    let groups = (k.div_ceil(group_size), n);
    let codes: Vec<_> = draws(k * n, 16, 1).map(u4::from_raw).collect();
    let zeros: Vec<_> = draws(groups.0 * n, 16, 2).map(u4::from_raw).collect();
    let scales: Vec<_> = draws(groups.0 * n, 9, 3).map(|draw| T::from_f32(draw as f32 / 4.0 - 0.75)).collect();
    let value = |at: usize| {
        let (code, group) = (codes[at].to_raw(), at / n / group_size * n + at % n);
        let unscaled = match format {
            WeightFormat::Int4 => code as f32 - zeros[group].to_raw() as f32,
            _ => e2m1::from_raw(code).to_f32(),
        };
        unscaled * scales[group].to_f32()
    };
    let values = (0..k * n).map(value).collect();
    let (codes, scales) = (device.upload(&codes, (k, n)).unwrap(), device.upload(&scales, groups).unwrap());
    let zeros = device.upload(&zeros, groups).unwrap();
    let weights = match format {
        WeightFormat::Int4 => QuantizedWeights::from_int4(device, &codes, &scales, &zeros, group_size),
        _ => QuantizedWeights::from_e2m1(device, &codes.recast().unwrap(), &scales, group_size),
    };
    (weights.unwrap(), values)
}

fn downloaded<T: Float>(device: &Device, tensor: &DeviceTensor<T>) -> Vec<f32> {
    device.download(tensor).unwrap().into_iter().map(T::to_f32).collect()
}
