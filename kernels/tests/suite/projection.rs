//! A projection against its formula in f64.

use fastrand::Rng;
use warploom::prelude::*;
use warploom::{Float, Result};
use warploom_kernels::{
    Engine, Epilogue, Gemm, PADDING_POSITION, Projection, ProjectionWeights, QuantizedGemm, QuantizedWeights,
    RopeCacheArgs, RopeConfig, WeightFormat, epilogues,
};

const EPSILON: f32 = 1e-5;

/// Weights as they are, and in each format of 4 bits.
const FORMATS: [Option<WeightFormat>; 3] = [None, Some(WeightFormat::Int4), Some(WeightFormat::E2m1)];

struct Layer<T: Element> {
    /// N by K.
    dense: Buffer<T>,
    packed: Option<QuantizedWeights<T>>,
    values: Vec<f64>,
}

fn draw<T: Float>(device: &Device, rng: &mut Rng, shape: &[usize], scale: f64) -> Result<(Buffer<T>, Vec<f64>)> {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| T::from_f64(scale * (2.0 * rng.f64() - 1.0))));
    Ok((device.upload(&values, shape)?, values.iter().map(|x| x.to_f64()).collect()))
}

fn values_of<T: Float>(device: &Device, tensor: &DeviceTensor<T>) -> Result<Vec<f64>> {
    Ok(device.download(tensor)?.iter().map(|x| x.to_f64()).collect())
}

impl<T: Real + Float> Layer<T> {
    fn new(device: &Device, rng: &mut Rng, [n, k]: [usize; 2], format: Option<WeightFormat>) -> Result<Self> {
        let (mut dense, _) = draw::<T>(device, rng, &[n, k], (k as f64).sqrt().recip())?;
        let packed = format.map(|it| QuantizedWeights::quantize(device, &dense.transposed(), it, 128)).transpose()?;
        packed.iter().try_for_each(|packed| packed.dequantize(device, &mut dense.view_mut().transposed()))?;
        Ok(Layer { values: values_of(device, &dense)?, dense, packed })
    }

    fn weights(&self) -> ProjectionWeights<'_, T> {
        self.packed.as_ref().map_or(self.dense.transposed().into(), Into::into)
    }

    fn times(&self, x: &[f64], norm: Option<&[f64]>) -> Vec<f64> {
        let of_row = |row: &[f64]| {
            let root = (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + f64::from(EPSILON)).sqrt();
            let scaled = |at: usize| norm.map_or(row[at], |weight| row[at] / root * weight[at]);
            let dot = |column: &[f64]| column.iter().enumerate().map(|(at, weight)| weight * scaled(at)).sum::<f64>();
            Vec::from_iter(self.values.chunks(row.len()).map(dot))
        };
        x.chunks(self.dense.shape()[1]).flat_map(of_row).collect()
    }
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    let largest = expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    let wrong = found
        .iter()
        .zip(expected)
        .position(|(found, expected)| (found - expected).abs().total_cmp(&(0.012 * largest)).is_gt());
    assert!(found.len() == expected.len() && wrong.is_none(), "{:?}", wrong.map(|at| (at, found[at], expected[at])));
}

fn kernels_of(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    Ok(device.profile(work)?.kernels().len())
}

fn check_layer<X: Float, T: Real + Float>(device: &Device, [m, n, k]: [usize; 3], scale: f64) -> Result<()> {
    for (seed, format) in (0..).zip(FORMATS) {
        let rng = &mut Rng::with_seed(seed);
        let layer = Layer::<T>::new(device, rng, [n, k], format)?;
        let ((on_x, x), (on_norm, norm)) =
            (draw::<X>(device, rng, &[m, k], scale)?, draw::<X>(device, rng, &[k], 2.0)?);
        let mut gated = device.uninit::<T>((m, n / 2))?;
        let product = Projection::new(&on_x, layer.weights(), &mut gated).rms_norm(&on_norm, EPSILON);
        product.epilogue(Epilogue::default().gated(epilogues::swiglu)).launch(device)?;
        let swiglu = |pair: &[f64]| pair[0] / (1.0 + (-pair[0]).exp()) * pair[1];
        assert_near(&values_of(device, &gated)?, &Vec::from_iter(layer.times(&x, Some(&norm)).chunks(2).map(swiglu)));

        let (mut stream, old) = draw::<f32>(device, rng, &[m, n], scale)?;
        Projection::new(&on_x, layer.weights(), &mut stream)
            .epilogue(Epilogue::default().accumulate(1.0))
            .launch(device)?;
        let expected = Vec::from_iter(layer.times(&x, None).iter().zip(old).map(|(product, old)| product + old));
        assert_near(&values_of(device, &stream)?, &expected);
    }
    Ok(())
}

