//! Bad input gives an error that names its cause, and writes nothing out of place.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients, BlockMask, KvCache, PagedCacheArgs, ScoreArgs};

use super::model::{Scores, stripes};
use super::problem::{Kind, Paging, Problem, Shape, UNTOUCHED};
use super::{device, widened};

const PAGE_SIZES: [usize; 4] = [1, 16, 24, 64];

type Batch = Problem<bf16, bf16>;

#[track_caller]
fn assert_fails(device: &Device, launched: Result<()>, cause: &str) {
    let Err(error) = launched.and(device.synchronize()) else { panic!("there is no error about {cause:?}") };
    assert!(error.to_string().contains(cause), "{cause:?} is not in: {error}");
}

#[track_caller]
fn assert_forward_fails(problem: &mut Batch, paging: Option<&Paging<bf16>>, cause: &str) {
    let launched = problem.forward(paging);
    assert_fails(&problem.device, launched, cause);
    problem.assert_margins(0, &problem.out);
    problem.assert_margins(0, &problem.lse);
}

#[track_caller]
fn assert_backward_fails(problem: &Batch, cause: &str) {
    let mut gradients = problem.untouched_gradients();
    assert_fails(&problem.device, problem.backward_into(&mut gradients), cause);
    gradients.0.iter().zip([0, 1, 1]).for_each(|(gradient, side)| problem.assert_margins(side, gradient));
}

/// Three sequences, with room between the rows. The middle one has 70 keys.
fn shape(kind: Kind) -> Shape {
    let lengths = match kind {
        Kind::Dense => [[20, 70]; 3],
        Kind::Decode(_) => [[1, 30], [1, 70], [1, 9]],
        _ => [[20, 30], [10, 70], [5, 9]],
    };
    Shape { gap: 8, ..Shape::small(kind, &lengths) }
}

/// Runs `check` with one element of a tensor of `owner` replaced.
fn with_element<X, T: Element>(
    device: &Device,
    (owner, tensor): (&mut X, impl Fn(&mut X) -> &mut Buffer<T>),
    (at, value): (usize, T),
    check: impl FnOnce(&mut X),
) {
    let good = device.download(tensor(owner)).unwrap();
    let mut bad = good.clone();
    bad[at] = value;
    device.write(tensor(owner), &bad).unwrap();
    check(owner);
    device.write(tensor(owner), &good).unwrap();
}

/// Runs `check` with offsets of one side that fall, are negative, or are too large.
fn with_bad_offsets(problem: &mut Batch, side: usize, check: impl Fn(&mut Batch)) {
    let device = problem.device.clone();
    let tokens = [problem.q.view().shape()[0], problem.k.view().shape()[0]][side] as i32;
    let second = problem.span(side, 1).start as i32;
    for bad in [(2, second - 9), (3, second), (0, -1), (1, i32::MIN), (3, -1), (3, tokens + 1), (1, i32::MAX)] {
        println!("side {side}: {bad:?}");
        with_element(&device, (problem, |problem| &mut problem.offsets[side]), bad, &check);
    }
}

#[test]
fn offsets_that_fall_or_leave_their_tensor() {
    let mut problem = Batch::new(&device(), shape(Kind::Ragged));
    for side in [0, 1] {
        with_bad_offsets(&mut problem, side, |problem| assert_forward_fails(problem, None, "offsets must not fall"));
    }
    problem.check_forward();
    for is_deterministic in [false, true] {
        problem.shape.is_deterministic = is_deterministic;
        for side in [0, 1] {
            with_bad_offsets(&mut problem, side, |problem| assert_backward_fails(problem, "offsets must not fall"));
        }
        problem.check_both();
    }
}

#[test]
fn offsets_of_a_prefill_that_fall_or_leave_their_tensor() {
    let mut problem = Batch::new(&device(), shape(Kind::Paged(16)));
    let paging = problem.paging();
    with_bad_offsets(&mut problem, 0, |problem| {
        assert_forward_fails(problem, paging.as_ref(), "offsets must not fall")
    });
}

fn check_lengths_and_pages(kind: fn(usize) -> Kind) {
    let device = device();
    for page_size in PAGE_SIZES {
        let mut problem = Batch::new(&device, shape(kind(page_size)));
        let mut paging = problem.paging().unwrap();
        let (columns, pages) = (paging.page_table.shape()[1], paging.caches[0].shape()[0] as i32);
        for length in [-1, i32::MIN, (columns * page_size) as i32 + 1, i32::MAX] {
            with_element(&device, (&mut paging, |paging| &mut paging.lengths), (1, length), |paging| {
                assert_forward_fails(&mut problem, Some(paging), "length is negative, or more than its pages hold");
            });
        }
        // In 32 bits, the first slot of the last of these pages wraps around into the cache.
        let wrapping = (1u64 << 32).div_ceil(page_size.max(4) as u64) as i32;
        for (page, column) in [-1, -2, i32::MIN, pages, i32::MAX, wrapping].into_iter().zip([0, columns - 1].repeat(3))
        {
            println!("page {page} of size {page_size}, in column {column}");
            with_element(&device, (&mut paging, |paging| &mut paging.page_table), (columns + column, page), |paging| {
                assert_forward_fails(&mut problem, Some(paging), "out of range");
            });
        }
        problem.check_forward();
    }
}

