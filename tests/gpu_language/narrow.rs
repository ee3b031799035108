//! Elements of under a byte, in every memory space.

use warploom::prelude::*;
use warploom::{e2m1, i2, i4, i6, u1, u4};

use crate::{device, error_of, run};

/// Reverses each thread's 16 elements on their way through registers and shared memory.
#[kernel]
fn reverse_runs<T: Element>(x: In<T>, y: Out<T>) {
    let block = threads(4);
    let staged = smem::<T>(Layout::col_major(64));
    let mine = x.tile(16, block.thread()).load();
    let reversed = registers::<T>(16);
    for i in rolled(0..16usize) {
        reversed[15 - i] = mine[i];
    }
    staged.tile(16, block.thread()).store(&reversed);
    block.sync();
    y.tile(16, block.thread()).store(&Fragment::from_fn([16], |[i]| staged.get(block.thread() * 16 + i)));
}

#[test]
fn every_width_is_packed_as_on_the_host() {
    fn check<T: Element>() {
        let device = device();
        let values: Vec<_> = (0..64u64).map(|n| T::from_raw((n * 37 + n / 5) % (1 << T::DTYPE.bits()))).collect();
        let mut y = device.zeros::<T>(64).unwrap();
        run(&device, reverse_runs(&device.upload(&values, 64).unwrap(), &mut y));
        let expected: Vec<_> = values.chunks(16).flat_map(|run| run.iter().rev().map(|x| x.to_raw())).collect();
        assert_eq!(
            device.download(&y).unwrap().into_iter().map(T::to_raw).collect::<Vec<_>>(),
            expected,
            "{}",
            T::DTYPE
        );
    }
    check::<u1>();
    check::<i2>();
    check::<e2m1>();
    check::<i6>();
    check::<u8>();
    check::<i16>();
}

#[kernel]
fn widen_from_second(x: In<i4>, y: Out<i32>) {
    y.tile(7, 0).store(&x.skip(0, 1).tile(7, 0).load().cast());
}

#[test]
fn a_view_may_start_inside_a_byte_and_keeps_signs() {
    let device = device();
    let x = device.upload(&[5, 8, 9, 10, 11, 12, 13, 14].map(i4::from_raw), 8).unwrap();
    let mut y = device.zeros::<i32>(7).unwrap();
    run(&device, widen_from_second(&x, &mut y));
    assert_eq!(device.download(&y).unwrap(), [-8, -7, -6, -5, -4, -3, -2]);
}

#[kernel]
fn store_nibbles(y: Out<u4>) {
    let thread = threads(64).thread();
    y[thread] = thread.cast::<u4>();
}

#[test]
fn a_store_that_would_race_on_a_byte_is_refused() {
    let device = device();
    let error = error_of(&device, store_nibbles(&mut device.zeros(64).unwrap()));
    assert!(error.contains("rewrite a byte") && error.contains("narrow.rs"), "{error}");
}

#[kernel]
fn nibbles_of_words(x: In<u32>, y: Out<u8>) {
    let in_memory = x.recast::<u4>().tile(8, 0).load();
    let in_registers = x.tile(1, 1).load().recast::<u4>();
    y.tile(8, 0).store(&in_memory.cast());
    y.tile(8, 1).store(&in_registers.cast());
}

#[test]
fn recasting_scales_the_layout() {
    let device = device();
    let mut y = device.zeros::<u8>(16).unwrap();
    run(&device, nibbles_of_words(&device.upload(&[0x7654_3210u32, 0xfedc_ba98], 2).unwrap(), &mut y));
    assert!(device.download(&y).unwrap().into_iter().eq(0..16));
}
