use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::raw::{Norm, RowConfig, normalize_rows, softmax_rows};
use warploom_kernels::{layer_norm, rms_norm, softmax};

use super::{assert_close, device, wavy};

const SHAPES: [(usize, usize); 8] =
    [(3, 1), (130, 7), (9, 64), (5, 777), (3, 4096), (2, 20_001), (1, 40_000), (1, 270_001)];
pub(super) const EPSILON: f64 = 1e-5f32 as f64;

pub(super) fn by_row<T: Float>(x: &[T], len: usize, row: impl Fn(Vec<f64>) -> Vec<f64>) -> Vec<f64> {
    x.chunks(len).flat_map(|values| row(values.iter().map(|x| x.to_f64()).collect())).collect()
}

pub(super) fn plain_softmax(row: Vec<f64>) -> Vec<f64> {
    let top = row.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| if total == 0.0 { 0.0 } else { (x - top).exp() / total }).collect()
}

pub(super) fn plain_norm(row: Vec<f64>, is_centred: bool) -> Vec<f64> {
    let mean = if is_centred { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean) / (variance + EPSILON).sqrt()).collect()
}

#[track_caller]
fn check_softmax<T: Float>(values: &[T], len: usize, roundings: f64) {
    let device = device();
    let (x, mut y) =
        (device.upload(values, (values.len() / len, len)).unwrap(), device.uninit((values.len() / len, len)).unwrap());
    softmax(&device, &x, &mut y).unwrap_or_else(|error| panic!("{error}"));
    assert_close(&device.download(&y).unwrap(), &by_row(values, len, plain_softmax), 1e-30, roundings);
}

#[track_caller]
fn check_norms<T: Float>(values: &[T], len: usize, roundings: f64) {
    let device = device();
    let (weight, bias) = (wavy::<T>(len, 1), wavy::<T>(len, 2));
    let (on_device, shape) =
        ([&weight, &bias].map(|vector| device.upload(vector, len).unwrap()), (values.len() / len, len));
    let (x, mut y) = (device.upload(values, shape).unwrap(), device.uninit(shape).unwrap());
    for is_layer in [false, true] {
        match is_layer {
            false => rms_norm(&device, &x, &on_device[0], EPSILON as f32, &mut y),
            true => layer_norm(&device, &x, &on_device[0], Some(&on_device[1]), EPSILON as f32, &mut y),
        }
        .unwrap_or_else(|error| panic!("{error}"));
        let affine = |(i, x): (usize, f64)| x * weight[i].to_f64() + if is_layer { bias[i].to_f64() } else { 0.0 };
        let expected =
            by_row(values, len, |row| plain_norm(row, is_layer).into_iter().enumerate().map(affine).collect());
        assert_close(&device.download(&y).unwrap(), &expected, 1.0, roundings);
    }
}

#[test]
fn rows_may_have_any_length() {
    for (rows, len) in SHAPES {
        check_softmax(&wavy::<bf16>(rows * len, 0), len, 1.1);
        check_norms(&wavy::<bf16>(rows * len, 0), len, 1.1);
    }
    check_softmax(&wavy::<f32>(3 * 1001, 0), 1001, 64.0);
    check_norms(&wavy::<f32>(3 * 1001, 0), 1001, 64.0);
}

#[test]
fn softmax_takes_minus_infinity_and_huge_values() {
    let (none, huge) = (f32::NEG_INFINITY, f32::MAX);
    check_softmax(&[none, none, none, none, 1.0, none, huge, -huge, huge, -huge, -huge, none], 3, 4.0);
    let mut long = vec![none; 2 * 40_000];
    long[39_999] = -1e30;
    check_softmax(&long, 40_000, 4.0);
}

#[test]
fn norms_take_huge_values() {
    let huge: Vec<_> = wavy::<f32>(2 * 40_000, 0)
        .iter()
        .enumerate()
        .map(|(i, x)| x * if i % 40_000 < 30_000 { 1e10 } else { 8e37 })
        .collect();
    check_norms(&huge, 40_000, 64.0);
    check_norms(&[0.0f32, 0.0, 0.0, 0.0, 1e30, 1e30, 1e30, 1e30], 4, 4.0);
}

/// The norm of one row, with weights of one.
fn norm_of<T: Float>(device: &Device, values: &[f64], norm: Norm, epsilon: f32) -> Vec<f64> {
    let (len, values) = (values.len(), values.iter().map(|&x| T::from_f64(x)).collect::<Vec<_>>());
    let (x, weight) = (device.upload(&values, (1, len)).unwrap(), device.upload(&[T::from_f64(1.0)], 1).unwrap());
    let mut y = device.uninit((1, len)).unwrap();
    normalize_rows(&x, &weight.broadcast(len).unwrap(), None, epsilon, &mut y, norm, RowConfig::for_length(len))
        .launch(device)
        .unwrap_or_else(|error| panic!("{error}"));
    device.download(&y).unwrap().into_iter().map(T::to_f64).collect()
}

