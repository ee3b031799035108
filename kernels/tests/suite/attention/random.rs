//! Seeded random shapes, strides, scores and lengths, each on the next target in turn. `WARPLOOM_SEEDS=A..B` takes others.

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use warploom::e4m3;
use warploom::prelude::*;

use super::model::{Mask, Scores};
use super::problem::{Kind, Problem, Shape};

/// Those whose plans differ.
const TARGETS: [Arch; 6] = [Arch::Sm90, Arch::Sm80, Arch::Sm90, Arch::Sm75, Arch::Sm90, Arch::Sm120];

fn pick<X: Copy>(rng: &mut Rng, choices: &[X]) -> X {
    choices[rng.usize(..choices.len())]
}

fn scores(rng: &mut Rng) -> Scores {
    let mut sometimes = || rng.u8(..4) == 0;
    let [has_window, has_scale, has_cap, is_bent, has_sinks, has_dropout, has_mask] = [(); 7].map(|()| sometimes());
    let masks = [Mask::Documents(rng.usize(1..200)), Mask::Prefix(rng.usize(..200)), Mask::Stripes];
    Scores {
        is_causal: rng.bool(),
        window: has_window.then(|| rng.usize(..150)),
        scale: has_scale.then(|| pick(rng, &[0.02, 0.3])),
        cap: has_cap.then(|| pick(rng, &[1.5, 50.0])),
        is_bent,
        has_sinks,
        dropout: has_dropout.then(|| (pick(rng, &[0.1, 0.6]), rng.u64(..))),
        mask: has_mask.then(|| pick(rng, &masks)),
    }
}

fn shape(rng: &mut Rng, kind: Kind) -> Shape {
    let (scores, kv_heads, tokens) = (scores(rng), rng.usize(1..=2), pick(rng, &[1, 1, 2, 5]));
    let lengths = |rng: &mut Rng| {
        let [queries, keys] = [(); 2]
            .map(|()| pick(rng, &[0, 1, 20, 20, 70, 70, 140, 280]) * rng.usize(90..=100))
            .map(|it| it.div_ceil(100));
        let queries = if let Kind::Decode(_) = kind { tokens } else { queries };
        // A mask has no row for a query before the first key.
        let least = if scores.mask.is_some() && keys > 0 { queries } else { 0 };
        [
            queries,
            pick(rng, &[keys, keys, queries, queries + 128]).max(if keys == 0 && scores.mask.is_some() {
                queries
            } else {
                least
            }),
        ]
    };
    let lengths = match kind {
        Kind::Dense => vec![lengths(rng); rng.usize(1..=2)],
        _ => (0..rng.usize(1..=4)).map(|_| lengths(rng)).collect(),
    };
    let group = if let Kind::Decode(_) = kind { pick(rng, &[1, 3, 4, 20]) } else { pick(rng, &[1, 1, 2, 3]) };
    let sizes =
        pick(rng, &[[64, 64], [128, 128], [16, 16], [40, 72], [5, 3], [96, 64], [192, 128], [256, 256], [24, 200]]);
    let is_paged = matches!(kind, Kind::Paged(_) | Kind::Decode(_));
    let is_latent = is_paged && sizes[1] <= sizes[0] && rng.u8(..4) == 0;
    Shape {
        kind,
        lengths,
        heads: [kv_heads * group, kv_heads],
        sizes: if is_latent && matches!(kind, Kind::Decode(_)) && rng.bool() { [576, 512] } else { sizes },
        scores,
        is_by_heads: rng.bool(),
        gap: pick(rng, &[0, 0, 8, 3]),
        is_latent,
        has_scales: is_paged && rng.bool(),
        is_deterministic: rng.bool(),
    }
}

/// On every core, since compiling takes most of the time.
fn for_each_seed(quick: u64, check: impl Fn(&Device, &mut Rng) + Sync) {
    let given = std::env::var("WARPLOOM_SEEDS").unwrap_or(format!("0..{quick}"));
    let (first, end) = given.split_once("..").expect("WARPLOOM_SEEDS is A..B");
    let seeds = Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let (chosen, target) = (Device::from_env().unwrap(), TARGETS[seed as usize % TARGETS.len()]);
            let device = if chosen.arch() == Arch::Sm90 { crate::device_as(target) } else { chosen };
            println!("{:?} has seed {seed} on {}", thread::current().id(), device.arch());
            check(&device, &mut Rng::with_seed(seed));
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
}

fn shown(shape: Shape) -> Shape {
    println!("{:?} has {shape:?}", thread::current().id());
    shape
}

fn check_both(device: &Device, rng: &mut Rng, kind: Kind) {
    match (shown(shape(rng, kind)), rng.bool()) {
        (shape, true) => drop(Problem::<bf16, bf16>::new(device, shape).check_both()),
        (shape, false) => drop(Problem::<f16, f16>::new(device, shape).check_both()),
    }
}

fn check_paged(device: &Device, rng: &mut Rng, kind: fn(usize) -> Kind) {
    let kind = kind(pick(rng, &[1, 3, 8, 16, 16, 48, 256]));
    match (shown(shape(rng, kind)), rng.u8(..3)) {
        (shape, 0) => Problem::<bf16, e4m3>::new(device, shape).check_forward(),
        (shape, 1) => Problem::<bf16, bf16>::new(device, shape).check_forward(),
        (shape, _) => Problem::<f16, f16>::new(device, shape).check_forward(),
    }
}

#[test]
fn dense_batches_forward_and_backward() {
    for_each_seed(8, |device, rng| check_both(device, rng, Kind::Dense));
}

#[test]
fn ragged_batches_forward_and_backward() {
    for_each_seed(6, |device, rng| check_both(device, &mut rng.fork(), Kind::Ragged));
}

#[test]
fn prefill_from_pages() {
    for_each_seed(8, |device, rng| check_paged(device, rng, Kind::Paged));
}

#[test]
fn decoding() {
    for_each_seed(24, |device, rng| check_paged(device, rng, Kind::Decode));
}
