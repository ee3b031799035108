use warploom::prelude::*;
use warploom::{Float, Result};
use warploom_kernels::{Attention, ScoreArgs, ScorePlace, attention, scores};

use super::{assert_rounded, attend, device, noise, widened};

/// Checks `run` on `q`, `k` and `v`. `score` takes a product, its head, and how far the key lies before the query.
#[track_caller]
fn check_views<T: Float>(
    device: &Device,
    [q, k, v]: [&DeviceTensor<T>; 3],
    out: &mut DeviceTensor<T>,
    run: impl FnOnce(&mut DeviceTensor<T>) -> Result<()>,
    score: impl Fn(f64, usize, i64) -> f64,
) {
    run(out).unwrap_or_else(|error| panic!("{error}"));
    let (&[_, heads, queries, size], &[_, kv_heads, keys, _]) = (q.shape(), k.shape()) else { panic!("not 4 modes") };
    let [q, k, v] = [q, k, v].map(|x| widened(device, x));
    let means_of = |v: &[f64]| {
        Vec::from_iter(q.chunks(size).enumerate().flat_map(|(row, query)| {
            let (head, before_last) = (row / queries, (queries - 1 - row % queries) as i64);
            let [k, v] = [&k[..], v].map(|x| &x[head / (heads / kv_heads) * keys * size..][..keys * size]);
            attend(query, k, v, |product, distance| score(product, head % heads, distance - before_last))
        }))
    };
    let magnitudes = means_of(&Vec::from_iter(v.iter().map(|value| value.abs())));
    assert_rounded::<T>(&widened(device, out), &means_of(&v), &magnitudes);
    let advice = device.take_advice();
    // The copy of an operand that has to be transposed first is not attention's.
    let own = advice.lines().iter().filter(|line| !line.location().file().ends_with("elementwise.rs"));
    assert_eq!(own.map(|line| line.bank_conflicts()).sum::<u64>(), 0, "{advice}");
}

/// The shape is `[batch, heads, KV heads, queries, keys, head size]`, and a config is the tile and the stages.
#[track_caller]
fn check<T: Float, const N: usize>(
    device: &Device,
    [batch, heads, kv_heads, queries, keys, size]: [usize; 6],
    config: Option<[usize; 3]>,
    args: ScoreArgs<'_, N>,
    score: impl Fn(f64, usize, i64) -> f64,
) {
    let (q_shape, kv_shape) = ([batch, heads, queries, size], [batch, kv_heads, keys, size]);
    let [q, k, v] = [(q_shape, 1), (kv_shape, 2), (kv_shape, 3)]
        .map(|(shape, seed)| device.upload(&noise::<T>(shape.iter().product(), seed), shape).unwrap());
    let mut out = device.upload(&vec![T::from_f32(f32::NAN); q.len()], q_shape).unwrap();
    let run = |out: &mut DeviceTensor<T>| match config {
        Some([queries, keys, stages]) => {
            Attention::new(&q, &k, &v, args).with_tile(queries, keys).with_stages(stages).forward(device, out, None)
        }
        None => attention(device, &q, &k, &v, out, args),
    };
    check_views(device, [&q, &k, &v], &mut out, run, score);
}

/// The usual scale for heads of `size`, on the keys at the distances that `sees` accepts.
fn seeing(size: usize, sees: impl Fn(i64) -> bool) -> impl Fn(f64, usize, i64) -> f64 {
    move |product, _, distance| if sees(distance) { product / (size as f64).sqrt() } else { f64::NEG_INFINITY }
}

fn causal(size: usize) -> impl Fn(f64, usize, i64) -> f64 {
    seeing(size, |distance| distance >= 0)
}

#[test]
fn full_attention_with_grouped_heads_and_ragged_lengths() {
    check::<bf16, 0>(&device(), [1, 2, 1, 130, 300, 128], None, ScoreArgs::full(), seeing(128, |_| true));
    check::<f16, 0>(&device(), [2, 4, 2, 7, 129, 64], None, ScoreArgs::full(), seeing(64, |_| true));
}

#[test]
fn causal_attention_is_level_at_the_last_key() {
    let device = device();
    for [queries, keys] in [[270, 270], [40, 290], [200, 33], [1, 1], [3, 0], [0, 3]] {
        check::<bf16, 0>(&device, [1, 1, 1, queries, keys, 128], None, ScoreArgs::causal(), causal(128));
    }
}

