//! The control flow that every role replays alike.

use std::cell::Cell;

use warploom_codegen::ir::{Label, Op, Scalar, Statement};
use warploom_codegen::lang::Val;
use warploom_codegen::trace::{self, MAX_COUNTED_ITERATIONS, Node, Region, Replay};
use warploom_layout::DType;

use super::Context;
use super::schedule::Iteration;
use crate::Work;
use crate::program::dependence::Dependence;
use crate::program::outline::{Event, Position};

/// Runs `body`, which a break from its label leaves.
pub(super) fn scoped(label: Label, has_exit: bool, body: impl FnOnce()) {
    if !has_exit {
        return body();
    }
    let mut region = Region::once();
    region.append(body);
    trace::emit_scope(label, region);
}

/// `end`, unless a loop from `start` would take years to get there. That fails the launch, and the loop is skipped.
fn reachable(start: Node, end: Node) -> Node {
    let most = trace::constant(end.ty(), MAX_COUNTED_ITERATIONS as u64);
    let compare = |op: Scalar, a: Node, b: Node| Val::<bool>::from_node(trace::pure(op, DType::Bool, &[a, b]));
    let is_near = !compare(Scalar::Lt, most, end);
    let is_empty = !compare(Scalar::Lt, start, end);
    trace::check((is_near | is_empty).node(), || {
        "a loop counts to more than 2⁴⁸, as it would to a negative length".into()
    });
    let [near, none] =
        [trace::pure(Scalar::Min, end.ty(), &[end, most]), trace::pure(Scalar::Min, end.ty(), &[start, most])];
    trace::pure(Scalar::Select, end.ty(), &[is_near.node(), near, none])
}

/// One role's replay of the program.
pub(super) struct Walk<'a> {
    pub(super) context: Context<'a>,
    pub(super) replay: &'a Replay<'a>,
    /// A return leaves this, since the role may have things to finish.
    pub(super) end: Label,
    /// The current iteration of the loop over the grid's tiles, and the label that ends it.
    pub(super) iteration: Cell<Option<(Iteration, Label)>>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(context: Context<'a>, replay: &'a Replay<'a>) -> Self {
        Walk { context, replay, end: trace::label(), iteration: Cell::new(None) }
    }

    /// False while the block only keeps its cluster company.
    pub(super) fn has_tile(&self) -> Val<bool> {
        self.iteration.get().map_or(true.into(), |(iteration, _)| iteration.exists)
    }

    /// This block's share of the loop at `position`, if that is split.
    pub(super) fn share_of(&self, position: Position) -> Option<Work> {
        self.context.plan.split.as_ref().filter(|split| split.position == position).and(self.iteration.get()?.0.work)
    }

    fn is_bounded(&self, position: Position) -> bool {
        let plan = self.context.plan;
        plan.failures.bounded.contains(&position) && !plan.rings.is_empty()
    }

    /// The start, end and step of a `for`, as this block runs it.
    pub(super) fn bounds(&self, position: Position) -> [Node; 3] {
        let &Op::For { start, end, step, .. } = self.context.outline.op(position) else {
            unreachable!("only a `for` has bounds")
        };
        let [start, end, step] = [start, end, step].map(|bound| self.replay.value(bound));
        let end = if self.is_bounded(position) { reachable(start, end) } else { end };
        let Some(work) = self.share_of(position) else { return [start, end, step] };
        let first = Val::<usize>::from_node(start) + work.first_step;
        [first.node(), (first + work.steps).min(Val::from_node(end)).node(), step]
    }

    pub(super) fn program(&self, body: impl FnOnce(&[Statement])) {
        let outline = self.context.outline;
        scoped(self.end, outline.positions().any(|at| matches!(outline.op(at), Op::Return)), || body(outline.body));
    }

    /// Emits a statement with no tiles of its own. `nested` is given its blocks.
    pub(super) fn statement(&self, position: Position, nested: &mut dyn FnMut(&[Statement])) {
        let (outline, replay) = (self.context.outline, self.replay);
        let statement = outline.places[position].statement;
        let ends_iteration =
            |at: Position| outline.exit_target(at).flatten().is_some_and(|target| outline.is_tile_loop(target));
        match (&statement.op, &outline.tile_loop) {
            (Op::Return, _) => trace::emit(Op::Break(self.end)),
            (Op::Continue(label), _) if ends_iteration(position) => {
                replay.statement(&Statement { op: Op::Break(*label), ..*statement }, &mut |_| ());
            }
            (Op::For { label, body, .. }, Some(tiles)) if tiles.position == position => {
                self.context.schedule.for_each(tiles, replay, &mut |iteration| {
                    let label = replay.relabel(*label);
                    self.iteration.set(Some((iteration, label)));
                    scoped(
                        label,
                        self.context.plan.split.is_some() || outline.span(position).any(ends_iteration),
                        || nested(body),
                    );
                });
            }
            (Op::For { label, index, body, .. }, _)
                if self.share_of(position).is_some() || self.is_bounded(position) =>
            {
                trace::count(replay.relabel(*label), self.bounds(position), |own| {
                    replay.bind(*index, own);
                    nested(body);
                });
            }
            _ => replay.statement(statement, &mut |block| nested(block)),
        }
    }

    /// Emits the scalar statements that are independent, and calls `reach` at each such operation on tiles.
    pub(super) fn slice(&self, block: &[Statement], dependence: &Dependence, reach: &mut dyn FnMut(Position)) {
        let outline = self.context.outline;
        for position in
            block.iter().map(|statement| outline.position(statement)).filter(|&at| !dependence.has_statement(at))
        {
            let _site = trace::enter_site(outline.places[position].statement.site);
            match outline.places[position].event {
                Event::None => self.statement(position, &mut |nested| self.slice(nested, dependence, reach)),
                _ => reach(position),
            }
        }
    }
}
