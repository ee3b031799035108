//! Inline PTX on a GPU, and its model on the emulator, give the same results.

use warploom::prelude::*;
use warploom::{ptx, ptx_with_model};

#[kernel]
fn split(x: In<u64>, y: Out<u32>, has_model: bool) {
    const TEMPLATE: &str = "{ .reg .u32 low;\nmov.b64 {low, %1}, %2; sad.u32 %0, low, %3, 0; }";
    let i = instr::thread_index(4);
    let operands = (x[i], i as u32);
    // SAFETY: the instructions only compute their results.
    let [distance, high]: [Val<u32>; 2] = unsafe {
        if has_model {
            ptx_with_model(TEMPLATE, operands, |(word, i)| [(word as u32).abs_diff(i), (word >> 32) as u32])
        } else {
            ptx(TEMPLATE, operands)
        }
    };
    y[(i, 0)] = distance;
    y[(i, 1)] = high;
}

fn run(device: &Device, has_model: bool) -> warploom::Result<Vec<u32>> {
    let (x, mut y) = (device.upload(&[5, 7 << 32, u64::MAX, 1], 4)?, device.zeros((4, 2))?);
    split(&x, &mut y, has_model).cubin(device.arch())?;
    split(&x, &mut y, has_model).launch(device)?;
    device.download(&y)
}

#[test]
fn takes_tuples_and_gives_arrays() {
    assert_eq!(run(&super::device(), true).unwrap(), [5, 0, 1, 7, u32::MAX - 2, u32::MAX, 2, 0]);
}

#[test]
fn needs_a_model_on_the_emulator() {
    let error = run(&Device::emulator(Arch::Sm90), false).unwrap_err().to_string();
    assert!(error.contains("model") && error.contains("inline_ptx.rs"), "{error}");
}
