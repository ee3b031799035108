//! Layouts as functions: building, measuring, evaluating and slicing them.

use std::fmt;

use super::{Leaf, Tree};
use crate::error::{Result, ensure, error};

/// One leaf of a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode<I> {
    pub extent: I,
    pub stride: I,
}

/// Shape and stride in one tree, so that they cannot differ in form.
pub type Layout<I> = Tree<Mode<I>>;

/// A coordinate in which `None` keeps a mode.
pub type Coord<I> = Tree<Option<I>>;

impl<I: Leaf> Mode<I> {
    /// `1:0`.
    pub fn unit() -> Self {
        Self { extent: I::constant(1), stride: I::constant(0) }
    }
}

impl<I: Leaf> Layout<I> {
    pub fn new(shape: &Tree<I>, stride: &Tree<I>) -> Result<Self> {
        fn zip<I: Leaf>(shape: &Tree<I>, stride: &Tree<I>) -> Option<Layout<I>> {
            match (shape, stride) {
                (Tree::Leaf(extent), Tree::Leaf(stride)) => Some(Layout::strided(extent.clone(), stride.clone())),
                (Tree::Tuple(shapes), Tree::Tuple(strides)) if shapes.len() == strides.len() => shapes
                    .iter()
                    .zip(strides)
                    .map(|(shape, stride)| zip(shape, stride))
                    .collect::<Option<_>>()
                    .map(Tree::Tuple),
                _ => None,
            }
        }
        zip(shape, stride)
            .ok_or_else(|| error!(Invalid, "the shape {shape} and the stride {stride} are nested differently"))
    }

    /// `extent:stride`.
    pub fn strided(extent: I, stride: I) -> Self {
        Self::Leaf(Mode { extent, stride })
    }

    /// The compact layout whose leftmost leaf runs fastest. As in CuTe, an extent of 1 has stride 0.
    pub fn col_major(shape: &Tree<I>) -> Result<Self> {
        Self::compact(shape, I::constant(1))
    }

    /// The compact layout whose rightmost leaf runs fastest.
    pub fn row_major(shape: &Tree<I>) -> Result<Self> {
        fn mirror<T: Clone>(tree: &Tree<T>) -> Tree<T> {
            match tree {
                Tree::Leaf(_) => tree.clone(),
                Tree::Tuple(modes) => Tree::Tuple(modes.iter().rev().map(mirror).collect()),
            }
        }
        Ok(mirror(&Self::col_major(&mirror(shape))?))
    }

    /// The compact layout whose modes run faster the lower their number in `order` is.
    pub fn ordered(shape: &Tree<I>, order: &[usize]) -> Result<Self> {
        let rank = shape.rank();
        ensure!(order.len() == rank, Invalid, "the order has {} modes and the shape {shape} has {rank}", order.len());
        let mut fastest_first: Vec<_> = (0..rank).collect();
        fastest_first.sort_by_key(|&mode| order[mode]);
        let mut modes = vec![Self::Leaf(Mode::unit()); rank];
        let mut stride = I::constant(1);
        for mode in fastest_first {
            modes[mode] = Self::compact(&shape.modes()[mode], stride.clone())?;
            stride = stride.times(&shape.modes()[mode].product()?)?;
        }
        Ok(if shape.as_leaf().is_some() { modes.remove(0) } else { Self::Tuple(modes) })
    }

    fn compact(shape: &Tree<I>, mut stride: I) -> Result<Self> {
        let mut previous = I::constant(1);
        shape.try_map_leaves(|extent| {
            stride = stride.times(&previous)?;
            previous = extent.clone();
            Ok(if extent.is(1) { Mode::unit() } else { Mode { extent: extent.clone(), stride: stride.clone() } })
        })
    }

    /// The same layout over another kind of leaf.
    pub fn map<J>(&self, mut convert: impl FnMut(&I) -> J) -> Layout<J> {
        self.map_leaves(|mode| Mode { extent: convert(&mode.extent), stride: convert(&mode.stride) })
    }

    /// The constant layout, if every leaf is known.
    pub fn to_constant(&self) -> Option<Layout<i64>> {
        let known = |mode: &Mode<I>| Some(Mode { extent: mode.extent.known()?, stride: mode.stride.known()? });
        self.try_map_leaves(|mode| known(mode).ok_or(())).ok()
    }

    pub fn shape(&self) -> Tree<I> {
        self.map_leaves(|mode| mode.extent.clone())
    }

    pub fn stride(&self) -> Tree<I> {
        self.map_leaves(|mode| mode.stride.clone())
    }

