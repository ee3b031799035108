//! Device variables. The tracer remembers what straight-line code left in each, so most reads cost no statement.

use rustc_hash::FxHashMap;

use super::{Node, emit, fail, result, with};
use crate::Error;
use crate::ir::{self, DType, MatrixOp, Mention, Op, Register, RegistersId, Tentative};

/// An array of registers in the current trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    id: RegistersId,
    count: u32,
    trace: u32,
    region: u32,
}

#[derive(Default)]
pub(super) struct Contents {
    /// The value in each register, and the region in which it was last seen there.
    known: FxHashMap<Register, (Node, u32)>,
    /// The positions, in the current region, of the writes that nothing can have observed yet.
    unobserved: FxHashMap<Register, usize>,
    /// The accumulators that a wgmma may be writing.
    in_flight: rustc_hash::FxHashSet<Register>,
}

impl Contents {
    pub(super) fn end_straight_line(&mut self) {
        if !self.unobserved.is_empty() {
            self.unobserved = FxHashMap::default();
        }
    }

    pub(super) fn note(&mut self, op: &Op) {
        match op {
            Op::Matrix(MatrixOp::Wgmma(_)) => {
                self.end_straight_line();
                op.mentions(&mut |mention| {
                    if let Mention::Writes(register) = mention {
                        self.known.remove(&register);
                        self.in_flight.insert(register);
                    }
                });
            }
            Op::Matrix(MatrixOp::WgmmaWait { .. }) => {
                self.end_straight_line();
                self.in_flight.iter().for_each(|register| _ = self.known.remove(register));
            }
            Op::Break(_) | Op::Continue(_) => self.end_straight_line(),
            _ => {}
        }
    }
}

/// Declares `len` unwritten registers for the rest of the current region.
#[track_caller]
pub fn declare(name: Option<&'static str>, ty: DType, len: u32) -> Registers {
    let registers = with(|builder| {
        builder.kernel.registers.push(ir::Registers { name, owner: None, ty, len });
        let id = RegistersId(builder.kernel.registers.len() as u32 - 1);
        Registers { id, count: len, trace: builder.trace, region: builder.regions.current_id() }
    });
    emit(Op::Declare(registers.id));
    registers
}

/// A register for the result of a construct, which may be written before [`Registers::declare_here`] places it.
pub fn reserve(ty: DType) -> Registers {
    with(|builder| {
        builder.kernel.registers.push(ir::Registers { name: Some("result"), owner: None, ty, len: 1 });
        Registers {
            id: RegistersId(builder.kernel.registers.len() as u32 - 1),
            trace: builder.trace,
            region: 0,
            count: 1,
        }
    })
}

impl Registers {
    /// Those that an enclosing region has declared.
    pub(super) fn declared(id: RegistersId) -> Self {
        with(|builder| Registers { id, count: builder.kernel[id].len, trace: builder.trace, region: 0 })
    }

    pub fn count(self) -> u32 {
        self.count
    }

    /// The same declaration, for `count` registers of `ty`. Nothing may have used it yet.
    pub fn resized(self, ty: DType, count: u32) -> Self {
        with(|builder| (builder.kernel[self.id].ty, builder.kernel[self.id].len) = (ty, count));
        Registers { count, ..self }
    }

    #[track_caller]
    pub fn declare_here(self) {
        emit(Op::Declare(self.id));
    }

    /// One of them, for use in a statement emitted here. Fails if they do not exist here.
    #[track_caller]
    pub fn register(self, index: u32) -> Register {
        if !with(|builder| builder.trace == self.trace && builder.regions.is_open(self.region)) {
            fail(
                Error::new("a device variable is used outside the kernel, branch or loop that declared it")
                    .with_help("declare it before the branch or loop"),
            );
        }
        Register { array: self.id, index }
    }

    /// Names them in the generated source, unless they have a name.
    pub fn name(self, name: &'static str) {
        with(|builder| {
            if builder.trace == self.trace {
                builder.kernel[self.id].name.get_or_insert(name);
            }
        });
    }

    /// The same for what they are a part of.
    pub fn name_owner(self, owner: &'static str) {
        with(|builder| {
            if builder.trace == self.trace {
                builder.kernel[self.id].owner.get_or_insert(owner);
            }
        });
    }

    #[track_caller]
    pub fn read(self, index: u32) -> Node {
        self.read_as(index, false)
    }

    /// Reads a register in order to copy it, or to replace some of its fields.
    #[track_caller]
    pub fn read_maybe_unwritten(self, index: u32) -> Node {
        self.read_as(index, true)
    }

    #[track_caller]
    pub(crate) fn read_as(self, index: u32, to_merge: bool) -> Node {
        let register = self.register(index);
        let (known, ty) = with(|builder| {
            let known = builder.contents.known.get(&register).copied();
            (known.filter(|&(_, region)| builder.regions.is_same_iteration(region)), builder.kernel[self.id].ty)
        });
        if let Some((value, _)) = known {
            return value;
        }
        let value = result(ty);
        emit(Op::Read { result: value.id(), register, to_merge });
        with(|builder| builder.contents.known.insert(register, (value, builder.regions.current_id())));
        value
    }

    #[track_caller]
    pub fn write(self, index: u32, value: Node) {
        let register = self.register(index);
        emit(Op::Write { register, value: value.id() });
        with(|builder| {
            builder.contents.known.insert(register, (value, builder.regions.current_id()));
            let statements = &mut builder.regions.current().statements;
            if let Some(overwritten) = builder.contents.unobserved.insert(register, statements.len() - 1) {
                statements[overwritten].op = Op::Tentative(Tentative::Nothing);
            }
        });
    }
}
