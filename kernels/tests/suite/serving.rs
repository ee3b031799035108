//! How many kernels a server needs as its batches change, and what ptxas makes of the serving kernels.

use std::collections::HashSet;

use warploom::emulator::Options;
use warploom::prelude::*;
use warploom::{Result, e4m3};
use warploom_kernels::{
    Epilogue, Gemm, GemmConfig, PagedAttention, PagedCacheArgs, QuantizedGemm, QuantizedWeights, Routing, Sampler,
    Sampling, Scales, ScoreArgs, WeightFormat, elementwise, embedding, epilogues, quantize_rows, rope_append,
};

fn card(arch: Arch) -> Device {
    Device::emulator_with(arch, Options::default().with_sm_count(132))
}

#[test]
fn a_models_four_products_share_few_configs_but_a_narrow_layer_still_splits() -> Result<()> {
    let device = &card(Arch::Sm90);
    let config = |m: usize, (n, k): (usize, usize), joined: usize| {
        let (a, b) = (Buffer::<bf16>::stand_in((m, k))?, Buffer::<bf16>::stand_in((n, k))?);
        let epilogue = if joined > 1 { Epilogue::default().gated(epilogues::swiglu) } else { Epilogue::default() };
        let mut d = Buffer::<bf16>::stand_in((m, n / joined))?;
        let config = Gemm::new(&a, &b.transposed(), &mut d).epilogue(epilogue).candidates(device)?[0];
        // One row has a kernel with no config.
        Ok(((m > 1).then_some(config), joined))
    };
    for gate in [1, 2] {
        let layers = [((6144, 4096), 1), ((4096, 4096), 1), ((28672, 4096), gate), ((4096, 14336), 1)];
        let lengths = (1..=8192usize).filter(|&m| m.is_multiple_of(1 + m / 20));
        let configs = lengths
            .flat_map(|m| layers.map(|(shape, joined)| config(m, shape, joined)))
            .collect::<Result<HashSet<_>>>()?;
        assert!(configs.len() <= 24, "{configs:#?}");
    }
    assert!(config(2, (512, 32768), 1)?.0.is_some_and(|config| config.splits() > 2));
    Ok(())
}

#[test]
fn the_lengths_of_index_tensors_need_no_kernels_of_their_own() -> Result<()> {
    let step = |device: &Device, batch: usize, pages: usize| {
        let (mut keys, mut values) = (device.zeros::<bf16>((9, 16, 2, 64))?, device.zeros((9, 16, 2, 64))?);
        let (positions, mut lengths, page_table) =
            (device.zeros::<i32>(batch)?, device.zeros(batch)?, device.zeros((batch, pages))?);
        let (mut q, mut k, mut out) =
            (device.zeros((batch, 2, 64))?, device.zeros((batch, 2, 64))?, device.zeros((batch, 2, 64))?);
        elementwise(device, [&positions], &mut lengths, |[position]| position + 1)?;
        embedding(device, &*device.zeros((5, 64))?, &positions, &mut *out.view_mut().select(1, 0)?)?;
        rope_append(
            &mut q,
            &mut k,
            &out,
            &device.zeros((99, 2, 32))?,
            &positions,
            &page_table,
            &mut keys,
            &mut values,
            64,
        )
        .launch(device)?;
        let cache = PagedCacheArgs { keys: &keys, values: &values, page_table: &page_table, lengths: &lengths };
        PagedAttention::new(device, [64, 2, 2, 64])?.launch(device, &q, cache, &mut out, ScoreArgs::causal())?;
        Sampler::new(device, &vec![Sampling::greedy(); batch])?.sample(
            device,
            &*device.zeros::<f32>((batch, 64))?,
            &mut lengths,
        )
    };
    let device = card(Arch::Sm90);
    device.warm([(4, 4)], |(batch, pages)| step(&device, batch, pages))?;
    let frozen = device.frozen();
    frozen.warm((1..=9).flat_map(|batch| (1..=5).map(move |pages| (batch, pages))), |(batch, pages)| {
        step(&frozen, batch, pages)
    })
}

