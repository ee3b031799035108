//! A recorded program, indexed for planning. Statements are known by their position in program order, in which each
//! comes before those nested in it.

mod access;
mod simplify;
mod tile_loop;

use std::ops::Range;

pub(super) use access::Access;
use rustc_hash::FxHashMap;
pub(super) use tile_loop::TileLoop;
use warploom_codegen::ir::{Label, Op, RegistersId, Statement, Tentative};
use warploom_codegen::trace::Node;

use crate::record::{Kind, Operation, Record, Symbol, TileId};

pub(super) type Position = usize;

/// The registers through which the tracer passes a tile's handle.
pub(super) type Variable = RegistersId;

/// What a statement does with tiles.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Event {
    None,
    /// It worked on tiles, and is no longer needed.
    Dead,
    Operation(usize),
    Read(Variable, TileId),
    Write(Variable, TileId),
}

pub(super) struct Place<'a> {
    pub(super) statement: &'a Statement,
    pub(super) event: Event,
    /// The first statement of its block, which stands for that block.
    pub(super) block: Position,
    pub(super) parent: Option<Position>,
    /// The last statement nested in it, or itself.
    pub(super) end: Position,
}

pub(super) struct Outline<'a> {
    pub(super) body: &'a [Statement],
    pub(super) tiles: Vec<Symbol>,
    pub(super) operations: Vec<Operation>,
    pub(super) places: Vec<Place<'a>>,
    positions: FxHashMap<*const Statement, Position>,
    /// For each tile, where it is made, and where it is used in order.
    pub(super) definitions: Vec<Position>,
    pub(super) uses: Vec<Vec<Position>>,
    pub(super) tile_loop: Option<TileLoop>,
}

impl<'a> Outline<'a> {
    pub(super) fn new(record: Record, body: &'a [Statement]) -> Self {
        let (places, positions, definitions, uses) = Default::default();
        let Record { tiles, operations, by_handle, .. } = record;
        let mut outline = Outline { body, tiles, operations, places, positions, definitions, uses, tile_loop: None };
        outline.add(body, None, &|op| match op {
            Op::Tentative(Tentative::Tile(number)) => Some(Event::Operation(*number as usize)),
            Op::Read { result, register, .. } => Some(Event::Read(register.array, *by_handle.get(result)?)),
            Op::Write { register, value } => Some(Event::Write(register.array, *by_handle.get(value)?)),
            _ => None,
        });
        outline.tile_loop = TileLoop::find(&outline);
        outline.index_tiles();
        outline.drop_dead_tiles();
        outline.index_tiles();
        outline
    }

    fn add(&mut self, block: &'a [Statement], parent: Option<Position>, event: &dyn Fn(&Op) -> Option<Event>) {
        let first = self.places.len();
        for statement in block {
            let (position, event_here) = (self.places.len(), event(&statement.op).unwrap_or(Event::None));
            self.positions.insert(statement, position);
            self.places.push(Place { statement, event: event_here, block: first, parent, end: position });
            statement.op.blocks().for_each(|nested| self.add(nested, Some(position), event));
            self.places[position].end = self.places.len() - 1;
        }
    }

    fn index_tiles(&mut self) {
        let (mut definitions, mut uses) = (vec![0; self.tiles.len()], vec![Vec::new(); self.tiles.len()]);
        for position in 0..self.places.len() {
            self.results(position).iter().for_each(|&tile| definitions[tile] = position);
            self.inputs(position).iter().for_each(|&tile| uses[tile].push(position));
        }
        (self.definitions, self.uses) = (definitions, uses);
    }

    pub(super) fn position(&self, statement: &Statement) -> Position {
        self.positions[&std::ptr::from_ref(statement)]
    }

