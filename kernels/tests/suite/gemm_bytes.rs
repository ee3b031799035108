//! Products of 8-bit integers, products of 8-bit weights and 16-bit activations, and rounding to 8 bits.

use warploom::prelude::*;
use warploom::{Float, Result, e4m3, e5m2};
use warploom_kernels::{Gemm, Scales, quantize_rows};

use super::gemm::{grouped_product, product};
use super::{device_as, small_integers};

/// The chosen device, and one of each other kind.
fn devices() -> Vec<Device> {
    let device = Device::from_env().unwrap();
    let others = [Arch::Sm75, Arch::Sm89].into_iter().filter(|&arch| device.is_emulator() && arch != device.arch());
    others.map(device_as).chain([device.clone()]).collect()
}

#[test]
fn integers_are_summed_exactly() -> Result<()> {
    let rng = &mut fastrand::Rng::with_seed(1);
    for (device, [m, n, k]) in
        devices().iter().flat_map(|device| [[3, 70, 1300], [150, 33, 70], [2, 2, 0]].map(|it| (device, it)))
    {
        // Sums of these pass 2²⁴, where f32 skips integers.
        let (a, b) =
            (Vec::from_iter((0..m * k).map(|_| rng.u8(200..))), Vec::from_iter((0..k * n).map(|_| rng.i8(..-99))));
        let sum = |at: usize| (0..k).map(|i| i32::from(a[at / n * k + i]) * i32::from(b[i * n + at % n])).sum::<i32>();
        let (x, y) = (device.upload(&a, (m, k))?, device.upload(&b, (k, n))?);
        let (mut exact, mut scaled) = (device.uninit::<i32>((m, n))?, device.uninit::<f32>((m, n))?);
        Gemm::new(&x, &y, &mut exact).launch(device)?;
        assert!((0..m * n).map(sum).eq(device.download(&exact)?), "{m}x{n}x{k} on {device}");
        let (of_rows, half) =
            (device.upload(&Vec::from_iter((0..m).map(|row| row as f32)), m)?, device.upload(&[0.5], 1)?);
        Gemm::new(&x, &y, &mut scaled).scales(Scales::Rows(&of_rows), Scales::Tensor(&half)).launch(device)?;
        assert!((0..m * n).map(|at| sum(at) as f32 * (at / n) as f32 * 0.5).eq(device.download(&scaled)?));
    }
    let device = Device::from_env()?;
    let (long, mut d) = (device.zeros::<i8>((1, 1 << 17))?, device.zeros::<i32>((1, 1))?);
    assert!(Gemm::new(&long, &long.transposed(), &mut d).launch(&device).unwrap_err().to_string().contains("overflow"));
    Ok(())
}

fn check_widened<T: Float, W: Element>(device: &Device, [m, n, k]: [usize; 3], narrow: fn(f32) -> W) -> Result<()> {
    let (a, b) = (small_integers::<T>(m * k, 1), small_integers::<T>(k * n, 2));
    let (sums, scales) = (product(&a, &b, [m, n, k]), small_integers::<f32>(n, 3));
    let (x, weights) =
        (device.upload(&a, (m, k))?, device.upload(&Vec::from_iter(b.iter().map(|it| narrow(it.to_f32()))), (k, n))?);
    let (of_columns, mut d) = (device.upload(&scales, n)?, device.uninit::<f32>((m, n))?);
    Gemm::new(&x, &weights, &mut d).scales(Scales::None, Scales::Rows(&of_columns)).launch(device)?;
    assert!((0..m * n).map(|at| sums[at] * scales[at % n]).eq(device.download(&d)?), "{m}x{n}x{k} on {device}");
    Gemm::new(&weights.transposed(), &x.transposed(), &mut d.view_mut().transposed()).launch(device)?;
    assert_eq!(device.download(&d)?, sums);
    Ok(())
}

