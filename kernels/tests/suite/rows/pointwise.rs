//! SwiGLU and RoPE by given angles, with their gradients.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{rope, rope_backward, swiglu, swiglu_backward};

use super::device;
use super::strided::{Draw, assert_refused, assert_slopes, with_float};

fn check_swiglu<T: Real>(draw: &mut Draw, shape: &[usize]) -> Result<()> {
    let [(gate, gates), (up, ups), (dy, slopes)] = [(); 3].map(|_| draw.input::<T>(shape));
    let [mut y, mut dgate, mut dup] = [(); 3].map(|_| draw.output::<T>(shape));
    swiglu(&draw.device, &gate.view(), &up.view(), &mut y.view_mut())?;
    swiglu_backward(&draw.device, &gate.view(), &up.view(), &dy.view(), &mut dgate.view_mut(), &mut dup.view_mut())?;
    let each = |f: fn(f64, f64, f64) -> f64| Vec::from_iter((0..gates.len()).map(|n| f(gates[n], ups[n], slopes[n])));
    draw.check(&y, &each(|x, up, _| up * x / (1.0 + (-x).exp())), 0.1);
    draw.check(&dup, &each(|x, _, dy| dy * x / (1.0 + (-x).exp())), 0.1);
    draw.check(&dgate, &each(|x, up, dy| dy * up * (1.0 + (1.0 + x) * (-x).exp()) / (1.0 + (-x).exp()).powi(2)), 0.1);
    Ok(())
}

#[test]
fn swiglu_and_its_gradients_take_any_rank_and_strides() -> Result<()> {
    for (number, (rank, len)) in [(1, 5000), (2, 300), (3, 1), (5, 24), (8, 3)].into_iter().enumerate() {
        let mut draw = Draw::new(number as u64, false);
        let shape = draw.shape(rank, len);
        with_float!(number, check_swiglu(&mut draw, &shape))?;
    }
    check_swiglu::<f32>(&mut Draw::new(0, true), &[2, 0, 3])
}

#[test]
fn swiglu_levels_off_where_the_exponential_overflows() -> Result<()> {
    let device = &device();
    let (gate, ones) = (device.upload(&[-1e30f32, -200.0, 200.0, 1e30], 4)?, device.upload(&[1.0; 4], 4)?);
    let (mut dgate, mut dup) = (device.uninit(4)?, device.uninit(4)?);
    swiglu_backward(device, &gate, &ones, &ones, &mut dgate, &mut dup)?;
    assert_eq!([device.download(&dgate)?, device.download(&dup)?], [[0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 200.0, 1e30]]);
    Ok(())
}

/// `cos` and `sin` have a row for each of `x`.
fn plain_rope(x: &[f64], cos: &[f64], sin: &[f64], half: usize, direction: f64) -> Vec<f64> {
    let turned = |at: usize| {
        let angle = at / (2 * half) * half + at % half;
        let partner = if at % (2 * half) < half { -x[at + half] } else { x[at - half] };
        x[at] * cos[angle] + partner * sin[angle] * direction
    };
    (0..x.len()).map(turned).collect()
}

fn check_rope<T: Real, A: Real>(draw: &mut Draw, shape: &[usize]) -> Result<()> {
    let (&size, leading) = shape.split_last().unwrap();
    let halves = [leading, &[size / 2]].concat();
    let kept = leading[draw.rng.usize(..=leading.len() / 2)..].iter().map(|&n| if draw.rng.bool() { n } else { 1 });
    let angles: Vec<_> = kept.chain([size / 2]).collect();
    let ((x, values), [cos, sin]) = (draw.input::<T>(shape), [(); 2].map(|_| draw.input::<A>(&angles).0));
    let [cosines, sines] = [&cos, &sin].map(|angles| {
        let repeated = draw.device.download(&angles.view().broadcast(&halves[..]).unwrap()).unwrap();
        repeated.into_iter().map(A::to_f64).collect::<Vec<_>>()
    });
    let [mut y, mut dx] = [(); 2].map(|_| draw.output::<T>(shape));
    rope(&draw.device, &x.view(), &cos.view(), &sin.view(), &mut y.view_mut())?;
    rope_backward(&draw.device, &x.view(), &cos.view(), &sin.view(), &mut dx.view_mut())?;
    draw.check(&y, &plain_rope(&values, &cosines, &sines, size / 2, 1.0), 1.0);
    draw.check(&dx, &plain_rope(&values, &cosines, &sines, size / 2, -1.0), 1.0);
    Ok(())
}

