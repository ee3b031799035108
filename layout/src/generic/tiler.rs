//! Tilers, and cutting a layout into tiles.

use std::fmt;

use super::{Coord, Layout, Leaf, Mode, Tree, leaf::Named, tree::Short, write_list};
use crate::error::{Result, ensure};

/// What to do with a layout, or with each of its modes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tiler<I> {
    /// `_`: leave the mode alone.
    Keep,
    /// The first `n` elements.
    Extent(I),
    Layout(Layout<I>),
    Modes(Vec<Tiler<I>>),
}

impl<I: Leaf> Tiler<I> {
    /// One extent for each leaf of `shape`.
    pub fn from_shape(shape: &Tree<I>) -> Self {
        match shape {
            Tree::Leaf(extent) => Self::Extent(extent.clone()),
            Tree::Tuple(modes) => Self::Modes(modes.iter().map(Self::from_shape).collect()),
        }
    }

    /// The same tiler over another kind of leaf.
    pub fn map<J>(&self, convert: &mut impl FnMut(&I) -> J) -> Tiler<J> {
        match self {
            Self::Keep => Tiler::Keep,
            Self::Extent(extent) => Tiler::Extent(convert(extent)),
            Self::Layout(layout) => Tiler::Layout(layout.map(convert)),
            Self::Modes(modes) => Tiler::Modes(modes.iter().map(|mode| mode.map(convert)).collect()),
        }
    }

    /// Applies `operation` to each mode of `layout` that has a tile here.
    pub(super) fn apply(
        &self,
        layout: &Layout<I>,
        operation: fn(&Layout<I>, &Layout<I>) -> Result<Layout<I>>,
    ) -> Result<Layout<I>> {
        match self {
            Self::Keep => Ok(layout.clone()),
            Self::Extent(extent) => operation(layout, &Layout::col_major(&Tree::Leaf(extent.clone()))?),
            Self::Layout(tile) => operation(layout, tile),
            Self::Modes(tilers) => layout.by_mode(tilers, |mode, tiler| tiler.apply(mode, operation)),
        }
    }

    /// Gathers the first and the second halves of the pairs that [`Self::apply`] made.
    pub(super) fn unzip(&self, layout: Layout<I>) -> Result<(Layout<I>, Layout<I>)> {
        let Self::Modes(tilers) = self else {
            ensure!(layout.rank() == 2, Invalid, "`_` cannot zip {layout}: it is not a pair of a tile and a rest");
            return layout.into_pair();
        };
        let mut modes = layout.into_modes().into_iter();
        let halves = tilers.iter().zip(&mut modes).map(|(tiler, mode)| tiler.unzip(mode));
        let (firsts, mut seconds): (Vec<_>, Vec<_>) = halves.collect::<Result<_>>()?;
        seconds.extend(modes);
        Ok((Tree::Tuple(firsts), Tree::Tuple(seconds)))
    }
}

impl Tiler<i64> {
    /// The same constants as another kind of leaf.
    pub fn lift<J: Leaf>(&self) -> Tiler<J> {
        self.map(&mut |&value| J::constant(value))
    }
}

impl<I: Leaf> Layout<I> {
    /// Composition by mode. As in CuTe, the modes past the tiler are dropped.
    pub fn composition(&self, tiler: &Tiler<I>) -> Result<Self> {
        match tiler {
            Tiler::Keep => Ok(self.clone()),
            Tiler::Extent(extent) => self.compose(&Self::strided(extent.clone(), I::constant(1))),
            Tiler::Layout(inner) => self.compose(inner),
            Tiler::Modes(tilers) => {
                let mut modes = self.by_mode(tilers, Self::composition)?.into_modes();
                modes.truncate(tilers.len());
                Ok(Self::Tuple(modes))
            }
        }
    }

    /// `(tile, rest)`. A tile that does not divide the size rounds the rest up.
    pub fn divide(&self, tile: &Self) -> Result<Self> {
        let coalesced = Self::merged(self.leaves())?;
        let extents: Short<_> = coalesced.iter().map(|mode| &mode.extent).collect();
        self.compose(&Self::pair(tile.clone(), tile.complement_in(&extents)?))
    }

