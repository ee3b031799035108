//! Stores and copies that run on while the warps do, in programs that come back to the same memory.

use std::sync::atomic::Ordering::{Acquire, Release};

use warploom::prelude::*;
use warploom::{Result, Scope};

use super::devices;
use super::examples::matmul::matmul;

const SIDE: usize = 64;

#[device]
fn product(a: &In<f16>, step: Val<usize>) -> Tile<f32> {
    dot(load(a.tile((SIDE, SIDE), (0, step))), load(a.transposed().tile((SIDE, SIDE), (step, 0))))
}

#[test]
fn the_iterations_of_a_loop_may_add_in_one_arm_and_store_or_load_in_the_other() -> Result<()> {
    #[kernel(tiles)]
    fn sum(a: In<f16>, d: InOut<f32>, plain_step: Val<usize>) {
        let out = d.tile((SIDE, SIDE), (grid(1), 0));
        for step in 0..a.dim(1) / SIDE {
            let term = product(&a, step);
            if step == plain_step { store(&out, load(&out) + &term) } else { atomic_add(&out, &term) }
        }
    }

    for (device, plain_step) in devices().iter().flat_map(|device| [(device, 0), (device, 2)]) {
        let (a, mut d) = (device.upload(&[f16::ONE; 3 * SIDE * SIDE], (SIDE, 3 * SIDE))?, device.zeros((SIDE, SIDE))?);
        sum(&a, &mut d, plain_step).launch(device)?;
        assert_eq!(device.download(&d)?, [192.0; SIDE * SIDE]);
    }
    Ok(())
}

#[test]
fn a_release_publishes_a_stored_tile_to_another_block() -> Result<()> {
    #[kernel(tiles)]
    fn hand_over(a: In<f16>, partial: InOut<f32>, flag: InOut<u32>, d: Out<f32>) {
        let block = grid(2);
        let (acc, partial) = (product(&a, block), partial.tile((SIDE, SIDE), (0, 0)));
        if block == 0 {
            store(&partial, &acc);
            flag.atomic(0).ordered(Release, Scope::Device).store(1);
        } else {
            while flag.atomic(0).ordered(Acquire, Scope::Device).load() == 0 {}
            store(d.tile((SIDE, SIDE), (0, 0)), &acc + load(&partial));
        }
    }

    for device in &devices() {
        let (a, mut d) = (device.upload(&[f16::ONE; 2 * SIDE * SIDE], (SIDE, 2 * SIDE))?, device.zeros((SIDE, SIDE))?);
        hand_over(&a, &mut device.zeros((SIDE, SIDE))?, &mut device.zeros(1)?, &mut d).launch(device)?;
        assert_eq!(device.download(&d)?, [128.0; SIDE * SIDE]);
    }
    Ok(())
}

#[test]
fn tensor_memory_takes_stages_that_cp_async_fills_again() -> Result<()> {
    let (device, k) = (Device::emulator(Arch::Sm100), 1026);
    let (a, mut d) = (device.upload(&vec![f16::ONE; 128 * k], (128, k))?, device.zeros::<f32>((128, 128))?);
    matmul(&a, &a.transposed(), &mut d, [128, 64, 64]).hints(Hints::new().tensor_memory()).launch(&device)?;
    assert_eq!(device.download(&d)?, [k as f32; 128 * 128]);
    Ok(())
}

#[test]
fn a_release_or_an_acquire_in_a_closure_counts_for_the_whole_block() -> Result<()> {
    #[kernel(tiles)]
    fn hand_over(partial: InOut<f32>, flags: InOut<u32>, d: Out<f32>) {
        let block = grid(3);
        if block > 0 {
            store(partial.tile(2048, block - 1), 7.0);
            arange(1).for_each(|[i], _| flags.atomic(block - 1 + i).ordered(Release, Scope::Device).store(1));
        } else {
            arange(2).for_each(|[i], _| while flags.atomic(i).ordered(Acquire, Scope::Device).load() == 0 {});
            store(d.tile(4096, 0), load(partial.tile(4096, 0)));
        }
    }

    for device in &devices() {
        let (mut partial, mut flags, mut d) = (device.zeros(4096)?, device.zeros(2)?, device.zeros(4096)?);
        hand_over(&mut partial, &mut flags, &mut d).launch(device)?;
        assert_eq!(device.download(&d)?, [7.0; 4096]);
    }
    Ok(())
}

#[test]
fn no_load_of_what_others_may_write_runs_ahead_of_an_acquire() -> Result<()> {
    #[kernel(tiles)]
    fn follow(a: InOut<f16>, flags: InOut<u32>, d: Out<f32>) {
        let (i, mut acc) = (grid(1), zeros::<f32>((SIDE, SIDE)));
        for step in 0..flags.dim(0) {
            while flags.atomic(step).ordered(Acquire, Scope::Device).load() == 0 {}
            let rows = load(a.tile((SIDE, SIDE), (i, step)));
            acc += dot(&rows, rows.transposed());
        }
        store(d.tile((SIDE, SIDE), (i, 0)), acc);
    }

    let (mut a, mut d) = (Buffer::stand_in((SIDE, 4 * SIDE))?, Buffer::stand_in((SIDE, SIDE))?);
    for arch in [Arch::Sm80, Arch::Sm90] {
        let plan = follow(&mut a, &mut Buffer::stand_in(4)?, &mut d).explain(arch)?;
        assert!(plan.contains("acquires what others write") && !plan.contains("stages"), "{plan}");
    }
    Ok(())
}
