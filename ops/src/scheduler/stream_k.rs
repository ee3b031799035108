//! Stream-K: cutting items whose lengths only the device knows, such as a batch's sequences, into shares of equal work.
//!
//! The steps of all items are laid end to end, and each share is a stretch of that line. A long item is then split, and
//! short ones are taken several at a time, however the lengths are mixed.

use warploom_codegen::lang::{Val, instr};
use warploom_codegen::trace;
use warploom_macros::device;

const LANES: u32 = crate::group::WARP as u32;

/// What one share has of one item.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Split {
    /// Which item.
    pub item: Val<usize>,
    /// The first of its steps, counted from the item's first.
    pub first_step: Val<usize>,
    /// How many steps it has: one or more.
    pub steps: Val<usize>,
    /// How many shares have a split of the item. They follow each other, so `share + item` numbers all splits in order.
    pub splits: Val<usize>,
}

/// Runs `body` on each split of share number `share`, of `shares`. `steps_of` gives the steps of each of the `items`, which are
/// fewer than 2³¹ in all. An item with none has no split.
///
/// A tile program's loads in `body` are still fetched ahead. In an explicit kernel, whole warps call it.
#[device]
pub fn for_each_split(
    [share, shares]: [Val<usize>; 2],
    items: Val<usize>,
    steps_of: impl Fn(Val<usize>) -> Val<usize>,
    body: impl Fn(Split),
) {
    let items = items.min(i32::MAX as usize) as u32;
    let steps_of = |item: Val<u32>| steps_of(item as usize) as u32;
    let Stretch { length, steps: [from, to], items: [first_item, end_item], first_start } = trace::by_lanes(|thread| {
        let lane = Val::<usize>::from_node(thread) as u32 % LANES;
        stretch([share, shares], items, lane, &steps_of)
    });
    let mut next_start = first_start;
    for item in first_item..end_item {
        let (start, end) = (next_start, next_start + steps_of(item));
        next_start = end;
        if start < end {
            let (first, splits) = (from.max(start), (end - 1) / length - start / length + 1);
            let [item, first_step, steps, splits] = [item, first - start, to.min(end) - first, splits].map(Val::cast);
            body(Split { item, first_step, steps, splits });
        }
    }
}

/// Where a share lies on the line.
struct Stretch {
    /// Of every share but the last.
    length: Val<u32>,
    /// The first, and the one after the last.
    steps: [Val<u32>; 2],
    items: [Val<u32>; 2],
    /// The first step of the first item.
    first_start: Val<u32>,
}

/// Each lane looks at one item at a time.
#[device]
fn stretch(
    [share, shares]: [Val<usize>; 2],
    items: Val<u32>,
    lane: Val<u32>,
    steps_of: &dyn Fn(Val<u32>) -> Val<u32>,
) -> Stretch {
    // Where each lane's item starts and ends, if the first starts at `base`, and where the last ends.
    let bounds = |chunk: Val<u32>, base: Val<u32>| {
        let (item, count) = (chunk * LANES + lane, (items - chunk * LANES).min(LANES));
        let steps = if lane < count { steps_of(item) } else { 0u32 };
        // A few items take a few rounds, which matters where latency does.
        let mut end = steps;
        for round in 0..32 - count.saturating_sub(1).leading_zeros() {
            end += (lane >= 1u32 << round).select(instr::shuffle_up(end, 1u32 << round), 0u32);
        }
        let [start, own_end] = [end - steps, end].map(|at: Val<u32>| (lane < count).select(base + at, u32::MAX));
        (start, own_end, base + instr::shuffle(end, count.saturating_sub(1)))
    };
    let (first_chunk, chunks) = (bounds(0.into(), 0.into()), items.div_ceil(LANES));
    let mut total = first_chunk.2;
    for chunk in 1..chunks {
        total = bounds(chunk, total).2;
    }
    let length = total.div_ceil((shares.min(u32::MAX as usize) as u32).max(1)).max(1);
    let from = (share.min(u32::MAX as usize) * length as usize).min(total as usize) as u32;
    let to = (from + length).min(total);

    let (mut ended, mut started, mut first_start) = (0u32, 0u32, 0u32);
    let mut current = first_chunk;
    for chunk in 0..chunks {
        if chunk > 0 {
            current = bounds(chunk, current.2);
        }
        let passed = instr::ballot(current.1 <= from).count_ones();
        first_start = (passed > 0).select(instr::shuffle(current.1, passed - 1), first_start);
        ended += passed;
        started += instr::ballot(current.0 < to).count_ones();
    }
    Stretch { length, steps: [from, to], items: [ended, started.min(items)], first_start }
}
