//! Statements as lines, with a file for each family of instructions.

mod atomic;
mod control;
mod copy;
mod matrix;
mod memory;
mod registers;
mod sync;
mod tmem;
mod user_text;
mod warp;

pub(super) use control::Region;

use super::names::TEMPORARY;
use super::{Expr, Printer, comments};
use crate::ir::{Label, MatrixOp, Op, Statement, TmemOp, WgmmaA};

impl Printer<'_> {
    /// Prints the statements of a block. Reaching its end has the same effect as the exit `falls_to`.
    pub(super) fn block(&mut self, block: &[Statement], falls_to: Option<Exit>) {
        let (names, registers) = (self.names.enter(), self.registers_in_scope.len());
        let (mut writes, mut phases) =
            (Vec::new(), comments::phases(self.kernel, block, self.lines.depth == 0).into_iter().peekable());
        for (index, statement) in block.iter().enumerate() {
            self.position += 1;
            if let Some((_, heading)) = phases.next_if(|&(start, _)| start == index) {
                self.print_writes(std::mem::take(&mut writes));
                self.comment(Some(heading));
            }
            if self.is_silent(&statement.op) {
                continue;
            }
            if let Op::Write { register, value } = statement.op {
                writes.push(self.write(register, value, statement.site));
                continue;
            }
            self.print_writes(std::mem::take(&mut writes));
            self.site = statement.site;
            self.statement(&statement.op, falls_to.filter(|_| index + 1 == block.len()));
        }
        self.print_writes(writes);
        self.names.leave(names);
        self.registers_in_scope.truncate(registers);
    }

    /// Whether the statement defines a value that needs no line of its own.
    fn is_silent(&self, op: &Op) -> bool {
        match *op {
            Op::Let(value) | Op::Read { result: value, .. } | Op::Assume { result: value, .. } => {
                self.plan.is_inlined(value) || self.plan.uses(value) == 0
            }
            _ => false,
        }
    }

    fn statement(&mut self, op: &Op, falls_to: Option<Exit>) {
        let descriptors = match op {
            Op::Matrix(MatrixOp::Wgmma(it)) => {
                [if let WgmmaA::Descriptor(a) = it.a { Some(a) } else { None }, Some(it.b)]
            }
            Op::Tmem(TmemOp::Mma(it)) => [Some(it.a), Some(it.b)],
            _ => [None; 2],
        };
        for (operand, descriptor) in ["A", "B"].into_iter().zip(descriptors) {
            self.explain(descriptor.and_then(|descriptor| comments::descriptor(self.kernel, operand, descriptor)));
        }
        if let Op::Tmem(TmemOp::Mma(mma)) = op {
            self.explain(Some(comments::instruction_descriptor(mma)));
        }
        if let Op::Matrix(MatrixOp::WgmmaCommit) | Op::Tmem(TmemOp::Commit { .. }) = op {
            self.explained.clear();
        }
        match op {
            Op::Let(value) | Op::Read { result: value, .. } | Op::Assume { result: value, .. } => {
                self.define(*value, TEMPORARY, self.definition(*value));
            }
            Op::Declare(registers) => self.declare(*registers),
            Op::Write { .. } => unreachable!("writes are printed in runs"),
            Op::If { condition, then, otherwise } => self.branch(*condition, then, otherwise, falls_to),
            Op::Loop { label, body } => self.repeat("while (true)", None, *label, body),
            Op::For { label, index, start, end, step, body } => self.count(*label, *index, [*start, *end, *step], body),
            Op::Scope { label, body } => self.scope(*label, body),
            Op::Break(label) => self.exit(Exit::Break(*label), falls_to),
            Op::Continue(label) => self.exit(Exit::Continue(*label), falls_to),
            Op::Return => self.line("return;"),
            // A call here, to report or to trap, would make ptxas serialise every wgmma of the kernel.
            Op::Check { ok, failure } => {
                let guard =
                    self.constant(*ok).map_or_else(|| format!("if ({}) ", self.negation(*ok)), |_| String::new());
                self.line(format!("{guard}*{} = {};", self.signature.failure_word, failure.0 + 1));
            }
            Op::HasFailed { result } => {
                let word = Expr::atom(format!("*(volatile u32*){}", self.signature.failure_word));
                self.define(*result, "has_failed", word.binary("!=", Expr::atom("0")));
            }
            Op::Print(pieces) => self.print_line(pieces),
            Op::InlinePtx(ptx) => self.inline_ptx(ptx),
            Op::Memory(op) => self.memory(op),
            Op::Warp(op) => self.warp(op),
            Op::Sync(op) => self.sync(op),
            Op::Copy(op) => self.copy(op),
            Op::Matrix(op) => self.matrix(op),
            Op::Tmem(op) => self.tmem(op),
            Op::Tentative(_) => unreachable!("the kernel is finished"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Break(Label),
    Continue(Label),
}
