//! Weights packed on the host as GPTQ and AWQ pack them.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{AwqTensors, GptqTensors, QuantizedGemm, QuantizedWeights};

use super::{downloaded, draws};

const K: usize = 104;
const N: usize = 72;

struct Layer {
    codes: Vec<u64>,
    zeros: Vec<u64>,
    scales: Buffer<f16>,
    values: Vec<f32>,
}

impl Layer {
    fn new(device: &Device, g_idx: &[i32]) -> Result<Self> {
        let groups = g_idx.iter().max().map_or(0, |&last| last as usize + 1);
        let (codes, zeros) = (Vec::from_iter(draws(K * N, 16, 1)), Vec::from_iter(draws(groups * N, 16, 2)));
        let scales = Vec::from_iter(draws(groups * N, 8, 3).map(|draw| f16::from_f32((draw + 1) as f32 / 4.0)));
        let value = |at: usize| {
            let group = g_idx[at / N] as usize * N + at % N;
            (codes[at] as f32 - zeros[group] as f32) * scales[group].to_f32()
        };
        Ok(Layer {
            values: (0..K * N).map(value).collect(),
            scales: device.upload(&scales, (groups, N))?,
            codes,
            zeros,
        })
    }

    fn check(&self, device: &Device, weights: &QuantizedWeights<bf16>) -> Result<()> {
        let (mut dense, mut d) = (device.uninit((K, N))?, device.uninit::<f32>((5, N))?);
        weights.dequantize(device, &mut dense)?;
        assert_eq!(downloaded(device, &dense), self.values);
        let a = Vec::from_iter(draws(5 * K, 5, 4).map(|draw| bf16::from_f32(draw as f32)));
        QuantizedGemm::new(&*device.upload(&a, (5, K))?, weights, &mut d).launch(device)?;
        let sum = |at: usize| (0..K).map(|i| a[at / N * K + i].to_f32() * self.values[i * N + at % N]).sum::<f32>();
        assert!((0..5 * N).map(sum).eq(device.download(&d)?));
        Ok(())
    }
}

/// A matrix whose word at `(row, column)` has `nibble(row, column, n)` as its nth from the lowest.
fn packed(device: &Device, shape: (usize, usize), nibble: impl Fn(usize, usize, usize) -> u64) -> Result<Buffer<i32>> {
    let word = |at: usize| (0..8).map(|n| (nibble(at / shape.1, at % shape.1, n) & 15) << (4 * n)).sum::<u64>() as i32;
    device.upload(&Vec::from_iter((0..shape.0 * shape.1).map(word)), shape)
}

#[test]
fn gptq_loads_in_either_version_and_any_order() -> Result<()> {
    let device = &Device::from_env()?;
    for (group_size, is_shuffled, is_v2) in
        [(Some(32), false, false), (Some(32), true, false), (Some(16), true, true), (None, false, true)]
    {
        let mut g_idx = Vec::from_iter((0..K).map(|row| (row / group_size.unwrap_or(K)) as i32));
        if is_shuffled {
            fastrand::Rng::with_seed(1).shuffle(&mut g_idx);
        }
        let layer = Layer::new(device, &g_idx)?;
        let qweight = &packed(device, (K / 8, N), |row, column, n| layer.codes[(8 * row + n) * N + column])?;
        let zero =
            |row: usize, column: usize, n: usize| layer.zeros[row * N + 8 * column + n].wrapping_sub(u64::from(!is_v2));
        let (qzeros, groups) = (&packed(device, (layer.zeros.len() / N, N / 8), zero)?, device.upload(&g_idx, K)?);
        let tensors = GptqTensors { qweight, qzeros, scales: &layer.scales, g_idx: Some(&groups), group_size, is_v2 };
        layer.check(device, &QuantizedWeights::from_gptq(device, tensors)?)?;

        let refusal = |tensors| QuantizedWeights::<f16>::from_gptq(device, tensors).unwrap_err().to_string();
        assert!(refusal(GptqTensors { group_size: Some(64), ..tensors }).contains("in 2 groups"));
        let uneven = device.upload(&[-1; K], K)?;
        assert!(refusal(GptqTensors { g_idx: Some(&uneven), ..tensors }).contains("`g_idx`"));
    }
    Ok(())
}

#[test]
fn awq_loads() -> Result<()> {
    let device = &Device::from_env()?;
    let layer = Layer::new(device, &Vec::from_iter((0..K as i32).map(|row| row / 64)))?;
    let pack = |codes: &[u64]| {
        packed(device, (codes.len() / N, N / 8), |row, column, n| codes[row * N + 8 * column + n % 4 * 2 + n / 4])
    };
    let (qweight, qzeros) = (&pack(&layer.codes)?, &pack(&layer.zeros)?);
    layer.check(
        device,
        &QuantizedWeights::from_awq(
            device,
            AwqTensors { qweight, qzeros, scales: &layer.scales, group_size: Some(64) },
        )?,
    )
}