#[test]
fn layer_norm_of_a_constant_row_is_exactly_zero() {
    fn check<T: Float>(device: &Device, len: usize, values: &[f64]) {
        for &value in values {
            let found = norm_of::<T>(device, &vec![value; len], Norm::Layer, 1e-12);
            assert!(found.iter().all(|&y| y == 0.0), "{len} {} of {value} give {}", T::DTYPE, found[0]);
        }
    }
    let device = device();
    for len in [1, 7, 768, 3001, 20_001] {
        check::<f32>(&device, len, &[1000.1, -123456.7, 1e30, 3e38]);
        check::<f64>(&device, len, &[0.1, 1.7e300]);
        check::<f16>(&device, len, &[2047.0]);
    }
    check::<f32>(&device, 270_001, &[1.1e30]);
    check::<bf16>(&device, 270_001, &[255e20]);
}

#[test]
fn layer_norm_loses_nothing_to_a_common_part_or_to_an_outlier() {
    for len in [512, 3001, 20_001] {
        check_norms(&wavy::<f32>(len, 0).iter().map(|x| x.round() + 16e6).collect::<Vec<_>>(), len, 64.0);
        for outlier in [0, len - 1] {
            let mut values = wavy::<f32>(len, 0);
            values[outlier] = 1e6;
            check_norms(&values, len, 64.0);
        }
    }
}

#[test]
fn with_no_epsilon_the_norms_ignore_the_size_of_a_row() {
    fn check<T: Float>(device: &Device, exponents: &[i32]) {
        // Most threads have only zeros, or nothing.
        let values: Vec<_> = wavy::<f64>(300, 1).iter().map(|x| x.round()).chain([0.0; 477]).collect();
        for norm in [Norm::Rms, Norm::Layer] {
            let expected = norm_of::<T>(device, &values, norm, 1e-20);
            for &exponent in exponents {
                let scaled: Vec<_> =
                    values.iter().map(|x| x * 2f64.powi(exponent / 2) * 2f64.powi(exponent / 2)).collect();
                let found: Vec<_> = norm_of::<T>(device, &scaled, norm, 0.0).into_iter().map(T::from_f64).collect();
                assert_close(&found, &expected, 1.0, 4.0);
            }
        }
    }
    check::<f32>(&device(), &[-148, -100, -60, 0, 124]);
    check::<f64>(&device(), &[-1074, -600, 0, 1020]);
}

#[test]
fn f64_is_computed_in_f64() {
    for (rows, len) in [(3, 2), (2, 777), (1, 20_001)] {
        let values = wavy::<f64>(rows * len, 0);
        // The references sum one term after another.
        let roundings = 64.0 + len as f64 / 4.0;
        check_softmax(&values.iter().map(|x| x + 1e9).collect::<Vec<_>>(), len, roundings);
        check_norms(&values, len, roundings);
        check_norms(&values.iter().map(|x| x * 1e100).collect::<Vec<_>>(), len, roundings);
    }
    check_softmax(&[-1e300, -1e300, f64::MAX, f64::MIN], 2, 1.0);
}

#[test]
fn a_nan_spreads_through_its_row_alone() {
    let device = device();
    let (x, weight) =
        (device.upload(&[1.0, f32::NAN, 2.0, 3.0], (2, 2)).unwrap(), device.upload(&[1.0; 2], 2).unwrap());
    let mut y = device.uninit((2, 2)).unwrap();
    let nans = |y: &Buffer<f32>| device.download(y).unwrap().iter().map(|y| y.is_nan()).collect::<Vec<_>>();
    softmax(&device, &x, &mut y).unwrap();
    assert_eq!(nans(&y), [true, true, false, false]);
    rms_norm(&device, &x, &weight, 1e-5, &mut y).unwrap();
    assert_eq!(nans(&y), [true, true, false, false]);
}

#[test]
fn rows_may_be_strided_and_shapes_must_agree() {
    let device = device();
    let values = wavy::<f16>(6 * 40, 0);
    let (x, mut y) = (device.upload(&values, (6, 40)).unwrap(), device.zeros((37, 6)).unwrap());
    let window = x.narrow(1, 1, 37).unwrap();
    softmax(&device, &window, &mut y.view_mut().transposed()).unwrap();
    let expected = by_row(&device.download(&window).unwrap(), 37, plain_softmax);
    assert_close(&device.download(&y.transposed()).unwrap(), &expected, 1e-4, 1.1);
    assert!(softmax(&device, &x, &mut y).unwrap_err().to_string().contains("one shape"));
}

#[test]
fn source_snapshots() {
    let (x, mut y) = (Buffer::<bf16>::stand_in((64, 1024)).unwrap(), Buffer::stand_in((64, 1024)).unwrap());
    let (weight, config) = (Buffer::stand_in(1024).unwrap(), RowConfig::new(1024, 128, 8));
    insta::assert_snapshot!("softmax", softmax_rows(&x, &mut y, config).source(Arch::Sm90).unwrap());
    insta::assert_snapshot!(
        "rms_norm",
        normalize_rows(&x, &weight, None, 1e-5, &mut y, Norm::Rms, config).source(Arch::Sm90).unwrap()
    );
}

