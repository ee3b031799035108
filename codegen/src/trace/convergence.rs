//! Which threads reach a place, as far as conditions on the thread's index alone decide that.
//!
//! Under `if block.thread() < 48`, the condition can be evaluated for each of the block's threads. It leaves out some of
//! the second warp, so neither that warp nor the block can do anything together there.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Builder, Node, fail, with};
use crate::Error;
use crate::ir::{Def, Input, ValueId, eval};

/// Longer expressions of the thread's index are not evaluated.
const MAX_DEPTH: u8 = 48;

/// How a value differs between the threads of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Variation {
    Constant,
    /// The same in all of them.
    Uniform,
    /// An expression of the thread's index and constants, of this depth.
    ByThread(u8),
    Unknown,
}

impl Variation {
    pub(super) fn of_input(input: Input) -> Self {
        if input == Input::Thread { Variation::ByThread(0) } else { Variation::Uniform }
    }

    /// That of a function of two values.
    pub(super) fn and(self, other: Self) -> Self {
        use Variation::*;
        match (self, other) {
            (Constant | Uniform, Uniform) | (Uniform, Constant) => Uniform,
            (Constant, Constant) => Constant,
            (ByThread(depth), Constant) | (Constant, ByThread(depth)) if depth < MAX_DEPTH => ByThread(depth + 1),
            (ByThread(a), ByThread(b)) if a.max(b) < MAX_DEPTH => ByThread(a.max(b) + 1),
            _ => Unknown,
        }
    }
}

/// What the device has decided on the way into a region, and in it so far.
#[derive(Default)]
pub(super) struct Decisions {
    /// `Bool`s that hold, and depend on the thread's index alone.
    conditions: SmallVec<[ValueId; 2]>,
    /// The iterations of the loop whose body it is, if they depend on that alone.
    iterations: Option<ValueId>,
    /// Whether anything else may have parted the threads.
    has_unknown: bool,
}

#[derive(Clone, Default)]
pub(super) struct Convergence {
    /// Results of statements, and the values that they equal.
    equals: FxHashMap<ValueId, ValueId>,
    evaluated: FxHashMap<ValueId, Rc<[u64]>>,
    /// The decisions, a group's index of the thread and its size, where the group has been found whole.
    passed: FxHashSet<(SmallVec<[ValueId; 8]>, Option<ValueId>, usize)>,
}

impl Builder {
    pub(super) fn decide(&mut self, condition: ValueId) {
        self.note_new_values();
        let (variation, decisions) = (self.origins[condition.index()].variation, &mut self.regions.current().decisions);
        match variation {
            Variation::Constant | Variation::Uniform => {}
            Variation::ByThread(_) => decisions.conditions.push(condition),
            Variation::Unknown => decisions.has_unknown = true,
        }
    }

    pub(super) fn decide_iterations(&mut self, iterations: ValueId) {
        if let Variation::ByThread(_) = self.origins[iterations.index()].variation {
            self.regions.current().decisions.iterations = Some(iterations);
        }
    }

    /// The bits of a value in each thread. It must be a constant or vary by thread.
    fn in_each_thread(&mut self, id: ValueId) -> Rc<[u64]> {
        if let Some(known) = self.convergence.evaluated.get(&id) {
            return known.clone();
        }
        let (threads, ty) = (0..self.kernel.launch.threads as usize, self.values[id].ty);
        let bits: Rc<[u64]> = match self.values[id].def.clone() {
            Def::Const(raw) => threads.map(|_| raw).collect(),
            Def::Input(_) => threads.map(|thread| thread as u64).collect(),
            Def::Statement => self.in_each_thread(self.convergence.equals[&id]),
            Def::Pure(op, operands) => {
                let columns: Vec<_> = operands.iter().map(|&operand| self.in_each_thread(operand)).collect();
                let row = |thread: usize| columns.iter().map(|bits| bits[thread]).collect::<SmallVec<[_; 4]>>();
                threads.map(|thread| eval(op, ty, self.values[operands[0]].ty, &row(thread))).collect()
            }
        };
        self.convergence.evaluated.insert(id, bits.clone());
        bits
    }

    /// A thread that comes here without another of its group.
    fn stray_thread(&mut self, place: Option<ValueId>, size: usize) -> Option<[usize; 2]> {
        let all = || self.regions.decisions();
        let conditions: SmallVec<[_; 8]> = all().flat_map(|decisions| decisions.conditions.iter().copied()).collect();
        let iterations: SmallVec<[_; 8]> = all().filter_map(|decisions| decisions.iterations).collect();
        let has_unknown = all().any(|decisions| decisions.has_unknown);
        let is_known = |id: ValueId| matches!(self.origins[id.index()].variation, Variation::ByThread(_));
        let key = (conditions.iter().chain(&iterations).copied().collect::<SmallVec<_>>(), place, size);
        if key.0.is_empty() || !place.is_none_or(is_known) || !self.convergence.passed.insert(key) {
            return None;
        }
        let [conditions, iterations] =
            [conditions, iterations].map(|ids| Vec::from_iter(ids.iter().map(|&id| self.in_each_thread(id))));
        let (places, threads) = (place.map(|id| self.in_each_thread(id)), self.kernel.launch.threads as usize);
        let comes = |thread: usize| conditions.iter().chain(&iterations).all(|bits| bits[thread] != 0);
        let (mut stray, mut is_any_whole, mut end) = (None, false, 0);
        while let Some(thread) = (end..threads).find(|&thread| comes(thread)) {
            let first = thread.checked_sub(places.as_ref().map_or(thread % size, |places| places[thread] as usize))?;
            end = (first + size).min(threads).max(thread + 1);
            let parts = |&other: &usize| {
                !comes(other) || iterations.iter().any(|iterations| iterations[other] != iterations[thread])
            };
            match (first..end).find(parts) {
                Some(other) => stray = stray.or(Some([thread, other])),
                None => is_any_whole = true,
            }
        }
        // An unknown condition may keep the broken groups away.
        stray.filter(|_| !(has_unknown && is_any_whole))
    }
}

/// Tells the tracer that a statement's result, which nothing has used yet, differs between threads as `model` does.
pub fn varies_as(result: Node, model: Node) {
    let (result, model) = (result.id(), model.id());
    with(|builder| {
        builder.origins[result.index()].variation = builder.origins[model.index()].variation.and(Variation::Constant);
        builder.convergence.equals.insert(result, model);
    });
}

/// Fails if provably only part of a group of `size` consecutive threads comes here. `place` is the thread's index in
/// its group; without it, the groups divide the block.
#[track_caller]
pub fn require_whole(group: &str, size: usize, place: Option<Node>) {
    let place = place.map(Node::id);
    if let Some([comes, other]) = with(|builder| builder.stray_thread(place, size)) {
        let cause = format!(
            "only part of {group} reaches an operation that needs all of it: thread {comes} comes here without thread {other}"
        );
        fail(Error::new(cause).with_help("move it out of the branch or loop that differs between the threads"));
    }
}
