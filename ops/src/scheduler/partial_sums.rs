//! Adding up the shares of a tile that was split along K.
//!
//! Each share goes to scratch and takes a ticket, and whoever takes the last one adds them all, in the order of K.
//! So no block waits for another, and the result is the same whichever comes last.

use std::sync::atomic::Ordering;

use warploom_codegen::lang::{InOut, Scope, Shared, Val, counter_scratch, instr, scratch};
use warploom_layout::Layout;
use warploom_macros::device;

use super::{Work, WorkScheduler};
use crate::{Group, Tile};

/// The sums that a thread moves at once.
const VECTOR: usize = 4;
/// The most sums that a thread asks for before it waits for any, and the registers that it must have besides.
const IN_FLIGHT: (usize, usize) = (96, 48);

/// The split-K reduction among the groups that work on one tile in different blocks. It costs nothing if the scheduler never splits.
pub struct PartialSums {
    group: Group,
    splits: Val<usize>,
    max_splits: usize,
    reduction: Option<Reduction>,
}

/// This thread's views, whose first mode is the slot.
struct Reduction {
    acc: InOut<f32>,
    tickets: InOut<u32>,
    ticket: Shared<u32>,
}

#[device]
impl PartialSums {
    /// For accumulators like `acc`, of which each block's tile has `parts`; this group's is number `part`.
    pub fn new(scheduler: &WorkScheduler, acc: &Tile<f32>, part: Val<usize>, parts: usize) -> Self {
        let (group, cluster) = (&acc.held().group, &scheduler.cluster);
        let reduction = scheduler.may_split().then(|| {
            let (slots, places, place) =
                (scheduler.grid.clusters(), cluster.size() * parts, cluster.rank() * parts + part);
            let vectors = acc.fragment().extents()[0] / VECTOR;
            let partial_sums = scratch::<f32>((slots, places, vectors, group.size(), VECTOR));
            let tickets = counter_scratch((slots, places));
            let ticket = group.smem(Layout::col_major(1));
            let acc = partial_sums.slice((.., place, .., group.thread(), ..)).permuted(&[0, 2, 1]);
            Reduction { acc, tickets: tickets.slice((.., place)), ticket }
        });
        PartialSums { group: group.clone(), splits: scheduler.splits, max_splits: scheduler.max_splits, reduction }
    }

    /// Whether `acc`, the product over the steps of `work`, now holds the whole tile's, for this group to store.
    pub fn complete(&self, acc: &Tile<f32>, work: &Work) -> Val<bool> {
        let Some(reduction) = &self.reduction else { return Val::from(true) };
        // SAFETY: the shares of split tiles are at most one wave, and there is a slot for each cluster.
        let inside = |slot: Val<usize>| unsafe { slot.assume_below(reduction.acc.dim(0)) };
        let in_slot = |slot| reduction.acc.slice((inside(slot), .., ..));
        let mine = acc.fragment().reshape((VECTOR, acc.fragment().extents()[0] / VECTOR));
        let mut is_complete = true;
        if work.is_split {
            let share = work.slot % self.splits;
            let first_slot = work.slot - share;
            in_slot(work.slot).store(&mine);
            self.group.sync();
            if self.group.thread() == 0 {
                let tickets = reduction.tickets.atomic(inside(first_slot)).ordered(Ordering::AcqRel, Scope::Device);
                reduction.ticket[0] = tickets.fetch_add(1);
            }
            self.group.sync();
            is_complete = reduction.ticket[0] as usize + 1 == self.splits;
            if is_complete {
                // The first two terms commute, so either can stay in the registers.
                let held = (share < 2).select(share, 0usize);
                if held != share {
                    mine.store(&in_slot(first_slot).load());
                }
                let vectors = mine.extents()[1];
                let in_flight = IN_FLIGHT.0.min(instr::registers_at_launch().saturating_sub(IN_FLIGHT.1)) / VECTOR;
                let piece = (1..=in_flight).rfind(|count| vectors.is_multiple_of(*count)).unwrap_or(1);
                let at_once = (in_flight / vectors).min(self.max_splits - 1).max(1);
                for first in (1..self.splits).step_by(at_once) {
                    let share = |n: usize| {
                        let other = (first + n).min(self.splits - 1);
                        let other = (other == held).select(0usize, other);
                        in_slot(first_slot + other).masked((n == 0) | (first + n < self.splits))
                    };
                    for number in 0..vectors / piece {
                        let part = mine.tile((VECTOR, piece), (0, number));
                        let terms: Vec<_> =
                            (0..at_once).map(|n| share(n).tile((VECTOR, piece), (0, number)).load()).collect();
                        for term in terms {
                            part += term;
                        }
                    }
                }
                if self.group.thread() == 0 {
                    reduction.tickets[inside(first_slot)] = 0;
                }
            }
        }
        is_complete
    }
}