#[test]
fn every_tile_of_every_section_is_dealt_once() {
    let config = [64, 64, 2];
    check::<bf16, 0>(&device(), [1, 7, 7, 130, 130, 8], Some(config), ScoreArgs::causal(), causal(8));
}

#[test]
fn takes_other_tiles_and_stages() {
    let largest = if device().arch().has(Feature::Wgmma) { [192, 144, 3] } else { [80, 32, 3] };
    for config in [largest, [128, 48, 1]] {
        check::<bf16, 0>(&device(), [1, 3, 1, 260, 270, 40], Some(config), ScoreArgs::causal(), causal(40));
    }
}

#[test]
fn takes_views_of_one_fused_buffer_aligned_or_not() {
    let device = device();
    for size in [64, 5] {
        let fused = device.upload(&noise::<bf16>(2 * 70 * 3 * 2 * size, 4), (2, 70, 3, 2, size)).unwrap();
        let [q, k, v] = fused.permuted((2, 0, 3, 1, 4)).unwrap().unbind(0).unwrap();
        let mut out = device.zeros((2, 70, 2, size)).unwrap();
        let mut out = out.view_mut().permuted((0, 2, 1, 3)).unwrap();
        let run = |out: &mut DeviceTensor<bf16>| attention(&device, &q, &k, &v, out, ScoreArgs::causal());
        check_views(&device, [&q, &k, &v], &mut out, run, causal(size));
    }
}

#[test]
fn takes_broadcast_keys_and_transposed_values_and_results() {
    let (device, shape) = (device(), [2, 1, 24, 16]);
    let [q, k, v] = [(shape, 1), ([1, 1, 24, 16], 2), ([2, 1, 16, 24], 3)]
        .map(|(shape, seed)| device.upload(&noise::<bf16>(shape.iter().product(), seed), shape).unwrap());
    let (k, v, mut out) = (k.broadcast(shape).unwrap(), v.transposed(), device.zeros((2, 1, 16, 24)).unwrap());
    let run = |out: &mut DeviceTensor<bf16>| attention(&device, &q, &k, &v, out, ScoreArgs::causal());
    check_views(&device, [&q, &k, &v], &mut out.view_mut().transposed(), run, causal(16));
}

