//! Nested blocks. A region is traced first and attached to its statement afterwards, so that a branch can still be
//! given its result once the other arm has shown the type.

use std::cell::Cell;

use super::convergence::{Decisions, Variation};
use super::{Builder, Node, constant, emit, pure, result_with, with, with_frozen_state};
use crate::ir::{Block, DType, Facts, Label, Op, Scalar, ValueId};

/// A traced block that belongs to no statement yet.
#[must_use]
pub struct Region {
    id: u32,
    pub(super) statements: Block,
    /// `Bool`s that are true at its end.
    known: Vec<ValueId>,
    pub(super) decisions: Decisions,
    is_loop: bool,
}

pub(super) struct Regions {
    /// Outermost first, so in order of id. The kernel's body is always there.
    open: Vec<Region>,
    count: u32,
}

impl Regions {
    pub(super) fn new() -> Self {
        Regions { open: vec![Region::new(0, false)], count: 1 }
    }

    pub(super) fn current(&mut self) -> &mut Region {
        self.open.last_mut().expect("the kernel's body is never closed")
    }

    pub(super) fn current_id(&self) -> u32 {
        self.open.last().map_or(0, |region| region.id)
    }

    pub(super) fn open_ids(&self) -> impl Iterator<Item = u32> {
        self.open.iter().map(|region| region.id)
    }

    pub(super) fn decisions(&self) -> impl Iterator<Item = &Decisions> {
        self.open.iter().map(|region| &region.decisions)
    }

    pub(super) fn is_open(&self, id: u32) -> bool {
        self.open_ids().any(|open| open == id)
    }

    /// Empties the kernel's body, which must be the only open region.
    pub(super) fn restart(&mut self) -> Block {
        std::mem::replace(self.current(), Region::new(0, false)).statements
    }

    /// Whether `id` is open with no loop between it and here.
    pub(super) fn is_same_iteration(&self, id: u32) -> bool {
        self.open.iter().rev().find(|region| region.id == id || region.is_loop).is_some_and(|region| region.id == id)
    }

    fn fresh_id(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }
}

impl Builder {
    pub(super) fn learn(&mut self, condition: ValueId) {
        // Bounds the search in `is_known`; the latest conditions are the likeliest to be asked about.
        const MAX_KNOWN: usize = 64;
        let mut pending = vec![condition];
        for _ in 0..MAX_KNOWN {
            let Some(condition) = pending.pop() else { break };
            match self.values.operands_of::<2>(condition, Scalar::And) {
                Some(both) => pending.extend(both),
                None => self.decide(condition),
            }
            self.regions.current().known.push(condition);
        }
        let known = &mut self.regions.current().known;
        known.drain(..known.len().saturating_sub(MAX_KNOWN));
    }

    fn is_known(&self, condition: ValueId) -> bool {
        let implies = |&known: &ValueId| self.values.implies(known, condition);
        self.regions.open.iter().flat_map(|region| &region.known).any(implies)
    }
}

/// `condition`, or a constant true if the enclosing branches and loops imply it.
#[track_caller]
pub fn simplified_here(condition: Node) -> Node {
    let id = condition.id();
    if with(|builder| builder.is_known(id)) { constant(DType::Bool, 1) } else { condition }
}

/// Tells the tracer that the `Bool` is true from here to the end of the current region.
#[track_caller]
pub fn learn(condition: Node) {
    let id = condition.id();
    with(|builder| builder.learn(id));
}

/// Whether the current region is the kernel's body itself.
pub fn is_top_level() -> bool {
    with(|builder| builder.regions.open.len() == 1)
}

/// How many regions are open.
pub fn depth() -> usize {
    with(|builder| builder.regions.open.len())
}

/// How many statements the current region has so far.
pub fn statement_count() -> usize {
    with(|builder| builder.regions.current().statements.len())
}

pub fn label() -> Label {
    Label(with(|builder| builder.regions.fresh_id()))
}

impl Region {
    fn new(id: u32, is_loop: bool) -> Self {
        Region { id, statements: Vec::new(), known: Vec::new(), decisions: Decisions::default(), is_loop }
    }

    /// An empty region that runs at most once each time its statement does.
    pub fn once() -> Self {
        Region::new(with(|builder| builder.regions.fresh_id()), false)
    }

    /// An empty body of a loop.
    pub fn repeated() -> Self {
        Region { is_loop: true, ..Region::once() }
    }

    /// An empty arm that runs where `condition` is `taken`.
    #[track_caller]
    pub fn arm(condition: Node, taken: bool) -> Self {
        let holds = (if taken { condition } else { pure(Scalar::Not, DType::Bool, &[condition]) }).id();
        let mut region = Region::once();
        region.append(|| with(|builder| builder.learn(holds)));
        region
    }

