//! A sink keeps its share beside scores of any magnitude.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients, PagedAttention, PagedCacheArgs, ScoreArgs};

#[test]
fn a_sink_that_equals_every_score_takes_one_share() -> Result<()> {
    let device = &super::device();
    // Decoding cuts the longer sequence into parts.
    for (keys, exponent) in [(4, 4), (4, 22), (4, 100), (600, 23), (600, 28)] {
        let (score, share) = (2f32.powi(exponent), 1.0 / (keys + 1) as f32);
        let q = device.upload(&[bf16::from_f32(score / 8.0); 8], (1, 1, 1, 8))?;
        let ones = device.upload(&vec![bf16::ONE; keys * 8], (1, 1, keys, 8))?;
        let (sinks, mut out, mut lse) =
            (device.upload(&[score], 1)?, device.zeros(q.shape())?, device.zeros((1, 1, 1))?);
        let score = ScoreArgs::full().scale(1.0).sinks(&sinks);
        let expected = [bf16::from_f32(1.0 - share); 8];

        let pages = &*ones.reshape((1, keys, 1, 8))?;
        let (page_table, lengths) = (&*device.zeros((1, 1))?, &*device.upload(&[keys as i32], 1)?);
        let cache = PagedCacheArgs { keys: pages, values: pages, page_table, lengths };
        PagedAttention::new(device, [1, 1, 1, 8])?.launch(device, &q, cache, &mut out, score)?;
        assert_eq!(device.download(&out)?, expected, "decoding {keys} keys at 2^{exponent}");

        let call = Attention::new(&q, &ones, &ones, score);
        call.forward(device, &mut out, Some(&mut lse))?;
        assert_eq!(device.download(&out)?, expected, "{keys} keys at 2^{exponent}");

        let (mut d_q, mut d_k, mut d_v) =
            (device.zeros(q.shape())?, device.zeros(ones.shape())?, device.zeros(ones.shape())?);
        let mut d_sinks = device.zeros(1)?;
        let gradients = AttentionGradients::new(&mut d_q, &mut d_k, &mut d_v).with_sinks(&mut d_sinks);
        call.backward(device, (&out, &lse), &ones.narrow(2, 0, 1)?, gradients)?;
        let error = device.download(&d_sinks)?[0] / (-8.0 * share * (1.0 - share)) - 1.0;
        assert!(error.abs() < 0.01, "the sink's gradient beside {keys} keys at 2^{exponent} is off by {error}");
    }
    Ok(())
}

#[test]
fn a_sink_of_minus_infinity_takes_nothing_from_scores_below_the_range_of_f32() -> Result<()> {
    let device = &super::device();
    let filled = |value: f32, rows: usize| device.upload(&vec![bf16::from_f32(value); rows * 8], (1, 1, rows, 8));
    let (q, k, v, mut out) = (filled(1e30, 1)?, filled(-1e30, 3)?, filled(3.0, 3)?, filled(0.0, 1)?);
    let sinks = device.upload(&[f32::NEG_INFINITY], 1)?;
    Attention::new(&q, &k, &v, ScoreArgs::full().sinks(&sinks)).forward(device, &mut out, None)?;
    assert_eq!(device.download(&out)?, [bf16::from_f32(3.0); 8]);
    Ok(())
}