#[test]
fn a_norm_a_gate_and_a_residual_hold_for_any_sizes_and_magnitudes() -> Result<()> {
    let device = &Device::from_env()?;
    check_layer::<f32, bf16>(device, [1, 530, 4200], 1.0)?;
    check_layer::<f32, bf16>(device, [1, 22, 131], 1e30)?;
    check_layer::<bf16, bf16>(device, [1, 64, 256], 1e-3)?;
    check_layer::<f32, f16>(device, [1, 70, 200], 3e4)?;
    check_layer::<f32, bf16>(device, [3, 70, 200], 1.0)?;
    check_layer::<f16, f16>(device, [1, 2, 200], 1.0)
}

#[test]
fn one_row_runs_on_the_cuda_cores_where_that_is_faster_and_no_engine_is_named() -> Result<()> {
    let device = &Device::from_env()?;
    let cases = [([70, 8], true), ([50, 576], true), ([162, 2560], true), ([2056, 64], false), ([8, 520], false)];
    for ([n, k], is_faster) in cases {
        let rng = &mut Rng::with_seed(2);
        let (layer, (on_x, x)) =
            (Layer::<f16>::new(device, rng, [n, k], None)?, draw::<f16>(device, rng, &[1, k], 1.0)?);
        for engine in [None, Some(Engine::MmaSync)] {
            let (mut y, weights) = (device.uninit::<f32>((1, n))?, layer.dense.transposed());
            let product = engine.into_iter().fold(Gemm::new(&on_x, &weights, &mut y), Gemm::engine);
            let profile = device.profile(|| product.launch(device))?;
            assert_eq!(profile.kernels()[0].name() == "gemv", is_faster && engine.is_none(), "{n}×{k}, {engine:?}");
            assert_near(&values_of(device, &y)?, &layer.times(&x, None));
        }
    }
    Ok(())
}

#[test]
fn rope_and_the_append_agree_with_the_formula_and_join_the_product_of_one_token() -> Result<()> {
    const SIZE: usize = 32;
    let (device, k, n) = (&Device::from_env()?, 192, (3 + 2 * 2) * SIZE);
    let cases: [(&[i32], _, _); 5] = [
        (&[5], SIZE, true),
        (&[6], 16, true),
        (&[PADDING_POSITION], SIZE, true),
        (&[5], SIZE, false),
        (&[1, 6], 16, true),
    ];
    for ((positions, rotary, is_interleaved), format) in
        cases.into_iter().flat_map(|case| [None, FORMATS[1]].map(|it| (case, it)))
    {
        let (rng, m) = (&mut Rng::with_seed(1), positions.len());
        let layer = Layer::<bf16>::new(device, rng, [n, k], format)?;
        let ((on_x, x), (on_norm, norm)) =
            (draw::<f32>(device, rng, &[m, k], 1.0)?, draw::<f32>(device, rng, &[k], 1.0)?);
        let (on_angles, angles) = draw::<f32>(device, rng, &[8, 2, rotary / 2], 1.0)?;
        let (on_positions, page_table) = (device.upload(positions, m)?, device.upload(&[1, 0].repeat(m), (m, 2))?);
        let (mut keys, mut values, mut y) =
            (device.zeros((2, 4, 2, SIZE))?, device.zeros((2, 4, 2, SIZE))?, device.uninit::<bf16>((m, n))?);
        let config = RopeConfig::new(SIZE).with_rotary_size(rotary);
        let config = if is_interleaved { config.interleaved() } else { config };
        let cache = RopeCacheArgs {
            angles: &on_angles,
            positions: &on_positions,
            page_table: &page_table,
            keys: &mut keys,
            values: &mut values,
            config,
        };
        let projection = Projection::new(&on_x, layer.weights(), &mut y).rms_norm(&on_norm, EPSILON).rope_append(cache);
        let kernels = kernels_of(device, || projection.launch(device))?;
        assert_eq!(kernels, if m == 1 && is_interleaved && format.is_none() { 2 } else { 3 });

        let (mut expected, mut cached) = (layer.times(&x, Some(&norm)), [0; 2].map(|_| vec![0.0; 8 * 2 * SIZE]));
        for (row, &position) in expected.chunks_mut(n).zip(positions).filter(|(_, position)| **position >= 0) {
            let (turn, slot) = (&angles[position as usize * rotary..], (position as usize + 4) % 8);
            for (head, pair) in (0..5).flat_map(|head| (0..rotary / 2).map(move |pair| (head, pair))) {
                let [i, j] = if is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + rotary / 2] }
                    .map(|at| head * SIZE + at);
                let (cos, sin) = (turn[pair], turn[rotary / 2 + pair]);
                (row[i], row[j]) = (row[i] * cos - row[j] * sin, row[j] * cos + row[i] * sin);
            }
            for (cache, own) in cached.iter_mut().zip(row[3 * SIZE..].chunks(2 * SIZE)) {
                cache[slot * 2 * SIZE..][..2 * SIZE].copy_from_slice(own);
            }
        }
        assert_near(&values_of(device, &y)?, &expected);
        assert_near(&values_of(device, &keys)?, &cached[0]);
        assert_near(&values_of(device, &values)?, &cached[1]);
    }
    Ok(())
}

