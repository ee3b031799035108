//! Strides that step along an axis, for layouts that give coordinates in place of offsets.

use std::fmt;

use super::{Coord, Layout, Leaf, Mode, Op, Tree, leaf::Named};
use crate::error::{Result, ensure, error};

/// A plain integer, or CuTe's scaled basis `by@axis`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scaled<I> {
    Plain(I),
    Step { axis: usize, by: I },
}

impl<I> Scaled<I> {
    /// The integer, without its axis.
    pub fn value(&self) -> &I {
        let (Self::Plain(value) | Self::Step { by: value, .. }) = self;
        value
    }

    pub fn axis(&self) -> Option<usize> {
        match self {
            Self::Plain(_) => None,
            Self::Step { axis, .. } => Some(*axis),
        }
    }
}

impl<I: Leaf> Leaf for Scaled<I> {
    fn constant(value: i64) -> Self {
        Self::Plain(I::constant(value))
    }

    fn as_constant(&self) -> Option<i64> {
        self.value().known().filter(|&value| value == 0 || self.axis().is_none())
    }

    fn known(&self) -> Option<i64> {
        self.as_constant()
    }

    fn apply(&self, op: Op, other: &Self) -> Result<Self> {
        let axis = match (op, self.axis(), other.axis()) {
            (_, None, None) => None,
            (Op::Mul | Op::Div, Some(axis), None) | (Op::Mul, None, Some(axis)) => Some(axis),
            (Op::Add, Some(axis), Some(other)) if axis == other => Some(axis),
            _ => return Err(error!(NoLayout, "{self:?} and {other:?} do not combine into a step along one axis")),
        };
        let by = self.value().combine(op, other.value())?;
        Ok(match axis {
            Some(axis) => Self::Step { axis, by },
            None => Self::Plain(by),
        })
    }

    fn range(&self) -> (i64, i64) {
        self.value().range()
    }

    fn is_multiple_of(&self, divisor: &Self) -> bool {
        divisor.axis().is_none() && divisor.value().divides(self.value())
    }

    fn equals(&self, other: &Self) -> bool {
        self.axis() == other.axis() && self.value().same_as(other.value())
    }
}

impl<I: Leaf> fmt::Debug for Scaled<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Named(self.value()))?;
        self.axis().map_or(Ok(()), |axis| write!(f, "@{axis}"))
    }
}

impl<I: Leaf> Layout<Scaled<I>> {
    /// The layout that maps each coordinate of `shape` to itself, with one axis for each leaf.
    pub fn identity(shape: &Tree<I>) -> Self {
        let mut axes = 0;
        shape.map_leaves(|extent| {
            axes += 1;
            Mode { extent: Scaled::Plain(extent.clone()), stride: Scaled::Step { axis: axes - 1, by: I::constant(1) } }
        })
    }

    /// Adds to `position`, which has an integer for each axis, the steps that lead to `coord`.
    pub fn advance(&self, position: &mut [I], coord: &Coord<Scaled<I>>) -> Result<()> {
        self.terms(coord, &mut |term| {
            if !term.is(0) {
                let axis = axis_of(&term, position.len())?;
                position[axis] = position[axis].plus(term.value())?;
            }
            Ok(())
        })
    }

    /// The plain layout of offsets, when each axis has the stride given for it.
    pub fn with_strides(&self, strides: &[I]) -> Result<Layout<I>> {
        self.try_map_leaves(|Mode { extent, stride }| {
            let stride = if stride.is(0) {
                I::constant(0)
            } else {
                stride.value().times(&strides[axis_of(stride, strides.len())?])?
            };
            Ok(Mode { extent: extent.value().clone(), stride })
        })
    }

    /// The plain layout of the position along one axis.
    pub fn along_axis(&self, axis: usize) -> Layout<I> {
        self.map_leaves(|Mode { extent, stride }| Mode {
            extent: extent.value().clone(),
            stride: if stride.axis() == Some(axis) { stride.value().clone() } else { I::constant(0) },
        })
    }
}

fn axis_of<I: Leaf>(step: &Scaled<I>, axes: usize) -> Result<usize> {
    let axis = step.axis().unwrap_or(usize::MAX);
    ensure!(axis < axes, Invalid, "{step:?} is not a step along one of {axes} axes");
    Ok(axis)
}
