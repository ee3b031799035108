//! Two products with arithmetic between them, which Hopper overlaps across the iterations of their loop.

use warploom::prelude::*;

const SIDE: usize = 64;

/// Each iteration adds `relu(q·kᵀ)·v` to sums that it first scales, by 1 in most iterations.
#[kernel(tiles)]
fn chained(q: In<f16>, k: In<f16>, v: In<f16>, iterations: In<u32>, out: Out<f32>) {
    for i in tiles_of(&out, 2 * SIDE) {
        let (q, mut acc) = (load(q.tile((2 * SIDE, SIDE), (i, 0))), zeros::<f32>((2 * SIDE, SIDE)));
        for j in 0..iterations[i] as usize {
            let scores = dot(&q, load(k.tile((SIDE, SIDE), (j, 0))).transposed()).max(0.0);
            let factors = scores.max_along(1).map(|greatest| (greatest > 24.0).select(-1.0f32, 1.0f32));
            acc = acc * factors + dot(scores.cast::<f16>(), load(v.tile((SIDE, SIDE), (j, 0))));
        }
        store(out.tile((2 * SIDE, SIDE), (i, 0)), acc);
    }
}

#[test]
fn any_number_of_iterations_gives_what_plain_rust_does() -> warploom::Result<()> {
    let (iterations, mut random) = ([0, 1, 2, 5, 0, 3u32], fastrand::Rng::with_seed(1));
    let (rows, keys) = (iterations.len() * 2 * SIDE, 5 * SIDE);
    let [q, k, v] = [rows, keys, keys].map(|rows| Vec::from_iter((0..rows * SIDE).map(|_| random.i8(-2..=2) as f32)));
    let row = |i: usize| {
        (0..iterations[i / (2 * SIDE)] as usize).fold([0.0; SIDE], |acc, j| {
            let score = |key: usize| (0..SIDE).map(|l| q[i * SIDE + l] * k[key * SIDE + l]).sum::<f32>().max(0.0);
            let scores = Vec::from_iter((j * SIDE..(j + 1) * SIDE).map(|key| (key, score(key))));
            let factor = if scores.iter().any(|&(_, score)| score > 24.0) { -1.0 } else { 1.0 };
            std::array::from_fn(|l| {
                scores.iter().fold(acc[l] * factor, |sum, (key, score)| sum + score * v[key * SIDE + l])
            })
        })
    };
    let expected: Vec<f32> = (0..rows).flat_map(row).collect();
    for device in super::devices() {
        let upload =
            |x: &[f32]| device.upload(&Vec::from_iter(x.iter().map(|&x| f16::from_f32(x))), (x.len() / SIDE, SIDE));
        let (q, k, v, iterations) =
            (upload(&q)?, upload(&k)?, upload(&v)?, device.upload(&iterations, iterations.len())?);
        let mut out = device.uninit((rows, SIDE))?;
        let call = chained(&q, &k, &v, &iterations, &mut out);
        let plan = call.explain(device.arch())?;
        assert_eq!(plan.contains("runs under the next one's arithmetic"), device.arch().has(Feature::Wgmma), "{plan}");
        call.launch(&device)?;
        assert!(device.download(&out)? == expected, "on {device}");
    }
    Ok(())
}
