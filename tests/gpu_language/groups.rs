//! What threads do together: reductions, scans, exchanges, atomics and roles.

use std::sync::atomic::Ordering;

use warploom::prelude::*;
use warploom::{Scope, zeroed_scratch};

use crate::{counting, device, device_with, devices, run};

#[kernel]
fn sums(x: In<u32>, totals: Out<u64>, prefixes: Out<u32>, group_size: usize) {
    let block = threads(192);
    let (group, i) = (block.split(group_size), block.thread());
    for _ in rolled(0..2) {
        totals[i] = group.reduce((x[i] as u64) << 30, |a, b| a + b);
    }
    for _ in rolled(0..2) {
        prefixes[i] = group.scan(x[i], |earlier, later| earlier + later);
    }
}

#[test]
fn reductions_and_scans_cover_warps_blocks_and_groups_between() {
    let device = device();
    for size in [32, 64, 96, 192] {
        let (mut totals, mut prefixes) = (device.zeros(192).unwrap(), device.zeros(192).unwrap());
        run(&device, sums(&counting(&device, &[192]), &mut totals, &mut prefixes, size as usize));
        let first = |i: u32| i / size * size;
        let total = |i| u64::from((first(i)..first(i) + size).sum::<u32>()) << 30;
        assert_eq!(device.download(&totals).unwrap(), (0..192).map(total).collect::<Vec<_>>());
        assert_eq!(device.download(&prefixes).unwrap(), (0..192).map(|i| (first(i)..=i).sum()).collect::<Vec<u32>>());
    }
}

#[test]
fn warpgroups_take_turns_in_order_and_may_start_afresh() {
    #[kernel]
    fn append_digits(number: InOut<u32>) {
        let block = threads(256);
        let group = block.warpgroup();
        for _ in rolled(0..2) {
            let turns = warploom::Turns::new(&block);
            for _ in rolled(0..2) {
                turns.take(|| {
                    if group.thread() == 0 {
                        number[0] = number[0] * 10 + group.index() as u32 + 1;
                    }
                });
            }
            turns.finish();
            block.sync();
        }
    }

    let device = device();
    let mut number = device.zeros(1).unwrap();
    run(&device, append_digits(&mut number));
    assert_eq!(device.download(&number).unwrap(), [12121212]);
}

#[kernel]
fn compact_odd(x: In<u32>, y: Out<u32>) {
    let lane = threads(32).thread();
    let value = instr::shuffle_xor(x[lane], 31);
    let is_odd = value % 2 == 1;
    let below = instr::ballot(is_odd) & ((1u32 << lane) - 1);
    if is_odd {
        y[below.count_ones()] = value;
    }
}

#[test]
fn a_ballot_compacts() {
    let device = device();
    let mut y = device.zeros(16).unwrap();
    run(&device, compact_odd(&counting(&device, &[32]), &mut y));
    assert!(device.download(&y).unwrap().into_iter().eq((1..32).step_by(2).rev()));
}

/// Counts in shared memory, adds to the global bins, and lets the last block to finish sum them.
#[kernel]
fn histogram(x: In<u32>, bins: InOut<u32>, total: Out<u32>) {
    let block = threads(64);
    let blocks = x.dim(0).div_ceil(64);
    let i = grid(blocks) * 64 + block.thread();
    let (local, finished) = (smem::<u32>(Layout::col_major(8)), zeroed_scratch::<u32>(1));
    block.fill(&local, 0u32);
    block.sync();
    if i < x.dim(0) {
        local.atomic(x[i] % 8).fetch_add(1u32);
    }
    block.sync();
    if block.thread() == 0 {
        for bin in 0..8 {
            bins.atomic(bin).fetch_add(local[bin]);
        }
        instr::fence(Ordering::Release, Scope::Device);
        if finished.atomic(0).ordered(Ordering::Acquire, Scope::Device).fetch_add(1u32) as usize == blocks - 1 {
            total[0] = bins.tile(8, 0).load().reduce_all(|a, b| a + b);
        }
    }
}

#[test]
fn atomics_count_and_fences_publish() {
    let device = device();
    let (mut bins, mut total) = (device.zeros(8).unwrap(), device.zeros(1).unwrap());
    run(&device, histogram(&counting(&device, &[203]), &mut bins, &mut total));
    assert_eq!(device.download(&bins).unwrap(), [26, 26, 26, 25, 25, 25, 25, 25]);
    assert_eq!(device.download(&total).unwrap(), [203]);
}

#[kernel]
fn rotate_in_cluster(y: Out<u32>) {
    let block = threads(32);
    let cluster = block.cluster(4);
    let mine = smem::<u32>(Layout::col_major(32));
    let at = cluster.rank() * 32 + block.thread();
    mine[block.thread()] = at as u32;
    cluster.sync();
    y[at] = mine.of_block((cluster.rank() + 1) % 4)[block.thread()];
    cluster.sync();
}

#[test]
fn a_block_reads_its_neighbours_shared_memory() {
    let device = device_with(Feature::Clusters);
    let mut y = device.zeros(128).unwrap();
    run(&device, rotate_in_cluster(&mut y));
    assert!(device.download(&y).unwrap().into_iter().eq((32..128).chain(0..32)));
}