    pub(super) fn op(&self, position: Position) -> &'a Op {
        &self.places[position].statement.op
    }

    pub(super) fn kind(&self, position: Position) -> &Kind {
        match self.places[position].event {
            Event::Operation(number) => &self.operations[number].kind,
            _ => &Kind::Nothing,
        }
    }

    pub(super) fn inputs(&self, position: Position) -> &[TileId] {
        match &self.places[position].event {
            Event::Operation(number) => &self.operations[*number].inputs,
            Event::Write(_, tile) => std::slice::from_ref(tile),
            _ => &[],
        }
    }

    pub(super) fn results(&self, position: Position) -> &[TileId] {
        match &self.places[position].event {
            Event::Operation(number) => &self.operations[*number].results,
            Event::Read(_, tile) => std::slice::from_ref(tile),
            _ => &[],
        }
    }

    pub(super) fn shape(&self, tile: TileId) -> &[usize] {
        &self.tiles[tile].shape
    }

    pub(super) fn positions(&self) -> Range<Position> {
        0..self.places.len()
    }

    /// The statement and those nested in it.
    pub(super) fn span(&self, position: Position) -> Range<Position> {
        position..self.places[position].end + 1
    }

    pub(super) fn dots(&self) -> impl Iterator<Item = Position> {
        self.positions().filter(|&position| matches!(self.kind(position), Kind::Dot))
    }

    pub(super) fn variable(&self, position: Position) -> Option<Variable> {
        match self.places[position].event {
            Event::Read(variable, _) | Event::Write(variable, _) => Some(variable),
            _ => None,
        }
    }

    /// The statement, and then those that it is nested in.
    pub(super) fn ancestors(&self, position: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(position), |&position| self.places[position].parent)
    }

    /// The innermost loop round the statement.
    pub(super) fn loop_round(&self, position: Position) -> Option<Position> {
        self.ancestors(position).skip(1).find(|&outer| self.op(outer).is_loop())
    }

    /// [`Outline::loop_round`], unless that is the loop over the grid's tiles, whose iterations are independent.
    pub(super) fn sequential_loop_round(&self, position: Position) -> Option<Position> {
        self.loop_round(position).filter(|&outer| !self.is_tile_loop(outer))
    }

    /// The outermost sequential loop round the statement.
    pub(super) fn outermost_loop_round(&self, position: Position) -> Option<Position> {
        std::iter::successors(self.sequential_loop_round(position), |&inner| self.sequential_loop_round(inner)).last()
    }

    pub(super) fn is_tile_loop(&self, position: Position) -> bool {
        self.tile_loop.as_ref().is_some_and(|tiles| tiles.position == position)
    }

    /// The statement of the block of `sibling` that `position` is, or is nested in.
    pub(super) fn beside(&self, sibling: Position, position: Position) -> Position {
        self.ancestors(position)
            .find(|&outer| self.places[outer].block == self.places[sibling].block)
            .unwrap_or(position)
    }

    /// If the statement is an exit, the statement that it leaves or goes round again, which for a return is none.
    pub(super) fn exit_target(&self, position: Position) -> Option<Option<Position>> {
        let has_label = |outer: Position, wanted: Label| matches!(self.op(outer), Op::Loop { label, .. } | Op::For { label, .. } | Op::Scope { label, .. } if *label == wanted);
        match *self.op(position) {
            Op::Break(label) | Op::Continue(label) => {
                Some(self.ancestors(position).find(|&outer| has_label(outer, label)))
            }
            Op::Return => Some(None),
            _ => None,
        }
    }

    /// Whether control can leave a loop's body other than by its end.
    pub(super) fn has_exit(&self, position: Position) -> bool {
        self.span(position).any(|at| self.exit_target(at).is_some_and(|target| target <= Some(position)))
    }

    /// The statements within `span` that read or write the variable.
    pub(super) fn touches(&self, variable: Variable, span: Range<Position>) -> impl Iterator<Item = Position> {
        span.filter(move |&at| self.variable(at) == Some(variable))
    }

    pub(super) fn declares(&self, variable: Variable, mut span: Range<Position>) -> bool {
        span.any(|at| matches!(self.op(at), Op::Declare(array) if *array == variable))
    }

    /// Whether the statement is a `for` that counts up by one with no exit.
    pub(super) fn counts_by_one(&self, position: Position) -> bool {
        matches!(*self.op(position), Op::For { step, .. } if Node::of(step).as_constant() == Some(1))
            && !self.has_exit(position)
            && !self.is_tile_loop(position)
    }

    /// Whether control can leave a loop for somewhere other than the statement after it.
    pub(super) fn can_skip_end_of(&self, position: Position) -> bool {
        self.can_leave_between(position, position)
    }

    /// Whether control can leave a block between these two of its statements, or in the second.
    pub(super) fn can_leave_between(&self, first: Position, last: Position) -> bool {
        (first..=self.places[last].end)
            .any(|position| self.exit_target(position).is_some_and(|target| target < Some(first)))
    }
}