    pub fn size(&self) -> Result<I> {
        match self {
            Self::Leaf(mode) => Ok(mode.extent.clone()),
            Self::Tuple(modes) => modes.iter().try_fold(I::constant(1), |size, mode| size.times(&mode.size()?)),
        }
    }

    /// The number of offsets from the least to the greatest, for a layout that is not empty.
    pub fn cosize(&self) -> Result<I> {
        let leaves = self.leaves();
        if leaves.iter().any(|mode| mode.extent.is(0)) {
            return Ok(I::constant(0));
        }
        leaves.into_iter().filter(|mode| !mode.extent.is(1)).try_fold(I::constant(1), |cosize, mode| {
            let last = mode.extent.plus(&I::constant(-1))?;
            cosize.plus(&last.times(&mode.stride.magnitude_and_sign()?.0)?)
        })
    }

    /// The offset of a 1-D index. Past the size, the last leaf keeps counting.
    pub fn at(&self, index: &I) -> Result<I> {
        let mut offset = I::constant(0);
        self.index_terms(index, &mut |term| offset.plus(&term).map(|sum| offset = sum))?;
        Ok(offset)
    }

    /// The offset of a coordinate, each leaf of which is a 1-D index into its mode.
    pub fn eval(&self, coord: &Tree<I>) -> Result<I> {
        self.offset(&coord.map_leaves(|index| Some(index.clone())))
    }

    /// The offset of a coordinate, with 0 for each kept mode.
    pub fn offset(&self, coord: &Coord<I>) -> Result<I> {
        let mut offset = I::constant(0);
        self.terms(coord, &mut |term| offset.plus(&term).map(|sum| offset = sum))?;
        Ok(offset)
    }

    /// Visits the products of digit and stride that add up to the offset of `coord`.
    pub(super) fn terms(&self, coord: &Coord<I>, visit: &mut impl FnMut(I) -> Result<()>) -> Result<()> {
        self.along(coord, &mut |mode, index| index.map_or(Ok(()), |index| mode.index_terms(index, visit)))
    }

    fn index_terms(&self, index: &I, visit: &mut impl FnMut(I) -> Result<()>) -> Result<()> {
        let leaves = self.leaves();
        let Some((last, leading)) = leaves.split_last() else { return Ok(()) };
        let mut rest = index.clone();
        for Mode { extent, stride } in leading {
            let (least, greatest) = rest.range();
            if least >= 0 && greatest < extent.range().0.max(1) {
                return visit(rest.times(stride)?);
            }
            if !stride.is(0) {
                visit(rest.modulo(extent)?.times(stride)?)?;
            }
            rest = rest.over(extent)?;
        }
        visit(rest.times(&last.stride)?)
    }

    /// Visits each leaf of `coord` with the mode that it stands for.
    fn along(&self, coord: &Coord<I>, visit: &mut impl FnMut(&Self, Option<&I>) -> Result<()>) -> Result<()> {
        match coord {
            Tree::Leaf(index) => visit(self, index.as_ref()),
            Tree::Tuple(coords) => {
                ensure!(
                    coords.len() == self.rank(),
                    Invalid,
                    "the coordinate {coord} does not fit the shape {}",
                    self.shape()
                );
                self.modes().iter().zip(coords).try_for_each(|(mode, coord)| mode.along(coord, visit))
            }
        }
    }

    /// The tuple of the modes that `coord` keeps. [`Self::offset`] gives where it starts.
    pub fn slice(&self, coord: &Coord<I>) -> Result<Self> {
        self.pick(coord, true)
    }

    /// The tuple of the modes that `coord` fixes.
    pub fn dice(&self, coord: &Coord<I>) -> Result<Self> {
        self.pick(coord, false)
    }

    fn pick(&self, coord: &Coord<I>, kept: bool) -> Result<Self> {
        if coord.as_leaf().is_some_and(|index| index.is_none() == kept) {
            return Ok(self.clone());
        }
        let mut picked = Vec::new();
        self.along(coord, &mut |mode, index| {
            picked.extend((index.is_none() == kept).then(|| mode.clone()));
            Ok(())
        })?;
        Ok(Self::Tuple(picked))
    }
}

impl Layout<i64> {
    /// The same constants as another kind of leaf.
    pub fn lift<J: Leaf>(&self) -> Layout<J> {
        self.map(|&value| J::constant(value))
    }
}

impl<I: Leaf> fmt::Display for Layout<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.shape(), self.stride())
    }
}