/// Each of the serving kernels once, at a real model's sizes.
fn serve(device: &Device) -> Result<()> {
    let (m, n, k) = (16, 4096, 4096);
    let (x, mut y) = (device.zeros::<bf16>((m, k))?, device.zeros::<bf16>((m, n))?);
    let (dense, mut half) = (device.zeros::<bf16>((n, k))?, device.zeros::<bf16>((m, n / 2))?);
    let gated = Epilogue::default().gated(epilogues::swiglu);
    Gemm::new(&x, &dense.transposed(), &mut half).epilogue(gated).launch(device)?;
    let (row, mut wide, mut narrow) = (x.narrow(0, 0, 1)?, device.zeros::<bf16>((1, n))?, device.zeros((1, n / 2))?);
    Gemm::new(&row, &dense.transposed(), &mut narrow).epilogue(gated).launch(device)?;
    Gemm::new(&row, &dense.transposed(), &mut wide).epilogue(Epilogue::default().accumulate(1.0)).launch(device)?;
    let (mut bytes, mut scales) = (device.zeros::<e4m3>((n, k))?, device.zeros(n)?);
    quantize_rows(device, &dense, &mut bytes, &mut scales)?;
    Gemm::new(&x, &bytes.transposed(), &mut y).scales(Scales::None, Scales::Rows(&scales)).launch(device)?;
    let integers = device.zeros::<i8>((n, k))?;
    Gemm::new(&integers, &integers.transposed(), &mut *device.zeros::<i32>((n, n))?).launch(device)?;

    let routing = Routing::top_k(device, &*device.zeros::<f32>((m / 2, 8))?, 2, true)?;
    let (mut tokens, mut sorted) = (device.zeros::<bf16>((m / 2, k))?, device.zeros((m, k))?);
    let experts =
        QuantizedWeights::quantize(device, &dense.broadcast((8, n, k))?.transposed(), WeightFormat::Int4, 128)?;
    routing.permute(device, &tokens, &mut sorted)?;
    QuantizedGemm::new(&sorted, &experts, &mut y).grouped(routing.counts()).launch(device)?;
    routing.combine(device, &y, &mut tokens)?;
    Sampler::new(device, &[Sampling::greedy()])?.sample(
        device,
        &*device.zeros::<f32>((1, 128256))?,
        &mut *device.zeros::<u32>(1)?,
    )
}

#[test]
fn host_only_the_serving_kernels_compile_for_every_target_with_no_spill() -> Result<()> {
    for &arch in Arch::ALL {
        let device = card(arch);
        for kernel in device.kernels_used_by(|| device.warm([()], |()| serve(&device)))? {
            let report = kernel.report()?;
            assert!(!report.spills() && report.warnings.is_empty(), "{kernel:?}: {report}");
        }
    }
    Ok(())
}

/// Weights that the kernel just before wrote must be waited for. From the next product on they are loaded early.
#[test]
fn a_thin_product_sees_each_change_of_its_weights() -> Result<()> {
    let device = &super::device_with(Feature::Wgmma);
    let (n, k) = if device.is_emulator() { (320, 1100) } else { (8192, 4096) };
    let (x, ones) = (device.upload(&vec![f16::ONE; k], (1, k))?, device.upload(&[f16::ONE], 1)?);
    let (mut weights, mut copy) =
        (device.zeros::<f16>((n, k.next_multiple_of(8)))?, device.zeros::<f16>((n, k.next_multiple_of(8)))?);
    let mut sums = device.zeros::<f32>((1, n))?;
    let thin = GemmConfig::default().with_tile(64, 8, 64).with_cluster(1).with_splits(2).with_swapped_operands(true);
    let mut round = || {
        elementwise(device, [&weights], &mut copy, |[x]| x)?;
        elementwise(device, [&copy, &ones], &mut weights, |[x, one]| x + one)?;
        assert!(device.settled(&weights).is_none());
        let dense = weights.narrow(1, 0, k)?.transposed();
        let add = Epilogue::default().accumulate(1.0);
        (0..2).try_for_each(|_| Gemm::new(&x, &dense, &mut sums).config(thin).epilogue(add).launch(device))?;
        let packed = QuantizedWeights::quantize(device, &dense, WeightFormat::E2m1, 128)?;
        (0..2).try_for_each(|_| QuantizedGemm::new(&x, &packed, &mut sums).epilogue(add).launch(device))
    };
    (0..2).try_for_each(|_| round())?;
    device.capture(&mut round)?.replay()?;
    assert!(device.download(&sums)?.iter().all(|sum| (sum / (24 * k) as f32 - 1.0).abs() < 1e-3));
    Ok(())
}

