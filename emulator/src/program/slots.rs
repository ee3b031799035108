//! Gives values whose lives do not overlap the same storage, so that a warp's working set stays in the cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use warploom_codegen::ir::{self, ValueId};

/// Where a warp keeps each value.
pub struct Slots {
    of_value: Vec<u32>,
    /// The constants and inputs in use. They hold the first slots, in this order, for the whole run.
    pub given: Vec<ValueId>,
    pub count: usize,
}

impl Slots {
    pub fn of(&self, value: ValueId) -> usize {
        self.of_value[value.index()] as usize
    }
}

/// The first and last step at which each value is needed.
pub struct Lifetimes {
    first: Vec<Option<usize>>,
    last: Vec<Option<usize>>,
    /// Each open loop's first step, and the earlier values that it uses.
    loops: Vec<(usize, Vec<ValueId>)>,
}

impl Lifetimes {
    pub fn new(kernel: &ir::Kernel) -> Self {
        let unknown = vec![None; kernel.values.len()];
        Lifetimes { first: unknown.clone(), last: unknown, loops: Vec::new() }
    }

    pub fn defined(&mut self, value: ValueId, step: usize) {
        self.first[value.index()].get_or_insert(step);
        self.last[value.index()] = Some(step);
    }

    pub fn used(&mut self, value: ValueId, step: usize) {
        self.last[value.index()] = Some(step);
        if let Some(born) = self.first[value.index()]
            && let Some((_, kept)) = self.loops.iter_mut().find(|(start, _)| born < *start)
        {
            kept.push(value);
        }
    }

    pub fn open_loop(&mut self, step: usize) {
        self.loops.push((step, Vec::new()));
    }

    pub fn close_loop(&mut self, step: usize) {
        for value in self.loops.pop().into_iter().flat_map(|(_, kept)| kept) {
            self.last[value.index()] = Some(step);
        }
    }

    pub fn into_slots(self) -> Slots {
        let mut lives: Vec<_> =
            (0..self.first.len()).filter_map(|value| Some((self.first[value], self.last[value]?, value))).collect();
        lives.sort_unstable();
        let mut slots = Slots { of_value: vec![0; self.first.len()], given: Vec::new(), count: 0 };
        let (mut held, mut free) = (BinaryHeap::new(), Vec::new());
        for (first, last, value) in lives {
            while let Some(&Reverse((end, slot))) = held.peek()
                && Some(end) < first
            {
                held.pop();
                free.push(slot);
            }
            let slot = free.pop().unwrap_or(slots.count);
            slots.count = slots.count.max(slot + 1);
            slots.of_value[value] = slot as u32;
            match first {
                Some(_) => held.push(Reverse((last, slot))),
                None => slots.given.push(ValueId(value as u32)),
            }
        }
        slots
    }
}
