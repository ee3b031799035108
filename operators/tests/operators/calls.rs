//! Calls on the host's memory, as a framework makes them.

use warploom::{DType, Element};
use warploom_operators::__private::{Argument, Error, Foreign, Number, Operator, Place, Source};

use crate::samples::{affine, axpy, look_up};

fn tensor<T: Element>(first: *const T, shape: &[usize], strides: &[usize]) -> Argument {
    Argument::Tensor(Foreign::new(Place::Host, first as u64, T::DTYPE, shape.into(), strides.into()))
}

fn call(operator: &Operator, values: &[Argument]) -> Result<(), Error> {
    let types = operator.infer(values.iter().map(|value| Some(value.tensor()?.dtype)))?;
    // SAFETY: each test passes memory of its own, and what is written from `as_mut_ptr`.
    unsafe { operator.emulate(&types, values) }
}

#[test]
fn a_mutated_view_changes_only_its_own_elements() {
    let mut memory = [1.0f64, 10.0, 2.0, 20.0, 3.0, 30.0];
    let first = memory.as_mut_ptr();
    let [x, y] = [first, first.wrapping_add(1)].map(|first| tensor(first, &[3], &[2]));
    call(axpy::OPERATOR, &[x, y, Argument::Number(Number::Float(2.0))]).unwrap();
    assert_eq!(memory, [1.0, 12.0, 2.0, 24.0, 3.0, 36.0]);
}

#[test]
fn inputs_have_any_strides_and_an_optional_one_may_be_absent() {
    let (x, w) = ([1.0f32, 2.0, 3.0, 4.0], [10.0f32]);
    let (mut y, mut square) = ([0.0f32; 4], [0.0f32; 4]);
    let inputs = [tensor(x.as_ptr(), &[2, 1, 2], &[1, 77, 2]), tensor(w.as_ptr(), &[2], &[0]), Argument::Absent];
    let results = [y.as_mut_ptr(), square.as_mut_ptr()].map(|first| tensor(first, &[2, 1, 2], &[2, 0, 1]));
    call(affine::OPERATOR, &[&inputs[..], &results].concat()).unwrap();
    assert_eq!((y, square), ([10.0, 30.0, 20.0, 40.0], [1.0, 9.0, 4.0, 16.0]));
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let (mut memory, doubles, integers) = ([1.0f32; 4], [0.0f64; 2], [0i32; 2]);
    let first = memory.as_mut_ptr();
    let [low, middle, high] = [0, 1, 2].map(|at| tensor(first.wrapping_add(at), &[2], &[1]));
    let a = |value| Argument::Number(Number::Float(value));
    for (values, cause) in [
        ([low.clone(), middle, a(1.0)], "`y` is written, but overlaps `x`"),
        ([low.clone(), tensor(first.wrapping_add(3), &[2], &[0]), a(1.0)], "`y` is written, but may overlap itself"),
        ([tensor(doubles.as_ptr(), &[2], &[1]), high.clone(), a(1.0)], "`y` holds f32, but must hold f64 as `x` does"),
        ([tensor(integers.as_ptr(), &[2], &[1]), high.clone(), a(1.0)], "`x` holds i32, but must hold f32 or f64"),
        ([low, high.clone(), a(1e39)], "`a` is f32, which cannot hold 1e39"),
        ([tensor(first, &[1; 9], &[1; 9]), high.clone(), a(1.0)], "`x`: a tensor may have at most 8 modes"),
        // The first element is written before the second index fails.
        ([tensor(first, &[1], &[1]), high, a(1.0)], "samples.rs:10"),
    ] {
        let error = call(axpy::OPERATOR, &values).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(memory, [1.0; 4]);
}

#[test]
fn a_panic_is_an_error_and_the_next_call_works() {
    let (table, indices, mut found) = ([5.0f32, 7.0], [99i64, 1], [0.0f32; 2]);
    let tensors = [tensor(table.as_ptr(), &[2], &[1]), tensor(indices.as_ptr(), &[2], &[1])];
    let result = tensor(found.as_mut_ptr(), &[1, 2], &[2, 1]);
    let with = |pairs| {
        call(look_up::OPERATOR, &[&tensors[..], &[Argument::Number(Number::Integer(pairs)), result.clone()]].concat())
    };
    assert!(matches!(with(13), Err(Error::Failed(cause)) if cause.ends_with("panicked: thirteen is unlucky")));
    assert!(matches!(with(256), Err(Error::Value(cause)) if cause == "`pairs` is u8, which cannot hold 256"));
    with(1).unwrap();
    assert_eq!(found, [7.0; 2]);
}

#[test]
fn the_stride_of_a_single_position_is_a_buffers() {
    let strides = |shape: &[usize], strides: &[usize]| {
        Foreign::new(Place::Host, 0, DType::F32, shape.into(), strides.into()).strides
    };
    assert_eq!(strides(&[1, 1024], &[1, 1])[..], [1024, 1]);
    assert_eq!(strides(&[4, 1, 8], &[32, 3, 2])[..], [32, 16, 2]);
}

#[test]
fn a_backward_pass_is_wired_by_names() {
    use Source::{Argument, Gradient};
    let gradients = affine::OPERATOR.gradients().unwrap().unwrap();
    assert_eq!(gradients.sources, [Gradient(1), Gradient(0), Argument(0), Argument(1), Argument(2)]);
    assert_eq!(gradients.of_arguments, [Some(1), None, Some(0)]);
}