#[test]
fn one_strided_row_times_weights_that_were_just_packed() -> Result<()> {
    let (device, rng) = (&Device::from_env()?, &mut Rng::with_seed(2));
    let (layer, (on_x, x)) =
        (Layer::<f16>::new(device, rng, [100, 600], FORMATS[1])?, draw::<f16>(device, rng, &[600, 3], 1.0)?);
    let mut y = device.uninit::<f32>((1, 100))?;
    let packed = QuantizedWeights::quantize(device, &layer.dense.transposed(), WeightFormat::Int4, 256)?;
    QuantizedGemm::new(&on_x.transposed().narrow(0, 1, 1)?, &packed, &mut y).launch(device)?;
    let mut dense = device.uninit((100, 600))?;
    packed.dequantize(device, &mut dense.view_mut().transposed())?;
    let layer = Layer { values: values_of(device, &dense)?, dense, packed: None };
    assert_near(&values_of(device, &y)?, &layer.times(&Vec::from_iter(x.into_iter().skip(1).step_by(3)), None));
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_by_name() -> Result<()> {
    let device = &Device::from_env()?;
    let (weights, norm, angles) = (device.zeros::<bf16>((48, 64))?, device.zeros::<f32>(64)?, device.zeros((4, 2, 8))?);
    let (mut keys, mut values) = (device.zeros((1, 4, 1, 16))?, device.zeros((1, 4, 1, 16))?);
    for m in [1, 2] {
        let (x, mut y) = (device.zeros::<f32>((m, 64))?, device.zeros::<bf16>((m, 48))?);
        let refuses = |outcome: Result<()>, words: &str| {
            let message = outcome.and_then(|()| device.synchronize()).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        };
        refuses(Projection::new(&x, weights.view(), &mut y).launch(device), "is no matrix");
        refuses(
            Projection::new(&x, weights.transposed(), &mut y).rms_norm(&norm.narrow(0, 0, 8)?, 1.0).launch(device),
            "as long as a row",
        );
        refuses(Projection::new(&x, weights.transposed(), &mut y).rms_norm(&norm, -1.0).launch(device), "epsilon");
        refuses(
            Projection::new(&x, weights.transposed(), &mut y).rms_norm(&norm, 1.0).rms_norm(&norm, 1.0).launch(device),
            "twice",
        );
        for (size, position, words) in [(32, 0, "no queries, keys and values"), (16, 4, "position is out of range")] {
            let (positions, page_table) = (device.upload(&vec![position; m], m)?, device.zeros((m, 1))?);
            let config = RopeConfig::new(size).interleaved();
            let cache = RopeCacheArgs {
                angles: &angles,
                positions: &positions,
                page_table: &page_table,
                keys: &mut keys,
                values: &mut values,
                config,
            };
            refuses(Projection::new(&x, weights.transposed(), &mut y).rope_append(cache).launch(device), words);
        }
    }
    Ok(())
}

#[test]
fn a_norm_that_narrows_its_rows_keeps_each_weight_with_its_column() -> Result<()> {
    let device = &Device::from_env()?;
    for k in [513, 1026, 9001] {
        let norm = device.upload(&Vec::from_iter((0..k).map(|at| (at % 16) as f32)), k)?;
        let picks = Vec::from_iter((0..k).map(|at| bf16::from_f32(f32::from(at % 16 == 15))));
        let (x, picks, mut y) =
            (device.upload(&vec![1f32; 8 * k], (8, k))?, device.upload(&picks, (1, k))?, device.zeros::<f32>((8, 1))?);
        Projection::new(&x, picks.transposed(), &mut y).rms_norm(&norm, 1e-9).launch(device)?;
        assert_eq!(device.download(&y)?, [(k / 16 * 15) as f32; 8], "{k}");
    }
    Ok(())
}
