//! Sampling, against the exact distribution.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{Sampler, Sampling};

/// The temperature, top-k, top-p and min-p.
type Settings = (f32, usize, f32, f32);

fn sampling(seed: u64, (temperature, top_k, top_p, min_p): Settings) -> Sampling {
    Sampling::seeded(seed).temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p)
}

fn exact(logits: &[f32], (temperature, top_k, top_p, min_p): Settings) -> Vec<f64> {
    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let weight =
        |token: usize| ((f64::from(logits[token]) - f64::from(logits[order[0]])) / f64::from(temperature)).exp();
    let kth = logits[order[if top_k == 0 { logits.len() } else { top_k.min(logits.len()) } - 1]];
    let kept = Vec::from_iter(order.iter().copied().filter(|&token| logits[token] >= kth));
    let (allowed, mut likelier) = (f64::from(top_p) * kept.iter().map(|&token| weight(token)).sum::<f64>(), 0.0);
    let mut weights = vec![0.0; logits.len()];
    for equals in kept.chunk_by(|&a, &b| logits[a] == logits[b]) {
        if likelier == 0.0 || (likelier < allowed && weight(equals[0]) >= f64::from(min_p)) {
            equals.iter().for_each(|&token| weights[token] = weight(token));
        }
        likelier += weight(equals[0]) * equals.len() as f64;
    }
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

/// Draws `rows * steps` tokens for each of the settings, all in one batch.
fn check(device: &Device, logits: &[f32], all: &[Settings], rows: usize, steps: usize) -> Result<()> {
    let samplings = Vec::from_iter((0..all.len() * rows).map(|row| sampling(row as u64, all[row / rows])));
    let (row, mut sampler) = (device.upload(logits, logits.len())?, Sampler::new(device, &samplings)?);
    let (mut tokens, mut counts) = (device.uninit::<i32>(samplings.len())?, vec![vec![0.0; logits.len()]; all.len()]);
    let graph =
        device.capture(|| sampler.sample(device, &*row.broadcast((samplings.len(), logits.len()))?, &mut tokens))?;
    for _ in 0..steps {
        graph.replay()?;
        device
            .download(&tokens)?
            .into_iter()
            .enumerate()
            .for_each(|(row, token)| counts[row / rows][token as usize] += 1.0);
    }
    for (counts, &settings) in counts.iter().zip(all) {
        let mut cells =
            Vec::from_iter(exact(logits, settings).into_iter().map(|part| part * (rows * steps) as f64).zip(counts));
        assert!(
            cells.iter().all(|&(expected, &found)| expected > 0.0 || found == 0.0),
            "{settings:?} drew a dropped token"
        );
        // Pearson's test, with the rare tokens pooled.
        cells.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut statistic, mut freedom, mut pool) = (0.0, 0.0f64, (0.0, 0.0));
        for (expected, found) in cells {
            pool = (pool.0 + expected, pool.1 + found);
            if pool.0 >= 10.0 {
                (statistic, freedom, pool) =
                    (statistic + (pool.1 - pool.0).powi(2) / pool.0, freedom + 1.0, (0.0, 0.0));
            }
        }
        assert!(
            statistic < freedom + 5.0 * (2.0 * freedom).sqrt(),
            "{settings:?}: χ² is {statistic} with {freedom} cells"
        );
    }
    Ok(())
}

fn logits(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let mut logits = Vec::from_iter((0..len).map(|_| (0..4).map(|_| 3.0 * rng.f32()).sum::<f32>() - 20.0));
    (logits[1], logits[2], logits[len - 1], logits[5]) = (f32::NEG_INFINITY, f32::MIN, -10.5, -10.5);
    logits
}

const SETTINGS: [Settings; 7] = [
    (1.0, 0, 1.0, 0.0),
    (0.7, 9, 1.0, 0.0),
    (1.5, 0, 0.6, 0.0),
    (1.0, 0, 1.0, 0.2),
    (2.0, 40, 0.7, 0.0),
    (1.0, 50, 0.95, 0.15),
    (1.0, 1000, 0.0, 0.0),
];

