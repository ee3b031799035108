//! Rewriting a layout with fewer leaves.

use super::{Layout, Leaf, Mode, Tree, tree::Short};
use crate::error::{Result, ensure};

impl<I: Leaf> Mode<I> {
    /// Whether `next` goes on where this leaf ends.
    fn continues_in(&self, next: &Self) -> bool {
        self.extent.times(&self.stride).is_ok_and(|end| end.same_as(&next.stride))
    }
}

/// Appends `mode` to `modes`, as part of the last one if it can be.
pub(super) fn push_merging<I: Leaf>(modes: &mut Short<Mode<I>>, mode: &Mode<I>) -> Result<()> {
    match modes.last_mut() {
        Some(last) if last.continues_in(mode) => last.extent = last.extent.times(&mode.extent)?,
        _ => modes.push(mode.clone()),
    }
    Ok(())
}

impl<I: Leaf> Layout<I> {
    /// `1:0`, a leaf or a flat tuple.
    pub(super) fn from_leaves(mut modes: Short<Mode<I>>) -> Self {
        if modes.len() > 1 { Self::flat(modes) } else { Self::Leaf(modes.pop().unwrap_or_else(Mode::unit)) }
    }

    pub(super) fn merged<'a>(leaves: impl IntoIterator<Item = &'a Mode<I>>) -> Result<Short<Mode<I>>>
    where
        I: 'a,
    {
        let mut modes = Short::new();
        for mode in leaves.into_iter().filter(|mode| !mode.extent.is(1)) {
            push_merging(&mut modes, mode)?;
        }
        Ok(modes)
    }

    /// The same function on `0..size` with the fewest leaves.
    pub fn coalesce(&self) -> Result<Self> {
        Self::merged(self.leaves()).map(Self::from_leaves)
    }

    /// Coalesces without the leaves of stride 0.
    pub fn filter(&self) -> Result<Self> {
        self.filtered().map(Self::from_leaves)
    }

    pub(super) fn filtered(&self) -> Result<Short<Mode<I>>> {
        Self::merged(self.leaves().into_iter().filter(|mode| !mode.stride.is(0) || mode.extent.is(0)))
    }

    /// Applies `rewrite` to the mode at each leaf of `profile`; modes past the profile stay.
    pub fn by_profile<P>(&self, profile: &Tree<P>, rewrite: &impl Fn(&Self) -> Result<Self>) -> Result<Self> {
        match profile {
            Tree::Leaf(_) => rewrite(self),
            Tree::Tuple(profiles) => self.by_mode(profiles, |mode, profile| mode.by_profile(profile, rewrite)),
        }
    }

    /// Rewrites the leading modes, one for each guide.
    pub(super) fn by_mode<G>(&self, guides: &[G], rewrite: impl Fn(&Self, &G) -> Result<Self>) -> Result<Self> {
        let (wanted, rank) = (guides.len(), self.rank());
        ensure!(wanted <= rank, Invalid, "{wanted} modes are asked of {self}, which has {rank}");
        let mut modes = Vec::with_capacity(rank);
        for (mode, guide) in self.modes().iter().zip(guides) {
            modes.push(rewrite(mode, guide)?);
        }
        modes.extend_from_slice(&self.modes()[wanted..]);
        Ok(Self::Tuple(modes))
    }
}
