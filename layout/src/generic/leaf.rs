//! The integer at a leaf of a layout: a constant, or a run-time value with known facts.

use std::fmt::{self, Debug};

use crate::error::{Error, Result, error};

/// The arithmetic that the algebra does on leaves. Division truncates, as Rust's does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Add,
    Mul,
    Div,
    Rem,
    /// Division rounding up, of a value that is not negative by one that is positive.
    DivCeil,
    And,
    Xor,
    /// The count is a constant below 63.
    Shl,
    /// Keeps the sign; the count is a constant below 63.
    Shr,
}

impl Op {
    /// The operation on two constants.
    #[inline(always)]
    pub fn fold(self, a: i64, b: i64) -> Result<i64> {
        let scale = || 2i64.checked_pow(u32::try_from(b).ok()?);
        match self {
            Self::Add => a.checked_add(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => a.checked_div(b),
            Self::Rem => a.checked_rem(b),
            Self::DivCeil => a.checked_div(b).map(|quotient| quotient + i64::from(a % b > 0)),
            Self::And => Some(a & b),
            Self::Xor => Some(a ^ b),
            Self::Shl => scale().and_then(|scale| a.checked_mul(scale)),
            Self::Shr => scale().map(|_| a >> b),
        }
        .ok_or_else(|| self.failure(a, b))
    }

    #[cold]
    fn failure(self, a: i64, b: i64) -> Error {
        match self {
            Self::Add => error!(Overflow, "{a} + {b} overflows 64 bits"),
            Self::Mul => error!(Overflow, "{a} * {b} overflows 64 bits"),
            Self::Shl | Self::Shr => error!(Overflow, "shifting {a} by {b} overflows 64 bits"),
            _ if b == 0 => error!(Invalid, "a mode of size 0 has no coordinates"),
            _ => error!(Overflow, "{a} / {b} overflows 64 bits"),
        }
    }
}

/// An extent, a stride or a coordinate. Messages name a run-time value by its `Debug` text.
///
/// The provided arithmetic folds constants and identities, so [`Leaf::apply`] sees neither.
pub trait Leaf: Clone + Debug {
    fn constant(value: i64) -> Self;

    fn as_constant(&self) -> Option<i64>;

    /// `self op other`, where at least one is not a constant.
    fn apply(&self, op: Op, other: &Self) -> Result<Self>;

    /// The least and the greatest value that this can have.
    fn range(&self) -> (i64, i64);

    /// Whether this is proven to be a multiple of `divisor`.
    fn is_multiple_of(&self, divisor: &Self) -> bool;

    /// Whether this is proven to equal `other`.
    fn equals(&self, other: &Self) -> bool;

    /// The value, if the facts leave only one.
    #[inline]
    fn known(&self) -> Option<i64> {
        self.as_constant().or_else(|| {
            let (least, greatest) = self.range();
            (least == greatest).then_some(least)
        })
    }

    #[inline]
    fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    #[inline]
    fn same_as(&self, other: &Self) -> bool {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a == b,
            _ => self.equals(other),
        }
    }

    #[inline]
    fn divides(&self, multiple: &Self) -> bool {
        match (self.known(), multiple.known()) {
            (Some(0), _) => false,
            (Some(1), _) | (_, Some(0)) => true,
            (Some(divisor), Some(multiple)) => multiple.wrapping_rem(divisor) == 0,
            _ => multiple.equals(self) || multiple.is_multiple_of(self),
        }
    }

    #[inline(always)]
    fn combine(&self, op: Op, other: &Self) -> Result<Self> {
        match (op, self.known(), other.known()) {
            (_, Some(a), Some(b)) => op.fold(a, b).map(Self::constant),
            (Op::Div | Op::DivCeil | Op::Rem, _, Some(0)) => Err(op.failure(1, 0)),
            (Op::Add | Op::Xor, Some(0), _) | (Op::Mul, Some(1), _) => Ok(other.clone()),
            (Op::Add | Op::Xor | Op::Shl | Op::Shr, _, Some(0)) | (Op::Mul | Op::Div | Op::DivCeil, _, Some(1)) => {
                Ok(self.clone())
            }
            (_, Some(0), _) | (Op::Mul | Op::And, _, Some(0)) | (Op::Rem, _, Some(1)) => Ok(Self::constant(0)),
            _ => self.apply(op, other),
        }
    }

    #[inline]
    fn plus(&self, other: &Self) -> Result<Self> {
        self.combine(Op::Add, other)
    }

    #[inline]
    fn times(&self, other: &Self) -> Result<Self> {
        self.combine(Op::Mul, other)
    }

    #[inline]
    fn over(&self, other: &Self) -> Result<Self> {
        self.combine(Op::Div, other)
    }

    #[inline]
    fn over_ceil(&self, other: &Self) -> Result<Self> {
        self.combine(Op::DivCeil, other)
    }

    #[inline]
    fn modulo(&self, other: &Self) -> Result<Self> {
        self.combine(Op::Rem, other)
    }

    /// The magnitude and the sign (1 or -1), if the sign is known.
    #[inline]
    fn magnitude_and_sign(&self) -> Result<(Self, Self)> {
        match self.range() {
            (0.., _) => Ok((self.clone(), Self::constant(1))),
            (_, ..=0) => Ok((self.times(&Self::constant(-1))?, Self::constant(-1))),
            _ => Err(error!(MissingFact, "the sign of the stride {} is not known", Named(self))),
        }
    }
}

impl Leaf for i64 {
    #[inline]
    fn constant(value: i64) -> Self {
        value
    }

    #[inline]
    fn as_constant(&self) -> Option<i64> {
        Some(*self)
    }

    fn apply(&self, op: Op, other: &Self) -> Result<Self> {
        op.fold(*self, *other)
    }

    #[inline]
    fn range(&self) -> (i64, i64) {
        (*self, *self)
    }

    fn is_multiple_of(&self, divisor: &Self) -> bool {
        divisor.divides(self)
    }

    fn equals(&self, other: &Self) -> bool {
        self == other
    }
}

/// Prints a leaf as its value, or else by its name.
pub(super) struct Named<'a, I>(pub &'a I);

impl<I: Leaf> fmt::Display for Named<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_constant() {
            Some(value) => write!(f, "{value}"),
            None => write!(f, "{:?}", self.0),
        }
    }
}
