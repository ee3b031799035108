//! What each statement does to global memory.

use std::sync::atomic::Ordering;

use warploom_codegen::ir::{self, BufferId, Memory, MemoryOp, Mention, Op};

use super::{Outline, Position};
use crate::record::Kind;
use crate::register_tile::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Read,
    Write,
    /// Atomic sums, whose order does not matter.
    Add,
}

impl Access {
    /// Whether the two, made by different threads, need a barrier between them.
    pub(crate) fn conflicts_with(self, other: Access) -> bool {
        self != other || self == Access::Write
    }
}

fn of_scalar(op: &Op, found: &mut Vec<(BufferId, Access)>) {
    let access = match op {
        Op::Memory(MemoryOp::Load { access, .. }) if access.atomicity.is_none() => Access::Read,
        _ => Access::Write,
    };
    op.mentions(&mut |mention| {
        if let Mention::Memory(Memory::Global(buffer)) = mention {
            found.push((buffer, access));
        }
    });
}

/// That of a fence or an atomic. Any other operation's is relaxed.
fn ordering(op: &Op) -> Ordering {
    match op {
        Op::Memory(
            MemoryOp::Load { access, .. } | MemoryOp::Store { access, .. } | MemoryOp::Atomic { access, .. },
        ) => access.atomicity.map_or(Ordering::Relaxed, |atomicity| atomicity.ordering),
        Op::Memory(MemoryOp::Fence(_)) => Ordering::AcqRel,
        _ => Ordering::Relaxed,
    }
}

impl Outline<'_> {
    /// Visits the statement's own operation, or those of its closure.
    fn for_each_op(&self, position: Position, mut visit: impl FnMut(&Op)) {
        match self.kind(position) {
            Kind::Map { function, .. }
            | Kind::Reduce { combine: function, .. }
            | Kind::Scan { combine: function, .. } => ir::walk(function.body(), &mut |statement| visit(&statement.op)),
            _ => visit(self.op(position)),
        }
    }

    /// Those that are not relaxed, of the statement or of its closure.
    pub(crate) fn orderings(&self, position: Position) -> Vec<Ordering> {
        let mut found = Vec::new();
        self.for_each_op(position, |op| found.extend(Some(ordering(op)).filter(|&it| it != Ordering::Relaxed)));
        found
    }

    /// Whether the program may tell others that its writes are done.
    pub(crate) fn releases(&self) -> bool {
        self.positions().flat_map(|position| self.orderings(position)).any(|it| it != Ordering::Acquire)
    }

    /// Whether it may wait for the writes of others.
    pub(crate) fn acquires(&self) -> bool {
        self.positions().flat_map(|position| self.orderings(position)).any(|it| it != Ordering::Release)
    }

    /// Those of the statement itself, without any that are nested in it.
    pub(crate) fn accesses(&self, position: Position) -> Vec<(BufferId, Access)> {
        let mut found = Vec::new();
        match self.kind(position) {
            kind @ (Kind::Load { view, .. } | Kind::Store { view, .. }) => {
                found.extend(view.buffers().into_iter().flatten().map(|buffer| (buffer, Access::Read)));
                match kind {
                    Kind::Store { write: Write::Overwrite, .. } => found[0].1 = Access::Write,
                    Kind::Store { write: Write::AddAtomically, .. } => found[0].1 = Access::Add,
                    _ => {}
                }
            }
            _ => self.for_each_op(position, |op| of_scalar(op, &mut found)),
        }
        found
    }

    /// Every access of the program, with its position.
    pub(crate) fn all_accesses(&self) -> Vec<(Position, BufferId, Access)> {
        let at = |position| self.accesses(position).into_iter().map(move |(buffer, access)| (position, buffer, access));
        self.positions().flat_map(at).collect()
    }

    /// Whether anything outside the block can tell that the statement has run.
    pub(crate) fn has_effect(&self, position: Position) -> bool {
        match self.kind(position) {
            Kind::Map { visit, .. } => visit.is_once,
            _ => {
                let writes = self.accesses(position).iter().any(|&(_, access)| access != Access::Read);
                writes || matches!(self.op(position), Op::Print(_) | Op::InlinePtx(_) | Op::Memory(MemoryOp::Fence(_)))
            }
        }
    }
}
