//! Values, and what is known about them before the kernel runs.

use smallvec::SmallVec;

use super::{BufferId, DType, Scalar, ValueId};

/// An immutable scalar. Wherever one is held as a `u64`, that is its bits, zero-extended; a `Bool` is 0 or 1.
#[derive(Clone, Debug)]
pub struct Value {
    pub ty: DType,
    pub def: Def,
    pub facts: Facts,
    /// The first Rust variable that held it: any Rust identifier, and not unique.
    pub name: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Def {
    Const(u64),
    Input(Input),
    /// Operands always have smaller ids than the value.
    Pure(Scalar, Operands),
    /// The result of a statement.
    Statement,
}

impl Def {
    /// Those of a pure value.
    pub fn operands(&self) -> &[ValueId] {
        if let Def::Pure(_, operands) = self { operands } else { &[] }
    }
}

pub type Operands = SmallVec<[ValueId; 4]>;

/// A value that is given to the kernel. `Scalar` has the parameter's type, and the rest are `U64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The launch's nth run-time scalar, counted in the order of declaration.
    Scalar(u32),
    /// A tensor argument's extent along a mode.
    Dim(BufferId, u8),
    /// A tensor argument's stride along a mode, in elements.
    Stride(BufferId, u8),
    SmCount,
    /// How many clusters of this kernel the device holds at once; blocks, if the cluster size is 1.
    ResidentClusters,
    /// The index of the thread in its block.
    Thread,
    /// The index of the block in the grid. Consecutive blocks form a cluster.
    Block,
    /// The number of blocks in the grid.
    Blocks,
    /// The address, in the block's shared window, at which its shared memory starts: a multiple of 1024.
    SharedBase,
    /// A buffer's address, modulo 16.
    AddressBits(BufferId),
}

impl Input {
    /// Whether the host supplies it at launch, rather than the hardware.
    pub fn is_from_host(self) -> bool {
        !matches!(self, Input::Thread | Input::Block | Input::Blocks | Input::SharedBase | Input::AddressBits(_))
    }
}

/// What holds for an integer value wherever it is used: it lies in `min..=max` and is a multiple of `divisor`.
///
/// A `U64` whose `max` fits in 32 bits may be kept in a 32-bit register. Floats have [`Facts::NONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub min: i128,
    pub max: i128,
    /// Zero only for the constant zero, which everything divides.
    pub divisor: u64,
}

impl Facts {
    pub const NONE: Facts = Facts { min: i64::MIN as i128, max: u64::MAX as i128, divisor: 1 };

    /// What the type alone says.
    pub fn of_type(ty: DType) -> Facts {
        match ty {
            DType::Bool => Facts::between(0, 1),
            _ if ty.is_signed() => Facts::between(-(1 << (ty.bits() - 1)), (1 << (ty.bits() - 1)) - 1),
            _ if ty.is_integer() => Facts::between(0, (1 << ty.bits()) - 1),
            _ => Facts::NONE,
        }
    }

    pub fn between(min: i128, max: i128) -> Facts {
        Facts { min, max, divisor: 1 }
    }

    pub fn exactly(value: i128) -> Facts {
        Facts { min: value, max: value, divisor: value.unsigned_abs() as u64 }
    }

    pub fn admits(self, value: i128) -> bool {
        (self.min..=self.max).contains(&value) && value.unsigned_abs().is_multiple_of(self.divisor.into())
    }

    /// Whether every value in this range is in the range of `ty`.
    pub fn fits(self, ty: DType) -> bool {
        let range = Facts::of_type(ty);
        range.min <= self.min && self.max <= range.max
    }
}

/// The number that the bits of an integer of type `ty` stand for.
#[inline]
pub fn integer_of(ty: DType, raw: u64) -> i128 {
    let spare = 64 - ty.bits();
    if ty.is_signed() { ((raw << spare) as i64 >> spare).into() } else { raw.into() }
}

/// The bits of `value`, wrapped to an integer of type `ty`.
#[inline]
pub fn raw_of(ty: DType, value: i128) -> u64 {
    value as u64 & (u64::MAX >> (64 - ty.bits()))
}
