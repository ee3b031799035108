//! The blocks that a mask hides cost nothing, and those that it leaves whole do not call it.

use warploom::emulator::Advice;
use warploom::prelude::*;
use warploom_kernels::{Attention, AttentionGradients, BlockMask, ScoreArgs, masks};

use super::model::{Mask, Scores};
use super::problem::{Kind, Problem, Shape};

/// A weight of zero does not cancel NaN, so a product with one needs a repair, and that shows in the traffic.
#[test]
fn hidden_blocks_are_not_multiplied() {
    let device = Device::emulator(Arch::Sm90);
    // Of the four blocks of keys, these queries do not see the second.
    let scores = Scores { mask: Some(Mask::Stripes), ..Scores::default() };
    let shape = Shape { scores, ..Shape::small(Kind::Dense, &[[128, 512]]) };
    let traffic = |is_deterministic, spoilt: std::ops::Range<usize>| {
        let mut problem = Problem::<bf16, bf16>::new(&device, Shape { is_deterministic, ..shape.clone() });
        problem.k.edit_tokens(&device, spoilt.clone(), |_, _| f64::NAN);
        problem.v.edit_tokens(&device, spoilt, |_, _| f64::NAN);
        device.take_advice();
        problem.forward(None).unwrap();
        let forward = device.take_advice();
        problem.backward();
        [forward, device.take_advice()]
    };
    let clean = traffic(false, 0..0);
    assert!(traffic(false, 128..256) == clean && traffic(true, 128..256) == traffic(true, 0..0));
    assert!(traffic(false, 256..257).iter().zip(&clean).all(|(repaired, clean)| repaired != clean));
}

/// The traffic of each pass over 384 tokens in documents of one length. The emulator does not count what TMA reads.
fn traffic(device: &Device, document: usize) -> [Advice; 2] {
    let documents = device.upload(&Vec::from_iter((0..384).map(|at| (at / document) as i32)), (1, 384)).unwrap();
    let mask = BlockMask::new(device, masks::same_document, [&documents], [1, 1, 384, 384]).unwrap();
    let [q, k, v, out, d_q, d_k, d_v] = &mut [(); 7].map(|()| device.zeros::<bf16>((1, 1, 384, 16)).unwrap());
    let (call, mut lse) = (Attention::new(q, k, v, ScoreArgs::full().mask(&mask)), device.zeros((1, 1, 384)).unwrap());
    device.take_advice();
    call.forward(device, out, Some(&mut lse)).unwrap();
    let forward = device.take_advice();
    call.backward(device, (out, &lse), out, AttentionGradients::new(d_q, d_k, d_v)).unwrap();
    [forward, device.take_advice()]
}

#[test]
fn hidden_blocks_are_not_read_and_whole_ones_call_no_function() {
    let device = Device::emulator(Arch::Sm80);
    // These leave 3 whole blocks, all 9, and 7 of which 5 are cut.
    let [diagonal, all, cut] = [128, 384, 192].map(|document| traffic(&device, document));
    for (pass, streamed) in [(0, "k"), (0, "v"), (1, "q")] {
        let sectors = |advice: &[Advice; 2]| -> u64 {
            advice[pass].lines().iter().filter(|line| line.tensor() == streamed).map(|line| line.sectors_used()).sum()
        };
        let block = 128 * 16 * size_of::<bf16>() as u64 / 32;
        // A pipeline may fetch a step past its last, whatever the mask.
        let more = [&all, &cut].map(|advice| sectors(advice) - sectors(&diagonal));
        assert_eq!(more, [6 * block, 4 * block], "{streamed}");
        let calls_function = |advice: &[Advice; 2]| advice[pass].to_string().contains("masks.rs");
        assert_eq!([&diagonal, &all, &cut].map(calls_function), [false, false, true]);
    }
}
