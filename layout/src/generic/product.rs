//! Repeating a layout.

use super::{Layout, Leaf, Tiler, Tree, leaf::Named};
use crate::error::{Result, ensure, error};

impl<I: Leaf> Layout<I> {
    /// Where the copies of `self` start when they are arranged by `arrangement`.
    fn copies(&self, arrangement: &Self) -> Result<Self> {
        let count = arrangement.cosize()?;
        let cotarget = self.size()?.times(&count)?;
        let mut starts = self.complement_in(&[&cotarget])?;
        if starts.size()?.range().0 < count.range().1 {
            // Gaps too small for a copy can use up the cotarget. Reaching past the whole block
            // gives the complement a last mode that is safe to count along.
            starts = self.complement_in(&[&cotarget.plus(&self.cosize()?.times(&I::constant(2))?)?])?;
        }
        starts.compose(arrangement)
    }

    /// `((block_m, copies_m), (block_n, copies_n), ..)`, or `(block, copies)` for a plain layout.
    pub fn logical_product(&self, tiler: &Tiler<I>) -> Result<Self> {
        tiler.apply(self, |block, arrangement| Ok(Self::pair(block.clone(), block.copies(arrangement)?)))
    }

    pub fn zipped_product(&self, tiler: &Tiler<I>) -> Result<Self> {
        tiler.unzip(self.logical_product(tiler)?).map(|(block, copies)| Self::pair(block, copies))
    }

    pub fn tiled_product(&self, tiler: &Tiler<I>) -> Result<Self> {
        self.zipped_product(tiler)?.unpack(false)
    }

    pub fn flat_product(&self, tiler: &Tiler<I>) -> Result<Self> {
        self.zipped_product(tiler)?.unpack(true)
    }

    /// Each mode is `(block, copies)`: whole blocks lie side by side.
    pub fn blocked_product(&self, arrangement: &Self) -> Result<Self> {
        if self.as_leaf().is_some() && arrangement.rank() == 1 {
            return Ok(Self::Tuple(vec![Self::pair(self.clone(), self.copies(arrangement)?)]));
        }
        self.zip_with_copies(arrangement, Self::pair)
    }

    /// Each mode is `(copies, block)`: the blocks are interleaved.
    pub fn raked_product(&self, arrangement: &Self) -> Result<Self> {
        if arrangement.as_leaf().is_some() && self.rank() == 1 {
            return Ok(Self::Tuple(vec![Self::pair(self.copies(arrangement)?, self.clone())]));
        }
        self.zip_with_copies(arrangement, |block, copies| Self::pair(copies, block))
    }

    fn zip_with_copies(&self, arrangement: &Self, join: fn(Self, Self) -> Self) -> Result<Self> {
        let rank = self.rank().max(arrangement.rank());
        let copies = self.copies(&arrangement.padded_to(rank))?;
        let pairs = self.padded_to(rank).into_modes().into_iter().zip(copies.into_modes());
        Ok(Self::Tuple(pairs.map(|(block, copies)| join(block, copies)).collect()))
    }

    /// Repeats `self` until it has `shape`, first along the mode whose number in `order` is least.
    pub fn tile_to_shape(&self, shape: &Tree<I>, order: &[usize]) -> Result<Self> {
        ensure!(self.rank() <= shape.rank(), Invalid, "the block {self} has more modes than the shape {shape}");
        let mut counts = Vec::new();
        for (block, target) in self.padded_to(shape.rank()).modes().iter().zip(shape.modes()) {
            let (block, target) = (block.size()?, target.product()?);
            if !block.divides(&target) {
                let constant = block.known().and(target.known()).is_some();
                let (block, target) = (Named(&block), Named(&target));
                ensure!(constant, MissingFact, "{target} is not known to be a multiple of the block's extent {block}");
                return Err(error!(
                    NoLayout,
                    "the block {self} does not tile {shape}: {block} does not divide {target}"
                ));
            }
            counts.push(Tree::Leaf(target.over(&block)?));
        }
        let counts = if shape.as_leaf().is_some() { counts.remove(0) } else { Tree::Tuple(counts) };
        self.blocked_product(&Self::ordered(&counts, order)?)
    }
}