#[test]
fn unaligned_rows_move_in_vectors_whatever_their_offsets() {
    let (device, len) = (device(), 3001);
    let values = wavy::<bf16>(9 * len + 8, 0);
    let (x, mut y) = (device.upload(&values, values.len()).unwrap(), device.zeros::<bf16>(values.len()).unwrap());
    for (from, to) in [(0, 0), (3, 3), (5, 2)] {
        let x = x.narrow(0, from, 9 * len).unwrap().reshape((9, len)).unwrap();
        let mut y = y.view_mut().narrow(0, to, 9 * len).unwrap().reshape((9, len)).unwrap();
        let source = softmax_rows(&x, &mut y, RowConfig::for_length(len)).source(Arch::Sm90).unwrap();
        assert!(source.contains("uint4"), "{source}");
        softmax(&device, &x, &mut y).unwrap();
        let expected = by_row(&values[from..][..9 * len], len, plain_softmax);
        assert_close(&device.download(&y).unwrap(), &expected, 1e-30, 1.1);
    }
}

#[test]
fn layer_norms_long_shares_are_right_whatever_the_offsets() {
    let (device, len) = (crate::device_with(Feature::Clusters), 20_001);
    assert_eq!(RowConfig::for_norm::<bf16>(Norm::Layer, len, device.arch()), RowConfig::new(len, 128, 80));
    let (values, weight) = (wavy::<bf16>(3 * len + 8, 0), device.upload(&vec![bf16::ONE; len], len).unwrap());
    let (x, mut y) = (device.upload(&values, values.len()).unwrap(), device.zeros::<bf16>(values.len()).unwrap());
    let x = x.narrow(0, 5, 3 * len).unwrap().reshape((3, len)).unwrap();
    let mut y = y.view_mut().narrow(0, 2, 3 * len).unwrap().reshape((3, len)).unwrap();
    layer_norm(&device, &x, &weight, None, 1e-5, &mut y).unwrap();
    let expected = by_row(&values[5..][..3 * len], len, |row| plain_norm(row, true));
    assert_close(&device.download(&y).unwrap(), &expected, 1.0, 1.1);
}

#[test]
fn a_target_with_no_clusters_reads_a_long_row_twice() {
    let (device, values) = (Device::emulator(Arch::Sm80), wavy::<bf16>(20_001, 0));
    let (x, mut y) = (device.upload(&values, (1, 20_001)).unwrap(), device.uninit((1, 20_001)).unwrap());
    softmax(&device, &x, &mut y).unwrap();
    assert_close(&device.download(&y).unwrap(), &by_row(&values, 20_001, plain_softmax), 1e-30, 1.1);
}

#[test]
fn the_weights_meet_their_columns_at_every_alignment_of_the_row() {
    for len in [1017, 1024 + 1, 2048 + 9, 9001] {
        check_norms(&wavy::<bf16>(8 * len, 0), len, 1.1);
        check_norms(&wavy::<f32>(4 * len, 0), len, 64.0);
    }
    let (x, mut y) = (Buffer::<bf16>::stand_in((8, 1001)).unwrap(), Buffer::stand_in((8, 1001)).unwrap());
    let (weight, config) = (Buffer::stand_in(1001).unwrap(), RowConfig::new(1001, 128, 8));
    let source = normalize_rows(&x, &weight, None, 1e-5, &mut y, Norm::Rms, config).source(Arch::Sm90).unwrap();
    assert!(source.contains("cp.async"), "{source}");
}

#[test]
fn what_cannot_be_computed_is_refused() {
    let device = device();
    let (x, mut y) = (device.zeros::<f32>((2, 4)).unwrap(), device.zeros((2, 4)).unwrap());
    let (narrow, mut narrow_y) = (device.zeros::<warploom::e4m3>((2, 4)).unwrap(), device.zeros((2, 4)).unwrap());
    let (whole, mut whole_y) = (device.zeros::<i64>((2, 4)).unwrap(), device.zeros((2, 4)).unwrap());
    for (outcome, cause) in [
        (rms_norm(&device, &x, &x.select(0, 0).unwrap(), f32::NAN, &mut y), "epsilon"),
        (rms_norm(&device, &whole, &whole.select(0, 0).unwrap(), 0.0, &mut whole_y), "not i64"),
        (softmax(&device, &narrow, &mut narrow_y), "not e4m3"),
        (softmax_rows(&x, &mut y, RowConfig::new(4, 1 << 62, 8)).launch(&device), "up to 1024"),
    ] {
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{outcome:?}");
    }
}

#[test]
fn a_weight_and_a_bias_of_unaligned_rows_fit_the_least_shared_memory() -> warploom::Result<()> {
    let device = &Device::emulator(Arch::Sm75);
    for len in [6145, 8191] {
        let (ones, mut y) = (device.upload(&vec![1f32; len], len)?, device.zeros((2, len))?);
        warploom_kernels::layer_norm(device, &*device.zeros((2, len))?, &ones, Some(&ones), 1e-5, &mut y)?;
        assert_eq!(device.download(&y)?, vec![1.0; 2 * len]);
    }
    Ok(())
}
