//! Statements. Each family of instructions has a file here, one in the printer and one in the emulator.

mod copy;
mod matrix;
mod memory;
mod sync;
mod tmem;
mod warp;

use std::fmt;
use std::sync::Arc;

pub use copy::{BulkGlobal, CopyOp};
pub use matrix::{MatrixOp, Mma, Wgmma, WgmmaA, acc_type};
pub use memory::{Access, Address, Atomic, Atomicity, CacheHint, Memory, MemoryOp, Scope, Spaces};
pub use sync::SyncOp;
pub use tmem::{TmemKind, TmemMma, TmemOp, TmemShape};
pub use warp::{Shuffle, WarpOp};

use super::{BufferId, FailureId, Label, RegistersId, SharedId, SiteId, TensorMapId, ValueId};

pub type Block = Vec<Statement>;

#[derive(Clone, Debug)]
pub struct Statement {
    pub op: Op,
    pub site: SiteId,
}

/// One element of a [`super::Registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub array: RegistersId,
    pub index: u32,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// Evaluates a pure value.
    Let(ValueId),
    /// Brings registers into scope, unwritten, for the rest of the enclosing block.
    Declare(RegistersId),
    /// With `to_merge`, the value is only copied, or supplies the other fields of a packed word, and may be unwritten.
    Read {
        result: ValueId,
        register: Register,
        to_merge: bool,
    },
    Write {
        register: Register,
        value: ValueId,
    },
    If {
        condition: ValueId,
        then: Block,
        otherwise: Block,
    },
    /// Repeats until a `Break`.
    Loop {
        label: Label,
        body: Block,
    },
    /// `index` runs from `start` while below `end`. All four have one integer type, `step` is positive, and adding it
    /// never wraps. `Continue` goes to the next index.
    For {
        label: Label,
        index: ValueId,
        start: ValueId,
        end: ValueId,
        step: ValueId,
        body: Block,
    },
    /// Runs once; a `Break` leaves it.
    Scope {
        label: Label,
        body: Block,
    },
    /// Leaves any enclosing `Loop`, `For` or `Scope`.
    Break(Label),
    Continue(Label),
    /// Ends the thread.
    Return,
    /// Records the failure unless `ok`, and goes on. In a finished kernel, the code round it stops the thread's results.
    Check {
        ok: ValueId,
        failure: FailureId,
    },
    /// Whether any thread has recorded a failure, as a `Bool`. It reads the host's memory, and is slow.
    HasFailed {
        result: ValueId,
    },
    /// Copies `value` to `result`, whose facts the author has promised.
    Assume {
        result: ValueId,
        value: ValueId,
    },
    Print(Vec<Printed>),
    InlinePtx(Box<InlinePtx>),
    Memory(MemoryOp),
    Warp(WarpOp),
    Sync(SyncOp),
    Copy(CopyOp),
    Matrix(MatrixOp),
    Tmem(TmemOp),
    /// No finished kernel has one.
    Tentative(Tentative),
}

/// A statement that only the whole kernel can show to be needed.
#[derive(Clone, Copy, Debug)]
pub enum Tentative {
    /// Holds the place of a statement that was dropped.
    Nothing,
    /// A proxy fence, if ordinary instructions touch what bulk loads complete on these mbarriers.
    FenceForRefill(SharedId),
    /// A proxy fence, if ordinary instructions read this buffer.
    FenceForOverwrite(BufferId),
    /// [`TmemOp::StopAllocating`], unless another allocation can follow.
    StopAllocating,
    /// The place of a tile program's operation of this number, until the program is lowered.
    Tile(u32),
    /// Gives whether a check of this thread has failed.
    OwnFailure(ValueId),
    /// Makes the thread fail, with nothing to report, where the `Bool` is true. All the threads of its role give the same.
    SharedFailure(ValueId),
}

#[derive(Clone, Debug)]
pub enum Printed {
    Text(String),
    Value(ValueId),
}

/// The user's PTX. `%0`, `%1`, ... stand for the results and then the operands.
#[derive(Clone)]
pub struct InlinePtx {
    pub template: String,
    pub results: Vec<ValueId>,
    pub operands: Vec<ValueId>,
    pub model: Option<PtxModel>,
}

/// What the emulator runs in place of inline PTX: from the operands' bits to the results'.
pub type PtxModel = Arc<dyn Fn(&[u64]) -> Vec<u64> + Send + Sync>;

impl fmt::Debug for InlinePtx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} = {:?} {:?}", self.results, self.template, self.operands)
    }
}