#[test]
fn each_row_draws_from_its_own_exact_distribution() -> Result<()> {
    check(&Device::from_env()?, &logits(70), &SETTINGS, 20, 30)
}

#[test]
#[ignore = "needs a GPU"]
fn so_do_rows_of_a_real_vocabulary() -> Result<()> {
    let settings = [&SETTINGS[..], &[(1.0, 5000, 0.9, 0.0)]].concat();
    [50257, 128256].into_iter().try_for_each(|len| check(&Device::from_env()?, &logits(len), &settings, 64, 100))
}

#[test]
fn top_k_keeps_just_the_k_likeliest_however_the_logits_lie() -> Result<()> {
    let device = &Device::from_env()?;
    let close = |n: u32| f32::from_bits(1f32.to_bits() + n);
    for logits in [Vec::from_iter((0..8).map(close)), vec![1e30, 3.0, -1e30, 1e-30, 0.0, -1e-30, 2.0, f32::MIN]] {
        let settings = [1, 2, 3, 5].map(|top_k| (1e37, top_k, 1.0, 0.0));
        check(device, &logits, &settings, 10, 6)?;
    }
    check(device, &logits(3000), &[(1.0, 3, 1.0, 0.0), (9.0, 600, 0.01, 0.0)], 6, 2)
}

#[test]
fn greedy_takes_the_first_of_the_best_and_draws_follow_the_seed_alone() -> Result<()> {
    let device = &Device::from_env()?;
    let mut values = vec![f16::ZERO; 3 * 5000];
    [4999, 1025, 3073, 2000].into_iter().for_each(|token| values[token] = f16::INFINITY);
    let (logits, mut tokens) = (device.upload(&values, (3, 5000))?, device.uninit::<u32>(3)?);
    let mut sampler = Sampler::new(device, &[Sampling::greedy(), Sampling::seeded(5), Sampling::seeded(5)])?;
    let mut draw =
        |sampler: &mut Sampler| sampler.sample(device, &logits, &mut tokens).and_then(|()| device.download(&tokens));
    let (first, second) = (draw(&mut sampler)?, draw(&mut sampler)?);
    assert!(first[0] == 1025 && first[1] == first[2] && first[1] != second[1], "{first:?} and {second:?}");
    sampler.set(device, 2, Sampling::seeded(5))?;
    sampler.set(device, 0, Sampling::seeded(1).top_p(0.5))?;
    let third = draw(&mut sampler)?;
    assert!(third[2] == first[2] && values[third[0] as usize] == f16::INFINITY, "{third:?}");
    Ok(())
}

#[test]
fn bad_logits_and_settings_are_errors() -> Result<()> {
    let device = &Device::from_env()?;
    for (logits, sampling) in
        [([1.0, f32::NAN], Sampling::greedy()), ([f32::NEG_INFINITY; 2], Sampling::seeded(1).top_p(0.5))]
    {
        Sampler::new(device, &[sampling])?.sample(
            device,
            &*device.upload(&logits, (1, 2))?,
            &mut *device.zeros::<u32>(1)?,
        )?;
        assert!(device.synchronize().unwrap_err().to_string().contains("NaN"));
    }
    for settings in [(-1.0, 0, 1.0, 0.0), (f32::NAN, 0, 1.0, 0.0), (1.0, 0, 1.5, 0.0), (1.0, 0, 1.0, -0.1)] {
        assert!(Sampler::new(device, &[sampling(0, settings)]).is_err());
    }
    let narrow = Sampler::new(device, &[Sampling::greedy()])?.sample(
        device,
        &*device.zeros::<f32>((1, 300))?,
        &mut *device.zeros::<u8>(1)?,
    );
    assert!(narrow.unwrap_err().to_string().contains("1 to 256 logits"));
    Ok(())
}
