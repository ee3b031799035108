//! Stops a thread whose check has failed, as a panic would, without leaving its block's barriers short.
//!
//! The thread goes on with a flag set. That masks its writes to the kernel's arguments, and takes it out of each loop
//! that might not end:
//!
//! - If the kernel's threads never meet, it leaves at the next iteration.
//! - Otherwise any loop may decide how often they meet, so it first gets [`GRACE_ITERATIONS`] to end by itself.
//! - Threads that meet in the loop leave it together, after a vote at one of those places. Roles that meet only at
//!   mbarriers cannot vote, and leave together only if they all failed.
//! - A loop that polls memory may be waiting for a write that was masked, so now and then it asks whether any thread
//!   has failed.

use crate::ir::{
    self, Block, BufferSource, BulkGlobal, CopyOp, DType, Facts, Kernel, Label, MatrixOp, Memory, MemoryOp, Mention,
    Op, Register, RegistersId, Scalar, ScratchContents, SiteId, Statement, SyncOp, Tentative, ValueId, WarpOp,
};
use crate::values::Values;

pub(crate) const GRACE_ITERATIONS: u64 = 1 << 16;
const ITERATIONS_BETWEEN_POLLS: u64 = 1 << 10;
/// No tensor has more elements, so a counted loop with a greater bound may be running on garbage.
pub const MAX_COUNTED_ITERATIONS: i128 = 1 << 48;

/// The threads that meet at an instruction, from the fewest to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Voters {
    Warp,
    Named,
    Block,
}

/// What a statement does, with those nested in it.
#[derive(Clone, Copy, Default)]
struct Summary {
    checks: bool,
    polls: bool,
    voters: Option<Voters>,
    /// Whether it keeps step with other roles or blocks, by means that cannot carry a vote.
    is_coupled: bool,
    /// `bar.red` may not share a barrier with `bar.arrive`.
    arrives: bool,
}

struct Containment<'a> {
    kernel: &'a mut Kernel,
    values: &'a mut Values,
    declarations: Block,
    failed: Register,
    /// For each kind of [`Voters`], whether their last vote found a failure.
    votes: [Option<Register>; 3],
    /// For the threads that do not vote and then for each kind that does, whether a loop has used up its grace.
    gave_up: [Option<Register>; 4],
    whole: Summary,
    site: SiteId,
}

/// What is known of the flag at a place in the program.
#[derive(Clone, Copy)]
enum Flag {
    Clear,
    /// With the value that was last read from it, if that is still current.
    Unknown(Option<ValueId>),
}

pub(super) fn contain(kernel: &mut Kernel, values: &mut Values) {
    let whole = summary(kernel, &kernel.body);
    if !whole.checks {
        return;
    }
    let (body, mut declarations) = (std::mem::take(&mut kernel.body), Block::new());
    let site = body[0].site;
    let failed = variable(kernel, values, "failed", DType::Bool, site, &mut declarations);
    let mut pass =
        Containment { kernel, values, declarations, failed, votes: [None; 3], gave_up: [None; 4], whole, site };
    let body = pass.block(body, &mut Flag::Clear);
    pass.declarations.extend(body);
    pass.kernel.body = pass.declarations;
}

/// Declares a variable that starts at zero.
fn variable(
    kernel: &mut Kernel,
    values: &mut Values,
    name: &'static str,
    ty: DType,
    site: SiteId,
    out: &mut Block,
) -> Register {
    kernel.registers.push(ir::Registers { name: Some(name), owner: None, ty, len: 1 });
    let register = Register { array: RegistersId(kernel.registers.len() as u32 - 1), index: 0 };
    let ops = [Op::Declare(register.array), Op::Write { register, value: values.constant(ty, 0) }];
    out.extend(ops.map(|op| Statement { op, site }));
    register
}

fn voters_at(op: &Op) -> Option<Voters> {
    match op {
        Op::Sync(SyncOp::Block | SyncOp::Vote { named: None, .. }) => Some(Voters::Block),
        Op::Sync(SyncOp::Named { wait: true, .. } | SyncOp::Vote { .. }) => Some(Voters::Named),
        Op::Warp(_) | Op::Matrix(MatrixOp::Load { .. } | MatrixOp::Store { .. } | MatrixOp::Mma(_)) => {
            Some(Voters::Warp)
        }
        _ => None,
    }
}

