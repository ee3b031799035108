//! A hint changes the plan and not the result, or else is refused.

use warploom::prelude::*;

use super::examples::matmul::matmul;

fn check(device: &Device, tile: [usize; 3], hints: Hints, promise: &str) -> warploom::Result<()> {
    let (m, n, k) = (330, 200, 200);
    let number = |at: usize| (at * 7 % 5) as f32 - 2.0;
    let matrix =
        |rows: usize| device.upload(&Vec::from_iter((0..rows * k).map(|at| f16::from_f32(number(at / 3)))), (rows, k));
    let (a, b, mut d) = (matrix(m)?, matrix(n)?, device.zeros::<f32>((m, n))?);
    let b = b.transposed();
    let call = matmul(&a, &b, &mut d, tile).hints(hints);
    let plan = call.explain(device.arch())?;
    assert!(plan.contains(promise), "{plan}");
    call.launch(device)?;
    let expected = |at: usize| (0..k).map(|l| number((at / n * k + l) / 3) * number((at % n * k + l) / 3)).sum::<f32>();
    assert!(device.download(&d)?.into_iter().eq((0..m * n).map(expected)), "{hints}");
    Ok(())
}

#[test]
fn each_hint_takes_effect() -> warploom::Result<()> {
    let (device, none) = (Device::from_env()?, Hints::new());
    let hopper = if device.arch() == Arch::Sm90 { device } else { Device::emulator(Arch::Sm90) };
    check(&hopper, [128, 128, 64], none.warps(16), "2×2 warpgroups")?;
    check(&hopper, [128, 64, 64], none.warps(6), "slow: wgmma cannot take it: the warps are not whole warpgroups")?;
    check(&hopper, [128, 128, 64], none.stages(1), "by TMA, 1 stage")?;
    check(&hopper, [128, 128, 64], none.cluster(2), "of `b`: by TMA, multicast")?;
    check(&hopper, [64, 128, 64], none.cluster(4), "clusters of 4 blocks")?;
    check(&hopper, [128, 128, 32], none.splits(3), "up to 3 blocks")?;
    check(&hopper, [128, 128, 32], none.splits(8).portable().band_rows(2), "mma.sync")?;
    check(&Device::emulator(Arch::Sm80), [64, 64, 32], none.stages(5), "by cp.async, 5 stages")?;
    check(&Device::emulator(Arch::Sm80), [64, 64, 32], none.stages(1), "by cp.async, 1 stage")?;
    check(&Device::emulator(Arch::Sm100), [128, 128, 64], none, "mma.sync")?;
    check(&Device::emulator(Arch::Sm100), [128, 128, 64], none.tensor_memory(), "tcgen05")?;
    check(&Device::emulator(Arch::Sm100), [128, 256, 64], none.tensor_memory().cluster(2), "tcgen05")
}

#[kernel(tiles)]
fn with_own_hints(x: In<f32>, y: Out<f32>) {
    hint(Hints::new().warps(2));
    store(y.tile(512, 0), load(x.tile(512, 0)));
}

#[test]
fn the_hints_of_a_call_come_before_those_of_its_program() -> warploom::Result<()> {
    let (x, mut y) = (Buffer::stand_in(512)?, Buffer::stand_in(512)?);
    for (hints, promise) in [(Hints::new(), "2 warps compute"), (Hints::new().warps(3), "3 warps compute")] {
        let plan = with_own_hints(&x, &mut y).hints(hints).explain(Arch::Sm80)?;
        assert!(plan.contains(promise), "{plan}");
    }
    Ok(())
}

#[kernel]
fn explicit() {}

#[test]
fn a_hint_that_cannot_be_honoured_is_refused() -> warploom::Result<()> {
    let (a, mut d, none) = (Buffer::<f16>::stand_in((512, 512))?, Buffer::<f32>::stand_in((512, 512))?, Hints::new());
    for (arch, hints, cause) in [
        (Arch::Sm90, none.warps(0), "a hint gives 1 to 28 warps"),
        (Arch::Sm90, none.band_rows(0), "bands of 1 row or more"),
        (Arch::Sm90, none.stages(16), "or hint fewer stages"),
        (Arch::Sm90, none.cluster(9), "clusters of 1 to 8"),
        (Arch::Sm90, none.splits(0), "1 to 1024 splits"),
        (Arch::Sm90, none.splits(2).cluster(2), "and so are clusters"),
        (Arch::Sm80, none.cluster(2), "sm_80 has no fast multicast"),
        (Arch::Sm90, none.fast_accumulation(), "multiplies no fp8"),
        (Arch::Sm120, none.tensor_memory(), "this target has none"),
    ] {
        let message = matmul(&a, &a, &mut d, [128, 128, 64]).hints(hints).source(arch).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(explicit().hints(none.warps(4)).source(Arch::Sm90).unwrap_err().to_string().contains("is no tile program"));
    assert!(explicit().source(Arch::Sm90).is_ok());
    Ok(())
}

#[test]
fn with_no_hints_two_sums_in_one_loop_get_the_warps_that_they_need() -> warploom::Result<()> {
    #[kernel(tiles)]
    fn gated(x: In<f16>, gate: In<f16>, up: In<f16>, d: Out<f16>) {
        for (i, j) in tiles_of(&d, (128, 128)) {
            let (mut gates, mut ups) = (zeros::<f32>((128, 128)), zeros::<f32>((128, 128)));
            for step in 0..x.dim(1).div_ceil(32) {
                let rows = load(x.tile((128, 32), (i, step)));
                gates += dot(&rows, load(gate.tile((32, 128), (step, j))));
                ups += dot(&rows, load(up.tile((32, 128), (step, j))));
            }
            store(d.tile((128, 128), (i, j)), gates * ups);
        }
    }

    let (x, mut d) = (Buffer::stand_in((4096, 4096))?, Buffer::stand_in((4096, 4096))?);
    let report = gated(&x, &x, &x, &mut d).report(Arch::Sm80)?;
    assert!(!report.spills(), "{report}");
    Ok(())
}
