//! A kernel as a flat list of steps, which a warp runs for many lanes at once.
//!
//! Every jump goes forward except the one that closes a loop. Lanes that have parted therefore meet again if those
//! furthest behind always run first.

mod arithmetic;
mod slots;

use std::sync::atomic::Ordering;

use warploom_codegen::ir::{self, CopyOp, Def, Label, MatrixOp, MemoryOp, Op, SiteId, TmemOp, ValueId};

pub use arithmetic::Arithmetic;
use slots::Lifetimes;
pub use slots::Slots;

use crate::order::{Agents, Work};

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Let(ValueId, Arithmetic),
    Jump(usize),
    /// The lanes where `condition` is false jump.
    Unless {
        condition: ValueId,
        target: usize,
    },
    /// Sets the index of a `For`; the lanes with nothing to do jump.
    Enter {
        index: ValueId,
        start: ValueId,
        end: ValueId,
        exit: usize,
    },
    /// Advances the index of a `For`; the lanes with more to do jump back.
    Next {
        index: ValueId,
        step: ValueId,
        end: ValueId,
        body: usize,
    },
    /// Closes a `Loop`.
    Repeat(usize),
    Exit,
    Op(&'a Op),
}

pub struct Program<'a> {
    pub kernel: &'a ir::Kernel,
    pub steps: Vec<(Step<'a>, SiteId)>,
    pub slots: Slots,
    /// Where each register array starts among a warp's registers, and then their number.
    pub register_starts: Vec<usize>,
    /// Where each piece of shared memory starts among a block's mbarriers, and then their number.
    pub barrier_starts: Vec<usize>,
    pub agents: Agents,
    /// Whether any atomic or fence acquires; if none does, releases need no record.
    pub acquires: bool,
}

impl<'a> Program<'a> {
    pub fn new(kernel: &'a ir::Kernel) -> Self {
        let mut flat = Flattener { kernel, steps: Vec::new(), exits: Vec::new(), lifetimes: Lifetimes::new(kernel) };
        flat.block(&kernel.body);
        flat.steps.push((Step::Exit, kernel.body.last().map_or(SiteId(0), |last| last.site)));

        let (mut work, mut acquires) = (Vec::new(), false);
        ir::walk(&kernel.body, &mut |statement| match &statement.op {
            Op::Copy(CopyOp::Async { .. }) => work.push(Work::Copies),
            Op::Copy(CopyOp::BulkStore { .. }) => work.push(Work::BulkStores),
            Op::Matrix(MatrixOp::Wgmma(_)) => work.push(Work::Wgmmas),
            Op::Tmem(TmemOp::Load { .. }) => work.push(Work::TmemLoads),
            Op::Tmem(TmemOp::Store { .. }) => work.push(Work::TmemStores),
            Op::Tmem(TmemOp::Mma(_)) => work.push(Work::TmemProducts),
            Op::Memory(MemoryOp::Fence(_)) => acquires = true,
            Op::Memory(MemoryOp::Load { access, .. } | MemoryOp::Atomic { access, .. }) => {
                acquires |= access.atomicity.is_some_and(|atomicity| atomicity.ordering != Ordering::Relaxed);
            }
            _ => {}
        });
        let barriers = kernel.shared.iter().map(|piece| if piece.holds_barriers { piece.bytes / 8 } else { 0 });
        let barrier_starts = starts(barriers);
        Program {
            kernel,
            slots: flat.lifetimes.into_slots(),
            steps: flat.steps,
            register_starts: starts(kernel.registers.iter().map(|array| array.len)),
            agents: Agents::new(&kernel.launch, barrier_starts[kernel.shared.len()], &work),
            barrier_starts,
            acquires,
        }
    }

    pub fn register(&self, register: ir::Register) -> usize {
        self.register_starts[register.array.index()] + register.index as usize
    }

    pub fn site(&self, pc: usize) -> &'a ir::Site {
        &self.kernel[self.steps[pc].1]
    }
}

fn starts(lengths: impl Iterator<Item = u32>) -> Vec<usize> {
    let mut starts = vec![0];
    lengths.for_each(|length| starts.push(starts[starts.len() - 1] + length as usize));
    starts
}

struct Flattener<'a> {
    kernel: &'a ir::Kernel,
    steps: Vec<(Step<'a>, SiteId)>,
    /// The jumps of `Break` (true) and `Continue` whose targets are not yet known.
    exits: Vec<(Label, bool, usize)>,
    lifetimes: Lifetimes,
}

impl<'a> Flattener<'a> {
    fn block(&mut self, block: &'a [ir::Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, ir::Statement { op, site }: &'a ir::Statement) {
        let (here, site) = (self.steps.len(), *site);
        op.mentions(&mut |mention| match mention {
            ir::Mention::Operand(value) => self.lifetimes.used(value, here),
            ir::Mention::Result(value) => self.lifetimes.defined(value, here),
            _ => {}
        });
        match *op {
            Op::Let(value) => {
                if let Def::Pure(scalar, operands) = &self.kernel[value].def {
                    operands.iter().for_each(|&operand| self.lifetimes.used(operand, here));
                    let arithmetic = Arithmetic::new(*scalar, self.kernel[value].ty, self.kernel[operands[0]].ty);
                    self.steps.push((Step::Let(value, arithmetic), site));
                }
            }
            Op::If { condition, ref then, ref otherwise } => {
                self.steps.push((Step::Unless { condition, target: 0 }, site));
                self.block(then);
                let mut open = here;
                if !otherwise.is_empty() {
                    open = self.steps.len();
                    self.steps.push((Step::Jump(0), site));
                    self.land(here);
                    self.block(otherwise);
                }
                self.land(open);
            }
            Op::Loop { label, ref body } => {
                self.repeat(label, body, &[], (Step::Repeat(here), site));
            }
            Op::For { label, index, start, end, step, ref body } => {
                self.steps.push((Step::Enter { index, start, end, exit: 0 }, site));
                self.repeat(label, body, &[index, step, end], (Step::Next { index, step, end, body: here + 1 }, site));
                self.land(here);
            }
            Op::Scope { label, ref body } => {
                self.block(body);
                self.land_exits(label, true);
            }
            Op::Break(label) | Op::Continue(label) => {
                self.exits.push((label, matches!(op, Op::Break(_)), here));
                self.steps.push((Step::Jump(0), site));
            }
            Op::Return => self.steps.push((Step::Exit, site)),
            _ => self.steps.push((Step::Op(op), site)),
        }
    }

    fn repeat(&mut self, label: Label, body: &'a [ir::Statement], kept: &[ValueId], close: (Step<'a>, SiteId)) {
        self.lifetimes.open_loop(self.steps.len());
        self.block(body);
        self.land_exits(label, false);
        kept.iter().for_each(|&value| self.lifetimes.used(value, self.steps.len()));
        self.lifetimes.close_loop(self.steps.len());
        self.steps.push(close);
        self.land_exits(label, true);
    }

    fn land_exits(&mut self, label: Label, breaks: bool) {
        let jumps: Vec<_> = self.exits.extract_if(.., |exit| (exit.0, exit.1) == (label, breaks)).collect();
        jumps.into_iter().for_each(|(.., jump)| self.land(jump));
    }

    /// Points an earlier jump at the next step.
    fn land(&mut self, jump: usize) {
        let next = self.steps.len();
        if let Step::Jump(target) | Step::Unless { target, .. } | Step::Enter { exit: target, .. } =
            &mut self.steps[jump].0
        {
            *target = next;
        }
    }
}