#[test]
fn rope_and_its_gradient_take_any_rank_strides_and_broadcast() -> Result<()> {
    for (number, (rank, size)) in [(1, 4100), (2, 2), (4, 64), (3, 10), (8, 6)].into_iter().enumerate() {
        let mut draw = Draw::new(number as u64, false);
        let shape = draw.shape(rank, size);
        [check_rope::<bf16, f32>, check_rope::<f32, f16>, check_rope::<f16, f16>, check_rope::<f64, f64>][number % 4](
            &mut draw, &shape,
        )?;
    }
    check_rope::<f32, f32>(&mut Draw::new(0, true), &[2, 0, 4])?;
    check_rope::<f32, f32>(&mut Draw::new(0, true), &[2, 0])
}

#[test]
fn rope_takes_transposed_heads_and_half_of_each_row_of_angles() -> Result<()> {
    let (mut draw, [batch, tokens, heads, size]) = (Draw::new(0, true), [2, 20, 3, 64]);
    let (x, angles) =
        (draw.input::<bf16>(&[batch, tokens, heads, size]).0, draw.input::<bf16>(&[2, 1, 1, tokens, size]).0);
    let (mut y, device) = (draw.device.uninit((batch, tokens, heads, size))?, &draw.device);
    let (x, [cos, sin]) = (x.view().permuted((0, 2, 1, 3))?, angles.view().narrow(4, 0, size / 2)?.unbind(0)?);
    rope(device, &x, &cos, &sin, &mut y.view_mut().permuted((0, 2, 1, 3))?)?;
    let widened = |x: &DeviceTensor<bf16>| Vec::from_iter(device.download(x).unwrap().into_iter().map(bf16::to_f64));
    let [cos, sin] = [cos, sin].map(|angles| widened(&angles.broadcast((batch, heads, tokens, size / 2)).unwrap()));
    let expected = plain_rope(&widened(&x), &cos, &sin, size / 2, 1.0);
    super::assert_close(&device.download(&y.permuted((0, 2, 1, 3))?)?, &expected, 1.0, 1.1);
    Ok(())
}

#[test]
fn the_gradients_are_the_slopes_of_the_forward_kernels() -> Result<()> {
    let mut draw = Draw::new(0, true);
    let [gate, up, dy] = [(); 3].map(|_| draw.input::<f64>(&[4]).1);
    let device = &draw.device;
    let upload = |values: &[f64]| device.upload(values, values.len()).unwrap();
    let result_of = |launch: &dyn Fn(&mut Buffer<f64>) -> Result<()>| {
        let mut y = device.uninit(4).unwrap();
        launch(&mut y).and_then(|()| device.download(&y)).unwrap()
    };
    let gated = |gate: &[f64], up: &[f64]| result_of(&|y| swiglu(device, &upload(gate), &upload(up), y));
    let (mut dgate, mut dup) = (device.uninit(4)?, device.uninit(4)?);
    swiglu_backward(device, &upload(&gate), &upload(&up), &upload(&dy), &mut dgate, &mut dup)?;
    assert_slopes(&device.download(&dgate)?, &gate, &dy, |gate| gated(gate, &up));
    assert_slopes(&device.download(&dup)?, &up, &dy, |up| gated(&gate, up));

    let (cos, sin) = (upload(&up[..2]), upload(&up[2..]));
    let dx = result_of(&|dx| rope_backward(device, &upload(&dy), &cos, &sin, dx));
    assert_slopes(&dx, &gate, &dy, |x| result_of(&|y| rope(device, &upload(x), &cos, &sin, y)));
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_refused_by_name() -> Result<()> {
    let device = &device();
    let zeros = |shape: &[usize]| device.zeros::<f32>(shape);
    let (x, angles, y, odd) = (&zeros(&[3, 4])?, &zeros(&[3, 2])?, &mut zeros(&[3, 4])?, &mut zeros(&[3, 5])?);
    assert_refused(swiglu(device, x, angles, y), "`gate` and `up` must have one shape");
    assert_refused(swiglu_backward(device, x, x, x, y, odd), "`dup`");
    assert_refused(rope(device, x, angles, angles, odd), "`x` and `y`");
    assert_refused(rope(device, &zeros(&[3, 5])?, angles, angles, odd), "even");
    for wrong in [&[3, 4][..], &[3, 1], &[2, 2], &[1, 3, 2], &[]] {
        assert_refused(rope_backward(device, x, angles, &zeros(wrong)?, y), "`sin`");
    }
    Ok(())
}
