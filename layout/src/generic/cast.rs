//! The layout of the same memory, counted in wider or narrower elements.

use super::{Layout, Leaf, Mode, leaf::Named};
use crate::error::{Result, ensure, error};

impl<I: Leaf> Layout<I> {
    /// The layout of the groups of `factor` neighbouring elements that `self` touches.
    pub fn upcast(&self, factor: i64) -> Result<Self> {
        ensure!(factor > 0, Invalid, "cannot upcast by {factor}: the factor must be positive");
        self.grouped(factor).map_err(|error| error.context(format_args!("cannot upcast {self} by {factor}")))
    }

    fn grouped(&self, factor: i64) -> Result<Self> {
        let group = I::constant(factor);
        let mut reach_in_group = 0;
        let result = self.try_map_leaves(|Mode { extent, stride }| {
            if group.divides(stride) {
                return Ok(Mode { extent: extent.clone(), stride: stride.over(&group)? });
            }
            let missing =
                || error!(MissingFact, "the stride {} is not known to be a multiple of {factor}", Named(stride));
            let stride = stride.known().ok_or_else(missing)?;
            let (step, sign) = stride.magnitude_and_sign()?;
            let fits = extent.range().1.saturating_sub(1).saturating_mul(step) < factor;
            ensure!(factor % step == 0 || fits, NoLayout, "neither of {stride} and {factor} divides the other");
            let per_group = factor.over_ceil(&step)?;
            let last = extent.known().map_or(per_group - 1, |extent| (extent - 1).max(0) % per_group);
            reach_in_group = reach_in_group.plus(&last.times(&step)?)?;
            Ok(Mode { extent: extent.over_ceil(&I::constant(per_group))?, stride: I::constant(sign) })
        })?;
        ensure!(reach_in_group < factor, NoLayout, "its modes add up across the edge of a group");
        Ok(result)
    }

    /// The layout of the `factor` parts of each element; they go in the leaf of stride 1 or -1.
    pub fn downcast(&self, factor: i64) -> Result<Self> {
        ensure!(factor > 0, Invalid, "cannot downcast by {factor}: the factor must be positive");
        let leaves = self.leaves();
        let adjacent = (0..leaves.len()).filter(|&leaf| leaves[leaf].stride.is(1) || leaves[leaf].stride.is(-1));
        let widened = adjacent.min_by_key(|&leaf| (leaves[leaf].extent.is(1), leaves[leaf].stride.is(-1)));
        ensure!(widened.is_some() || factor == 1, NoLayout, "cannot downcast {self}: no mode has stride 1");
        let mut positions = 0..;
        self.try_map_leaves(|Mode { extent, stride }| {
            let (of_extent, of_stride) = if positions.next() == widened { (factor, 1) } else { (1, factor) };
            Ok(Mode { extent: extent.times(&I::constant(of_extent))?, stride: stride.times(&I::constant(of_stride))? })
        })
    }

    /// The layout of the same bits when elements go from `from_bits` to `to_bits` wide.
    pub fn recast(&self, from_bits: u32, to_bits: u32) -> Result<Self> {
        ensure!(from_bits > 0 && to_bits > 0, Invalid, "an element cannot be 0 bits wide");
        let (mut common, mut rest) = (from_bits, to_bits);
        while rest != 0 {
            (common, rest) = (rest, common % rest);
        }
        // Splitting first means that no group is rounded up on the way.
        self.downcast((from_bits / common).into())?.upcast((to_bits / common).into())
    }
}