#[test]
fn lengths_and_pages_of_a_prefill_out_of_range() {
    check_lengths_and_pages(Kind::Paged);
}

#[test]
fn lengths_and_pages_of_a_decode_out_of_range() {
    check_lengths_and_pages(Kind::Decode);
}

#[test]
fn what_is_stale_in_a_last_page_changes_nothing() {
    let device = device();
    for page_size in [16, 24, 64] {
        let mut problem = Batch::new(&device, shape(Kind::Paged(page_size)));
        let mut paging = problem.paging().unwrap();
        // A tile of queries reads on past the last, and NaN there would call for a repair too.
        problem.q.edit(&device, |all| all.iter_mut().filter(|x| x.is_nan()).for_each(|x| *x = 0.0));
        let mut run = |paging: &Paging<bf16>| {
            device.take_advice();
            problem.forward(Some(paging)).unwrap();
            assert!(!device.take_advice().to_string().contains("repair.rs"), "page size {page_size}");
            problem.assert_forward();
            [problem.out.values.clone(), problem.lse.values.clone()]
        };
        let beside_nan = run(&paging);
        for cache in &mut paging.caches {
            let cleaned = device.download(cache).unwrap().into_iter().map(|x| if x.is_nan() { bf16::ZERO } else { x });
            device.write(cache, &Vec::from_iter(cleaned)).unwrap();
        }
        assert!(run(&paging) == beside_nan, "page size {page_size}");
    }
}

#[test]
fn scales_of_a_cache_that_are_not_positive_and_finite() {
    let device = device();
    for kind in [Kind::Paged(16), Kind::Decode(16)] {
        let mut problem = Batch::new(&device, Shape { has_scales: true, ..shape(kind) });
        let mut paging = problem.paging().unwrap();
        for (which, scale) in [0, 1].into_iter().flat_map(|it| [0.0, -1.0, f32::NAN, f32::INFINITY].map(|x| (it, x))) {
            with_element(&device, (&mut paging, |paging| &mut paging.scales[which]), (0, scale), |paging| {
                assert_forward_fails(&mut problem, Some(paging), "the cache's scales must be positive and finite");
            });
        }
        paging.scales[1] = device.upload(&[1.0; 2], 2).unwrap();
        assert_forward_fails(&mut problem, Some(&paging), "one scale, or one for each KV head");
    }
}

#[test]
fn a_scale_a_cap_or_a_dropout_out_of_range() {
    let device = device();
    let good = Scores { scale: Some(0.5), cap: Some(30.0), dropout: Some((0.5, 1)), ..Scores::default() };
    let scales = [0.0, -1.0, f32::NAN, f32::INFINITY]
        .map(|scale| (Scores { scale: Some(scale), ..good }, "the scale must be positive and finite"));
    let caps = [0.0, -1.0, f32::NAN, 1025.0]
        .map(|cap| (Scores { cap: Some(cap), ..good }, "the soft cap must be positive and at most 1024"));
    let dropouts = [1.0, -0.1, f32::NAN, 2.0]
        .map(|chance| (Scores { dropout: Some((chance, 1)), ..good }, "probability must be at least 0 and below 1"));
    for kind in [Kind::Dense, Kind::Paged(16), Kind::Decode(16)] {
        let mut problem = Batch::new(&device, shape(kind));
        let paging = problem.paging();
        for (scores, cause) in [scales, caps, dropouts].concat() {
            problem.shape.scores = scores;
            assert_forward_fails(&mut problem, paging.as_ref(), cause);
            if kind == Kind::Dense {
                assert_backward_fails(&problem, cause);
            }
        }
        assert!(widened(&device, &problem.out.view()).iter().all(|&value| value == UNTOUCHED));
    }
}

/// The backward pass, with gradients of the shapes of `inputs`.
fn backward(
    device: &Device,
    call: Attention<bf16, bf16, 0>,
    inputs: [&DeviceTensor<bf16>; 3],
    (out, lse): (&DeviceTensor<bf16>, &DeviceTensor<f32>),
) -> Result<()> {
    let [d_q, d_k, d_v] = &mut inputs.map(|x| device.zeros(x.shape()).unwrap());
    call.backward(device, (out, lse), out, AttentionGradients::new(d_q, d_k, d_v))
}

