//! Softmax and the norms on tensors of any rank, with their residuals and their gradients.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::raw::Norm;
use warploom_kernels::{
    add_layer_norm, add_rms_norm, layer_norm, layer_norm_backward, rms_norm, rms_norm_backward, softmax,
    softmax_backward,
};

use super::norms::{EPSILON, by_row, plain_norm, plain_softmax};
use super::strided::{Draw, Strided, assert_refused, assert_slopes, with_float};
use super::wavy;

/// One for each rank, from 1 to 8.
const LENGTHS: [usize; 8] = [2100, 1, 100, 32, 7, 520, 64, 3];

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn check_softmax<T: Real>(draw: &mut Draw, shape: &[usize]) -> Result<()> {
    let (len, (x, values), (dy, slopes)) = (shape[shape.len() - 1], draw.input::<T>(shape), draw.input::<T>(shape));
    let (mut y, mut dx) = (draw.output::<T>(shape), draw.output::<T>(shape));
    softmax(&draw.device, &x.view(), &mut y.view_mut())?;
    draw.check(&y, &by_row(&values, len.max(1), plain_softmax), 1e-4);

    softmax_backward(&draw.device, &y.view(), &dy.view(), &mut dx.view_mut())?;
    let mut expected = Vec::new();
    for (y, dy) in y.values(&draw.device).chunks(len.max(1)).zip(slopes.chunks(len.max(1))) {
        let mean = dot(y, dy);
        expected.extend(y.iter().zip(dy).map(|(y, dy)| y * (dy - mean)));
    }
    draw.check(&dx, &expected, (1.0 / len as f64).max(1e-4));
    Ok(())
}

#[test]
fn softmax_and_its_gradient_take_any_rank_and_strides() -> Result<()> {
    for rank in [1, 2, 3, 4, 8] {
        let mut draw = Draw::new(rank as u64, false);
        let shape = draw.shape(rank, LENGTHS[rank - 1]);
        with_float!(rank, check_softmax(&mut draw, &shape))?;
    }
    check_softmax::<f32>(&mut Draw::new(0, true), &[2, 8200])
}

fn check_fused_norm<T: Real>(draw: &mut Draw, shape: &[usize], norm: Norm) -> Result<()> {
    let len = shape[shape.len() - 1];
    let [(x, values), (residual, addends)] = [(); 2].map(|_| draw.input::<T>(shape));
    let [(weight, weights), (bias, biases)] = [(); 2].map(|_| draw.input::<T>(&[len]));
    let [mut sum, mut y] = [(); 2].map(|_| draw.output::<T>(shape));
    let (x, residual, weight, epsilon) = (&x.view(), &residual.view(), &weight.view(), EPSILON as f32);
    let (device, total, result) = (&draw.device, &mut sum.view_mut(), &mut y.view_mut());
    match norm {
        Norm::Rms => add_rms_norm(device, x, residual, weight, epsilon, total, result),
        _ => add_layer_norm(device, x, residual, weight, Some(&bias.view()), epsilon, total, result),
    }?;
    let sums: Vec<_> = values.iter().zip(addends).map(|(x, addend)| T::from_f64(x + addend).to_f64()).collect();
    draw.check(&sum, &sums, 1.0);
    assert_eq!(sum.values(device), sums);
    let affine = |(i, x): (usize, f64)| x * weights[i] + if norm == Norm::Layer { biases[i] } else { 0.0 };
    let row = |row| plain_norm(row, norm == Norm::Layer).into_iter().enumerate().map(affine).collect();
    draw.check(&y, &by_row(&sums, len.max(1), row), 1.0);
    Ok(())
}

#[test]
fn a_norm_adds_a_residual_of_any_rank_and_strides() -> Result<()> {
    for (number, rank) in [1, 3, 4, 6, 8].into_iter().enumerate() {
        let mut draw = Draw::new(10 + rank as u64, false);
        let shape = draw.shape(rank, LENGTHS[rank - 1]);
        with_float!(number, check_fused_norm(&mut draw, &shape, [Norm::Rms, Norm::Layer][rank / 2 % 2]))?;
    }
    // A cluster holds this row, and a target with none reads it twice.
    let mut draw = Draw::new(0, true);
    check_fused_norm::<bf16>(&mut draw, &[2, 8200], Norm::Layer)?;
    check_fused_norm::<bf16>(&mut Draw { device: crate::device_as(Arch::Sm80), ..draw }, &[2, 8200], Norm::Rms)
}