    /// `((tile_m, rest_m), (tile_n, rest_n), ..)`.
    pub fn logical_divide(&self, tiler: &Tiler<I>) -> Result<Self> {
        tiler.apply(self, Self::divide)
    }

    /// `((tile_m, tile_n), (rest_m, rest_n, ..))`.
    pub fn zipped_divide(&self, tiler: &Tiler<I>) -> Result<Self> {
        tiler.unzip(self.logical_divide(tiler)?).map(|(tile, rest)| Self::pair(tile, rest))
    }

    /// `((tile_m, tile_n), rest_m, rest_n, ..)`.
    pub fn tiled_divide(&self, tiler: &Tiler<I>) -> Result<Self> {
        self.zipped_divide(tiler)?.unpack(false)
    }

    /// `(tile_m, tile_n, rest_m, rest_n, ..)`.
    pub fn flat_divide(&self, tiler: &Tiler<I>) -> Result<Self> {
        self.zipped_divide(tiler)?.unpack(true)
    }

    /// Lifts the modes of the second of a pair to the top, and those of the first if asked.
    pub(super) fn unpack(self, first_too: bool) -> Result<Self> {
        let (first, second) = self.into_pair()?;
        let mut modes = if first_too { first.spread() } else { vec![first] };
        modes.extend(second.spread());
        Ok(Self::Tuple(modes))
    }

    /// As in CuTe, a tuple of one stays whole.
    fn spread(self) -> Vec<Self> {
        if self.rank() == 1 { vec![self] } else { self.into_modes() }
    }

    /// The zipped divide, and the coordinate that slices the tile at `coord` out of it.
    pub fn local_tile(&self, tiler: &Tiler<I>, coord: &Coord<I>) -> Result<(Self, Coord<I>)> {
        let tiled = self.zipped_divide(tiler)?;
        let coord = if coord.as_leaf().is_some() { coord.clone() } else { coord.padded(tiled.mode(1)?.rank(), None) };
        let coord = Tree::pair(tiled.mode(0)?.keep_each_mode(), coord);
        Ok((tiled, coord))
    }

    /// The zipped divide by the shape of `threads`, and the coordinate that slices out of it one
    /// element of each tile: the one where `threads` has the value `thread`.
    pub fn local_partition(&self, threads: &Layout<i64>, thread: &I) -> Result<(Self, Coord<I>)> {
        let sizes = threads.modes().iter().map(|mode| mode.size().map(|size| Tiler::Extent(I::constant(size))));
        let tiled = self.zipped_divide(&Tiler::Modes(sizes.collect::<Result<_>>()?))?;
        let inverse = threads.right_inverse()?;
        let count = inverse.size()?;
        ensure!(count == threads.filter()?.size()?, Invalid, "the thread layout {threads} skips or repeats a thread");
        ensure!(
            thread.known().is_none_or(|thread| (0..count).contains(&thread)),
            OutOfRange,
            "{threads} has no thread {}",
            Named(thread)
        );
        let coord = Tree::pair(Tree::Leaf(Some(inverse.lift().at(thread)?)), tiled.mode(1)?.keep_each_mode());
        Ok((tiled, coord))
    }

    fn keep_each_mode(&self) -> Coord<I> {
        if self.rank() == 1 { Tree::Leaf(None) } else { Tree::flat(vec![None; self.rank()]) }
    }

    /// Gives a layout at least `rank` modes, with `1:0`.
    pub fn padded_to(&self, rank: usize) -> Self {
        self.padded(rank, Mode::unit())
    }
}

impl<I: Leaf> fmt::Display for Tiler<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keep => f.write_str("_"),
            Self::Extent(extent) => Named(extent).fmt(f),
            Self::Layout(layout) => layout.fmt(f),
            Self::Modes(modes) => write_list(f, ["<", ">"], modes, |f, mode| mode.fmt(f)),
        }
    }
}
