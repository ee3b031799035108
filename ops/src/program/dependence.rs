//! Which of a program's scalars and statements depend on some of its values.
//!
//! Code that loads ahead has no tiles, and may not read what the program writes. It runs only the statements that depend
//! on neither, and so can fetch a view only if that, and whether its load is reached, are independent too.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_codegen::ir::{self, BufferId, Def, Mention, Op, RegistersId, ValueId};
use warploom_codegen::lang::untyped::AnyTensor;
use warploom_codegen::trace::{self, Function, Node};

use super::outline::{Access, Event, Outline, Position};
use crate::record::Kind;

/// Indices that take more operations are not made again for each use.
const MAX_REMADE_TILES: usize = 16;

pub(super) struct Dependence {
    values: FxHashSet<ValueId>,
    registers: FxHashSet<RegistersId>,
    /// For each position, whether the statement depends by an operand or by being reached.
    statements: Vec<bool>,
    written: FxHashSet<BufferId>,
}

impl Dependence {
    /// Within `span`, on `seeds`, on tiles, on memory that the program writes, and on the variables that `span` changes
    /// but does not declare.
    pub(super) fn new(outline: &Outline, span: Range<Position>, seeds: &[ValueId]) -> Self {
        // After an acquire, a tensor that is not only read may hold another kernel's writes.
        let acquires = outline.acquires();
        let is_written = |buffer, access| access != Access::Read || (acquires && trace::is_writable(buffer));
        let writes = outline.all_accesses().into_iter().filter(|&(_, buffer, access)| is_written(buffer, access));
        let (values, written) = (seeds.iter().copied().collect(), writes.map(|(_, buffer, _)| buffer).collect());
        let mut this = Dependence {
            values,
            registers: FxHashSet::default(),
            statements: vec![false; outline.places.len()],
            written,
        };
        let mut own = FxHashSet::default();
        for position in span.clone() {
            match (outline.op(position), outline.kind(position)) {
                (Op::Declare(array), _) => _ = own.insert(*array),
                (Op::Write { register, .. }, _) if !own.contains(&register.array) => {
                    _ = this.registers.insert(register.array)
                }
                (_, Kind::Elements { scalars, .. }) => this.values.extend(scalars),
                _ => {}
            }
        }
        while this.propagate(outline, span.clone()) {}
        this
    }

    /// Makes these statements of the whole program depend too.
    pub(super) fn include(&mut self, outline: &Outline, positions: impl Iterator<Item = Position>) {
        positions.for_each(|position| self.statements[outline.span(position)].fill(true));
        while self.propagate(outline, outline.positions()) {}
    }

    /// One pass in program order. It gives whether it found anything new.
    fn propagate(&mut self, outline: &Outline, span: Range<Position>) -> bool {
        let size =
            |this: &Self| this.values.len() + this.registers.len() + this.statements.iter().filter(|&&is| is).count();
        let (before, mut known) = (size(self), FxHashMap::default());
        for position in span.filter(|&position| outline.places[position].event == Event::None) {
            let op = outline.op(position);
            let reads_written = outline.accesses(position).iter().any(|(buffer, _)| self.written.contains(buffer));
            let mut depends = self.statements[position] || reads_written || outline.has_effect(position);
            op.mentions(&mut |mention| match mention {
                Mention::Operand(value) => depends |= self.has_value(value, &mut known),
                Mention::Reads(register) => depends |= self.registers.contains(&register.array),
                _ => {}
            });
            if !depends {
                continue;
            }
            op.mentions(&mut |mention| match mention {
                Mention::Result(value) => _ = self.values.insert(value),
                Mention::Writes(register) => _ = self.registers.insert(register.array),
                _ => {}
            });
            self.statements[outline.span(position)].fill(true);
            if let Some(target) = outline.exit_target(position) {
                // What follows the exit depends on it, and so do the earlier statements of any loop that it ends.
                let is_ended =
                    |&outer: &Position| Some(outer) > target || (Some(outer) == target && matches!(op, Op::Break(_)));
                let ended = outline.ancestors(position).filter(is_ended).filter(|&outer| outline.op(outer).is_loop());
                let end = target.map_or(outline.places.len() - 1, |target| outline.places[target].end);
                self.statements[ended.last().unwrap_or(position)..=end].fill(true);
            }
        }
        size(self) > before
    }

    /// An unrolled sum is too deep for recursion.
    fn has_value(&self, value: ValueId, known: &mut FxHashMap<ValueId, bool>) -> bool {
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let operands =
                if let Def::Pure(_, operands) = Node::of(next).def() { operands } else { Default::default() };
            match operands.iter().find(|operand| !known.contains_key(operand)) {
                Some(&missing) => pending.push(missing),
                None => {
                    known.insert(next, self.values.contains(&next) || operands.iter().any(|operand| known[operand]));
                    pending.pop();
                }
            }
        }
        known[&value]
    }

    pub(super) fn has_statement(&self, position: Position) -> bool {
        self.statements[position]
    }

    /// Whether the load's view depends, or its indices cannot be made again from independent scalars and loads.
    pub(super) fn has_load(&self, outline: &Outline, load: Position) -> bool {
        let (mut pending, mut seen) = (vec![load], FxHashSet::default());
        while let Some(position) = pending.pop() {
            let depends = match outline.kind(position) {
                Kind::Load { view, fill, .. } => {
                    self.has_view(view) || self.has_value(fill.recorded_id(), &mut FxHashMap::default())
                }
                Kind::Map { function, visit, .. } => visit.is_once || self.has_function(outline, position, function),
                kind => !matches!(kind, Kind::Reindex(_)),
            };
            if depends || seen.len() > MAX_REMADE_TILES {
                return true;
            }
            pending.extend(
                outline.inputs(position).iter().map(|&tile| outline.definitions[tile]).filter(|&at| seen.insert(at)),
            );
        }
        false
    }

    fn has_function(&self, outline: &Outline, position: Position, function: &Function) -> bool {
        let (mut values, mut own): (Vec<_>, Vec<_>) =
            (function.results().iter().map(|result| result.recorded_id()).collect(), Vec::new());
        let mut reads_variable = false;
        ir::walk(function.body(), &mut |statement| {
            own.extend(if let Op::Declare(array) = statement.op { Some(array) } else { None });
            statement.op.mentions(&mut |mention| match mention {
                Mention::Operand(value) => values.push(value),
                Mention::Reads(register) => reads_variable |= !own.contains(&register.array),
                _ => {}
            });
        });
        let (reads_written, mut known) =
            (outline.accesses(position).iter().any(|(buffer, _)| self.written.contains(buffer)), FxHashMap::default());
        reads_variable || reads_written || values.into_iter().any(|value| self.has_value(value, &mut known))
    }

    fn has_view(&self, view: &AnyTensor) -> bool {
        let (mut depends, mut known) = (false, FxHashMap::default());
        view.with_nodes(&mut |node| {
            depends |= self.has_value(node.recorded_id(), &mut known);
            node
        });
        depends || self.is_written(view)
    }

    /// Whether the program writes the view's buffer, or that of its indices.
    pub(super) fn is_written(&self, view: &AnyTensor) -> bool {
        view.buffers().iter().flatten().any(|buffer| self.written.contains(buffer))
    }
}
