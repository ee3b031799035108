//! Warps that share a wide head. Each multiplies some columns of the keys, and sums some columns of the values.

use warploom::Tensor;
use warploom::layout::Operand;
use warploom::prelude::*;

use super::config::{STEP, VALUE_GROUP};

const WARP: usize = 32;
/// The scores that a lane moves at once, and how often it does.
const SCORES: [usize; 2] = [4, STEP * STEP / WARP / 4];

/// One warp, alone or in a team.
pub(super) struct Team {
    pub(super) all: Group,
    pub(super) warp: Group,
    /// Whether the cache's elements are bytes.
    is_narrow: bool,
    /// Each warp's part of the scores.
    partial_scores: Option<Shared<f32>>,
}

#[device]
impl Team {
    pub(super) fn new<C: Element>(block: &Group, warps: usize) -> Self {
        let all = block.split(warps * WARP);
        let partial_scores = (warps > 1).then(|| all.smem(Layout::col_major((SCORES[0], WARP, SCORES[1], warps))));
        Team { warp: all.warp(), all, is_narrow: size_of::<C>() == 1, partial_scores }
    }

    /// The warps take groups of columns in turn. Within a group of `inner * a * b`, the digits of `a` and `b` change places.
    fn own_columns<X, S, A>(&self, x: &Tensor<X, S, A>, [inner, a, b]: [usize; 3]) -> Tensor<X, S, A> {
        let ([rows, columns], warps) = (x.shape(), self.all.size() / WARP);
        if warps == 1 && a == 1 {
            return x.clone();
        }
        let digits = x.reshape(vec![rows, inner, a, b, warps, columns / (inner * a * b * warps)]);
        let coord: Vec<_> = (0..6).map(|mode: usize| (mode == 4).then(|| self.warp.index())).collect();
        digits.slice(coord).permuted(&[0, 1, 3, 2, 4]).reshape((rows, columns / warps))
    }

    /// This warp's columns of queries or keys. Their order does not matter to a product, so that of a narrow cache puts the four
    /// elements that a lane gives to an `mma.sync` side by side.
    pub(super) fn key_columns<X, S, A>(&self, x: &Tensor<X, S, A>) -> Tensor<X, S, A> {
        self.own_columns(x, if self.is_narrow { [2, 2, 4] } else { [STEP, 1, 1] })
    }

    /// This warp's columns of values or results. In a narrow cache, those that a lane gives to four `mma.sync`s are side by side.
    pub(super) fn value_columns<X, S, A>(&self, x: &Tensor<X, S, A>) -> Tensor<X, S, A> {
        self.own_columns(x, if self.is_narrow { [1, 4, VALUE_GROUP / 4] } else { [VALUE_GROUP, 1, 1] })
    }

    /// Adds `a` times the transpose of a part of a stage to `sums`.
    pub(super) fn multiply<T: Element, C: Element>(&self, sums: &Tile<f32>, a: &Tile<T>, b: &Shared<C>) {
        self.warp.gemm(sums, a, &self.warp.load_operand_as::<T, C, _, _>(Operand::B, b));
    }

    /// Adds up the warps' `scores`, in one order, so that all get the same bits. The team must meet before it does so again.
    pub(super) fn join(&self, scores: &Tile<f32>) {
        let Some(all) = &self.partial_scores else { return };
        let (own, of_warp) =
            (scores.fragment().reshape(SCORES), |warp: Val<usize>| all.slice((.., self.warp.lane(), .., warp)));
        of_warp(self.warp.index()).store(&own);
        self.all.sync();
        own.store(
            &(1..self.all.size() / WARP).fold(of_warp(0.into()).load(), |sum, warp| sum + of_warp(warp.into()).load()),
        );
    }
}
