//! Exchanges among the lanes of a warp. All 32 lanes must take part.

use super::Mentions;
use crate::ir::ValueId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Index,
    Xor,
    /// With `Up` and `Down`, a lane whose source is outside the warp keeps its own value.
    Up,
    Down,
}

#[derive(Clone, Debug)]
pub enum WarpOp {
    /// `value` has any 32-bit type, and `lane` is a `U32` taken modulo 32.
    Shuffle { mode: Shuffle, result: ValueId, value: ValueId, lane: ValueId },
    /// Bit `i` of the `U32` result is lane `i`'s predicate.
    Ballot { result: ValueId, predicate: ValueId },
    /// `elect.sync`: true in one lane, the same each time.
    Elect { result: ValueId },
    /// `__syncwarp`, which also orders the lanes' memory accesses.
    Sync,
}

impl WarpOp {
    pub(super) fn mentions<'m, 'a>(&self, m: &'m mut Mentions<'a>) -> &'m mut Mentions<'a> {
        match self {
            WarpOp::Shuffle { result, value, lane, .. } => m.operands([value, lane]).results([result]),
            WarpOp::Ballot { result, predicate } => m.operands([predicate]).results([result]),
            WarpOp::Elect { result } => m.results([result]),
            WarpOp::Sync => m,
        }
    }
}
