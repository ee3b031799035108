//! Blocks that a `Break` leaves, emitted as something plainer where they can be.

use super::{Region, emit, with};
use crate::ir::{self, Block, Label, Op};

fn breaks_from(label: Label, block: &[ir::Statement]) -> usize {
    let mut count = 0;
    ir::walk(block, &mut |statement| count += usize::from(matches!(statement.op, Op::Break(to) if to == label)));
    count
}

fn relabel(block: &mut Block, old: Label, new: Label) {
    for statement in block {
        match &mut statement.op {
            Op::Break(label) if *label == old => *label = new,
            op => op.blocks_mut().for_each(|nested| relabel(nested, old, new)),
        }
    }
}

/// Replaces the scope's exits, if it ends in a loop that holds them all.
fn leave_loop_instead(label: Label, body: &mut Block) -> bool {
    let Some((last, before)) = body.split_last_mut() else { return false };
    match &mut last.op {
        Op::Loop { label: own, body } | Op::For { label: own, body, .. } if breaks_from(label, before) == 0 => {
            relabel(body, label, *own);
            true
        }
        _ => false,
    }
}

/// Moves the rest of the scope into the other arm, if its only exit ends an arm of its first statement.
fn branch_instead(label: Label, body: &mut Block) -> bool {
    let exits = |arm: &Block| arm.last().is_some_and(|last| matches!(last.op, Op::Break(to) if to == label));
    let is_guard = |op: &Op| matches!(op, Op::If { then, otherwise, .. } if exits(then) || exits(otherwise));
    if !body.first().is_some_and(|first| is_guard(&first.op)) || breaks_from(label, body) != 1 {
        return false;
    }
    let rest = body.split_off(1);
    if let Op::If { then, otherwise, .. } = &mut body[0].op {
        let (leaving, staying) = if exits(then) { (then, otherwise) } else { (otherwise, then) };
        leaving.pop();
        staying.extend(rest);
    }
    true
}

/// Emits a region that `Break(label)` leaves.
#[track_caller]
pub fn emit_scope(label: Label, mut region: Region) {
    let body = &mut region.statements;
    if breaks_from(label, body) == 0 || leave_loop_instead(label, body) || branch_instead(label, body) {
        with(|builder| {
            builder.contents.end_straight_line();
            builder.regions.current().statements.append(body);
        });
    } else {
        emit(Op::Scope { label, body: region.statements });
    }
}
