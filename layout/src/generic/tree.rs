//! Nested tuples: the form of shapes, strides, coordinates and layouts.

use std::{convert::Infallible, fmt, slice};

use smallvec::SmallVec;

use super::leaf::{Leaf, Named};
use crate::error::{Result, ensure, error};

/// A list that is seldom longer than a layout has leaves.
pub(super) type Short<T> = SmallVec<[T; 8]>;

/// A leaf, or a tuple of trees. A tuple of one differs from its only member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tree<T> {
    Leaf(T),
    Tuple(Vec<Tree<T>>),
}

impl<T> Tree<T> {
    /// A tuple of leaves.
    pub fn flat(leaves: impl IntoIterator<Item = T>) -> Self {
        Self::Tuple(leaves.into_iter().map(Self::Leaf).collect())
    }

    pub fn pair(first: Self, second: Self) -> Self {
        Self::Tuple(vec![first, second])
    }

    pub fn as_leaf(&self) -> Option<&T> {
        match self {
            Self::Leaf(leaf) => Some(leaf),
            Self::Tuple(_) => None,
        }
    }

    /// The top-level members; a leaf is its own only mode.
    pub fn modes(&self) -> &[Self] {
        match self {
            Self::Leaf(_) => slice::from_ref(self),
            Self::Tuple(modes) => modes,
        }
    }

    pub fn into_modes(self) -> Vec<Self> {
        match self {
            Self::Leaf(_) => vec![self],
            Self::Tuple(modes) => modes,
        }
    }

    pub fn mode(&self, index: usize) -> Result<&Self> {
        self.modes().get(index).ok_or_else(|| error!(OutOfRange, "there is no mode {index} at rank {}", self.rank()))
    }

    /// The two modes of a tree of rank 2.
    pub fn into_pair(self) -> Result<(Self, Self)> {
        let rank = self.rank();
        let [first, second] =
            self.into_modes().try_into().map_err(|_| error!(Invalid, "expected two modes, found {rank}"))?;
        Ok((first, second))
    }

    pub fn rank(&self) -> usize {
        self.modes().len()
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Leaf(_) => 0,
            Self::Tuple(modes) => 1 + modes.iter().map(Self::depth).max().unwrap_or(0),
        }
    }

    /// The leaves from left to right.
    pub fn leaves(&self) -> SmallVec<[&T; 8]> {
        fn gather<'a, T>(tree: &'a Tree<T>, leaves: &mut Short<&'a T>) {
            for mode in tree.modes() {
                match mode {
                    Tree::Leaf(leaf) => leaves.push(leaf),
                    Tree::Tuple(_) => gather(mode, leaves),
                }
            }
        }
        let mut leaves = Short::new();
        gather(self, &mut leaves);
        leaves
    }

    pub fn map_leaves<U>(&self, mut convert: impl FnMut(&T) -> U) -> Tree<U> {
        let Ok(tree) = self.graft(&mut |leaf| Ok::<_, Infallible>(Tree::Leaf(convert(leaf))));
        tree
    }

    pub fn try_map_leaves<U, E>(&self, mut convert: impl FnMut(&T) -> Result<U, E>) -> Result<Tree<U>, E> {
        self.graft(&mut |leaf| convert(leaf).map(Tree::Leaf))
    }

    /// Replaces each leaf, from left to right, by a tree.
    pub fn graft<U, E>(&self, grow: &mut impl FnMut(&T) -> Result<Tree<U>, E>) -> Result<Tree<U>, E> {
        match self {
            Self::Leaf(leaf) => grow(leaf),
            Self::Tuple(modes) => {
                let mut grown = Vec::with_capacity(modes.len());
                for mode in modes {
                    grown.push(mode.graft(grow)?);
                }
                Ok(Tree::Tuple(grown))
            }
        }
    }
}

impl<T: Clone> Tree<T> {
    /// Removes all nesting; a leaf stays a leaf.
    pub fn flatten(&self) -> Self {
        match self {
            Self::Leaf(_) => self.clone(),
            Self::Tuple(_) => Self::flat(self.leaves().into_iter().cloned()),
        }
    }

    /// Gathers the modes `begin..end` into one.
    pub fn group(&self, begin: usize, end: usize) -> Result<Self> {
        let rank = self.rank();
        ensure!(begin < end && end <= rank, OutOfRange, "cannot group the modes {begin}..{end} at rank {rank}");
        let mut modes = self.modes().to_vec();
        let grouped = modes.drain(begin..end).collect();
        modes.insert(begin, Self::Tuple(grouped));
        Ok(Self::Tuple(modes))
    }

    /// The tuple of the listed modes.
    pub fn select(&self, modes: &[usize]) -> Result<Self> {
        modes.iter().map(|&index| self.mode(index).cloned()).collect::<Result<_>>().map(Self::Tuple)
    }

    /// A tuple of at least `rank` modes, filled up with `filler`.
    pub(crate) fn padded(&self, rank: usize, filler: T) -> Self {
        let mut modes = self.modes().to_vec();
        modes.resize(rank.max(modes.len()), Self::Leaf(filler));
        Self::Tuple(modes)
    }
}

impl<I: Leaf> Tree<I> {
    /// The product of the leaves: the size of a shape.
    pub fn product(&self) -> Result<I> {
        self.leaves().into_iter().try_fold(I::constant(1), |product, leaf| product.times(leaf))
    }

    /// The coordinate in this shape, leaf by leaf, of a 1-D index or a coarser coordinate.
    pub fn idx2crd(&self, coord: &Self) -> Result<Self> {
        match (self, coord) {
            (_, Self::Leaf(index)) => {
                let mut left = self.leaves().len();
                let mut rest = index.clone();
                self.try_map_leaves(|extent| {
                    left -= 1;
                    if left == 0 {
                        return Ok(rest.clone());
                    }
                    let digit = rest.modulo(extent);
                    rest = rest.over(extent)?;
                    digit
                })
            }
            (Self::Tuple(modes), Self::Tuple(coords)) if modes.len() == coords.len() => modes
                .iter()
                .zip(coords)
                .map(|(mode, coord)| mode.idx2crd(coord))
                .collect::<Result<_>>()
                .map(Self::Tuple),
            _ => Err(error!(Invalid, "the coordinate {coord} does not fit the shape {self}")),
        }
    }
}

pub(crate) fn write_list<T>(
    f: &mut fmt::Formatter<'_>,
    [open, close]: [&str; 2],
    items: &[T],
    mut write: impl FnMut(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.iter().enumerate() {
        f.write_str(if index == 0 { "" } else { "," })?;
        write(f, item)?;
    }
    f.write_str(close)
}

impl<I: Leaf> fmt::Display for Tree<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(leaf) => Named(leaf).fmt(f),
            Self::Tuple(modes) => write_list(f, ["(", ")"], modes, |f, mode| mode.fmt(f)),
        }
    }
}

impl<I: Leaf> fmt::Display for Tree<Option<I>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(Some(leaf)) => Named(leaf).fmt(f),
            Self::Leaf(None) => f.write_str("_"),
            Self::Tuple(modes) => write_list(f, ["(", ")"], modes, |f, mode| mode.fmt(f)),
        }
    }
}
