//! Tensor memory, always on the emulator.

use warploom::group::operand_layout;
use warploom::instr::*;
use warploom::layout::{CopyAtom, Major};
use warploom::prelude::*;
use warploom::{Call, Float, Kernel, e5m2, start_tmem_gemm, tf32};

use super::{counting, error_of, run};

fn blackwell() -> Device {
    Device::emulator(Arch::Sm100)
}

#[track_caller]
fn assert_compiles(call: Call<impl Kernel>) {
    let report = call.specialize(Arch::Sm100).unwrap().report().unwrap_or_else(|error| panic!("{error}"));
    assert!(report.warnings.is_empty(), "{report}");
}

/// Stores `x` a lane to a thread, and gives each thread's elements of the upper 16 lanes.
#[kernel]
fn upper_half<T: Element>(x: In<T>, y: Out<T>) {
    let warp = threads(32);
    warp.with_tmem(32, |memory| {
        let lanes = memory.recast::<T>().tile((32, 32), (0, 0));
        tmem_store(&x.slice((warp.thread(), ..)).tile(32, 0).load(), &lanes);
        tmem_wait_for_stores();
        y.slice((warp.thread(), ..)).tile(16, 0).store(&tmem_load(&lanes.tile(16, 1)));
        tmem_wait_for_loads();
    });
}

fn check_against_the_atom<T: Element + From<u16> + PartialEq>() {
    let (device, bits) = (blackwell(), T::DTYPE.bits() as usize);
    let x = device.upload(&Vec::from_iter((0..1024).map(T::from)), (32, 32)).unwrap();
    let mut y = device.zeros::<T>((32, 16)).unwrap();
    assert_compiles(upper_half(&x, &mut y));
    run(&device, upper_half(&x, &mut y));
    let atom = CopyAtom::tmem_load(16, 8 * bits, 4).unwrap();
    let element = |n: usize| atom.registers().eval((n / 16, n % 16 * bits)).unwrap() as usize / bits;
    assert!(device.download(&y).unwrap() == Vec::from_iter((0..512).map(|n| T::from(512 + element(n) as u16))));
}

#[test]
fn loads_follow_the_copy_atoms() {
    check_against_the_atom::<u32>();
    check_against_the_atom::<u16>();
}

/// `y = a * bᵀ` over the first `steps` tiles of K, with A passing through tensor memory if asked.
#[kernel]
fn product<T: Element, C: Element>(a: In<T>, b: In<T>, y: Out<C>, steps: Val<usize>, a_in_tmem: bool) {
    let (block, depth) = (threads(128), 512 / T::DTYPE.bits() as usize);
    let a_tile = smem::<T>(operand_layout::<T>(Major::K, &[128, depth]));
    let b_tile = operand_stages(&b, (24, depth), 1).slice((.., .., 0));
    let done = Mbarriers::new(1);
    if block.thread() == 0 {
        done.init(1);
    }
    block.with_tmem(48, |memory| {
        let (sums, held) = (memory.narrow(1, 0, 24).recast::<C>(), memory.narrow(1, 32, 16).recast::<T>());
        for step in 0..steps {
            block.copy(&a.tile((128, depth), (0, step)), &a_tile);
            block.copy(&b.tile((24, depth), (0, step)), &b_tile);
            if a_in_tmem {
                let row = a.tile((128, depth), (0, step)).slice((block.thread(), ..)).load();
                tmem_store(&row, &held.tile(32, block.warp().index()));
                tmem_wait_for_stores();
                tmem_fence_before_sync();
            }
            proxy_fence();
            block.sync();
            if block.elect() {
                if a_in_tmem {
                    start_tmem_gemm(&sums, &held, &b_tile, step > 0);
                } else {
                    start_tmem_gemm(&sums, &a_tile, &b_tile, step > 0);
                }
                tmem_commit(&done.at(0));
            }
            done.at(0).wait(step);
            tmem_fence_after_sync();
        }
        if steps > 0 {
            block.load_tmem(&sums).store(&y.tile((128, 24), (0, 0)));
        }
    });
}

