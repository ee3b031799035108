//! Bugs in the use of asynchronous copies.

use warploom::instr::*;
use warploom::prelude::*;

use super::corpus::{Bug, LEN, planted};

#[kernel]
fn two_groups(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(128);
    let staged = smem::<u32>(Layout::row_major(LEN));
    for half in [0usize, 128] {
        cp_async(&x.tile(1, half + thread), &staged.tile(1, half + thread)); // <- no commit, short wait, no barrier
        if !bug.is("no commit") {
            cp_async_commit();
        }
    }
    for (half, pending) in [(0usize, bug.swaps("short wait", 1, 2)), (128, 0)] {
        cp_async_wait(pending);
        if !bug.is("no barrier") {
            sync_block();
        }
        y[half + thread] = staged[half + (thread ^ 32)]; // <- no commit, short wait, no barrier
    }
}

#[test]
fn cp_async_groups() {
    planted!("copies.rs", two_groups, |i| i ^ 32, [
        "no commit" => AsyncHazard,
        "short wait" => AsyncHazard,
        "no barrier" => AsyncHazard,
    ]);
}

/// One warp fills a single stage four times with `cp.async`, and two others read it.
#[kernel]
fn one_stage(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(96);
    let (stage, full, empty) = (smem::<u32>(Layout::row_major(64)), Mbarriers::new(1), Mbarriers::new(1));
    if thread == 0 && !bug.is("no init") {
        full.init(32);
        empty.init(bug.swaps("one warp releases", 64, 32));
    }
    sync_block();
    for step in rolled(0..4usize) {
        if thread < 32 {
            empty.at(0).wait(step + 1);
            cp_async(&x.tile(2, step * 32 + thread), &stage.tile(2, thread));
            cp_async_arrive(&full.at(0));
        } else {
            full.at(0).wait(step); // <- no init
            y[step * 64 + thread - 32] = stage[thread - 32]; // <- one warp releases
            if thread < bug.swaps("one warp releases", 96, 64) {
                empty.at(0).arrive();
            }
        }
    }
}

#[test]
fn cp_async_with_mbarriers() {
    planted!("copies.rs", one_stage, |i| i, ["no init" => Unwritten, "one warp releases" => AsyncHazard]);
}

#[kernel]
fn double_in_bulk(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(LEN);
    let (staged, loaded) = (smem::<u32>(Layout::row_major(LEN)), Mbarriers::new(1));
    if thread == 0 {
        loaded.init(1);
        loaded.at(0).arrive_expecting(bug.swaps("counts elements", 4 * LEN, LEN)); // <- counts elements
        tma_load(&x.tile(LEN, 0), &staged, &loaded.at(0));
    }
    sync_block();
    loaded.at(0).wait(0);
    staged[thread] *= 2; // <- no proxy fence
    if !bug.is("no proxy fence") {
        proxy_fence();
    }
    sync_block();
    if thread == 0 {
        tma_store(&staged, &y.tile(LEN, 0)); // <- no proxy fence, reads its own store, exits at once
        bulk_commit();
        if bug.is("reads its own store") {
            bulk_wait_for_reads(0);
        } else if !bug.is("exits at once") {
            bulk_wait(0);
        }
        if !bug.is("exits at once") {
            y[0] += 1; // <- reads its own store
        }
    }
}

#[test]
fn tma() {
    planted!("copies.rs", double_in_bulk, |i| (2 * i).max(1), [
        "counts elements" => BarrierCount,
        "no proxy fence" => MissingProxyFence,
        "reads its own store" => AsyncHazard,
        "exits at once" => AsyncHazard,
    ]);
}