/// Something that a statement names.
#[derive(Clone, Copy, Debug)]
pub enum Mention {
    Operand(ValueId),
    Result(ValueId),
    Reads(Register),
    Writes(Register),
    Memory(Memory),
    TensorMap(TensorMapId),
}

/// Receives a statement's [`Mention`]s.
pub struct Mentions<'a>(&'a mut dyn FnMut(Mention));

impl Mentions<'_> {
    fn one(&mut self, mention: Mention) -> &mut Self {
        self.0(mention);
        self
    }

    fn operands<'v>(&mut self, values: impl IntoIterator<Item = &'v ValueId>) -> &mut Self {
        values.into_iter().for_each(|&value| self.0(Mention::Operand(value)));
        self
    }

    fn results<'v>(&mut self, values: impl IntoIterator<Item = &'v ValueId>) -> &mut Self {
        values.into_iter().for_each(|&value| self.0(Mention::Result(value)));
        self
    }

    fn address(&mut self, address: &Address) -> &mut Self {
        self.one(Mention::Memory(address.memory)).operands([&address.offset]).operands(&address.block_rank)
    }
}

impl Op {
    /// Visits what the statement itself names, leaving out its nested blocks and the operands of a `Let`'s value.
    pub fn mentions(&self, visit: &mut dyn FnMut(Mention)) {
        let m = &mut Mentions(visit);
        match self {
            Op::Let(value) | Op::HasFailed { result: value } => m.results([value]),
            Op::Read { result, register, .. } => m.one(Mention::Reads(*register)).results([result]),
            Op::Write { register, value } => m.operands([value]).one(Mention::Writes(*register)),
            Op::If { condition, .. } | Op::Check { ok: condition, .. } => m.operands([condition]),
            Op::For { index, start, end, step, .. } => m.operands([start, end, step]).results([index]),
            Op::Assume { result, value } => m.operands([value]).results([result]),
            Op::Print(pieces) => m.operands(pieces.iter().filter_map(|piece| match piece {
                Printed::Value(value) => Some(value),
                Printed::Text(_) => None,
            })),
            Op::InlinePtx(ptx) => m.operands(&ptx.operands).results(&ptx.results),
            Op::Declare(_) | Op::Loop { .. } | Op::Scope { .. } | Op::Break(_) | Op::Continue(_) | Op::Return => m,
            Op::Tentative(Tentative::OwnFailure(result)) => m.results([result]),
            Op::Tentative(Tentative::SharedFailure(value)) => m.operands([value]),
            Op::Tentative(_) => m,
            Op::Memory(op) => op.mentions(m),
            Op::Warp(op) => op.mentions(m),
            Op::Sync(op) => op.mentions(m),
            Op::Copy(op) => op.mentions(m),
            Op::Matrix(op) => op.mentions(m),
            Op::Tmem(op) => op.mentions(m),
        };
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        match self {
            Op::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Op::Loop { body, .. } | Op::For { body, .. } | Op::Scope { body, .. } => [Some(body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        match self {
            Op::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Op::Loop { body, .. } | Op::For { body, .. } | Op::Scope { body, .. } => [Some(body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    /// The name and the size of the group whose threads must all run it, if the block is made of such groups.
    pub fn collective(&self) -> Option<(&'static str, usize)> {
        match self {
            Op::Sync(SyncOp::Block | SyncOp::ClusterArrive { .. } | SyncOp::ClusterWait) => Some(("the block", 1024)),
            Op::Warp(_)
            | Op::Sync(SyncOp::Named { .. })
            | Op::Matrix(MatrixOp::Load { .. } | MatrixOp::Store { .. } | MatrixOp::Mma(_)) => Some(("a warp", 32)),
            Op::Matrix(_) | Op::Sync(SyncOp::SetRegisters { .. }) => Some(("a warpgroup", 128)),
            Op::Tmem(TmemOp::Mma(_) | TmemOp::Commit { .. } | TmemOp::FenceBeforeSync | TmemOp::FenceAfterSync) => None,
            Op::Tmem(_) => Some(("a warp", 32)),
            _ => None,
        }
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Op::Loop { .. } | Op::For { .. })
    }
}

/// Visits every statement in program order, each before those nested in it.
pub fn walk<'a>(block: &'a [Statement], visit: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        statement.op.blocks().for_each(|nested| walk(nested, visit));
    }
}

/// Keeps the statements for which `keep` holds, which may change them. It visits them in the order of [`walk`].
pub fn retain(block: &mut Block, keep: &mut impl FnMut(&mut Statement) -> bool) {
    block.retain_mut(|statement| {
        let is_kept = keep(statement);
        statement.op.blocks_mut().for_each(|nested| retain(nested, keep));
        is_kept
    });
}
