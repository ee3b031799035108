//! Attention over two sets of keys, merged, is attention over both.

use warploom::prelude::*;
use warploom_kernels::merge_attention;

use super::model::Scores;
use super::problem::{Kind, Problem, Shape};
use super::{device, widened};

/// Attends over the keys before `cut` and over the rest, each with its own scores, and holds the merger to `scores`.
#[track_caller]
fn check(device: &Device, [queries, keys]: [usize; 2], cut: usize, scores: Scores) {
    let shape = Shape { heads: [2, 1], sizes: [16, 136], ..Shape::small(Kind::Ragged, &[[queries, keys]]) };
    let part = |range: [usize; 2], scores| {
        let mut part = Problem::<f16, f16>::new(device, Shape { scores, ..shape.clone() });
        let offsets = range.map(|key| (part.tokens(1).start + key) as i32);
        device.write(&mut part.offsets[1], &offsets).unwrap();
        part.forward(None).unwrap();
        part
    };
    // Every query sees all of the first keys, and a sink must count once.
    let (first, mut all) = (part([0, cut], Scores::default()), part([cut, keys], scores));
    let start = all.tokens(0).start;
    let (out, lse) = (first.out.view().narrow(0, start, queries), first.lse.view().narrow(0, start, queries));
    let mut merged = all.out.view_mut().narrow(0, start, queries).unwrap();
    let mut merged_lse = all.lse.view_mut().narrow(0, start, queries).unwrap().select(2, 0).unwrap();
    merge_attention(device, (&mut merged, &mut merged_lse), (&out.unwrap(), &lse.unwrap().select(2, 0).unwrap()))
        .unwrap();
    all.assert_forward();
}

#[test]
fn two_parts_make_the_whole_even_if_they_are_empty() {
    let device = device();
    for (keys, cut) in [(90, 45), (90, 1), (90, 0), (90, 90), (0, 0)] {
        check(&device, [20, keys], cut, Scores::default());
    }
}

#[test]
fn a_shared_prefix_and_a_causal_rest_with_sinks_make_the_whole() {
    check(&device(), [20, 90], 70, Scores { is_causal: true, has_sinks: true, ..Scores::default() });
}

#[test]
fn a_row_that_saw_no_key_counts_for_nothing_and_any_log_sum_exp_will_do() {
    let (device, none) = (device(), f32::NEG_INFINITY);
    let mut out = device.upload(&[f32::NAN, 1.0, f32::NAN, 1.0, 1.0, 1.0], (2, 1, 3, 1)).unwrap();
    let part = device.upload(&[3.0, f32::NAN, f32::INFINITY, 3.0, 3.0, 3.0].map(bf16::from_f32), (2, 1, 3, 1)).unwrap();
    let mut lse = device.upload(&[none, 2.0, none, 1e30, -1e30, 500.0], (2, 1, 3)).unwrap();
    let part_lse = device.upload(&[5.0, none, none, 1e30, -1e30, -500.0], (2, 1, 3)).unwrap();
    merge_attention(&device, (&mut out, &mut lse), (&part, &part_lse)).unwrap();
    assert_eq!(widened(&device, &out), [3.0, 1.0, 0.0, 2.0, 2.0, 1.0]);
    assert_eq!(device.download(&lse).unwrap(), [5.0, 2.0, none, 1e30, -1e30, 500.0]);
}

#[test]
fn refuses_shapes_that_differ() {
    let device = device();
    let zeros = |shape: &[usize]| device.zeros::<f32>(shape).unwrap();
    let (x, rows): (&[usize], &[usize]) = (&[5, 2, 8], &[5, 2]);
    for shapes in [[x, rows, &[5, 2, 9], rows], [x, &[2, 5], x, rows], [x, rows, x, &[4, 2]], [rows, &[5], rows, &[5]]]
    {
        let [mut out, mut lse, part, part_lse] = shapes.map(zeros);
        let error = merge_attention(&device, (&mut out, &mut lse), (&part, &part_lse)).unwrap_err().to_string();
        assert!(error.contains("cannot be merged"), "{error}");
    }
}
