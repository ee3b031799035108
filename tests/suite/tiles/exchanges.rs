//! A loop in which one product's result is another's B, and whose every iteration adds a tile to global memory.

use warploom::prelude::*;

const SIDE: usize = 128;
const STEP: usize = 64;

/// Each block adds `aᵀ · relu(a · bᵀ) ∘ (a · cᵀ)` for its rows of `a`, and then, in the same shared memory, the same with `b` and `c`
/// exchanged.
#[kernel(tiles)]
fn projected(a: In<f16>, b: In<f16>, c: In<f16>, sums: [InOut<f32>; 2]) {
    let a = load(a.tile((SIDE, SIDE), (grid(a.dim(0).div_ceil(SIDE)), 0)));
    for (pair, sums) in [[&b, &c], [&c, &b]].into_iter().zip(&sums) {
        for step in 0..b.dim(0).div_ceil(STEP) {
            let [first, second] = pair.map(|x| dot(&a, load(x.tile((STEP, SIDE), (step, 0))).transposed()));
            let gated = (first.max(0.0) * second).cast::<f16>();
            atomic_add(sums.tile((SIDE, STEP), (0, step)), dot(a.transposed(), gated));
        }
    }
}

#[test]
fn any_number_of_iterations_gives_what_plain_rust_does() -> warploom::Result<()> {
    let (rows, mut random) = (SIDE + 9, fastrand::Rng::with_seed(1));
    for columns in [8, STEP, 3 * STEP + 24] {
        let [a, b, c] =
            [rows, columns, columns].map(|rows| Vec::from_iter((0..rows * SIDE).map(|_| random.i8(-1..=1) as f32)));
        let product = |x: &[f32], i: usize, j: usize| (0..SIDE).map(|l| a[i * SIDE + l] * x[j * SIDE + l]).sum::<f32>();
        let mut expected = [(); 2].map(|()| vec![1.0; SIDE * columns]);
        for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
            let [first, second] = [&b, &c].map(|x| product(x, i, j));
            for (sums, gated) in expected.iter_mut().zip([first.max(0.0) * second, second.max(0.0) * first]) {
                (0..SIDE).for_each(|l| sums[l * columns + j] += a[i * SIDE + l] * gated);
            }
        }
        for device in super::devices() {
            let upload =
                |x: &[f32]| device.upload(&Vec::from_iter(x.iter().map(|&x| f16::from_f32(x))), (x.len() / SIDE, SIDE));
            let (a, b, c) = (upload(&a)?, upload(&b)?, upload(&c)?);
            let ones = || device.upload(&vec![1.0; SIDE * columns], (SIDE, columns));
            let (mut first, mut second) = (ones()?, ones()?);
            let call = projected(&a, &b, &c, [&mut first, &mut second]);
            if device.arch().has(Feature::Wgmma) {
                let plan = call.explain(device.arch())?;
                assert!(plan.contains("B from a buffer of the loop") && plan.contains("`sums`: by TMA"), "{plan}");
            }
            call.launch(&device)?;
            assert!([device.download(&first)?, device.download(&second)?] == expected, "{columns} columns on {device}");
        }
    }
    Ok(())
}
