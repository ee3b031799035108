//! Grouped and gated products.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{Epilogue, GemmConfig, QuantizedGemm, QuantizedWeights, WeightFormat};

use super::{downloaded, draws};
use crate::gemm::grouped_product;
use crate::gemm_gated::{joined, lopsided};
use crate::small_integers;

/// Experts by K by N. Each group spans −8 to 7 or more, so rounding changes nothing.
fn exact_weights(device: &Device, [experts, k, n]: [usize; 3]) -> Result<(QuantizedWeights<f16>, Vec<f16>)> {
    let code = |(at, draw): (usize, u64)| [0, 15].get(at / n % k % 32).copied().unwrap_or(draw);
    let values = Vec::from_iter(
        draws(experts * k * n, 16, 1).enumerate().map(code).map(|code| f16::from_f32(code as f32 - 8.0)),
    );
    Ok((
        QuantizedWeights::quantize(device, &*device.upload(&values, (experts, k, n))?, WeightFormat::Int4, 32)?,
        values,
    ))
}

#[test]
fn each_group_takes_its_own_expert() -> Result<()> {
    let (device, counts, [m, n, k]) = (&Device::from_env()?, [3, 0, 21, 1], [27, 140, 168]);
    let ((weights, values), a) = (exact_weights(device, [4, k, n])?, small_integers::<f16>(m * k, 2));
    let (sums, mut dense) = (grouped_product(&a, &values, &counts, [n, k]), device.uninit((4, k, n))?);
    weights.dequantize(device, &mut dense)?;
    assert_eq!(device.download(&dense)?, values);

    let (a, counts) = (device.upload(&a, (m, k))?, device.upload(&counts, 4)?);
    for config in [None, Some(GemmConfig::default().with_tile(128, 8, 64).with_stages(2).with_cluster(1))] {
        let (mut d, mut half) = (device.upload(&vec![-1.0f32; m * n], (m, n))?, device.zeros::<f32>((m, n / 2))?);
        let call =
            |d| config.into_iter().fold(QuantizedGemm::new(&a, &weights, d), QuantizedGemm::config).grouped(&counts);
        call(&mut d).launch(device)?;
        call(&mut half).epilogue(Epilogue::default().gated(lopsided)).launch(device)?;
        assert_eq!(downloaded(device, &d), [&sums[..], &vec![-1.0; 2 * n]].concat());
        assert_eq!(downloaded(device, &half)[..sums.len() / 2], joined(&sums));
    }
    let refusal = QuantizedGemm::new(&a, &weights, &mut *device.zeros::<f32>((m, n))?).launch(device).unwrap_err();
    assert!(refusal.to_string().contains("4 experts need `grouped`"), "{refusal}");
    Ok(())
}

#[test]
fn a_dense_product_gates() -> Result<()> {
    let device = &Device::from_env()?;
    for [m, n, k] in [[1, 256, 512], [19, 70, 40], [2, 4, 0]] {
        let ((weights, values), a) = (exact_weights(device, [1, k, n])?, small_integers::<f16>(m * k, 2));
        let mut d = device.uninit::<f32>((m, n / 2))?;
        let epilogue = Epilogue::default().gated(lopsided);
        QuantizedGemm::new(&*device.upload(&a, (m, k))?, &weights, &mut d).epilogue(epilogue).launch(device)?;
        assert_eq!(device.download(&d)?, joined(&crate::gemm::product(&a, &values, [m, n, k])));
    }
    Ok(())
}

#[test]
fn blocks_skip_the_experts_that_hold_no_tile_of_theirs() -> Result<()> {
    let (device, [experts, n, k]) = (&Device::from_env()?, [43, 64, 64]);
    let counts = Vec::from_iter((0..experts as u32).map(|expert| if expert % 9 == 4 { expert % 5 + 1 } else { 0 }));
    let m = counts.iter().sum::<u32>() as usize;
    let ((weights, values), a) = (exact_weights(device, [experts, k, n])?, small_integers::<f16>(m * k, 2));
    let (on_a, mut d) = (device.upload(&a, (m, k))?, device.zeros::<f32>((m, n))?);
    QuantizedGemm::new(&on_a, &weights, &mut d).grouped(&device.upload(&counts, experts)?).launch(device)?;
    assert_eq!(device.download(&d)?, grouped_product(&a, &values, &counts, [n, k]));
    Ok(())
}
