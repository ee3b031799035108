use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::CrossEntropy;

use super::device;
use super::strided::{Draw, assert_refused, assert_slopes, with_float};

const IGNORED: i64 = -100;

/// A row's loss and its gradient, times `scale`.
fn plain(logits: &[f64], target: i64, smoothing: f64, scale: f64) -> (f64, Vec<f64>) {
    if target == IGNORED {
        return (0.0, vec![0.0; logits.len()]);
    }
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let log_total = logits.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
    let wanted = |i: usize| smoothing / logits.len() as f64 + if i as i64 == target { 1.0 - smoothing } else { 0.0 };
    let logs = || logits.iter().map(|x| x - top - log_total).enumerate();
    let loss = logs().filter(|&(i, _)| wanted(i) > 0.0).map(|(i, log)| -wanted(i) * log).sum();
    (loss, logs().map(|(i, log)| scale * (log.exp() - wanted(i))).collect())
}

fn check<T: Real, L: Real>(
    draw: &mut Draw,
    shape: &[usize],
    logits: &[T],
    targets: &[i64],
    smoothing: f32,
) -> Result<()> {
    let (&len, leading) = shape.split_last().unwrap();
    // One for all the rows, or one for each.
    let scale_shape = if smoothing == 0.0 { &[] } else { leading };
    let scales =
        Vec::from_iter((0..scale_shape.iter().product()).map(|n: usize| L::from_f64(0.375 / (1 + n % 3) as f64)));
    let row = |(n, &target): (usize, &i64)| {
        plain(
            &Vec::from_iter(logits[n * len..][..len].iter().map(|x| x.to_f64())),
            target,
            smoothing.into(),
            scales[n % scales.len()].to_f64(),
        )
    };
    let (expected, slopes): (Vec<_>, Vec<_>) = targets.iter().enumerate().map(row).unzip();
    let (logits, targets) = (draw.tensor(shape, logits), draw.tensor(leading, targets));
    let (mut losses, mut gradient) = (draw.output::<L>(leading), draw.output::<T>(shape));
    CrossEntropy::new(&logits.view(), &targets.view(), &mut losses.view_mut())
        .label_smoothing(smoothing)
        .gradient(&mut gradient.view_mut(), Some(&draw.device.upload(&scales, scale_shape)?))
        .launch(&draw.device)?;
    draw.check(&losses, &expected, 1.0);
    draw.check(&gradient, &slopes.concat(), (0.1 / len as f64).max(1e-4));
    Ok(())
}

/// Its first targets are at the ends of their rows, where an unaligned one has elements of their own, and one is ignored.
fn check_random<T: Real>(draw: &mut Draw, shape: &[usize], smoothing: f32) -> Result<()> {
    let (&len, leading) = shape.split_last().unwrap();
    let (rows, last) = (leading.iter().product::<usize>(), len as i64 - 1);
    let logits: Vec<_> = (0..rows * len).map(|_| T::from_f64(12.0 * draw.rng.f64() - 6.0)).collect();
    let targets = [last / 2, 0, last, IGNORED].into_iter().chain(std::iter::repeat_with(|| draw.rng.i64(0..=last)));
    let targets: Vec<_> = targets.take(rows).collect();
    match size_of::<T>() {
        8 => check::<T, f64>(draw, shape, &logits, &targets, smoothing),
        _ => check::<T, f32>(draw, shape, &logits, &targets, smoothing),
    }
}

#[test]
fn the_loss_and_its_gradient_take_any_rank_and_strides() -> Result<()> {
    for (number, (rank, len)) in [(1, 300), (2, 1), (3, 1001), (4, 40), (8, 7), (2, 515)].into_iter().enumerate() {
        let mut draw = Draw::new(number as u64, false);
        let shape = draw.shape(rank, len);
        with_float!(number, check_random(&mut draw, &shape, [0.0, 0.125][rank % 2]))?;
    }
    Ok(())
}

#[test]
fn a_vocabulary_may_fill_a_cluster_or_be_read_twice() -> Result<()> {
    let mut draw = Draw::new(0, true);
    check_random::<bf16>(&mut draw, &[1, 128_256], 0.0)?;
    check_random::<bf16>(&mut draw, &[6, 8197], 0.125)?;
    check_random::<f32>(&mut Draw { device: crate::device_as(Arch::Sm80), ..draw }, &[5, 8197], 0.125)
}

#[test]
fn logits_may_be_huge_or_minus_infinity_and_anything_in_an_ignored_row() -> Result<()> {
    let (none, huge, mut draw) = (f32::NEG_INFINITY, 1e30, Draw::new(0, true));
    let logits = [[none, 1.0, 2.0], [huge, huge, -huge], [f32::NAN, none, f32::INFINITY], [none; 3]];
    check::<f32, f32>(&mut draw, &[4, 3], logits.as_flattened(), &[1, 0, IGNORED, IGNORED], 0.0)?;

    let device = &draw.device;
    let (logits, targets) = (device.upload(logits.as_flattened(), (4, 3))?, device.upload(&[0, 2, 1, 1], 4)?);
    let mut losses = device.uninit::<f32>(4)?;
    CrossEntropy::new(&logits, &targets, &mut losses).ignore_index(2).launch(device)?;
    assert_eq!(format!("{:?}", device.download(&losses)?), "[inf, 0.0, NaN, NaN]");
    Ok(())
}

