//! The pure operations on scalars. Each is total, so it may be moved or run speculatively.

/// Operands have the result's type, unless noted. Integers wrap; floats round once, to nearest even.
///
/// Arithmetic is defined on the integers of 8 to 64 bits and on `F16`, `BF16`, `F32` and `F64`. The other types can
/// only be selected, cast, bit-cast, packed and extracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Add,
    Sub,
    Mul,
    /// Integers: rounds towards zero; `x / 0` is 0 and `MIN / -1` is `MIN`.
    Div,
    /// Has the dividend's sign. Integers: `x % 0` and `MIN % -1` are 0.
    Rem,
    /// The high half of the product of two integers.
    MulHigh,
    /// `a * b + c` of floats, rounded once.
    MulAdd,
    Neg,
    Abs,
    /// A NaN loses to a number, and −0 is below +0.
    Min,
    Max,
    /// The bitwise operations are also defined on `Bool`.
    And,
    Or,
    Xor,
    Not,
    /// The count is a `U32`, taken modulo the width.
    Shl,
    /// Arithmetic for signed types.
    Shr,
    /// The counts give a `U32`.
    CountOnes,
    LeadingZeros,
    ReverseBits,
    /// Comparisons give a `Bool`; only `Ne` holds for a NaN.
    Eq,
    Ne,
    Lt,
    Le,
    /// `condition, if_true, if_false`.
    Select,
    /// Rust's `as`, from any type to any but `Bool`. Floats narrow as [`super::DType::encode`] does.
    Cast,
    /// Between types of one width.
    Bitcast,
    /// Joins operands of one type, the first in the lowest bits, into an unsigned integer that they fill exactly.
    /// A `Bool` takes a byte.
    Pack,
    /// The nth field of an unsigned integer, as wide as the result: the inverse of `Pack`.
    Extract(u8),
    /// Casts two `F32` to this type (`F16`, `BF16`, `E4M3` or `E5M2`) and packs them, as one instruction does.
    CastPair(super::DType),
    /// Casts the two `E4M3` of a `U16` to the two `F16` of a `U32`, as one instruction does.
    WidenPair,
    /// The operation on the low halves of `U32`s, and on their high halves, as this type (`F16` or `BF16`).
    Paired(Paired, super::DType),
    /// Of `F32` or `F64`.
    Math(Math),
    /// Of `F32`, with subnormals flushed to zero.
    Approximate(Approximate),
}

/// The arithmetic that one instruction does on two 16-bit floats at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Paired {
    Add,
    Sub,
    Mul,
    MulAdd,
    Neg,
    Abs,
    Min,
    Max,
}

impl Paired {
    pub const ALL: [Paired; 8] =
        [Self::Add, Self::Sub, Self::Mul, Self::MulAdd, Self::Neg, Self::Abs, Self::Min, Self::Max];

    /// What it does to each half.
    pub fn scalar(self) -> Scalar {
        match self {
            Paired::Add => Scalar::Add,
            Paired::Sub => Scalar::Sub,
            Paired::Mul => Scalar::Mul,
            Paired::MulAdd => Scalar::MulAdd,
            Paired::Neg => Scalar::Neg,
            Paired::Abs => Scalar::Abs,
            Paired::Min => Scalar::Min,
            Paired::Max => Scalar::Max,
        }
    }
}

/// The functions up to `RoundTiesEven` are exact; the others agree between devices within stated bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Round,
    RoundTiesEven,
    Exp,
    Exp2,
    Ln,
    Log2,
    Sin,
    Cos,
    Tanh,
    Erf,
    ExpM1,
    Ln1p,
    Log10,
    Cbrt,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    /// The rest have two operands.
    Pow,
    Atan2,
    Hypot,
}

/// One instruction of the special function unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Approximate {
    Exp2,
    Log2,
    Rcp,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Tanh,
}
