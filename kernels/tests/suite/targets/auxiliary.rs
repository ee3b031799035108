//! The kernels that prepare, convert or finish for the main ones compile for every target, with no new spill.

use warploom::Result;
use warploom::emulator::Options;
use warploom::prelude::*;
use warploom_kernels::sparse::{BlockedEll, IndexBase, Keep, Pruner, TwoFour, percentile_threshold, prune, prune_into};
use warploom_kernels::{
    Attention, AttentionGradients, BlockMask, GptqTensors, PagedCacheArgs, Projection, QuantizedWeights, RopeCacheArgs,
    RopeConfig, ScoreArgs, elementwise, gemm, masks, merge_attention, rms_norm_backward,
};

/// The bytes that a kernel is known to spill. Ragged and paged attention fill all 255 registers where there is no wgmma.
fn known_spill(kernel: &str, arch: Arch) -> u32 {
    match (kernel, arch) {
        ("tiled_attention", Arch::Sm75) => 68,
        ("tiled_attention", Arch::Sm80) => 12,
        ("tiled_attention", Arch::Sm87) => 24,
        ("rope_append_tiles", Arch::Sm90) => 8,
        _ => 0,
    }
}

/// Compiles what `work` launches on each target, but for the `main` kernels, which have tests of their own.
fn check(main: &[&str], work: impl Fn(&Device) -> Result<()>) -> Result<()> {
    let mut faults = Vec::new();
    for &arch in Arch::ALL {
        let device = Device::emulator_with(arch, Options::default().with_sm_count(132));
        let kernels = device.kernels_used_by(|| work(&device))?;
        assert!(!kernels.is_empty());
        for kernel in kernels.iter().filter(|kernel| !main.contains(&kernel.name())) {
            let report = kernel.report()?;
            if report.spill_store_bytes > known_spill(kernel.name(), arch) || !report.warnings.is_empty() {
                faults.push(format!("{kernel:?}: {report}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[test]
fn host_only_the_conversions_of_sparse_matrices() -> Result<()> {
    check(&["count_spans", "fill_spans"], |device| {
        let x = device.upload(&[f16::ONE; 64 * 64], (64, 64))?;
        let threshold = percentile_threshold(device, &x, 50.0)?;
        prune::<_, i32>(device, &x, f16::ZERO, IndexBase::Zero)?.to_dense(device)?;
        let mut pruner = Pruner::<_, i32>::new(device, (64, 64), IndexBase::Zero)?;
        pruner.count(&x, threshold)?;
        pruner.entries_per_row()?;
        let (mut starts, mut columns, mut values) = (device.zeros::<i32>(65)?, device.zeros(64)?, device.zeros(64)?);
        for x in [x.view(), x.transposed()] {
            let entries = prune_into(device, &x, threshold, IndexBase::Zero, (&mut starts, &mut columns, &mut values))?;
            assert_eq!(entries.ok(), Some(0));
        }
        BlockedEll::<_, i32>::from_dense(device, &x, 16, Keep::Percent(50.0), IndexBase::Zero)?
            .view()
            .to_dense(device)?;
        TwoFour::prune(device, &x)?.to_dense(device).map(drop)
    })
}

#[test]
fn host_only_the_kernels_around_attention() -> Result<()> {
    let passes = |device: &Device| {
        let shape = [2, 16, 4096, 128];
        let [x, d_q, d_k, d_v] = [(); 4].map(|()| device.zeros::<bf16>(shape));
        let (x, [d_q, d_k, d_v]) = (x?, &mut [d_q?, d_k?, d_v?]);
        let (lse, mut merged) = (device.zeros(&shape[..3])?, device.zeros(&shape[..3])?);
        let (sinks, mut d_sinks) = (device.zeros(16)?, device.zeros(16)?);
        merge_attention(device, (d_q, &mut merged), (&x, &lse))?;
        BlockMask::new(device, masks::same_document, [&*device.zeros((2, 4096))?], [2, 1, 4096, 4096])?;
        let gradients = AttentionGradients::new(d_q, d_k, d_v).with_sinks(&mut d_sinks);
        Attention::new(&x, &x, &x, ScoreArgs::causal().sinks(&sinks)).backward(device, (&x, &lse), &x, gradients)
    };
    check(&["key_gradients"], |device| device.warm([device], passes))
}

#[test]
fn host_only_ragged_and_paged_attention() -> Result<()> {
    let passes = |device: &Device| {
        let (x, mut out) = (device.zeros::<bf16>((16384, 16, 128))?, device.zeros((16384, 16, 128))?);
        let (pages, offsets) = (device.zeros::<bf16>((1024, 16, 4, 128))?, device.zeros(3)?);
        let (page_table, lengths) = (device.zeros((2, 512))?, device.zeros(2)?);
        let cache = PagedCacheArgs { keys: &pages, values: &pages, page_table: &page_table, lengths: &lengths };
        Attention::ragged(&x, &x, &x, [&offsets; 2], ScoreArgs::causal()).forward(device, &mut out, None)?;
        Attention::paged(&x, &offsets, cache, ScoreArgs::causal()).forward(device, &mut out, None)
    };
    check(&[], |device| device.warm([device], passes))
}

#[test]
fn host_only_the_kernels_around_products_and_rows() -> Result<()> {
    let dry = |device: &Device| {
        let of = |shape: &[usize]| device.zeros::<bf16>(shape);
        let (odd, mut d) = (of(&[1023, 1023])?, of(&[1023, 1023])?);
        gemm(device, &odd, &odd, &mut d)?;
        gemm(device, &odd.narrow(1, 0, 0)?, &odd.narrow(0, 0, 0)?, &mut d)?;
        elementwise(device, [&odd, &odd], &mut d, |[a, b]| a + b)?;
        let (x, weight, mut dx, mut dweight) = (of(&[8, 16384])?, of(&[16384])?, of(&[8, 16384])?, of(&[16384])?);
        rms_norm_backward(device, &x, &weight, 1e-5, &x, None, &mut dx, &mut dweight)?;

        let (mut keys, mut values) = (of(&[8, 16, 8, 128])?, of(&[8, 16, 8, 128])?);
        let (angles, positions, page_table) = (device.zeros((128, 2, 64))?, device.zeros(1)?, device.zeros((1, 8))?);
        let (angles, positions, page_table) = (&angles, &positions, &page_table);
        let config = RopeConfig::from(128);
        let cache = RopeCacheArgs { angles, positions, page_table, keys: &mut keys, values: &mut values, config };
        let (token, weights, mut heads) = (of(&[1, 4096])?, of(&[6144, 4096])?, of(&[1, 6144])?);
        Projection::new(&token, weights.transposed(), &mut heads).rope_append(cache).launch(device)
    };
    check(&["hopper_gemm", "multistage_gemm", "norm_gradients"], |device| {
        let (qweight, qzeros, scales) = (device.zeros((32, 64))?, device.zeros((2, 8))?, device.zeros::<f16>((2, 64))?);
        let groups = device.upload(&[0, 1].repeat(128), 256)?;
        let (qweight, qzeros, scales, g_idx) = (&qweight, &qzeros, &scales, Some(&*groups));
        let layer = GptqTensors { qweight, qzeros, scales, g_idx, group_size: Some(128), is_v2: true };
        QuantizedWeights::<f16>::from_gptq(device, layer)?.dequantize(device, &mut *device.zeros((256, 64))?)?;
        device.warm([device], dry)
    })
}