#[test]
fn a_common_offset_does_not_change_a_smoothed_loss() -> Result<()> {
    let device = &device();
    for (len, offset) in [(1000, 1e6), (1000, -1e9), (3, 3e38), (1000, f32::MIN), (20_001, 1e9)] {
        let (logits, mut loss) = (device.upload(&vec![offset; len], (1, len))?, device.uninit::<f32>(1)?);
        CrossEntropy::new(&logits, &device.upload(&[0], 1)?, &mut loss).label_smoothing(0.1).launch(device)?;
        let loss = device.download(&loss)?[0];
        assert!((loss - (len as f32).ln()).abs() < 1e-5, "{loss} at {offset}");
    }
    Ok(())
}

#[test]
fn the_gradient_is_the_slope_of_the_loss() -> Result<()> {
    let mut draw = Draw::new(0, true);
    let ((logits, values), device) = (draw.input::<f64>(&[3, 4]), &draw.device);
    let (targets, mut gradient) = (device.upload(&[3, IGNORED, 0], 3)?, device.uninit((3, 4))?);
    let mut losses = device.uninit::<f64>(3)?;
    CrossEntropy::new(&logits.view(), &targets, &mut losses)
        .label_smoothing(0.1)
        .gradient(&mut gradient, None)
        .launch(device)?;
    assert_slopes(&device.download(&gradient)?, &values, &[1.0; 3], |logits| {
        let logits = device.upload(logits, (3, 4)).unwrap();
        CrossEntropy::new(&logits, &targets, &mut losses).label_smoothing(0.1).launch(device).unwrap();
        device.download(&losses).unwrap()
    });
    Ok(())
}

#[test]
fn there_may_be_no_rows_or_no_classes() -> Result<()> {
    check::<f32, f32>(&mut Draw::new(0, true), &[2, 0, 4], &[], &[], 0.0)?;
    check::<f32, f32>(&mut Draw::new(0, true), &[2, 0], &[], &[IGNORED; 2], 0.0)
}

#[test]
fn a_target_out_of_range_fails_the_launch_and_its_row_is_not_written() -> Result<()> {
    let device = &device();
    let logits = device.zeros::<f32>((2, 2))?;
    for target in [2, -1, 1 << 32, i64::MIN] {
        let (mut losses, mut gradient) = (device.upload(&[7.0f32; 2], 2)?, device.upload(&[7.0; 4], (2, 2))?);
        let targets = device.upload(&[target, 1], 2)?;
        let launch = CrossEntropy::new(&logits, &targets, &mut losses).gradient(&mut gradient, None).launch(device);
        assert_refused(launch.and_then(|()| device.synchronize()), "a target is out of range");
        assert_eq!((device.download(&losses)?[0], device.download(&gradient)?), (7.0, vec![7.0, 7.0, 0.5, -0.5]));
    }
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_by_name() -> Result<()> {
    let device = &device();
    let (logits, targets, four) = (&device.zeros::<f32>((2, 4))?, &device.zeros(2)?, &device.zeros::<f32>(4)?);
    let (losses, wide, narrow) = (&mut device.zeros::<f32>(2)?, &mut device.zeros((2, 4))?, &mut device.zeros((2, 3))?);
    assert_refused(
        CrossEntropy::new(logits, &device.zeros(4)?, losses).launch(device),
        "need `targets` of [2], not [4]",
    );
    assert_refused(CrossEntropy::new(logits, targets, wide).launch(device), "`losses`");
    assert_refused(CrossEntropy::new(logits, targets, losses).gradient(narrow, None).launch(device), "`gradient`");
    assert_refused(CrossEntropy::new(logits, targets, losses).gradient(wide, Some(four)).launch(device), "`scale`");
    for smoothing in [-0.1, 1.5, f32::NAN] {
        assert_refused(CrossEntropy::new(logits, targets, losses).label_smoothing(smoothing).launch(device), "0 to 1");
    }
    Ok(())
}

#[test]
fn smoothing_does_not_overflow_on_logits_that_span_the_range_of_f32() -> Result<()> {
    let device = &device();
    let (logits, targets) = (device.upload(&[3e38f32, -3e38, 0.0], (1, 3))?, device.zeros(1)?);
    let mut losses = device.zeros::<f32>(1)?;
    CrossEntropy::new(&logits, &targets, &mut losses).label_smoothing(0.1).launch(device)?;
    assert!((device.download(&losses)?[0] / 3e37 - 1.0).abs() < 1e-6);
    Ok(())
}
