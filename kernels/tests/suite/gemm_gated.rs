//! Epilogues that join two columns into one, on every kernel that takes them.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::sparse::{BlockedEll, IndexBase, Keep, ell_gemm};
use warploom_kernels::{Engine, Epilogue, Gemm, GemmConfig, epilogues};

use super::gemm::{grouped_product, product};
use super::{device_with, small_integers};

#[device]
pub fn lopsided(first: Val<f32>, second: Val<f32>) -> Val<f32> {
    first * 3.0 - second
}

pub fn joined(product: &[f32]) -> Vec<f32> {
    product.chunks(2).map(|pair| pair[0] * 3.0 - pair[1]).collect()
}

fn check(device: &Device, [m, n, k]: [usize; 3], engine: Engine, config: Option<GemmConfig>) -> Result<()> {
    let (a, b, bias) =
        (small_integers::<bf16>(m * k, 1), small_integers::<bf16>(k * n, 2), small_integers::<f32>(n, 3));
    let sums = Vec::from_iter(product(&a, &b, [m, n, k]).iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias));
    let (a, b, bias) = (device.upload(&a, (m, k))?, device.upload(&b, (k, n))?, device.upload(&bias, n)?);
    let mut d = device.uninit::<bf16>((m, n / 2))?;
    let epilogue = Epilogue::default().function_f32(epilogues::bias, [&bias]).gated(lopsided);
    config
        .into_iter()
        .fold(Gemm::new(&a, &b, &mut d), Gemm::config)
        .engine(engine)
        .epilogue(epilogue)
        .launch(device)?;
    let expected = joined(&sums).into_iter().map(bf16::from_f32);
    assert!(expected.eq(device.download(&d)?), "{m}x{n}x{k} by {engine:?} with {config:?}");
    Ok(())
}

#[test]
fn every_engine_and_kind_of_config_gates() -> Result<()> {
    let tile = |m, n| GemmConfig::default().with_tile(m, n, 32).with_cluster(1).with_stages(2);
    let (hopper, device) = (device_with(Feature::Wgmma), Device::from_env()?);
    for config in
        [tile(64, 8), tile(128, 48), tile(64, 32).with_splits(2), tile(128, 64).with_ping_pong(true), tile(256, 16)]
    {
        check(&hopper, [70, 144, 72], Engine::Wgmma, Some(config))?;
        check(&hopper, [9, 138, 72], Engine::Wgmma, Some(config.with_swapped_operands(true)))?;
        check(&hopper, [9, 144, 72], Engine::Wgmma, Some(config.with_swapped_operands(true)))?;
    }
    check(&device, [33, 70, 40], Engine::MmaSync, Some(tile(32, 32).with_swapped_operands(true)))?;
    check(&Device::emulator(Arch::Sm100), [33, 70, 40], Engine::TensorMemory, None)?;
    for sizes in [[33, 70, 40], [1, 2, 1], [3, 132, 0]] {
        check(&device, sizes, Engine::default_for(device.arch(), bf16::DTYPE), None)?;
    }
    Ok(())
}

#[test]
fn experts_gate_with_swiglu() -> Result<()> {
    let (device, counts, [n, k]) = (Device::from_env()?, [3, 0, 70], [48, 24]);
    let (a, b) = (small_integers::<f16>(73 * k, 1), small_integers::<f16>(3 * k * n, 2));
    let sums = grouped_product(&a, &b, &counts, [n, k]);
    let (a, b, mut d) =
        (device.upload(&a, (73, k))?, device.upload(&b, (3, k, n))?, device.uninit::<f32>((73, n / 2))?);
    let epilogue = Epilogue::default().alpha(0.125).gated(epilogues::swiglu);
    Gemm::new(&a, &b, &mut d).grouped(&device.upload(&counts, 3)?).epilogue(epilogue).launch(&device)?;
    for (found, pair) in device.download(&d)?.into_iter().zip(sums.chunks(2)) {
        let (gate, up) = (pair[0] / 8.0, pair[1] / 8.0);
        let expected = gate / (1.0 + (-gate).exp()) * up;
        assert!((found - expected).abs() <= 1e-5 * expected.abs(), "{found} for {expected}");
    }
    Ok(())
}

#[test]
fn a_gate_that_cannot_apply_is_refused() -> Result<()> {
    let device = Device::from_env()?;
    let (x, mut half, mut whole) =
        (device.upload(&[f16::ONE; 256], (16, 16))?, device.zeros::<f16>((16, 8))?, device.zeros((16, 16))?);
    let gated = Epilogue::default().gated(lopsided);
    let refusal = |epilogue: Epilogue<f16>, d: &mut DeviceTensor<f16>| {
        Gemm::new(&x, &x, d).epilogue(epilogue).launch(&device).unwrap_err().to_string()
    };
    assert!(refusal(gated, &mut whole).contains("a gate halves N"));
    assert!(refusal(gated.gated(lopsided), &mut half).contains("twice"));
    assert!(refusal(gated.accumulate(1.0), &mut half).contains("cannot `accumulate`"));
    assert!(refusal(gated.function(epilogues::silu, []), &mut half).contains("after the functions"));
    let ell = BlockedEll::<f16>::from_dense(&device, &x, 8, Keep::NonZero, IndexBase::Zero)?;
    let sparse = ell_gemm(&device, ell.view(), &x, &mut whole, gated);
    assert!(sparse.unwrap_err().to_string().contains("only `Gemm` and `QuantizedGemm`"));
    Ok(())
}