fn summary(kernel: &Kernel, block: &[Statement]) -> Summary {
    let mut summary = Summary::default();
    ir::walk(block, &mut |Statement { op, .. }| {
        let voters = voters_at(op);
        summary.voters = summary.voters.max(voters);
        match op {
            Op::Check { .. } => summary.checks = true,
            Op::Tentative(Tentative::SharedFailure(_)) => summary.checks = true,
            Op::Memory(MemoryOp::Load { access, .. } | MemoryOp::Atomic { access, .. }) => {
                summary.polls |= access.atomicity.is_some();
            }
            Op::Sync(SyncOp::Sleep { .. } | SyncOp::WaitForPreviousKernel | SyncOp::ReleaseNextKernel) => {}
            Op::Sync(_)
            | Op::Matrix(_)
            | Op::Tmem(_)
            | Op::Copy(CopyOp::BulkLoad { .. } | CopyOp::AsyncArrive { .. } | CopyOp::StoreAsync { .. }) => {
                summary.is_coupled |= voters.is_none();
                summary.arrives |= matches!(op, Op::Sync(SyncOp::Named { wait: false, .. }));
            }
            _ => {}
        }
        if let Op::Memory(_) = op {
            op.mentions(&mut |mention| {
                summary.is_coupled |= matches!(mention, Mention::Memory(Memory::Global(buffer))
                    if matches!(kernel[buffer].source, BufferSource::Scratch { contents: ScratchContents::Counters, .. }));
            });
        }
    });
    summary
}