    /// Traces `body` at the end of the region. Between two calls, the enclosing region may only declare registers.
    pub fn append<R>(&mut self, body: impl FnOnce() -> R) -> R {
        /// Closes the region even if `body` unwinds.
        struct Reopened<'a>(&'a Cell<Region>);

        impl Drop for Reopened<'_> {
            fn drop(&mut self) {
                self.0.set(Region::close());
            }
        }

        std::mem::replace(self, Region::new(0, false)).open();
        let _reopened = Reopened(Cell::from_mut(self));
        with_frozen_state(body)
    }

    /// Makes it the current region, until [`Region::close`].
    pub(crate) fn open(self) {
        with(|builder| {
            builder.contents.end_straight_line();
            builder.regions.open.push(self);
        });
    }

    pub(crate) fn close() -> Region {
        with(|builder| {
            builder.contents.end_straight_line();
            builder.regions.open.pop().expect("it has been opened")
        })
    }

    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// Whether control never reaches the region's end.
    pub fn always_exits(&self) -> bool {
        self.statements.last().is_some_and(|last| matches!(last.op, Op::Break(_) | Op::Continue(_) | Op::Return))
    }

    pub fn into_block(self) -> Block {
        self.statements
    }
}

#[track_caller]
pub fn emit_if(condition: Node, then: Region, otherwise: Region) {
    let survivor = match (then.always_exits(), otherwise.always_exits()) {
        (true, false) => Some(pure(Scalar::Not, DType::Bool, &[condition])),
        (false, true) => Some(condition),
        _ => None,
    };
    emit(Op::If { condition: condition.id(), then: then.statements, otherwise: otherwise.statements });
    if let Some(holds) = survivor {
        learn(holds);
    }
}

/// Makes the region's statements those of the current one.
pub fn emit_inline(region: Region) {
    with(|builder| builder.regions.current().statements.extend(region.statements));
}

/// Runs `body` on the device where the `Bool` holds.
#[track_caller]
pub fn when(condition: Node, body: impl FnOnce()) {
    match simplified_here(condition).as_constant() {
        Some(0) => {}
        Some(_) => body(),
        None => {
            let mut then = Region::arm(condition, true);
            then.append(body);
            emit_if(condition, then, Region::once());
        }
    }
}

/// Whether an [`Op::For`] can count from anywhere below `end` by `step` without wrapping.
#[track_caller]
pub fn can_count(end: Node, step: Node) -> bool {
    step.facts().min > 0 && end.facts().max - 1 + step.facts().max <= Facts::of_type(end.ty()).max
}

/// The index of an [`Op::For`] whose body is the current region.
#[track_caller]
pub fn loop_index([start, end, step]: [Node; 3]) -> Node {
    let first = start.facts();
    let divisor = crate::values::gcd(first.divisor, step.facts().divisor);
    let index = result_with(start.ty(), Facts { min: first.min, max: (end.facts().max - 1).max(first.min), divisor });
    let ids = [index, start, end, step].map(Node::id);
    let variation = with(|builder| {
        let of_bounds = ids[1..].iter().map(|id| builder.origins[id.index()].variation);
        let variation = of_bounds.fold(Variation::Constant, Variation::and);
        if matches!(variation, Variation::Constant | Variation::Uniform) {
            builder.origins[ids[0].index()].variation = Variation::Uniform;
        }
        variation
    });
    if let Variation::ByThread(_) = variation {
        let op = |op, a, b| pure(op, start.ty(), &[a, b]);
        let span = op(Scalar::Sub, op(Scalar::Max, end, start), start);
        let iterations =
            op(Scalar::Div, op(Scalar::Add, span, op(Scalar::Sub, step, constant(start.ty(), 1))), step).id();
        with(|builder| builder.decide_iterations(iterations));
    }
    learn(pure(Scalar::Lt, DType::Bool, &[index, end]));
    index
}

/// Emits an [`Op::For`], for which [`can_count`] must hold, and traces its body with the index.
#[track_caller]
pub fn count<R>(label: Label, [start, end, step]: [Node; 3], body: impl FnOnce(Node) -> R) -> R {
    let [start_id, end_id, step_id] = [start.id(), end.id(), step.id()];
    let mut region = Region::repeated();
    let (index, outcome) = region.append(|| {
        let index = loop_index([start, end, step]);
        (index.id(), body(index))
    });
    emit(Op::For { label, index, start: start_id, end: end_id, step: step_id, body: region.statements });
    outcome
}
