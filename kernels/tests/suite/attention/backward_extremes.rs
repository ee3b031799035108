//! Gradients beside keys and values that are hidden and not finite, and on scores of any magnitude.

use warploom::Float;
use warploom::prelude::*;

use super::device;
use super::model::{Mask, Scores};
use super::problem::{Kind, Problem, Shape, Tokens};

fn not_finite(column: usize, _: f64) -> f64 {
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][column % 3]
}

fn grouped(kind: Kind, lengths: &[[usize; 2]], scores: Scores) -> Shape {
    Shape { heads: [2, 1], scores, ..Shape::small(kind, lengths) }
}

fn causal() -> Scores {
    Scores { is_causal: true, ..Scores::default() }
}

fn windowed() -> Scores {
    Scores { window: Some(10), ..causal() }
}

/// Holds both passes to the model, and gives how many tokens have a gradient of `q`, `k` and `v` that is not finite.
#[track_caller]
fn spoilt_tokens<T: Float>(problem: &mut Problem<T, T>) -> [usize; 3] {
    let count = |gradient: Tokens<T>| {
        let tokens = gradient.values.chunks(gradient.values.len() / gradient.view().shape()[0]);
        tokens.filter(|values| !values.iter().all(|value| value.is_finite())).count()
    };
    problem.check_both().0.map(count)
}

fn with_spoilt_keys(device: &Device, shape: Shape, keys: &[usize]) -> Problem<bf16, bf16> {
    let mut problem = Problem::new(device, shape);
    for &key in keys {
        problem.k.edit_tokens(device, key..key + 1, not_finite);
        problem.v.edit_tokens(device, key..key + 1, not_finite);
    }
    problem
}

#[test]
fn keys_that_no_query_sees_have_no_effect() {
    // The first query's window starts at key 101.
    for (device, is_deterministic) in [(device(), false), (device(), true), (crate::device_as(Arch::Sm86), false)] {
        let shape = Shape { is_deterministic, ..grouped(Kind::Dense, &[[30, 140]], windowed()) };
        assert_eq!(spoilt_tokens(&mut with_spoilt_keys(&device, shape, &[0, 99, 100])), [0; 3]);
    }
}

#[test]
fn keys_that_a_mask_or_a_function_hides_have_no_effect() {
    // The queries' document starts at key 20, and the function hides keys 29 and 40.
    let (mask, dropout) = (Some(Mask::Documents(20)), Some((0.2, 9)));
    let scores = Scores { mask, dropout, is_bent: true, cap: Some(3.0), has_sinks: true, ..Scores::default() };
    let shape = grouped(Kind::Dense, &[[25, 45]], scores);
    assert_eq!(spoilt_tokens(&mut with_spoilt_keys(&device(), shape, &[0, 19, 29, 40])), [0; 3]);
}

#[test]
fn a_key_spoils_only_the_queries_that_see_it_and_their_keys() {
    let (device, shape) = (device(), grouped(Kind::Dense, &[[30, 140]], windowed()));
    assert_eq!(spoilt_tokens(&mut with_spoilt_keys(&device, shape.clone(), &[125])), [10, 19, 19]);
    // The values' gradient does not depend on the values.
    let mut problem = Problem::<bf16, bf16>::new(&device, shape);
    problem.v.edit_tokens(&device, 125..126, not_finite);
    assert_eq!(spoilt_tokens(&mut problem), [10, 19, 0]);
}

#[test]
fn a_sequence_does_not_spoil_its_neighbours() {
    let device = device();
    for is_deterministic in [false, true] {
        let shape = Shape { is_deterministic, ..grouped(Kind::Ragged, &[[20, 30], [5, 7], [9, 9]], causal()) };
        let mut problem = Problem::<bf16, bf16>::new(&device, shape);
        let spans = [0, 1].map(|side| problem.span(side, 1));
        for (x, side) in [(&mut problem.q, 0), (&mut problem.d_out, 0), (&mut problem.k, 1), (&mut problem.v, 1)] {
            x.edit_tokens(&device, spans[side].clone(), not_finite);
        }
        assert_eq!(spoilt_tokens(&mut problem), [5, 7, 7]);
    }
}

/// Scores that differ as usual, about `offset / 4`. The other elements are integers, whose products f32 sums exactly.
#[track_caller]
fn check_shifted<T: Float>(offset: f64) {
    let device = device();
    let mut problem = Problem::<T, T>::new(&device, grouped(Kind::Dense, &[[30, 140]], windowed()));
    let first = offset.abs().sqrt();
    problem.q.edit_tokens(&device, 0..30, |column, x| if column == 0 { first.copysign(offset) } else { x.round() });
    problem.k.edit_tokens(&device, 0..140, |column, x| if column == 0 { first } else { x.round() });
    assert_eq!(spoilt_tokens(&mut problem), [0; 3]);
}

#[test]
fn scores_may_be_too_large_for_a_log_sum_exp_in_f32() {
    check_shifted::<bf16>(2f64.powi(22));
    check_shifted::<bf16>(-(2f64.powi(22)));
    check_shifted::<f16>(2f64.powi(18));
}

#[test]
fn equal_scores_share_their_gradient_at_any_magnitude() {
    let device = device();
    // From 2e19 on the products overflow f32, and then the scores do.
    for x in [1e5, 1e12, 2e19, 1e20] {
        let mut problem = Problem::<bf16, bf16>::new(&device, grouped(Kind::Dense, &[[30, 140]], windowed()));
        problem.q.edit_tokens(&device, 0..30, |column, _| if column == 0 { x } else { 0.0 });
        for (keys, first) in [(0..120, x), (120..140, x / 2.0)] {
            problem.k.edit_tokens(&device, keys, |column, own| if column == 0 { first } else { own });
        }
        assert_eq!(spoilt_tokens(&mut problem), [0; 3]);
    }
}