impl Containment<'_> {
    fn block(&mut self, block: Block, flag: &mut Flag) -> Block {
        let mut out = Block::with_capacity(block.len());
        for Statement { mut op, site } in block {
            self.site = site;
            match &mut op {
                Op::Check { ok, failure } => {
                    // As in Rust, the thread's first failure is the one reported.
                    let (fails, is_running) = (self.not(*ok), self.is_running(flag, &mut out));
                    let condition = self.values.pure(Scalar::And, DType::Bool, &[fails, is_running]);
                    let [no, yes] = [0, 1].map(|bit| self.values.constant(DType::Bool, bit));
                    let report =
                        [Op::Check { ok: no, failure: *failure }, Op::Write { register: self.failed, value: yes }];
                    op = self.when(condition, report);
                    *flag = Flag::Unknown(None);
                }
                Op::Tentative(Tentative::OwnFailure(result)) => {
                    op = Op::Read { result: *result, register: self.failed, to_merge: false };
                }
                &mut Op::Tentative(Tentative::SharedFailure(value)) => {
                    out.push(Statement { op: Op::Write { register: self.failed, value }, site });
                    op = Op::Write { register: self.shared_verdict(), value };
                    *flag = Flag::Unknown(None);
                }
                Op::Memory(
                    MemoryOp::Store { access, .. }
                    | MemoryOp::Atomic { access, .. }
                    | MemoryOp::AddVector { access, .. },
                ) if self.is_argument(access.address.memory) && !matches!(flag, Flag::Clear) => {
                    let is_running = self.is_running(flag, &mut out);
                    let both = |guard| self.values.pure(Scalar::And, DType::Bool, &[guard, is_running]);
                    access.guard = Some(access.guard.map_or(is_running, both));
                }
                Op::Copy(CopyOp::BulkStore { .. }) | Op::Print(_) if !matches!(flag, Flag::Clear) => {
                    if self.is_result(&op) {
                        let is_running = self.is_running(flag, &mut out);
                        op = self.when(is_running, [op]);
                    }
                }
                Op::Loop { label, body } => *body = self.repeat(*label, std::mem::take(body), None, flag, &mut out),
                Op::For { label, end, body, .. } => {
                    let most = self.values[*end].facts.max;
                    *body = self.repeat(*label, std::mem::take(body), Some(most), flag, &mut out);
                }
                op => {
                    let before = *flag;
                    for nested in op.blocks_mut() {
                        let mut inside = before;
                        *nested = self.block(std::mem::take(nested), &mut inside);
                        flag.join(before, inside);
                    }
                }
            }
            out.push(Statement { op, site });
        }
        out
    }

    /// The new body of a loop, which is counted if it has a `bound`. Its counters are declared in `before`.
    fn repeat(&mut self, label: Label, body: Block, bound: Option<i128>, flag: &mut Flag, before: &mut Block) -> Block {
        let (site, mut inner) = (self.site, summary(self.kernel, &body));
        let polls = inner.polls && bound.is_none();
        if matches!(flag, Flag::Clear) && !inner.checks && !polls {
            return self.block(body, flag);
        }
        *flag = Flag::Unknown(None);
        let shares = body.iter().any(|statement| matches!(statement.op, Op::Tentative(Tentative::SharedFailure(_))));
        let mut body = self.block(body, &mut Flag::Unknown(None));
        let is_alone = self.whole.voters.is_none() && !self.whole.is_coupled;
        if bound.is_some_and(|most| most <= MAX_COUNTED_ITERATIONS) && !(is_alone && inner.checks) {
            return body;
        }
        inner.is_coupled |= inner.voters == Some(Voters::Named) && self.whole.arrives;
        let voters = inner.voters.filter(|&voters| voters == Voters::Block || !inner.is_coupled);
        let verdict = match voters {
            _ if shares => self.shared_verdict(),
            Some(voters) => self.vote_in(&mut body, voters),
            None => self.failed,
        };

        self.site = site;
        let mut head = Block::new();
        if polls {
            self.poll(before, &mut head);
        }
        let leaves = self.read(verdict, &mut head);
        let mut leaving = vec![Statement { op: Op::Break(label), site }];
        if !is_alone {
            // Without this, each iteration of an endless loop would give one inside it its grace afresh.
            let register = *self.gave_up[voters.map_or(0, |voters| voters as usize + 1)].get_or_insert_with(|| {
                variable(self.kernel, self.values, "gave_up", DType::Bool, site, &mut self.declarations)
            });
            leaving.clear();
            let is_due = self.count_to(GRACE_ITERATIONS, "iterations_since_failure", before, &mut leaving);
            let gave_up = self.read(register, &mut leaving);
            let value = self.values.pure(Scalar::Or, DType::Bool, &[gave_up, is_due]);
            leaving.extend(
                [Op::Write { register, value }, self.when(value, [Op::Break(label)])].map(|op| Statement { op, site }),
            );
        }
        head.push(Statement { op: Op::If { condition: leaves, then: leaving, otherwise: Block::new() }, site });
        head.extend(body);
        head
    }

    /// Now and then, takes any thread's failure for this one's.
    fn poll(&mut self, before: &mut Block, out: &mut Block) {
        let is_due = self.count_to(ITERATIONS_BETWEEN_POLLS, "polls", before, out);
        let result = self.values.result(DType::Bool, Facts::of_type(DType::Bool));
        let value = self.values.constant(DType::Bool, 1);
        let ask = [Op::HasFailed { result }, self.when(result, [Op::Write { register: self.failed, value }])];
        out.push(Statement { op: self.when(is_due, ask), site: self.site });
    }

    /// Counts in a new variable, and gives whether the count is a multiple of `period`.
    fn count_to(&mut self, period: u64, name: &'static str, before: &mut Block, out: &mut Block) -> ValueId {
        let register = variable(self.kernel, self.values, name, DType::U32, self.site, before);
        let [zero, one, period] = [0, 1, period].map(|raw| self.values.constant(DType::U32, raw));
        let count = self.read(register, out);
        let value = self.values.pure(Scalar::Add, DType::U32, &[count, one]);
        out.push(Statement { op: Op::Write { register, value }, site: self.site });
        let rest = self.values.pure(Scalar::Rem, DType::U32, &[value, period]);
        self.values.pure(Scalar::Eq, DType::Bool, &[rest, zero])
    }

    fn verdict_of(&mut self, voters: Voters) -> Register {
        *self.votes[voters as usize].get_or_insert_with(|| {
            variable(self.kernel, self.values, "any_failed", DType::Bool, self.site, &mut self.declarations)
        })
    }

    /// A tile program shares a failure among all the threads that compute.
    fn shared_verdict(&mut self) -> Register {
        self.verdict_of(Voters::Block)
    }

    /// Has the voters share their flags at the outermost place where they meet, and gives the outcome's variable.
    fn vote_in(&mut self, block: &mut Block, voters: Voters) -> Register {
        let verdict = self.verdict_of(voters);
        let Some(at) = block.iter().position(|statement| voters_at(&statement.op) == Some(voters)) else {
            let mut nested = block.iter_mut().flat_map(|statement| statement.op.blocks_mut());
            let voting = nested.find(|nested| summary(self.kernel, nested).voters == Some(voters));
            return voting.map_or(verdict, |nested| self.vote_in(nested, voters));
        };
        self.site = block[at].site;
        let mut vote = Block::new();
        let predicate = self.read(self.failed, &mut vote);
        let ty = if voters == Voters::Warp { DType::U32 } else { DType::Bool };
        let (result, zero) = (self.values.result(ty, Facts::of_type(ty)), self.values.constant(ty, 0));
        let (op, replaced) = match block[at].op {
            Op::Sync(SyncOp::Vote { .. }) => return verdict,
            Op::Sync(SyncOp::Block) => (Op::Sync(SyncOp::Vote { named: None, predicate, result }), 1),
            Op::Sync(SyncOp::Named { id, threads, .. }) => {
                (Op::Sync(SyncOp::Vote { named: Some((id, threads)), predicate, result }), 1)
            }
            _ => (Op::Warp(WarpOp::Ballot { result, predicate }), 0),
        };
        let value = if ty == DType::Bool { result } else { self.values.pure(Scalar::Ne, DType::Bool, &[result, zero]) };
        let ops = [op, Op::Write { register: verdict, value }, Op::Write { register: self.failed, value }];
        vote.extend(ops.map(|op| Statement { op, site: self.site }));
        block.splice(at..at + replaced, vote);
        verdict
    }

    fn is_argument(&self, memory: Memory) -> bool {
        matches!(memory, Memory::Global(buffer) if matches!(self.kernel[buffer].source, BufferSource::Argument(_)))
    }

    /// Scratch is no result, and other blocks may depend on it.
    fn is_result(&self, op: &Op) -> bool {
        match op {
            Op::Copy(CopyOp::BulkStore { global, .. }) => self.is_argument(match global {
                BulkGlobal::Tensor { map, .. } => Memory::Global(self.kernel[*map].buffer),
                BulkGlobal::Bytes { address, .. } => address.memory,
            }),
            _ => true,
        }
    }

    fn is_running(&mut self, flag: &mut Flag, out: &mut Block) -> ValueId {
        let failed = match flag {
            Flag::Clear => self.values.constant(DType::Bool, 0),
            Flag::Unknown(known) => *known.get_or_insert_with(|| self.read(self.failed, out)),
        };
        self.not(failed)
    }

    fn read(&mut self, register: Register, out: &mut Block) -> ValueId {
        let ty = self.kernel[register.array].ty;
        let result = self.values.result(ty, Facts::of_type(ty));
        out.push(Statement { op: Op::Read { result, register, to_merge: false }, site: self.site });
        result
    }

    fn not(&mut self, value: ValueId) -> ValueId {
        self.values.pure(Scalar::Not, DType::Bool, &[value])
    }

    fn when<const N: usize>(&self, condition: ValueId, ops: [Op; N]) -> Op {
        Op::If { condition, then: ops.map(|op| Statement { op, site: self.site }).into(), otherwise: Block::new() }
    }
}

impl Flag {
    /// Takes in a nested block, which began with `before` and ended with `after`.
    fn join(&mut self, before: Flag, after: Flag) {
        match (before, after) {
            (_, Flag::Clear) => {}
            (Flag::Unknown(Some(old)), Flag::Unknown(Some(new))) if old == new => {}
            _ => *self = Flag::Unknown(None),
        }
    }
}
