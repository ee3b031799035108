//! Operators beside candle's own operations: on the GPU with the feature `candle-cuda`, and else on the emulator.

use candle_core::{DType, Device, IndexOp, Result, Tensor, Var};
use warploom_operators::synchronize;

use crate::samples::{affine, axpy, look_up, row_sums};

fn device() -> Result<Device> {
    if cfg!(feature = "candle-cuda") { Device::new_cuda(0) } else { Ok(Device::Cpu) }
}

/// Small integers, on which every type's arithmetic is exact.
fn numbers(device: &Device, seed: u64, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| f32::from(random.i8(-4..5))));
    Tensor::from_vec(values, shape, device)?.to_dtype(dtype)
}

#[track_caller]
fn assert_same(ours: &Tensor, theirs: &Tensor) {
    let listed = |it: &Tensor| {
        (
            it.dtype(),
            it.dims().to_vec(),
            it.to_dtype(DType::F64).and_then(|it| it.flatten_all()?.to_vec1::<f64>()).unwrap(),
        )
    };
    assert_eq!(listed(ours), listed(theirs));
}

#[test]
fn results_match_candles_for_any_type_and_strides() -> Result<()> {
    let device = device()?;
    for dtype in [DType::BF16, DType::F32, DType::F64] {
        let x = numbers(&device, 1, &[3, 9, 5], dtype)?.narrow(1, 1, 7)?.permute((2, 0, 1))?;
        let (w, bias) =
            (numbers(&device, 2, &[7], dtype)?.broadcast_as((5, 3, 7))?, numbers(&device, 3, &[5, 3, 7], dtype)?);
        let (y, square) = affine::candle(&x, &w, Some(&bias))?;
        assert_same(&y, &((&x * &w)? + &bias)?);
        assert_same(&square, &x.sqr()?);
    }
    let x = numbers(&device, 4, &[70, 3], DType::F32)?;
    assert_same(&row_sums::candle(&x)?, &x.to_dtype(DType::F64)?.sum(1)?);
    let found = look_up::candle(&x.i((.., 1))?, &Tensor::new(&[-1i64, 69, 0], &device)?, 2)?;
    assert_same(
        &found,
        &x.index_select(&Tensor::new(&[69u32, 0], &device)?, 0)?.narrow(1, 1, 1)?.broadcast_as((2, 4))?,
    );
    synchronize(&device)
}

#[test]
fn gradients_flow_through_every_result() -> Result<()> {
    let device = device()?;
    let [x, w, bias, weights] = [1, 2, 3, 4].map(|seed| numbers(&device, seed, &[4, 6], DType::F32).unwrap());
    let (x, bias) = (Var::from_tensor(&x)?, Var::from_tensor(&bias)?);
    let doubled = (x.as_tensor() * 2.0)?;
    let gradients = |(y, square): (Tensor, Tensor)| ((y * &weights)? + square)?.sum_all()?.backward();
    let ours = gradients(affine::candle(&doubled, &w, Some(&bias))?)?;
    let theirs = gradients((((&doubled * &w)? + bias.as_tensor())?, doubled.sqr()?))?;
    for variable in [&x, &bias] {
        assert_same(ours.get(variable).unwrap(), theirs.get(variable).unwrap());
    }

    let missing = gradients(affine::candle(&w, &x, None)?).unwrap_err().to_string();
    assert!(missing.contains("affine_backward gives no gradient for `w`"), "{missing}");
    let none = row_sums::candle(&x)?.sum_all()?.backward().unwrap_err().to_string();
    assert!(none.contains("backward is not supported for row_sums"), "{none}");
    Ok(())
}

#[test]
fn views_of_one_storage_are_written_in_place_unless_they_overlap() -> Result<()> {
    let device = device()?;
    let pairs = Tensor::new(&[[1f32, 10.0], [2.0, 20.0]], &device)?;
    let column = |at| pairs.narrow(1, at, 1)?.squeeze(1);
    axpy::candle(&column(0)?, &column(1)?, 3.0)?;
    assert_eq!(pairs.to_vec2::<f32>()?, [[1.0, 13.0], [2.0, 26.0]]);

    let refusal = |x: &Tensor| axpy::candle(x, &column(1).unwrap(), 1.0).unwrap_err().to_string();
    assert!(refusal(&pairs.get(0)?).contains("axpy: `y` is written, but overlaps `x`"));
    assert!(refusal(&column(0)?.to_dtype(DType::F64)?).contains("`y` holds f32, but must hold f64"));
    assert!(refusal(Var::zeros(2, DType::F32, &device)?.as_tensor()).contains("detach `x`"));
    Ok(())
}

#[test]
fn a_failed_check_and_a_panic_are_errors() -> Result<()> {
    let device = device()?;
    let (table, indices) = (numbers(&device, 1, &[4], DType::F32)?, Tensor::new(&[0i64, 4], &device)?);
    let failure = look_up::candle(&table, &indices, 1).and_then(|_| synchronize(&device)).unwrap_err().to_string();
    assert!(failure.contains("look_up_elements") && failure.contains("samples.rs:"), "{failure}");
    assert!(look_up::candle(&table, &indices, 13).unwrap_err().to_string().contains("thirteen is unlucky"));
    let no_extent = look_up::candle(&table, &indices.narrow(0, 0, 0)?, 1).unwrap_err().to_string();
    assert!(no_extent.contains("0 - 1 cannot be an extent"), "{no_extent}");
    Ok(())
}