/// Sums the rows of `x`, which one warp feeds through a pipeline to two others.
#[kernel]
fn sum_rows(x: In<u16>, y: Out<u16>) {
    let block = threads(96);
    let stages = smem::<u16>(Layout::col_major((64, 3)));
    let pipeline = Pipeline::new(&block, 3, 32, 64);
    block.roles(|roles| {
        roles.role(32, |producers| {
            for row in 0..x.dim(0) {
                pipeline.produce(|stage| stage.copy(&producers, &x.slice((row, ..)).tile(64, 0), &stages));
            }
            instr::cp_async_commit();
            instr::cp_async_wait(0);
        });
        roles.rest(|consumers| {
            let mut sum = 0u16;
            for _ in 0..x.dim(0) {
                sum += pipeline.consume(|stage| stage.of(&stages)[consumers.thread()]);
            }
            y.tile(64, 0)[consumers.thread()] = sum;
        });
    });
}

#[test]
fn roles_share_a_pipeline_of_cp_async_with_and_without_the_instructions() {
    for device in devices() {
        // Rows of odd length have no run for `cp.async`, and take ordinary stores.
        for len in [60, 59] {
            let x = device.upload(&(0..10 * len).collect::<Vec<u16>>(), (10, usize::from(len))).unwrap();
            let mut y = device.zeros(usize::from(len)).unwrap();
            run(&device, sum_rows(&x, &mut y));
            assert!(device.download(&y).unwrap().into_iter().eq((0..len).map(|column| 45 * len + 10 * column)));
        }
    }
}

#[kernel]
fn centre(x: In<u32>, y: Out<u32>, shape: (usize, usize), mode: usize) {
    let tile = threads(128).load(&x.tile(shape, (0, 0)));
    let greatest = tile.reduce(mode, Val::max);
    tile.zip(&greatest, |value, greatest| greatest - value)
        .map_indexed(|[i, j], value| value * 65536 + (256 * i + j) as u32)
        .store(&y.tile(shape, (0, 0)));
}

#[test]
fn a_tile_reduces_along_either_mode_and_knows_its_coordinates() {
    let device = device();
    for ((rows, columns), mode) in [((8, 256), 0), ((8, 256), 1), ((64, 8), 0), ((3, 20), 1), ((12, 6), 0)] {
        let mut y = device.zeros((rows, columns)).unwrap();
        run(&device, centre(&counting(&device, &[rows, columns]), &mut y, (rows, columns), mode));
        let expected = (0..rows * columns).map(|at| {
            let (i, j) = (at / columns, at % columns);
            ([(rows - 1 - i) * columns, columns - 1 - j][mode] * 65536 + 256 * i + j) as u32
        });
        assert!(device.download(&y).unwrap().into_iter().eq(expected), "{rows} by {columns} along {mode}");
    }
}

#[kernel]
fn tile_and_fragment_arithmetic(x: In<u32>, y: Out<u32>, visits: InOut<u32>) {
    let tile = threads(64).load(&x.tile((2, 4), (0, 0)));
    let result = (&tile * 3 + &tile) / 2 - tile.reduce(1, Val::min);
    result += tile.clone();
    result.store(&y.tile((2, 4), (0, 0)));
    tile.for_each(|[i, j], value| {
        let pair = Fragment::filled(2, value);
        visits.atomic((i, j)).fetch_add((&pair * 2 - &pair + 100)[1]);
    });
}

#[test]
fn operators_leave_their_operands_and_each_element_is_visited_once() {
    let device = device();
    let (mut y, mut visits) = (device.zeros((2, 4)).unwrap(), device.zeros((2, 4)).unwrap());
    run(&device, tile_and_fragment_arithmetic(&counting(&device, &[2, 4]), &mut y, &mut visits));
    assert_eq!(device.download(&y).unwrap(), [0, 3, 6, 9, 8, 11, 14, 17]);
    assert_eq!(device.download(&visits).unwrap(), [100, 101, 102, 103, 104, 105, 106, 107]);
}

/// Only the first block uses what the blocks find, and only after they have left.
#[kernel]
fn sum_in_cluster(y: Out<u32>, threads_of_block: usize, reads_neighbour: bool) {
    let block = threads(threads_of_block);
    let cluster = block.cluster(8);
    let number = grid(y.dim(0)) as u32;
    let own = smem::<u32>(Layout::col_major(threads_of_block));
    own[block.thread()] = 100 * cluster.rank() as u32;
    let [sum] = cluster.reduce([number + cluster.rank() as u32], |[a], [b]| [a + b]);
    let theirs = reads_neighbour.then(|| own.of_block((cluster.rank() + 1) % 8)[block.thread()]);
    if reads_neighbour {
        cluster.leave();
    }
    if cluster.rank() + block.thread() == 0 {
        y[number] = sum + theirs.unwrap_or(0.into());
    }
}

#[test]
fn no_block_ends_while_a_result_that_is_used_late_still_needs_it() {
    let device = device_with(Feature::Clusters);
    let clusters = if device.is_emulator() { 2 } else { 100_000 };
    for (threads, reads_neighbour) in [(3, false), (256, false), (256, true)] {
        let mut y = device.zeros(clusters as usize).unwrap();
        run(&device, sum_in_cluster(&mut y, threads, reads_neighbour));
        let expected = (0..clusters).map(|number| 8 * number + 28 + 100 * u32::from(reads_neighbour));
        assert!(device.download(&y).unwrap().into_iter().eq(expected));
    }
}