/// `dx`, `dweight` and `dbias`.
fn plain_gradients(x: &[f64], weight: &[f64], dy: &[f64], norm: Norm, epsilon: f64) -> [Vec<f64>; 3] {
    let (len, mut dx) = (weight.len(), Vec::new());
    let (mut dweight, mut dbias) = (vec![0.0; len], vec![0.0; len]);
    let centred = |row: &[f64]| {
        let mean = if norm == Norm::Layer { row.iter().sum::<f64>() / len as f64 } else { 0.0 };
        row.iter().map(|x| x - mean).collect::<Vec<_>>()
    };
    for (x, dy) in x.chunks(len.max(1)).zip(dy.chunks(len.max(1))) {
        let (x, g) = (centred(x), centred(&Vec::from_iter(dy.iter().zip(weight).map(|(dy, weight)| dy * weight))));
        let variance = dot(&x, &x) / len as f64 + epsilon;
        let along_x = dot(&g, &x) / len as f64 / variance;
        for i in 0..len {
            dx.push((g[i] - x[i] * along_x) / variance.sqrt());
            dweight[i] += dy[i] * x[i] / variance.sqrt();
            dbias[i] += dy[i];
        }
    }
    [dx, dweight, dbias]
}

/// `dx`, `dweight` and `dbias`, of which RMSNorm leaves the last alone.
fn gradients<T: Real>(
    draw: &mut Draw,
    [x, weight, dy]: [&Strided<T>; 3],
    dsum: Option<&Strided<T>>,
    (norm, epsilon): (Norm, f64),
) -> Result<[Strided<T>; 3]> {
    let (x, weight, dy, dsum) = (&x.view(), &weight.view(), &dy.view(), dsum.map(Strided::view));
    let mut outputs = [x, weight, weight].map(|like| draw.output::<T>(like.shape()));
    let [dx, dweight, dbias] = &mut outputs.each_mut().map(Strided::view_mut);
    let (device, epsilon, dsum) = (&draw.device, epsilon as f32, dsum.as_deref());
    match norm {
        Norm::Rms => rms_norm_backward(device, x, weight, epsilon, dy, dsum, dx, dweight),
        _ => layer_norm_backward(device, x, weight, epsilon, dy, dsum, dx, dweight, Some(dbias)),
    }?;
    Ok(outputs)
}

fn check_gradients<T: Real>(draw: &mut Draw, shape: &[usize], norm: Norm, has_dsum: bool) -> Result<()> {
    let (&len, leading) = shape.split_last().unwrap();
    let [(x, values), (dy, slopes), (dsum, addends)] = [(); 3].map(|_| draw.input::<T>(shape));
    let (weight, weights) = draw.input::<T>(&[len]);
    let found = gradients(draw, [&x, &weight, &dy], has_dsum.then_some(&dsum), (norm, EPSILON))?;
    let [mut dx, dweight, dbias] = plain_gradients(&values, &weights, &slopes, norm, EPSILON);
    // A row that is nearly constant has large terms that cancel.
    let steepest = dx.iter().fold(1.0, |most, slope| slope.abs().max(most));
    dx.iter_mut().zip(addends).filter(|_| has_dsum).for_each(|(dx, addend)| *dx += addend);
    let floor = (1.0 + leading.iter().product::<usize>() as f64).sqrt();
    draw.check(&found[0], &dx, steepest);
    draw.check(&found[1], &dweight, floor);
    if norm == Norm::Layer {
        draw.check(&found[2], &dbias, floor);
    }
    Ok(())
}

#[test]
fn the_norms_gradients_take_any_rank_and_strides() -> Result<()> {
    for rank in 1..=8 {
        let (mut draw, norm) = (Draw::new(20 + rank as u64, false), [Norm::Layer, Norm::Rms][(rank + rank / 5) % 2]);
        let shape = draw.shape(rank, LENGTHS[rank - 1]);
        with_float!(rank, check_gradients(&mut draw, &shape, norm, rank % 3 == 0))?;
    }
    Ok(())
}

#[test]
fn the_norms_gradients_take_long_rows_and_more_rows_than_blocks() -> Result<()> {
    let mut draw = Draw::new(0, true);
    let rows = 2 * 2 * draw.device.sm_count() + 3;
    check_gradients::<bf16>(&mut draw, &[rows, 2056], Norm::Layer, true)?;
    check_gradients::<f32>(&mut draw, &[3, 8200], Norm::Layer, false)?;
    check_gradients::<f16>(&mut Draw::new(1, false), &[2, 2, 8193], Norm::Rms, true)
}

#[test]
fn the_norms_gradients_have_the_same_bits_in_every_run() -> Result<()> {
    let (mut draw, shape) = (Draw::new(0, true), [300, 200]);
    let [x, weight, dy] = [&shape[..], &shape[1..], &shape].map(|shape| draw.input::<f32>(shape).0);
    let [first, second] = [(); 2].map(|_| gradients(&mut draw, [&x, &weight, &dy], None, (Norm::Layer, EPSILON)));
    assert_eq!(first?.map(|it| it.values(&draw.device)), second?.map(|it| it.values(&draw.device)));
    Ok(())
}