#[test]
fn a_table_cannot_have_the_row_that_means_none() -> Result<()> {
    let device = &Device::from_env()?;
    let (table, indices, mut out) = (device.zeros::<f32>((256, 4))?, device.zeros::<u8>(1)?, device.zeros((1, 4))?);
    let refusal = warploom_kernels::embedding(device, &table, &indices, &mut out).unwrap_err();
    assert!(refusal.to_string().contains("wider indices"), "{refusal}");
    warploom_kernels::embedding(device, &table.narrow(0, 0, 255)?, &indices, &mut out)
}

#[test]
fn one_row_times_a_large_layer_is_exact_with_a_bias_a_gate_and_changing_weights() -> Result<()> {
    let (device, n, k) = (&super::device_with(Feature::Wgmma), 3200, 2624);
    let (x, w, bias) = (
        super::small_integers::<bf16>(k, 1),
        super::small_integers::<bf16>(n * k, 2),
        super::small_integers::<f32>(n, 3),
    );
    let (on_x, source, on_bias) = (device.upload(&x, (1, k))?, device.upload(&w, (n, k))?, device.upload(&bias, n)?);
    let (mut weights, mut whole, mut half) =
        (device.zeros((n, k))?, device.zeros::<f32>((1, n))?, device.zeros::<f32>((1, n / 2))?);
    let biased = Epilogue::default().function(warploom_kernels::epilogues::bias, [&on_bias]);
    elementwise(device, [&source], &mut weights, |[x]| x)?;
    Gemm::new(&on_x, &weights.transposed(), &mut whole).epilogue(biased).launch(device)?;
    assert!(device.settled(&weights).is_some());
    Gemm::new(&on_x, &weights.transposed(), &mut half)
        .epilogue(biased.gated(|gate, up| gate - 2.0 * up))
        .launch(device)?;

    let dot = |column: &[bf16]| column.iter().zip(&x).map(|(w, x)| w.to_f32() * x.to_f32()).sum::<f32>();
    let expected = Vec::from_iter(w.chunks(k).zip(&bias).map(|(column, bias)| dot(column) + bias));
    assert_eq!(device.download(&whole)?, expected);
    assert_eq!(device.download(&half)?, Vec::from_iter(expected.chunks(2).map(|pair| pair[0] - 2.0 * pair[1])));
    Gemm::new(&on_x, &weights.transposed(), &mut whole).epilogue(biased.accumulate(2.0)).launch(device)?;
    assert_eq!(device.download(&whole)?, Vec::from_iter(expected.iter().map(|value| 3.0 * value)));
    Ok(())
}

#[test]
fn an_empty_launch_settles_nothing() -> Result<()> {
    let device = &Device::from_env()?;
    let mut y = device.zeros::<f32>(4)?;
    warploom_kernels::softmax(device, &*device.zeros(4)?, &mut y)?;
    warploom_kernels::softmax(device, &*device.zeros::<f32>((0, 4))?, &mut *device.zeros((0, 4))?)?;
    assert!(device.settled(&y).is_none());
    Ok(())
}