/// One warp hands over four values, which a second takes and a third only watches.
#[kernel]
fn watched_handover(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(96);
    let (full, empty) = (Mbarriers::new(1), Mbarriers::new(1));
    if thread == 0 {
        full.init(32);
        empty.init(bug.swaps("watcher left out", 64, 32));
    }
    sync_block();
    for step in rolled(0..4usize) {
        if thread >= 64 {
            empty.at(0).wait(step + 1);
            y[step * 64 + thread - 64] = x[step];
            full.at(0).arrive();
        } else {
            full.at(0).wait(step); // <- watcher left out
            if thread < bug.swaps("watcher left out", 64, 32) {
                empty.at(0).arrive();
            }
        }
    }
}

#[test]
fn waits_that_can_be_overtaken() {
    planted!("copies.rs", watched_handover, |i| if i % 64 < 32 { i / 64 } else { 0 }, ["watcher left out" => Deadlock]);
}

/// One thread refills a single stage with TMA, and two warps read it.
#[kernel]
fn refilled_stage(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(96);
    let (stage, full, empty) = (smem::<u32>(Layout::row_major(64)), Mbarriers::new(1), Mbarriers::new(1));
    if thread == 0 {
        Mbarriers::init_all(&[(&full, 1), (&empty, 64)]);
    }
    sync_block();
    for step in rolled(0..4usize) {
        if thread == 64 {
            empty.at(0).wait(step + 1);
            full.at(0).arrive_expecting(4 * 64);
            tma_load(&x.tile(64, step), &stage, &full.at(0)); // <- no fence, fence before the read, global fence
        } else if thread < 64 {
            full.at(0).wait(step);
            if bug.is("fence before the read") {
                proxy_fence();
            }
            y[step * 64 + thread] = stage[thread]; // <- no fence, fence before the read, global fence
            if bug.is("global fence") {
                y.fence_for_overwrite();
            } else if !bug.is("no fence") && !bug.is("fence before the read") {
                proxy_fence();
            }
            empty.at(0).arrive();
        }
    }
    if thread == 0 {
        y[0] += 0;
    }
}

#[test]
fn tma_may_not_overtake_ordinary_reads() {
    planted!("copies.rs", refilled_stage, |i| i, [
        "no fence" => MissingProxyFence,
        "fence before the read" => MissingProxyFence,
        "global fence" => MissingProxyFence,
    ]);
}

/// TMA overwrites what the block has read from global memory.
#[kernel]
fn add_in_place(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let thread = thread_index(LEN);
    let staged = smem::<u32>(Layout::row_major(LEN));
    staged[thread] = x[thread] + y[thread]; // <- shared fence
    if bug.is("shared fence") {
        proxy_fence()
    } else {
        proxy_fence_global()
    }
    sync_block();
    if thread == 0 {
        tma_store(&staged, &y.tile(LEN, 0)); // <- shared fence
        bulk_commit();
        bulk_wait(0);
    }
}

#[test]
fn nor_may_its_stores() {
    planted!("copies.rs", add_in_place, |i| i, ["shared fence" => MissingProxyFence]);
}

/// Each block of a pair sends its half to the other, which sends it on to memory.
#[kernel]
fn swap_halves(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let (thread, rank) = (thread_index(128), cluster_rank(2));
    let (inbox, full) = (smem::<u32>(Layout::row_major(128)), Mbarriers::new(1));
    if thread == 0 {
        full.init(1);
        full.at(0).arrive_expecting(bug.swaps("too few bytes", 512u32, 256));
    }
    cluster_arrive_relaxed();
    cluster_wait();
    let own = x.tile(1, 128 * rank + thread).load();
    store_async(&inbox.of_block(1 - rank).tile(1, thread), &own, &full.at(0)); // <- no wait, too few bytes
    if bug.is("no wait") {
        cluster_arrive();
        cluster_wait();
    } else {
        full.at(0).with_cluster_scope().wait(0);
    }
    y[128 * rank + thread] = inbox[thread]; // <- no wait
}

#[test]
fn st_async_ends_with_its_mbarrier_alone() {
    planted!("copies.rs", swap_halves, |i| i ^ 128, [
        "no wait" => AsyncHazard,
        "too few bytes" => BarrierCount,
    ]);
}