#[test]
fn the_norms_gradients_lose_nothing_to_the_size_or_the_mean_of_a_row() -> Result<()> {
    let mut draw = Draw::new(0, true);
    for (norm, len, size, mean, epsilon) in [
        (Norm::Layer, 200, 1.0, 16e6, EPSILON),
        (Norm::Layer, 200, 1e30, 0.0, EPSILON),
        (Norm::Layer, 8200, 1e30, 1e33, EPSILON),
        (Norm::Rms, 200, 1e30, 0.0, 0.0),
        (Norm::Rms, 200, 1e-30, 0.0, 0.0),
    ] {
        let shape = [2, len];
        let ((weight, weights), (dy, slopes)) = (draw.input::<f32>(&[len]), draw.input::<f32>(&shape));
        let values: Vec<_> = wavy::<f32>(2 * len, 0).iter().map(|x| x.round() * size + mean).collect();
        let x = draw.tensor(&shape, &values);
        let found = gradients(&mut draw, [&x, &weight, &dy], None, (norm, epsilon))?;
        let expected = plain_gradients(&x.values(&draw.device), &weights, &slopes, norm, epsilon);
        draw.check(&found[0], &expected[0], 1.0 / f64::from(size));
        draw.check(&found[1], &expected[1], 1.0);
    }
    Ok(())
}

#[test]
fn the_gradients_are_the_slopes_of_the_forward_kernels() -> Result<()> {
    let (mut draw, shape, epsilon) = (Draw::new(0, true), [2, 4], 0.25);
    let [(x, values), (dy, slopes)] = [(); 2].map(|_| draw.input::<f64>(&shape));
    let ((weight, weights), device) = (draw.input::<f64>(&[4]), &draw.device.clone());
    let forward = |norm: Option<Norm>, x: &[f64], weight: &[f64], bias: &[f64]| {
        let [weight, bias] = [weight, bias].map(|vector| device.upload(vector, 4).unwrap());
        let (x, mut y) = (device.upload(x, shape).unwrap(), device.uninit(shape).unwrap());
        match norm {
            None => softmax(device, &x, &mut y),
            Some(Norm::Rms) => rms_norm(device, &x, &weight, epsilon, &mut y),
            Some(_) => layer_norm(device, &x, &weight, Some(&bias), epsilon, &mut y),
        }
        .and_then(|()| device.download(&y))
        .unwrap()
    };
    for norm in [Norm::Rms, Norm::Layer] {
        let found = gradients(&mut draw, [&x, &weight, &dy], None, (norm, epsilon.into()))?.map(|it| it.values(device));
        assert_slopes(&found[0], &values, &slopes, |x| forward(Some(norm), x, &weights, &weights));
        assert_slopes(&found[1], &weights, &slopes, |weight| forward(Some(norm), &values, weight, &weights));
        if norm == Norm::Layer {
            assert_slopes(&found[2], &weights, &slopes, |bias| forward(Some(norm), &values, &weights, bias));
        }
    }
    let (y, mut dx) = (device.upload(&forward(None, &values, &weights, &weights), shape)?, device.uninit(shape)?);
    softmax_backward(device, &y, &dy.view(), &mut dx)?;
    assert_slopes(&device.download(&dx)?, &values, &slopes, |x| forward(None, x, &weights, &weights));
    Ok(())
}

#[test]
fn with_no_elements_only_the_sums_over_rows_are_written() -> Result<()> {
    for shape in [&[3, 0, 8][..], &[2, 0]] {
        let mut draw = Draw::new(0, true);
        check_softmax::<f32>(&mut draw, shape)?;
        check_fused_norm::<f32>(&mut draw, shape, Norm::Rms)?;
        check_gradients::<f32>(&mut draw, shape, Norm::Layer, false)?;
    }
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_refused_by_name() -> Result<()> {
    let device = &super::device();
    let zeros = |shape: &[usize]| device.zeros::<f32>(shape);
    let (x, other, weight) = (&zeros(&[2, 3, 4])?, &zeros(&[6, 4])?, &zeros(&[4])?);
    let (y, sum, dweight, short) =
        (&mut zeros(&[2, 3, 4])?, &mut zeros(&[2, 3, 4])?, &mut zeros(&[4])?, &mut zeros(&[3])?);
    assert_refused(softmax(device, &zeros(&[])?, &mut zeros(&[])?), "no rows");
    assert_refused(softmax_backward(device, x, other, y), "`y` and `dy` must have one shape, not [2, 3, 4] and [6, 4]");
    assert_refused(add_rms_norm(device, x, other, weight, 0.1, sum, y), "`residual`");
    assert_refused(add_layer_norm(device, x, x, weight, Some(other), 0.1, sum, y), "`bias`");
    assert_refused(rms_norm_backward(device, x, short, 0.1, x, None, y, dweight), "`weight`");
    assert_refused(rms_norm_backward(device, x, weight, 0.1, x, Some(other), y, dweight), "`dsum`");
    assert_refused(rms_norm_backward(device, x, weight, -1.0, x, None, y, dweight), "epsilon");
    assert_refused(layer_norm_backward(device, x, weight, 0.1, x, None, y, dweight, Some(short)), "`dbias`");
    Ok(())
}