#[test]
fn dense_shapes_that_do_not_go_together() {
    let (device, x, rows): (_, &[usize], &[usize]) = (device(), &[2, 2, 8, 16], &[2, 2, 8]);
    // Those of `q`, `k`, `v`, `out` and `lse`.
    for (shapes, cause) in [
        ([x, &[1, 2, 8, 16], &[1, 2, 8, 16], x, rows], "one batch size"),
        ([x, x, &[2, 2, 9, 16], x, rows], "`v` must have the shape of `k`"),
        ([x, x, &[2, 1, 8, 16], x, rows], "the same heads"),
        ([x, x, x, &[2, 2, 7, 16], rows], "`out` must have the shape of `q`"),
        ([x, x, x, &[2, 2, 8, 8], rows], "with the head size of the values"),
        ([x, x, x, x, &[2, 2, 7]], "`lse` must have the shape of `q`"),
        ([x, x, x, x, x], "`lse` must be (batch, heads, length)"),
    ] {
        let ones = |shape: &[usize]| device.upload(&vec![bf16::ONE; shape.iter().product()], shape).unwrap();
        let [q, k, v] = [0, 1, 2].map(|which| ones(shapes[which]));
        let (mut out, mut lse) = (device.zeros(shapes[3]).unwrap(), device.zeros(shapes[4]).unwrap());
        let call = Attention::new(&q, &k, &v, ScoreArgs::full());
        assert_fails(&device, call.forward(&device, &mut out, Some(&mut lse)), cause);
        assert_fails(&device, backward(&device, call, [&q, &k, &v], (&out, &lse)), cause);
        assert!([widened(&device, &out), widened(&device, &lse)].concat().iter().all(|&value| value == 0.0));
    }
}

#[test]
fn gradients_of_other_shapes() {
    let device = device();
    let [x, short] = [8, 7].map(|length| device.zeros::<bf16>((1, 2, length, 16)).unwrap());
    let (call, lse) = (Attention::new(&x, &x, &x, ScoreArgs::full()), device.zeros((1, 2, 8)).unwrap());
    for (like, name) in [([&*short, &x, &x], "q"), ([&x, &short, &x], "k"), ([&x, &x, &short], "v")] {
        let cause = format!("`{name}` is [1, 2, 8, 16], and its gradient is [1, 2, 7, 16]");
        assert_fails(&device, backward(&device, call, like, (&x, &lse)), &cause);
    }
    let ([d_q, d_k, d_v], d_sinks) =
        (&mut [(); 3].map(|()| device.zeros(x.shape()).unwrap()), &mut device.zeros(2).unwrap());
    let launched = call.backward(&device, (&x, &lse), &short, AttentionGradients::new(d_q, d_k, d_v));
    assert_fails(&device, launched, "`out` is [1, 2, 8, 16], and its gradient");
    let launched = call.backward(&device, (&x, &lse), &x, AttentionGradients::new(d_q, d_k, d_v).with_sinks(d_sinks));
    assert_fails(&device, launched, "only if there are sinks");
}

#[test]
fn offsets_tables_and_lengths_of_other_shapes() {
    let device = device();
    let mut ragged = Batch::new(&device, shape(Kind::Ragged));
    ragged.offsets[1] = device.zeros(3).unwrap();
    assert_forward_fails(&mut ragged, None, "each side needs an offset for each sequence");
    assert_backward_fails(&ragged, "each side needs an offset for each sequence");
    for kind in [Kind::Paged(16), Kind::Decode(16)] {
        let mut problem = Batch::new(&device, shape(kind));
        let good = || problem.paging().unwrap();
        let pagings = [
            Paging { lengths: device.zeros(2).unwrap(), ..good() },
            Paging { page_table: device.zeros((4, 5)).unwrap(), ..good() },
        ];
        pagings.iter().for_each(|paging| assert_forward_fails(&mut problem, Some(paging), "one batch size"));
    }
}

#[test]
fn a_paged_cache_has_no_backward_pass() {
    let device = device();
    let (q, lse) = (device.zeros::<bf16>((4, 1, 16)).unwrap(), device.zeros((4, 1)).unwrap());
    let (keys, offsets) = (&device.zeros((1, 16, 1, 16)).unwrap(), device.zeros(2).unwrap());
    let (page_table, lengths) = (&device.zeros((1, 1)).unwrap(), &device.zeros(1).unwrap());
    let cache = KvCache::from(PagedCacheArgs { keys, values: keys, page_table, lengths });
    let call = Attention::paged(&q, &offsets, cache, ScoreArgs::causal());
    assert_fails(&device, backward(&device, call, [&q, keys, keys], (&q, &lse)), "no backward pass");
}

#[test]
fn a_block_mask_of_another_size() {
    let device = device();
    let x = device.zeros::<bf16>((2, 2, 140, 16)).unwrap();
    let (mut out, mut lse) = (device.zeros(x.shape()).unwrap(), device.zeros((2, 2, 140)).unwrap());
    for (sizes, cause) in [
        ([3, 1, 140, 140], "made for 1 sequence, or for all of the batch"),
        ([1, 3, 140, 140], "made for 1 head, or for all query heads"),
        ([1, 1, 139, 140], "positions that its mask was not made for"),
        ([1, 1, 128, 128], "positions that its mask was not made for"),
    ] {
        let mask = BlockMask::new(&device, stripes, [], sizes).unwrap();
        let call = Attention::new(&x, &x, &x, ScoreArgs::full().mask(&mask));
        assert_fails(&device, call.forward(&device, &mut out, Some(&mut lse)), cause);
        assert_fails(&device, backward(&device, call, [&x, &x, &x], (&out, &lse)), cause);
    }
    assert_fails(&device, BlockMask::new(&device, stripes, [], [1, 1, 0, 140]).map(drop), "sizes from 1");
}
