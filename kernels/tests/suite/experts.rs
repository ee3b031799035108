//! Routing, permuting and combining, and the embedding lookup under them.

use warploom::Result;
use warploom::prelude::*;
use warploom_kernels::{Routing, embedding};

use super::small_integers;

#[test]
fn tokens_go_to_their_best_experts_and_come_back_weighted() -> Result<()> {
    let device = &Device::from_env()?;
    for (tokens, experts, choices, width, renormalizes) in
        [(350, 6, 3, 5, true), (3, 130, 8, 1030, false), (1, 1, 1, 8, true), (0, 4, 2, 8, true)]
    {
        let (logits, x) = (small_integers::<f32>(tokens * experts, 1), small_integers::<f32>(tokens * width, 2));
        let routing = Routing::top_k(device, &*device.upload(&logits, (tokens, experts))?, choices, renormalizes)?;
        let (mut chosen, mut weights) = (Vec::new(), Vec::new());
        for row in logits.chunks(experts) {
            let mut order = Vec::from_iter(0..experts);
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            let total: f32 =
                order[..if renormalizes { choices } else { experts }].iter().map(|&it| row[it].exp()).sum();
            chosen.extend(order[..choices].iter().map(|&it| it as u32));
            weights.extend(order[..choices].iter().map(|&it| row[it].exp() / total));
        }
        assert_eq!(device.download(routing.experts())?, chosen);
        assert!(
            (0..experts as u32)
                .map(|it| chosen.iter().filter(|&&own| own == it).count() as u32)
                .eq(device.download(routing.counts())?)
        );

        let mut by_slot = Vec::from_iter(0..chosen.len());
        by_slot.sort_by_key(|&at| chosen[at]);
        let (mut sorted, mut out) = (device.uninit((chosen.len(), width))?, device.uninit::<f32>((tokens, width))?);
        routing.permute(device, &*device.upload(&x, (tokens, width))?, &mut sorted)?;
        assert!(by_slot.iter().flat_map(|at| &x[at / choices * width..][..width]).eq(&device.download(&sorted)?));

        // Each expert multiplies by its number.
        let result = |at: usize, column: usize| x[at / choices * width + column] * chosen[at] as f32;
        let results = Vec::from_iter(by_slot.iter().flat_map(|&at| (0..width).map(move |column| result(at, column))));
        routing.combine(device, &*device.upload(&results, (chosen.len(), width))?, &mut out)?;
        for (at, found) in device.download(&out)?.into_iter().enumerate() {
            let expected: f32 =
                (at / width * choices..).take(choices).map(|it| weights[it] * result(it, at % width)).sum();
            assert!((found - expected).abs() <= 1e-5 * expected.abs(), "{found} for {expected}");
        }
    }
    Ok(())
}

#[test]
fn a_routers_own_choices_are_checked() -> Result<()> {
    let device = &Device::from_env()?;
    let weights = device.upload(&[bf16::ONE; 4], (2, 2))?;
    let counts = |chosen: [i64; 4]| {
        device.download(Routing::from_choices(device, &*device.upload(&chosen, (2, 2))?, &weights, 3)?.counts())
    };
    assert_eq!(counts([2, 0, 2, 2])?, [1, 0, 3]);
    for wrong in [3, -1, 1 << 32] {
        assert!(counts([2, wrong, 0, 1]).unwrap_err().to_string().contains("out of range"));
    }
    assert!(Routing::top_k(device, &weights, 3, true).unwrap_err().to_string().contains("3 of 2 experts"));
    Ok(())
}

#[test]
fn an_embedding_takes_any_shape_of_indices_and_refuses_one_out_of_range() -> Result<()> {
    let device = &Device::from_env()?;
    let (table, mut out) = (device.upload(&[1u16, 2, 3, 4, 5, 6], (2, 3))?, device.uninit((2, 2, 2))?);
    let mut look_up = |indices: [i64; 4]| {
        embedding(device, &table.transposed(), &*device.upload(&indices, (2, 2))?, &mut out)
            .and_then(|()| device.download(&out))
    };
    assert_eq!(look_up([2, 0, -1, 2])?, [3, 6, 1, 4, 0, 0, 3, 6]);
    assert!(look_up([0, 3, 0, 0]).unwrap_err().to_string().contains("out of range"));
    assert!(
        embedding(device, &table, &*device.zeros::<u32>((2, 2))?, &mut out)
            .unwrap_err()
            .to_string()
            .contains("do not fill")
    );
    Ok(())
}

#[test]
fn zeros_of_either_sign_tie_and_a_nan_logit_shows_in_the_weights() -> Result<()> {
    let device = &Device::from_env()?;
    let routing = Routing::top_k(device, &device.upload(&[-0.0, 0.0, -1.0, 1.0, f32::NAN, 3.0], (2, 3))?, 1, true)?;
    assert_eq!(device.download(routing.experts())?, [0, 2]);
    assert_eq!(format!("{:?}", device.download(routing.weights())?), "[1.0, NaN]");
    Ok(())
}

#[test]
fn an_embedding_takes_slices_of_its_indices_and_of_its_output() -> Result<()> {
    let device = &Device::from_env()?;
    let (table, tokens) = (device.upload(&[10.0f32, 11.0, 12.0], (3, 1))?, device.upload(&[2, 1, 9, 0, 2, 9], (2, 3))?);
    let mut out = device.zeros((2, 3, 1))?;
    embedding(device, &table, &tokens.narrow(1, 0, 2)?, &mut out.view_mut().narrow(1, 1, 2)?)?;
    assert_eq!(device.download(&out)?, [0.0, 12.0, 11.0, 0.0, 10.0, 12.0]);
    Ok(())
}
