//! The deterministic backward pass gives the same bits on every run.

use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients, ScoreArgs};

use super::model::Scores;
use super::problem::{Kind, Problem, Shape};
use super::{device, widened};

#[test]
#[ignore = "needs a GPU"]
fn many_blocks_give_the_same_bits_on_every_run() {
    let device = device();
    let plain = Scores::default();
    let changed = Scores { is_causal: true, has_sinks: true, dropout: Some((0.1, 5)), ..plain };
    for (kind, lengths, size, scores) in [
        (Kind::Dense, &[[512, 4096]; 2][..], 128, plain),
        (Kind::Ragged, &[[1500, 3000], [0, 7], [700, 700], [130, 4000]], 64, changed),
    ] {
        let shape = Shape { heads: [8, 4], sizes: [size; 2], scores, ..Shape::small(kind, lengths) };
        let mut problem = Problem::<f16, f16>::new(&device, Shape { is_deterministic: true, ..shape });
        let mut run = || {
            problem.forward(None).unwrap();
            let (gradients, d_sinks) = problem.backward();
            let values = gradients.into_iter().flat_map(|gradient| gradient.values).chain(widened(&device, &d_sinks));
            Vec::from_iter(values.map(f64::to_bits))
        };
        let first = run();
        assert!(first.iter().all(|&bits| f64::from_bits(bits).is_finite()));
        (1..5).for_each(|number| assert!(run() == first, "run {number} of the {kind:?} batch differs from the first"));
    }
}

/// The emulator takes blocks in one order. It finds any race, so only atomic sums could make the order matter.
#[test]
fn no_kernel_adds_atomically() {
    let [x, mut d_q, mut d_k, mut d_v] = [(); 4].map(|()| Buffer::<bf16>::stand_in((1, 2, 256, 64)).unwrap());
    let lse = Buffer::stand_in((1, 2, 256)).unwrap();
    let mut adds_atomically = |call: Attention<bf16, bf16, 0>, arch| {
        let gradients = AttentionGradients::new(&mut d_q, &mut d_k, &mut d_v);
        let kernels = call.specialize_backward(arch, (&x, &lse), &x, gradients).unwrap();
        kernels
            .iter()
            .any(|kernel| ["atomicAdd", "atom.", "red.", "cp.reduce"].iter().any(|it| has_word(kernel.source(), it)))
    };
    let call = Attention::new(&x, &x, &x, ScoreArgs::full());
    for arch in [Arch::Sm80, Arch::Sm90] {
        assert!(adds_atomically(call, arch) && !adds_atomically(call.deterministic(), arch), "{arch}");
    }
}

fn has_word(source: &str, start: &str) -> bool {
    source.split([' ', '"', '(']).any(|word| word.starts_with(start))
}
