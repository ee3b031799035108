//! Bugs between blocks: global memory, atomics, and the shared memory of a cluster.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use warploom::instr::*;
use warploom::prelude::*;
use warploom::{Scope, scratch, wait_for_previous_kernel, zeroed_scratch};

use super::corpus::{Bug, LEN, planted};

/// Each block waits for the one before it, and adds its own input to that one's total.
#[kernel]
fn chained_sum(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = grid(LEN);
    let thread = thread_index(32);
    let ready = zeroed_scratch::<u32>(LEN + 8);
    let scope = bug.swaps("block scope", Scope::Device, Scope::Block);
    if thread == 5 {
        let mut total = x[block];
        if block > 0 {
            let flag = ready.atomic(block + bug.swaps("waits for a later block", 0, 8) - 1);
            let flag = flag.ordered(bug.swaps("relaxed wait", Acquire, Relaxed), scope);
            let poll = || flag.load(); // <- waits for a later block, block scope
            while poll() == 0 {}
            total += y[block - 1]; // <- relaxed wait, relaxed signal
        }
        y[block] = total; // <- relaxed wait, relaxed signal
        ready.atomic(block).ordered(bug.swaps("relaxed signal", Release, Relaxed), scope).store(1u32); // <- block scope
    }
}

#[test]
fn blocks_that_wait_for_earlier_blocks() {
    planted!("grid.rs", chained_sum, |i| i * (i + 1) / 2, [
        "relaxed wait" => Race,
        "relaxed signal" => Race,
        "block scope" => Race,
        "waits for a later block" => Deadlock,
    ]);
}

/// The last block to finish adds up what all have left in scratch.
#[kernel]
fn last_block_sums(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = grid(4usize);
    let thread = thread_index(LEN);
    let (parts, tickets) = (scratch::<u32>((5, LEN)), zeroed_scratch::<u32>(1));
    let ticket = smem::<u32>(Layout::row_major(1));
    parts[(block / bug.swaps("same rows", 1, 2), thread)] = x[thread]; // <- same rows, no fence, narrow fence
    sync_block();
    if thread == 0 {
        if !bug.is("no fence") {
            fence(AcqRel, bug.swaps("narrow fence", Scope::Device, Scope::Block));
        }
        if bug.is("plain counter") {
            tickets[0] += 1; // <- plain counter
        }
        ticket[0] = tickets.atomic(0).fetch_add(1u32);
        fence(AcqRel, Scope::Device);
    }
    sync_block();
    if ticket[0] == 3 {
        for part in 0..bug.swaps("one row too many", 4usize, 5) {
            y[thread] += parts[(part, thread)]; // <- no fence, narrow fence, one row too many
        }
    }
}

#[test]
fn fences_and_scratch() {
    planted!("grid.rs", last_block_sums, |i| 4 * i, [
        "same rows" => Race,
        "no fence" => Race,
        "narrow fence" => Race,
        "plain counter" => Race,
        "one row too many" => Unwritten,
    ]);
}

/// Lanes of one warp contend for a lock, so the winner must get on while the rest of its warp spins.
#[kernel]
fn locked_sum(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let block = grid(2usize);
    let early = if bug.is("reads before the wait") { x[0] } else { Val::from(0) }; // <- reads before the wait
    wait_for_previous_kernel();
    let thread = thread_index(64);
    let lock = zeroed_scratch::<u32>(1).atomic(0);
    let try_lock = || lock.clone().ordered(Acquire, Scope::Device).compare_and_swap(0u32, 1u32); // <- never unlocks
    while try_lock() != 0 {}
    y[0] += x[block * 64 + thread] + early;
    if !bug.is("never unlocks") {
        lock.clone().ordered(Release, Scope::Device).store(0u32);
    }
}

#[test]
fn locks() {
    planted!("grid.rs", locked_sum, |i| if i == 0 { 127 * 64 } else { 0 }, [
        "never unlocks" => Deadlock,
        "reads before the wait" => Race,
    ]);
}

/// Each of two blocks writes its half into the other's shared memory, and tells it so through an mbarrier.
#[kernel]
fn swap_halves(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let rank = cluster_rank(2);
    let thread = thread_index(128);
    let (inbox, arrived) = (smem::<u32>(Layout::row_major(128)), Mbarriers::new(1));
    if thread == 0 {
        arrived.init(128);
    }
    if !bug.is("neighbour not started") {
        cluster_arrive();
        cluster_wait();
    }
    let barrier = if bug.is("default scope") { arrived.at(0) } else { arrived.at(0).with_cluster_scope() };
    inbox.of_block(1 - rank)[thread] = x[rank * 128 + thread]; // <- neighbour not started, default scope
    barrier.arrive_at_block(1 - rank);
    barrier.wait(0);
    y[rank * 128 + thread] = inbox[thread]; // <- default scope
    if bug.is("neighbour gone") {
        y[rank * 128 + thread] += inbox.of_block(1 - rank)[thread]; // <- neighbour gone
    }
}

#[test]
fn clusters() {
    planted!("grid.rs", swap_halves, |i| i ^ 128, [
        "neighbour not started" => BlockExited,
        "default scope" => Race,
        "neighbour gone" => BlockExited,
    ]);
}

/// Two blocks signal, write to and read each other, and nobody waits for either.
#[kernel]
fn farewell(x: In<u32>, y: InOut<u32>, bug: Bug) {
    let rank = cluster_rank(2);
    let thread = thread_index(128);
    let (inbox, arrived) = (smem::<u32>(Layout::row_major(128)), Mbarriers::new(1));
    let posted = smem::<u32>(Layout::row_major(128));
    posted[thread] = 0;
    if thread == 0 {
        arrived.init(128);
    }
    cluster_arrive();
    cluster_wait();
    y[rank * 128 + thread] = x[rank * 128 + thread];
    let mistakes = ["arrival on its way", "write on its way", "read on its way"];
    let does = |own: &str| mistakes.iter().all(|&other| other == own || !bug.is(other));
    if does("arrival on its way") {
        arrived.at(0).arrive_at_block(1 - rank); // <- arrival on its way
    }
    if does("write on its way") {
        inbox.of_block(1 - rank)[thread] = 0; // <- write on its way
    }
    let theirs = does("read on its way").then(|| posted.of_block(1 - rank)[thread]); // <- read on its way
    if mistakes.iter().any(|name| bug.is(name)) {
        cluster_arrive_relaxed()
    } else {
        cluster_arrive()
    }
    y[rank * 128 + thread] += theirs.unwrap_or(0.into());
    cluster_wait();
}

#[test]
fn a_relaxed_barrier_overtakes_arrivals_writes_and_reads() {
    planted!("grid.rs", farewell, |i| i, ["arrival on its way" => BlockExited, "write on its way" => BlockExited, "read on its way" => BlockExited]);
}
