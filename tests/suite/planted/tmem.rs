//! Bugs in the use of tensor memory.

use warploom::group::operand_layout;
use warploom::instr::*;
use warploom::layout::Major;
use warploom::prelude::*;

use super::corpus::{Bug, planted};

#[kernel]
fn lifetime(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = threads(128);
    let (thread, warp) = (block.thread(), block.thread() / 32);
    let (first, second) =
        (TmemAllocation::new(bug.swaps("no room", 64, 512)), TmemAllocation::new(bug.swaps("grows", 2, 128)));
    if x[thread] < bug.swaps("one thread allocates", 32, 1) {
        first.allocate(); // <- one thread allocates, grows, kept
        if bug.is("promised") {
            tmem_stop_allocating(); // <- promised
        }
        second.allocate(); // <- grows, no room, promised
        tmem_stop_allocating();
    }
    if !bug.is("address too early") {
        block.sync();
    }
    let lanes = second.tensor().recast::<u32>().tile(32, warp); // <- address too early
    tmem_store(&x.tile(2, thread).load(), &lanes.tile((32, 2), (0, 0)));
    tmem_wait_for_stores();
    if bug.is("used after release") {
        block.sync();
        if warp == 0 {
            second.release(); // <- used after release
        }
        block.sync();
    }
    y.tile(2, thread).store(&tmem_load(&lanes.tile((32, 2), (0, 0)))); // <- used after release, released in use
    if !bug.is("released in use") {
        tmem_wait_for_loads();
    }
    block.sync();
    if warp < bug.swaps("two warps release", 1, 2) {
        second.release(); // <- two warps release, released in use
        if !bug.is("kept") {
            first.release();
        }
    }
}

#[test]
fn allocation_and_release() {
    planted!(Sm100, "tmem.rs", lifetime, |i| i, [
        "one thread allocates" => Divergence,
        "grows" => TmemLifetime,
        "no room" => Deadlock,
        "promised" => TmemLifetime,
        "address too early" => Race,
        "used after release" => TmemLifetime,
        "released in use" => TmemLifetime,
        "two warps release" => TmemLifetime,
        "kept" => TmemLifetime,
    ]);
}

/// The first warpgroup stores, the second loads, and then the first overwrites.
#[kernel]
fn handover(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = threads(256);
    let (thread, is_first) = (block.thread() % 128, block.thread() < 128);
    block.with_tmem(8, |memory| {
        let quarter = if bug.is("other lanes") { (thread / 32) ^ 1 } else { thread / 32 };
        let quarter = if bug.is("own address") { thread % 4 } else { quarter };
        let lanes = memory.recast::<u32>().tile((32, 2), (quarter, 0));
        if bug.is("odd lane") {
            tmem_load(&memory.narrow(0, thread / 32 * 32 + 8, 16).tile((16, 8), (0, 0))); // <- odd lane
        }
        if is_first && !bug.is("never stored") {
            let values = x.tile(2, thread).load();
            tmem_store(&values, &lanes); // <- other lanes, own address, no store wait, no fence before, no fence after
            if !bug.is("no store wait") {
                tmem_wait_for_stores();
            }
            if !bug.is("no fence before") {
                tmem_fence_before_sync();
            }
        }
        block.sync();
        if !is_first {
            if !bug.is("no fence after") {
                tmem_fence_after_sync();
            }
            let values = tmem_load(&lanes); // <- never stored, no store wait, no fence before, no fence after, no load wait
            y.tile(2, thread).store(&values);
            if !bug.is("no load wait") {
                tmem_wait_for_loads();
            }
            tmem_fence_before_sync();
        }
        block.sync();
        if is_first {
            tmem_fence_after_sync();
            tmem_store(&Fragment::filled(2, 0u32), &lanes); // <- no load wait
            tmem_wait_for_stores();
        }
    });
}

#[test]
fn loads_and_stores() {
    planted!(Sm100, "tmem.rs", handover, |i| i, [
        "other lanes" => OutOfRange,
        "odd lane" => Misaligned,
        "own address" => Divergence,
        "never stored" => Unwritten,
        "no store wait" => AsyncHazard,
        "no fence before" => AsyncHazard,
        "no fence after" => AsyncHazard,
        "no load wait" => AsyncHazard,
    ]);
}

/// Adds up three products with ones, from two threads. Row `m` of A holds `x[2 * m]` sixteen times.
#[kernel]
fn products(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = threads(128);
    let thread = block.thread();
    let (a, b) =
        (smem::<f16>(operand_layout::<f16>(Major::K, &[128, 16])), smem(operand_layout::<f16>(Major::K, &[16, 16])));
    let done = Mbarriers::new(1);
    if thread == 0 {
        done.init(1);
    }
    a.slice((thread, ..)).fill(x[2 * thread] as f16);
    block.fill(&b, f16::ONE); // <- no proxy fence
    if !bug.is("no proxy fence") {
        proxy_fence();
    }
    block.with_tmem(16, |sums| {
        if thread == 0 {
            tmem_mma(sums, &a, &b, bug.is("no first product")); // <- no proxy fence, no first product, other shape
            let n = bug.swaps("other shape", 16, 8);
            tmem_mma(&sums.tile((128, n), (0, 0)), &a, &b.tile(n, 0), true); // <- other shape, not handed over
            if !bug.is("not handed over") {
                tmem_fence_before_sync();
            }
        }
        block.sync();
        if thread == 32 {
            tmem_fence_after_sync();
            tmem_mma(sums, &a, &b, true); // <- not handed over, no wait, no fence
            if bug.is("plain arrival") { done.at(0).arrive() } else { tmem_commit(&done.at(0)) }
        }
        if bug.is("operand reused") {
            block.sync();
            block.fill(&b, f16::ZERO); // <- operand reused
        }
        if bug.is("no wait") {
            block.sync()
        } else {
            done.at(0).wait(0)
        }
        if !bug.is("no fence") {
            tmem_fence_after_sync();
        }
        let row = tmem_load(&sums.tile((32, 2), (thread / 32, 7))); // <- no wait, no fence, plain arrival
        tmem_wait_for_loads();
        y.tile(2, thread).store(&row.cast());
    });
}

#[test]
fn products_and_commits() {
    planted!(Sm100, "tmem.rs", products, |i| i / 2 * 96, [
        "no proxy fence" => MissingProxyFence,
        "no first product" => Unwritten,
        "other shape" => AsyncHazard,
        "not handed over" => AsyncHazard,
        "operand reused" => AsyncHazard,
        "no wait" => AsyncHazard,
        "no fence" => AsyncHazard,
        "plain arrival" => AsyncHazard,
    ]);
}

#[kernel]
fn multicast(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = threads(128);
    let (cluster, done) = (block.cluster(2), Mbarriers::new(1));
    grid(1);
    if block.thread() == 0 {
        done.init(2);
    }
    cluster.sync();
    if block.thread() == 0 {
        tmem_commit_multicast(&done.at(0), 0b11); // <- exits first
        if !bug.is("exits first") {
            done.at(0).wait(0);
        }
    }
    block.copy(&x.tile(128, cluster.rank()), &y.tile(128, cluster.rank()));
    cluster.leave();
}

#[test]
fn commits_to_other_blocks() {
    planted!(Sm100, "tmem.rs", multicast, |i| i, ["exits first" => BlockExited]);
}
