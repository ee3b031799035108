//! Inverses, and the contiguous run that two layouts have in common.

use super::{Layout, Leaf, Mode, compose::Digits, leaf::Named, search::MAX_TRIED, tree::Short};
use crate::error::{Result, ensure, error};

impl<I: Leaf> Layout<I> {
    /// The coalesced leaves by rising stride, each with its step in the 1-D index.
    fn leaves_with_places(&self) -> Result<Vec<(Mode<I>, I)>> {
        let mut placed: Vec<(Mode<I>, I)> = Vec::new();
        for mode in Self::merged(self.leaves())? {
            let place = placed.last().map_or(Ok(I::constant(1)), |(before, place)| place.times(&before.extent))?;
            placed.push((mode, place));
        }
        // CuTe's exchange sort, which is not stable: among equal strides, it decides the inverse.
        for first in 0..placed.len() {
            for later in first + 1..placed.len() {
                if placed[later].0.stride.range().1 < placed[first].0.stride.range().0 {
                    placed.swap(first, later);
                }
            }
        }
        Ok(placed)
    }

    /// A layout `r` with `self(r(i)) == i` for all `i < size(r)`: as long as the strides are
    /// proven to follow on from each other.
    pub fn right_inverse(&self) -> Result<Self> {
        let mut placed = self.leaves_with_places()?;
        if placed.iter().any(|(mode, _)| mode.extent.is(0)) {
            return Ok(Self::strided(I::constant(0), I::constant(0)));
        }
        let mut inverse = Short::new();
        let mut reached = I::constant(1);
        while let Some(next) = placed.iter().position(|(mode, _)| mode.stride.same_as(&reached)) {
            let (Mode { extent, .. }, place) = placed.remove(next);
            reached = reached.times(&extent)?;
            inverse.push(Mode { extent, stride: place });
        }
        Self::merged(&inverse).map(Self::from_leaves)
    }

    /// A layout `r` with `r(self(i)) == i`, or `self(r(self(i))) == self(i)` if offsets repeat.
    pub fn left_inverse(&self) -> Result<Self> {
        self.invert_offsets().map_err(|error| error.context(format_args!("found no left inverse of {self}")))
    }

    fn invert_offsets(&self) -> Result<Self> {
        let mut placed = Vec::new();
        for (Mode { extent, stride }, place) in self.leaves_with_places()? {
            let stride =
                stride.known().ok_or_else(|| error!(MissingFact, "the stride {} is not a constant", Named(&stride)))?;
            ensure!(stride >= 0, NoLayout, "the stride {stride} is negative");
            ensure!(!extent.is(0), Invalid, "it is empty");
            placed.push((stride, extent, place));
        }

        let mut inverse = Short::new();
        let (mut below, mut open) = (1, Mode::<I>::unit());
        let mut overlaps = false;
        for (stride, extent, place) in placed {
            if stride == 0 {
                continue;
            }
            ensure!(stride % below == 0, NoLayout, "the stride {stride} is not a multiple of the stride {below}");
            overlaps |= open.extent.range().1 > stride / below;
            inverse.push(Mode { extent: I::constant(stride / below), stride: open.stride });
            (below, open) = (stride, Mode { extent, stride: place });
        }
        inverse.push(if inverse.is_empty() { Mode { extent: self.size()?, stride: open.stride } } else { open });
        let inverse = Self::from_leaves(Self::merged(&inverse)?);
        if overlaps {
            let constants = self.to_constant().zip(inverse.to_constant());
            let (layout, inverse) = constants.ok_or_else(|| error!(MissingFact, "its modes may overlap"))?;
            let size = layout.size()?;
            ensure!(
                size <= MAX_TRIED,
                Limit,
                "its modes overlap, and over {MAX_TRIED} coordinates would need checking"
            );
            for index in (0..size).rev() {
                let offset = layout.at(&index)?;
                ensure!(layout.at(&inverse.at(&offset)?)? == offset, NoLayout, "its modes overlap");
            }
        }
        Ok(inverse)
    }

    /// A layout `r` of constant size with `self(r(i)) == other(r(i)) == i`: the indices of the
    /// longest vector that is proven contiguous in both.
    pub fn max_common_layout(&self, other: &Self) -> Result<Self> {
        let digits = Digits::of(self)?;
        let mut common = Short::new();
        let mut length = 1;
        for mode in other.right_inverse()?.leaves() {
            let Some(run) = digits.run(mode).filter(|&run| run > 1) else { break };
            common.push(Mode { extent: I::constant(run), stride: mode.stride.clone() });
            length = length.times(&run)?;
            let image = self.compose(&Self::flat(common.clone())).and_then(|image| image.coalesce());
            if image.ok().and_then(|image| image.to_constant()) != Some(Layout::strided(length, 1)) {
                common.pop();
                break;
            }
            if !mode.extent.is(run) {
                break;
            }
        }
        Ok(Self::from_leaves(common))
    }

    pub fn max_common_vector(&self, other: &Self) -> Result<I> {
        self.max_common_layout(other)?.size()
    }
}

impl<I: Leaf> Digits<I> {
    /// How many steps along `mode` stay inside one digit.
    fn run(&self, mode: &Mode<I>) -> Option<i64> {
        let (extent, mut step) = (mode.extent.known()?, mode.stride.known()?);
        for digit in &self.bounded {
            let radix = digit.extent.known()?;
            if !radix.divides(&step) {
                return Some(extent.min(radix.over_ceil(&(step.checked_rem(radix)?)).ok()?));
            }
            step /= radix;
        }
        Some(extent)
    }
}
