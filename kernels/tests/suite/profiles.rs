//! The shipped kernels with a timeline.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::raw::{FusionArgs, hopper_gemm};
use warploom_kernels::{GemmConfig, ScoreArgs, attention, gemm, softmax};

#[test]
fn library_calls_give_the_same_results_while_they_are_profiled() -> Result<()> {
    let device = &Device::from_env()?;
    let x =
        device.upload(&Vec::from_iter((0..256 * 128).map(|at| bf16::from_f32((at % 13) as f32 / 13.0))), (256, 128))?;
    let run = || {
        let (mut scores, mut weights, mut mixed) =
            (device.zeros((256, 256))?, device.zeros((256, 256))?, device.zeros((1, 2, 128, 128))?);
        gemm(device, &x, &x.transposed(), &mut scores)?;
        softmax::<bf16>(device, &scores, &mut weights)?;
        let heads = x.reshape((1, 2, 128, 128))?;
        attention(device, &heads, &heads, &heads, &mut mixed, ScoreArgs::causal())?;
        Ok([device.download(&weights)?, device.download(&mixed)?])
    };
    let mut profiled = None;
    let profile = device.profile(|| run().map(|results| profiled = Some(results)))?;
    assert!(profiled == Some(run()?) && profile.kernels().len() >= 3, "{profile}");
    Ok(())
}

#[test]
fn the_gemm_with_marks_has_no_spill_and_no_serialised_wgmma() -> Result<()> {
    let (a, mut d) = (Buffer::<bf16>::stand_in((4096, 4096))?, Buffer::<bf16>::stand_in((4096, 4096))?);
    let b = a.transposed();
    let call = hopper_gemm(&a, &b, &mut d, FusionArgs::default(), GemmConfig::default());
    let report = call.with_timeline(&mut Buffer::stand_in((8, 128))?).report(Arch::Sm90)?;
    assert!(!report.spills() && report.warnings.is_empty(), "{report}");
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU to itself"]
fn timed_alone_marks_slow_the_gemm_by_under_five_percent() -> Result<()> {
    let device = &Device::cuda(0)?;
    let values = Vec::from_iter((0..4096 * 4096).map(|at| bf16::from_f32((at % 1021) as f32 / 510.0 - 1.0)));
    let (a, mut d) = (device.upload(&values, (4096, 4096))?, device.zeros::<bf16>((4096, 4096))?);
    let (b, mut timeline) = (a.transposed(), device.uninit((12 * device.sm_count(), 1 << 13))?);
    let mut timer = |is_marked: bool| {
        device.timer(8, |_| {
            let call = hopper_gemm(&a, &b, &mut d, FusionArgs::default(), GemmConfig::default());
            if is_marked { call.with_timeline(&mut timeline).launch(device) } else { call.launch(device) }
        })
    };
    let times = warploom::Timer::race(&[&timer(false)?, &timer(true)?])?;
    println!("plain and with marks: {times:?}");
    assert!(times[1] < times[0].mul_f64(1.05), "{times:?}");
    Ok(())
}
