//! A small language of its own, so that a program's meaning does not depend on the compiler under test.

use warploom::layout::DType;
use warploom_codegen::ir::Scalar;

pub const THREADS: usize = 32;
pub const BLOCKS: usize = 2;
/// Each thread's words of input, and the elements of each of its private rows.
pub const INPUTS: usize = 12;
pub const PRIVATE: usize = 5;
/// The element types of the private rows: in global memory, and the last in shared memory.
pub const ROW_TYPES: [DType; 3] = [DType::I16, DType::U64, DType::F32];

/// The number of a value, of a variable, or of a loop or scope.
pub type Slot = usize;

#[derive(Debug)]
pub enum Source {
    Constant(u64),
    Thread,
    Block,
    /// A scalar parameter.
    Argument,
    /// The extent of the input's rows, of which the compiler knows only the range.
    Extent,
    /// The low bits of a word of this thread's input.
    Input(Slot),
    Operation(Scalar, Vec<Slot>),
    /// A value that the compiler is promised to be at most `max` and a multiple of `divisor`.
    Promised {
        value: Slot,
        max: u64,
        divisor: u64,
    },
    Variable(Slot, u32),
    Private {
        row: usize,
        index: Slot,
    },
    /// The `u64` of another thread of the block, passed through shared memory.
    Exchanged {
        value: Slot,
        thread: Slot,
    },
}

#[derive(Debug)]
pub enum Statement {
    Let {
        slot: Slot,
        name: Option<&'static str>,
        source: Source,
    },
    /// An array of variables, with their first values.
    Declare(Slot, Vec<Slot>),
    Assign {
        variable: Slot,
        index: u32,
        value: Slot,
    },
    Store {
        row: usize,
        index: Slot,
        value: Slot,
    },
    /// Mixes the bits of an integer into a word of this thread's output.
    Observe {
        column: usize,
        value: Slot,
    },
    If(Slot, Vec<Statement>, Vec<Statement>),
    For {
        label: Slot,
        index: Slot,
        bounds: [Slot; 3],
        body: Vec<Statement>,
    },
    Loop(Slot, Vec<Statement>),
    Scope(Slot, Vec<Statement>),
    Exit(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Break(Slot),
    Continue(Slot),
    Return,
}

#[derive(Debug, Default)]
pub struct Program {
    /// The type of each slot. A variable has that of its elements.
    pub types: Vec<DType>,
    pub columns: usize,
    pub body: Vec<Statement>,
}
