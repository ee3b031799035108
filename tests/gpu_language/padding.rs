//! Masked elements round a view.

use warploom::prelude::*;

use crate::{counting, device, error_of, run};

/// Copies a padded part of `x`, with 99 for the padding.
#[kernel]
fn pad_part(x: In<u32>, y: Out<u32>, from: usize, counts: Vec<(usize, usize)>) {
    let part = x.narrow(0, from, 3).narrow(1, from, 8);
    let padded = counts.iter().fold(part, |view, &counts| view.padded(counts));
    let at = grid((y.dim(0).div_ceil(2), y.dim(1).div_ceil(8)));
    threads(32).copy_with(&padded.tile((2, 8), at), 99, &y.tile((2, 8), at), |value| value);
}

#[test]
fn padding_hides_what_lies_round_a_part() {
    let device = device();
    let x = counting(&device, &[6, 16]);
    for from in [0, 1, 4] {
        for counts in [vec![(1, 1)], vec![(0, 4)], vec![(3, 0)], vec![(1, 2), (2, 2)]] {
            let (top, left) = counts.iter().fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
            let (rows, columns) = (3 + 2 * top, 8 + 2 * left);
            let mut y = device.zeros((rows, columns)).unwrap();
            run(&device, pad_part(&x, &mut y, from, counts.clone()));
            let element = |n: usize| match ((n / columns).wrapping_sub(top), (n % columns).wrapping_sub(left)) {
                (i @ ..3, j @ ..8) if from + i < 6 => (16 * (from + i) + from + j) as u32,
                _ => 99,
            };
            let expected: Vec<_> = (0..rows * columns).map(element).collect();
            assert_eq!(device.download(&y).unwrap(), expected, "{counts:?} from {from}");
        }
    }
}

#[kernel]
fn neighbours(x: In<u32>, y: Out<u32>) {
    let (i, padded) = (grid(x.dim(0)), x.padded(1));
    y.padded(1)[i + 2] = padded[i] + 10 * padded[i + 2];
}

#[test]
fn padding_reads_as_zero_and_takes_no_store() {
    let device = device();
    let mut y = device.zeros(4).unwrap();
    run(&device, neighbours(&device.upload(&[1, 2, 3, 4], 4).unwrap(), &mut y));
    assert_eq!(device.download(&y).unwrap(), [0, 20, 31, 42]);
}

#[kernel]
fn vectors_of_padded_rows(x: In<f32>) {
    let len = |count: usize| x.padded((1, count)).tile((4, 8), (0, 0)).vector_len(1);
    assert_eq!([1, 2, 4].map(len), [1, 2, 4]);
}

#[test]
fn aligned_padding_keeps_vectors() {
    vectors_of_padded_rows(&Buffer::stand_in((64, 64)).unwrap()).source(Arch::Sm90).unwrap();
}

#[kernel]
fn halo_with_no_padding(x: In<u32>, y: Out<u32>) {
    let i = grid(2);
    y[i] = x.narrow(0, 2 * i - 1, 4)[1];
}

#[test]
fn a_range_that_starts_below_zero_fails_the_launch() {
    let device = device();
    let error = error_of(&device, halo_with_no_padding(&counting(&device, &[4]), &mut device.zeros(2).unwrap()));
    assert!(error.contains("a range starts before `x`; see `padded`"), "{error}");
}

#[kernel]
fn pad_with_cp_async(x: In<u32>, y: Out<u32>, count: usize) {
    let (block, staged) = (threads(32), smem(Layout::row_major((4, 16))));
    block.copy_async(&x.padded((1, count)).tile((4, 16), (0, 0)), &staged);
    instr::cp_async_commit();
    instr::cp_async_wait(0);
    block.sync();
    block.copy(&staged, &y.tile((4, 16), (0, 0)));
}

#[test]
fn asynchronous_copies_fill_padding_with_zeros() {
    let device = device();
    for count in [1, 4] {
        let mut y = device.upload(&[99; 64], (4, 16)).unwrap();
        run(&device, pad_with_cp_async(&counting(&device, &[2, 8]), &mut y, count));
        let element = |n: usize| match ((n / 16).wrapping_sub(1), (n % 16).wrapping_sub(count)) {
            (i @ ..2, j @ ..8) => (8 * i + j) as u32,
            _ => 0,
        };
        assert_eq!(device.download(&y).unwrap(), (0..64).map(element).collect::<Vec<_>>(), "padded by {count}");
    }
}