fn check_product<T: Element, C: Element + PartialEq>(operand: fn(f32) -> T, sum: fn(f32) -> C) {
    let (device, k) = (blackwell(), 1024 / T::DTYPE.bits() as usize);
    let value = |row: usize, at: usize| ((row * 5 + at * 3 + row * at / 7) % 7) as f32 - 3.0;
    let upload = |first: usize, rows: usize| {
        device.upload(&Vec::from_iter((0..rows * k).map(|n| operand(value(first + n / k, n % k)))), (rows, k)).unwrap()
    };
    let (a, b) = (upload(0, 128), upload(200, 24));
    let dot = |n: usize| sum((0..k).map(|at| value(n / 24, at) * value(200 + n % 24, at)).sum());
    for a_in_tmem in [false, true] {
        let mut y = device.zeros::<C>((128, 24)).unwrap();
        run(&device, product(&a, &b, &mut y, 2, a_in_tmem));
        assert!(device.download(&y).unwrap() == Vec::from_iter((0..128 * 24).map(dot)), "{}", T::DTYPE);
    }
    assert_compiles(product(&a, &b, &mut device.zeros::<C>((128, 24)).unwrap(), 2, true));
}

#[test]
fn each_kind_multiplies_from_either_memory() {
    check_product(f16::from_f32, |sum| sum);
    check_product(tf32::from_f32, |sum| sum);
    check_product(e5m2::from_f32, |sum| sum);
    check_product(|value| value as i8, |sum| sum as i32);
}

#[test]
fn zero_k_tiles_still_release_the_memory() {
    let device = blackwell();
    let (x, mut y) = (device.zeros::<f16>((128, 0)).unwrap(), device.upload(&[7f32; 24], (1, 24)).unwrap());
    // The emulator refuses a block that exits with an allocation, or releases none.
    run(&device, product(&x, &x, &mut y, 0, false));
    assert_eq!(device.download(&y).unwrap(), [7.0; 24]);
}

/// Passes `x` through tensor memory twice as a tile: as it is, and in 16 bits.
#[kernel]
fn round_trip(x: In<u32>, y: Out<u32>, columns: usize, lanes: usize) {
    let block = threads(128);
    block.with_tmem(columns, |memory| {
        let (wide, narrow) = (memory.recast::<u32>().tile((lanes, 24), (0, 0)), memory.recast::<u16>());
        let row = x.slice((block.thread(), ..)).tile(24, 0).load();
        (0..3).for_each(|part| tmem_store(&row.tile(8, part), &wide.tile((32, 8), (block.warp().index(), part))));
        tmem_wait_for_stores();
        let narrow = narrow.tile((128, 24), (0, 2));
        block.load_tmem(&wide).cast::<u16>().store_tmem(&narrow);
        block.load_tmem(&narrow).cast::<u32>().store(&y.tile((128, 24), (0, 0)));
    });
}

#[test]
fn tiles_pass_through_tensor_memory() {
    let device = blackwell();
    let (x, mut y) = (counting(&device, &[128, 24]), device.zeros((128, 24)).unwrap());
    run(&device, round_trip(&x, &mut y, 48, 128));
    assert_eq!(device.download(&y).unwrap(), device.download(&x).unwrap());

    for (device, columns, lanes, cause) in [
        (Device::emulator(Arch::Sm90), 48, 128, "tensor memory does not exist on sm_90a"),
        (blackwell(), 513, 128, "tensor memory has 512 columns, not 513"),
        (blackwell(), 48, 64, "128 threads move as many lanes of tensor memory, not 64"),
    ] {
        let (x, mut y) = (counting(&device, &[128, 24]), device.zeros((128, 24)).unwrap());
        let error = error_of(&device, round_trip(&x, &mut y, columns, lanes));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_last_allocation_gives_up_the_permit() {
    #[kernel]
    fn allocations(y: Out<u32>, iterations: Val<usize>, last_is_in_a_loop: bool) {
        let block = threads(128);
        block.with_tmem(64, |_| block.with_tmem(32, |_| {}));
        if last_is_in_a_loop {
            for _ in 0..iterations {
                block.with_tmem(32, |_| {});
            }
        }
        block.fill(&y.tile(1, 0), 1);
    }

    let device = Device::emulator(Arch::Sm100);
    let mut y = device.zeros(1).unwrap();
    for (in_a_loop, calls) in [(false, 1), (true, 0)] {
        allocations(&mut y, 2, in_a_loop).launch(&device).unwrap();
        let source = allocations(&mut y, 2, in_a_loop).source(Arch::Sm100).unwrap();
        assert_eq!(source.matches("relinquish_alloc_permit").count(), calls, "{source}");
    }
}
