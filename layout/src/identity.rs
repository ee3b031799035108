//! Coordinate tensors: layouts that tell where an element came from.

use std::fmt;

use crate::{
    error::Result,
    generic::{self, Scaled},
    layout::Layout,
    tuple::IntTuple,
};

/// A function from coordinates to the coordinates of the shape it was cut from: CuTe's identity
/// tensor. Tile it like the data, and it tells which elements lie past the edge.
///
/// ```
/// # use warploom_layout::{CoordLayout, local_tile};
/// let tile = local_tile(&CoordLayout::identity((10, 7))?, (4, 3), (2, 2))?;
/// assert_eq!(tile.to_string(), "(8,6) o (4,3):(1@0,1@1)");
/// assert_eq!(tile.eval((1, 2))?.to_string(), "(9,8)");
/// assert!(!tile.is_inside((1, 2))?);
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CoordLayout {
    pub(crate) whole: IntTuple,
    /// One integer for each leaf of `whole`.
    pub(crate) origin: Vec<i64>,
    pub(crate) steps: generic::Layout<Scaled<i64>>,
}

impl CoordLayout {
    /// The layout that maps each coordinate of `shape` to itself.
    pub fn identity(shape: impl Into<IntTuple>) -> Result<Self> {
        let whole = shape.into();
        Layout::col_major(&whole).check()?;
        let origin = vec![0; whole.0.leaves().len()];
        Ok(Self { origin, steps: generic::Layout::identity(&whole.0), whole })
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        IntTuple(self.steps.map_leaves(|leaf| *leaf.extent.value()))
    }

    /// The coordinate in the original shape, nested as that is.
    pub fn eval(&self, coord: impl Into<IntTuple>) -> Result<IntTuple> {
        let mut position = self.origin.clone();
        self.steps.advance(&mut position, &coord.into().0.map_leaves(|&index| Some(Scaled::Plain(index))))?;
        Ok(self.nested(&position))
    }

    /// Whether `coord` stands for an element of the original shape.
    pub fn is_inside(&self, coord: impl Into<IntTuple>) -> Result<bool> {
        let position = self.eval(coord)?.leaves();
        Ok(position.iter().zip(self.whole.leaves()).all(|(index, extent)| (0..extent).contains(index)))
    }

    fn nested(&self, position: &[i64]) -> IntTuple {
        let mut indices = position.iter().copied();
        IntTuple(self.whole.0.map_leaves(|_| indices.next().unwrap_or(0)))
    }
}

impl fmt::Display for CoordLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} o {}", self.nested(&self.origin), self.steps)
    }
}

impl fmt::Debug for CoordLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