#[test]
fn weights_of_a_byte_multiply_wider_activations() -> Result<()> {
    for device in &devices() {
        check_widened::<bf16, e4m3>(device, [3, 70, 1100], e4m3::from_f32)?;
        check_widened::<f16, e4m3>(device, [70, 130, 40], e4m3::from_f32)?;
    }
    check_widened::<f16, e5m2>(&Device::from_env()?, [1, 1, 1], e5m2::from_f32)?;
    check_widened::<bf16, i8>(&Device::from_env()?, [17, 64, 128], |weight| weight as i8)
}

#[test]
fn experts_of_a_byte_multiply_too() -> Result<()> {
    let (device, counts, [n, k]) = (Device::from_env()?, [3, 0, 40], [48, 144]);
    let (a, b) = (small_integers::<f16>(43 * k, 1), small_integers::<f16>(3 * k * n, 2));
    let sums = grouped_product(&a, &b, &counts, [n, k]);
    let integers = |values: &[f16]| Vec::from_iter(values.iter().map(|value| value.to_f32() as i8));
    let (weights, counts, mut d) =
        (device.upload(&integers(&b), (3, k, n))?, device.upload(&counts, 3)?, device.uninit((43, n))?);
    Gemm::new(&*device.upload(&a, (43, k))?, &weights, &mut d).grouped(&counts).launch(&device)?;
    assert_eq!(device.download::<f32>(&d)?, sums);
    d = device.uninit((43, n))?;
    Gemm::new(&*device.upload(&integers(&a), (43, k))?, &weights, &mut d).grouped(&counts).launch(&device)?;
    assert_eq!(device.download(&d)?, sums);
    Ok(())
}

#[test]
fn rounded_activations_and_their_scales_go_into_a_product() -> Result<()> {
    let (device, [m, n, k]) = (Device::from_env()?, [5, 8, 300]);
    let values =
        Vec::from_iter((0..m * k).map(|at| (at as f32).sin() * 10f32.powi((at / k * 3 + at % k / 128) as i32 - 6)));
    let (x, ones) = (device.upload(&values, (m, k))?, vec![1i8; k * n]);
    for (span, shape) in [(k, &[m][..]), (128, &[m, 3])] {
        let (mut codes, mut scales) = (device.uninit::<e4m3>((m, k))?, device.uninit(shape)?);
        quantize_rows(&device, &x, &mut codes, &mut scales)?;
        let groups = || values.chunks(k).flat_map(|row| row.chunks(span));
        let largest = Vec::from_iter(groups().map(|group| group.iter().fold(0.0, |all, x| x.abs().max(all))));
        assert!(largest.iter().map(|largest| largest / 448.0).eq(device.download(&scales)?));
        let rounded = groups()
            .zip(&largest)
            .flat_map(|(group, largest)| group.iter().map(move |x| e4m3::from_f32(x / (largest / 448.0))));
        assert!(rounded.eq(device.download(&codes)?));

        let (mut codes, mut d) = (device.uninit::<i8>((m, k))?, device.uninit::<f32>((m, n))?);
        quantize_rows(&device, &x, &mut codes, &mut scales)?;
        let scales = if span == k { Scales::Rows(&scales) } else { Scales::RowBlocks(&scales) };
        Gemm::new(&codes, &*device.upload(&ones, (k, n))?, &mut d).scales(scales, Scales::None).launch(&device)?;
        for (found, row) in device.download(&d)?.chunks(n).zip(values.chunks(k)) {
            assert!(
                (found[0] - row.iter().sum::<f32>()).abs() < 0.15 * row.iter().fold(0.0, |all, x| x.abs().max(all))
            );
        }
    }
    let (odd, mut codes, mut scales) =
        (device.upload(&[0.0, 0.0, f32::NAN, 1.0], (2, 2))?, device.uninit::<i8>((2, 2))?, device.uninit(2)?);
    quantize_rows(&device, &odd, &mut codes, &mut scales)?;
    assert_eq!(
        (device.download(&codes)?, device.download(&scales)?),
        (vec![0; 4], vec![f32::MIN_POSITIVE, f32::INFINITY])
    );
    Ok(())
}
