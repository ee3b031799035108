//! Each kind of parameter that `#[kernel]` takes.

use warploom::prelude::*;
use warploom::{Result, i4};

use super::{counting, device, element};

#[kernel]
fn add_bias<T: Real>(x: In<T>, bias: Option<In<T>>, scale: Option<Val<T>>, y: Out<T>) {
    let i = element(x.dim(0), 32);
    if i < x.dim(0) {
        let scaled = if let Some(scale) = scale { x[i] * scale } else { x[i] };
        y[i] = if let Some(bias) = &bias { scaled + bias[i] } else { scaled };
    }
}

#[test]
fn element_types_and_a_plain_none_are_inferred() -> Result<()> {
    let device = device();
    let (x, mut y) = (device.upload(&[1.0f64, 2.0], 2)?, device.zeros(2)?);
    add_bias(&x, None, None, &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [1.0, 2.0]);
    add_bias(&x, Some(&x), None, &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [2.0, 4.0]);
    add_bias(&x, None, Some(5.0), &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [5.0, 10.0]);
    Ok(())
}

#[kernel]
fn apply<T: Element>(x: InOut<T>, epilogue: impl Fn(Val<T>) -> Val<T>) {
    let i = element(x.dim(0), 32);
    if i < x.dim(0) {
        x[i] = epilogue(x[i]);
    }
}

#[device]
fn clamp_to_ten(x: Val<f32>) -> Val<f32> {
    if x > 10.0 { 10.0.into() } else { x }
}

#[test]
fn each_function_gets_a_kernel_of_its_own() -> Result<()> {
    let device = device();
    let mut x = device.upload(&counting(4), 4)?;
    apply::<f32>(&mut x, |x| x + 1.0).launch(&device)?;
    apply(&mut x, |x| x * x).launch(&device)?;
    apply(&mut x, clamp_to_ten).launch(&device)?;
    assert_eq!(device.download(&x)?, [1.0, 4.0, 9.0, 10.0]);
    Ok(())
}

/// Every value has one hash, so only equality tells them apart.
#[derive(Clone, PartialEq, Eq)]
struct Digits(Vec<u32>);

impl std::hash::Hash for Digits {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

#[kernel]
fn spell<const BASE: u32>(digits: Digits, mut offset: Val<u32>, (extra, [a, b]): (u32, [Val<u32>; 2]), y: Out<u32>) {
    offset += a * b;
    y[0] = offset + extra + digits.0.iter().fold(0, |number, digit| number * BASE + digit);
}

#[test]
fn constants_are_compared_and_not_just_hashed() -> Result<()> {
    let device = device();
    let mut y = device.zeros(1)?;
    for (digits, number) in [(vec![1, 2], 12), (vec![3], 3), (vec![1, 2], 12)] {
        spell::<10>(Digits(digits), 100, (1000, [20, 10]), &mut y).launch(&device)?;
        assert_eq!(device.download(&y)?, [1300 + number]);
    }
    spell::<2>(Digits(vec![1, 2]), 0, (1000, [0, 0]), &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [1004]);
    Ok(())
}

#[derive(Argument)]
struct Affine<T: Real> {
    scale: Val<T>,
    bias: Option<In<T>>,
}

#[derive(Argument)]
struct Repeated(Affine<f32>, usize);

trait Epilogue {
    fn finish(&self, value: Val<f32>, at: Val<usize>) -> Val<f32>;
}

#[device]
impl Epilogue for Affine<f32> {
    fn finish(&self, value: Val<f32>, at: Val<usize>) -> Val<f32> {
        if let Some(bias) = &self.bias { value * self.scale + bias[at] } else { value * self.scale }
    }
}

#[kernel]
fn finish<E: Epilogue + Argument>(x: InOut<f32>, epilogue: E) {
    let i = threads(2).thread();
    x[i] = epilogue.finish(x[i], i);
}

#[kernel]
fn finish_repeatedly(x: InOut<f32>, repeated: Repeated) {
    let i = threads(2).thread();
    for _ in 0..repeated.1 {
        x[i] = repeated.0.finish(x[i], i);
    }
}

#[test]
fn a_struct_is_passed_as_its_twin() -> Result<()> {
    let device = device();
    let (bias, mut x) = (device.upload(&[10.0f32, 20.0], 2)?, device.upload(&[1.0, 2.0], 2)?);
    finish(&mut x, AffineArgs { scale: 2.0, bias: Some(&bias) }).launch(&device)?;
    finish_repeatedly(&mut x, RepeatedArgs(AffineArgs { scale: 2.0, bias: None }, 3)).launch(&device)?;
    assert_eq!(device.download(&x)?, [96.0, 192.0]);
    Ok(())
}

#[kernel]
fn widen(a: Val<i8>, b: Val<bool>, c: Val<f16>, d: Val<u64>, e: Val<i4>, y: Out<f64>) {
    y[0] = a as f64;
    y[1] = if b { 1.0 } else { 0.0 };
    y[2] = c as f64;
    y[3] = d as f64;
    y[4] = e as f64;
}

#[test]
fn scalars_of_every_width_arrive() -> Result<()> {
    let device = device();
    let mut y = device.zeros(5)?;
    widen(-3, true, f16::from_f32(1.5), 1 << 40, i4::MIN, &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [-3.0, 1.0, 1.5, 2f64.powi(40), -8.0]);
    Ok(())
}

#[derive(Argument)]
struct Table {
    #[unaligned]
    entries: In<u32>,
}

#[kernel(tiles)]
fn look_up(table: Table, #[unaligned] keys: In<i32>, #[unaligned] found: Option<Out<u32>>) {
    let i = grid(keys.dim(0).div_ceil(64));
    found.iter().for_each(|found| store(found.tile(64, i), gather(&table.entries, 0, load(keys.tile(64, i)))));
}

#[test]
fn one_specialisation_serves_unaligned_tensors_of_any_length_and_start() -> warploom::Result<()> {
    let mut device = Device::emulator(Arch::Sm90);
    let (entries, keys) =
        (device.upload(&[5, 6, 7, 8, 9, 10, 11, 12], 8)?, device.upload(&[3, 2, 1, 0, 0, 1, 2, 3], 8)?);
    for (start, len) in [(0, 8), (0, 4), (1, 5), (2, 6)] {
        let (entries, own_keys) = (entries.narrow(0, start, len)?, keys.narrow(0, start, len)?);
        let mut found = device.zeros(len)?;
        look_up(TableArgs { entries: &entries }, &own_keys, Some(&mut found)).launch(&device)?;
        let expected = Vec::from_iter(device.download(&own_keys)?.iter().map(|&key| 5 + start as u32 + key as u32));
        assert_eq!(device.download(&found)?, expected);
        device = device.frozen();
    }
    Ok(())
}
