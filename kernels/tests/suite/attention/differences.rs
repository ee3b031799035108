//! The model's gradients against central differences of its results. The kernels are held to it, and so to these.

use warploom::prelude::*;

use super::model::{Head, Mask, Scores, product};
use super::problem::{Kind, Problem, Shape, Tokens};

const STEP: f64 = 1e-5;

type Batch = Problem<bf16, bf16>;

/// The sum of every result times its gradient, with `edit` applied to each head's model.
fn loss(problem: &Batch, edit: impl Fn(&mut Head)) -> f64 {
    let mut loss = 0.0;
    for sequence in 0..problem.shape.lengths.len() {
        for head in 0..problem.shape.heads[0] {
            let mut model = problem.model(sequence, head);
            edit(&mut model);
            for (query, d_out) in problem.d_out.rows(problem.span(0, sequence), head).iter().enumerate() {
                loss += product(&Vec::from_iter(model.forward(query).0.iter().map(|out| out.value)), d_out);
            }
        }
    }
    loss
}

#[track_caller]
fn assert_slope(name: &str, gradient: f64, mut loss_after: impl FnMut(f64) -> f64) {
    let slope = (loss_after(STEP) - loss_after(-STEP)) / (2.0 * STEP);
    assert!((gradient - slope).abs() < 1e-7, "{name} has the gradient {gradient}, and the slope {slope}");
}

fn input(problem: &mut Batch, which: usize) -> &mut Tokens<bf16> {
    [&mut problem.q, &mut problem.k, &mut problem.v].into_iter().nth(which).unwrap()
}

#[track_caller]
fn check(lengths: &[[usize; 2]], scores: Scores) {
    let shape = Shape { heads: [4, 2], sizes: [3, 2], scores, ..Shape::small(Kind::Ragged, lengths) };
    let mut problem = Batch::new(&Device::emulator(Arch::Sm90), shape);
    let (gradients, d_sinks) = problem.expected_gradients();
    for (which, (gradients, name)) in gradients.iter().zip(["q", "k", "v"]).enumerate() {
        let rows = problem.tokens(which.min(1)).flat_map(|token| (0..gradients.len()).map(move |head| (token, head)));
        for (token, head) in rows {
            for (column, gradient) in gradients[head][token].iter().enumerate() {
                let at = (token * gradients.len() + head) * gradients[head][token].len() + column;
                assert_slope(&format!("{name}[{token}, {head}, {column}]"), gradient.value, |step| {
                    let own = input(&mut problem, which).values[at];
                    input(&mut problem, which).values[at] = own + step;
                    let loss = loss(&problem, |_| {});
                    input(&mut problem, which).values[at] = own;
                    loss
                });
            }
        }
    }
    for (head, gradient) in d_sinks.iter().enumerate() {
        assert_slope(&format!("sink {head}"), gradient.value, |step| {
            loss(&problem, |model| model.sink += if model.head == head { step } else { 0.0 })
        });
    }
}

#[test]
fn grouped_heads_and_queries_that_see_nothing() {
    check(&[[3, 5], [4, 2], [1, 0]], Scores { is_causal: true, ..Scores::default() });
}

#[test]
fn each_change_to_the_scores_alone() {
    let plain = Scores::default();
    for scores in [
        Scores { is_bent: true, ..plain },
        Scores { cap: Some(1.5), ..plain },
        Scores { has_sinks: true, ..plain },
        Scores { dropout: Some((0.4, 7)), ..plain },
    ] {
        check(&[[3, 8]], scores);
    }
}

#[test]
fn all_of_them_together() {
    let scores = Scores {
        is_causal: true,
        window: Some(6),
        scale: Some(0.8),
        cap: Some(1.5),
        is_bent: true,
        has_sinks: true,
        dropout: Some((0.25, 3)),
        mask: Some(Mask::Documents(5)),
    };
    check(&[[6, 9], [2, 3]], scores);
}