#[test]
fn empty_tensors_do_nothing() {
    let device = device();
    for shape in [[0, 2, 8, 64], [1, 2, 0, 64], [1, 2, 8, 0]] {
        let [x, mut out] = [(); 2].map(|()| device.zeros::<bf16>(shape).unwrap());
        attention(&device, &x, &x, &x, &mut out, ScoreArgs::causal()).and_then(|()| device.synchronize()).unwrap();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn long_sequences_fill_the_card_for_several_waves() {
    let device = device();
    check::<bf16, 0>(&device, [1, 2, 1, 4100, 200, 8], None, ScoreArgs::full(), seeing(8, |_| true));
    check::<f16, 0>(
        &device,
        [3, 70, 7, 260, 260, 8],
        None,
        ScoreArgs::causal().window(20),
        seeing(8, |at| (0..20).contains(&at)),
    );
}

#[test]
fn a_window_is_the_same_built_in_and_as_a_function() {
    let (device, shape) = (device(), [1, 1, 1, 200, 450, 16]);
    let (behind, around) = (|distance| (0..70).contains(&distance), |distance: i64| distance.abs() < 70);
    check::<bf16, 0>(&device, shape, None, ScoreArgs::causal().window(70), seeing(16, behind));
    check::<bf16, 0>(&device, shape, None, ScoreArgs::full().window(70), seeing(16, around));
    check::<bf16, 0>(
        &device,
        shape,
        None,
        ScoreArgs::full().function(scores::sliding_window::<70>, []),
        seeing(16, around),
    );
}

#[test]
fn alibi_makes_the_greatest_score_rise_with_every_tile() {
    let (device, slopes) = (device(), [0.5, 0.01]);
    let tensor = device.upload(&slopes, 2).unwrap();
    let score =
        |product, head: usize, distance| causal(64)(product, head, distance) - slopes[head] as f64 * distance as f64;
    check::<bf16, 1>(
        &device,
        [1, 2, 1, 70, 400, 64],
        None,
        ScoreArgs::causal().function(scores::alibi, [&tensor]),
        score,
    );
}

#[device]
fn add_bias(score: Val<f32>, place: ScorePlace, [bias]: &[In<f32>; 1]) -> Val<f32> {
    score + bias[(place.query, place.key)]
}

#[test]
fn functions_apply_in_order_each_with_its_tensors_and_windows_narrow() {
    let (device, slopes) = (device(), [0.0625f32, 0.03125]);
    let (table, tensor) = (device.upload(&[3.0; 5 * 40], (5, 40)).unwrap(), device.upload(&slopes, 2).unwrap());
    let args = ScoreArgs::full().window(30).function(add_bias, [&table]).function(scores::sliding_window::<20>, []);
    let args = args.function(capped, []).function(scores::alibi, [&tensor]);
    let score = |reach: i64| {
        move |product: f64, head: usize, distance: i64| match distance.abs() < reach {
            true => (product / 4.0 + 3.0).clamp(-1.0, 3.0) - f64::from(slopes[head]) * distance.abs() as f64,
            false => f64::NEG_INFINITY,
        }
    };
    check::<bf16, 1>(&device, [1, 2, 1, 5, 40, 16], None, args, score(20));
    let narrowed = ScoreArgs::full().window(3).window(30);
    check::<bf16, 0>(&device, [1, 1, 1, 5, 40, 16], None, narrowed, seeing(16, |distance| distance.abs() < 3));
}

/// On its own it would bring a hidden key back.
#[device]
fn capped(score: Val<f32>, _: ScorePlace, []: &[In<f32>; 0]) -> Val<f32> {
    score.clamp(-1.0, 3.0)
}

#[test]
fn a_function_may_index_by_query_and_key_and_give_huge_scores() {
    let (device, queries, keys) = (device(), 5, 140);
    let bias = |distance: i64| if distance > 3 { -1e30 } else { distance as f32 };
    let table: Vec<_> = (0..queries * keys).map(|at| bias(at / keys + keys - queries - at % keys)).collect();
    let table = device.upload(&table, (5, 140)).unwrap();
    let args = ScoreArgs::full().scale(30.0).function(add_bias, [&table]);
    check::<bf16, 1>(&device, [1, 1, 1, 5, 140, 8], None, args, |product, _, distance| {
        30.0 * product + bias(distance) as f64
    });
}

#[test]
fn refuses_shapes_scales_and_configs_that_cannot_work() {
    let device = device();
    let (zeros, sinks) = (|shape: &[usize]| device.zeros::<bf16>(shape).unwrap(), device.zeros(3).unwrap());
    let error = |q: &[usize], k: &[usize], score| {
        attention(&device, &zeros(q), &zeros(k), &zeros(k), &mut zeros(q), score).unwrap_err().to_string()
    };
    let shape = &[1, 4, 8, 64];
    for (message, cause) in [
        (error(&[4, 8, 64], shape, ScoreArgs::full()), "(batch, heads, length, head size)"),
        (error(shape, &[1, 3, 8, 64], ScoreArgs::full()), "a multiple of the KV heads"),
        (error(shape, &[1, 4, 8, 32], ScoreArgs::full()), "one head size"),
        (error(&[1, 1, 8, 264], &[1, 1, 8, 264], ScoreArgs::full()), "at most 256"),
        (error(shape, shape, ScoreArgs::full().softcap(0.0)), "soft cap must be positive"),
        (error(shape, shape, ScoreArgs::full().softcap(1.0).softcap(1.0)), "`softcap` is given twice"),
        (error(shape, shape, ScoreArgs::full().dropout(1.0, 0)), "below 1"),
        (error(shape, shape, ScoreArgs::full().sinks(&sinks)), "one sink for each query head"),
        (error(shape, shape, ScoreArgs::full().scale(f32::NAN)), "positive and finite"),
        (error(shape, shape, ScoreArgs::full().scale(-1.0)), "positive and finite"),
        (error(shape, shape, ScoreArgs::full().scale(1.0).scale(2.0)), "`scale` is given twice"),
        (error(shape, shape, (0..9).fold(ScoreArgs::full(), |args, _| args.function(capped, []))), "at most 8"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    let x = zeros(shape);
    let message = Attention::new(&x, &x, &x, ScoreArgs::full())
        .with_tile(100, 64)
        .forward(&device, &mut zeros(shape), None)
        .unwrap_err();
    assert!(message.to_string().contains("cannot have the tile 100x64"), "{message}");
}
