//! Shapes, coordinates and tilers, written as nested Rust tuples.

use std::{fmt, ops::RangeFull};

use crate::{
    error::Result,
    generic::{self, Tree},
    layout::{self, Layout},
};

/// An integer or a tuple of `IntTuple`s: a shape, a stride or a coordinate.
///
/// ```
/// # use warploom_layout::IntTuple;
/// assert_eq!(IntTuple::from((2, (3, 4))).to_string(), "(2,(3,4))");
/// assert_eq!(IntTuple::from([4]).to_string(), "(4)");
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IntTuple(pub(crate) Tree<i64>);

/// A coordinate in which `..` (`_` in text) keeps a mode: `(2, ..)` is row 2.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Coord(pub(crate) generic::Coord<i64>);

/// How to tile a layout: by a [`Layout`], by an extent, not at all (`..`), or by a tuple with one
/// of those for each mode. In text, the tuple is written `<3:3,(2,4):(1,8)>`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tiler(pub(crate) generic::Tiler<i64>);

impl IntTuple {
    /// The integer, unless this is a tuple.
    pub fn as_int(&self) -> Option<i64> {
        self.0.as_leaf().copied()
    }

    /// The top-level members; an integer is its own only mode.
    pub fn modes(&self) -> impl ExactSizeIterator<Item = IntTuple> + DoubleEndedIterator {
        self.0.modes().iter().cloned().map(Self)
    }

    /// The integers from left to right.
    pub fn leaves(&self) -> Vec<i64> {
        self.0.leaves().into_iter().copied().collect()
    }

    /// The number of top-level members.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// How deeply tuples are nested; 0 for an integer.
    pub fn depth(&self) -> usize {
        self.0.depth()
    }

    /// The product of the integers.
    pub fn size(&self) -> Result<i64> {
        self.0.product()
    }

    #[doc(hidden)]
    pub fn as_generic(&self) -> &Tree<i64> {
        &self.0
    }
}

impl Coord {
    #[doc(hidden)]
    pub fn as_generic(&self) -> &generic::Coord<i64> {
        &self.0
    }
}

impl Tiler {
    /// The tiler, if its layouts and extents are sound.
    #[doc(hidden)]
    pub fn as_generic(&self) -> Result<&generic::Tiler<i64>> {
        fn check(tiler: &generic::Tiler<i64>) -> Result<()> {
            match tiler {
                generic::Tiler::Keep => Ok(()),
                generic::Tiler::Extent(extent) => layout::measure(&Tree::strided(*extent, 1)).map(drop),
                generic::Tiler::Layout(tile) => layout::measure(tile).map(drop),
                generic::Tiler::Modes(modes) => modes.iter().try_for_each(check),
            }
        }
        check(&self.0).map(|()| &self.0)
    }
}

#[doc(hidden)]
impl From<Tree<i64>> for IntTuple {
    fn from(tree: Tree<i64>) -> Self {
        Self(tree)
    }
}

impl From<IntTuple> for Coord {
    fn from(coord: IntTuple) -> Self {
        Self(coord.0.map_leaves(|&index| Some(index)))
    }
}

impl From<RangeFull> for Coord {
    fn from(_: RangeFull) -> Self {
        Self(Tree::Leaf(None))
    }
}

impl From<IntTuple> for Tiler {
    fn from(shape: IntTuple) -> Self {
        Self(generic::Tiler::from_shape(&shape.0))
    }
}

impl From<RangeFull> for Tiler {
    fn from(_: RangeFull) -> Self {
        Self(generic::Tiler::Keep)
    }
}

impl From<Layout> for Tiler {
    fn from(layout: Layout) -> Self {
        Self(generic::Tiler::Layout(layout.into_core()))
    }
}

impl From<&Layout> for Tiler {
    fn from(layout: &Layout) -> Self {
        layout.clone().into()
    }
}

macro_rules! conversions {
    ($type:ident, $leaf:expr, $tuple:expr) => {
        conversions!(@integers $type, $leaf, i32 i64 isize u32 u64 usize);
        conversions!(@tuples $type, $tuple, A B C D E F G H);

        impl From<&$type> for $type {
            fn from(value: &$type) -> Self {
                value.clone()
            }
        }

        impl<T: Into<$type>> From<Vec<T>> for $type {
            fn from(modes: Vec<T>) -> Self {
                modes.into_iter().collect()
            }
        }

        impl<T: Into<$type>, const N: usize> From<[T; N]> for $type {
            fn from(modes: [T; N]) -> Self {
                modes.into_iter().collect()
            }
        }

        impl<T: Into<$type> + Clone> From<&[T]> for $type {
            fn from(modes: &[T]) -> Self {
                modes.iter().cloned().collect()
            }
        }

        impl<T: Into<$type>> FromIterator<T> for $type {
            fn from_iter<I: IntoIterator<Item = T>>(modes: I) -> Self {
                Self($tuple(modes.into_iter().map(|mode| mode.into().0).collect()))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0.to_string())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
    (@integers $type:ident, $leaf:expr, $($integer:ty)*) => {$(
        impl From<$integer> for $type {
            fn from(value: $integer) -> Self {
                // No layout accepts `i64::MAX`, so a larger value surfaces as an overflow.
                Self($leaf(value.try_into().unwrap_or(i64::MAX)))
            }
        }
    )*};
    (@tuples $type:ident, $tuple:expr,) => {};
    (@tuples $type:ident, $tuple:expr, $first:ident $($rest:ident)*) => {
        impl<$first: Into<$type>, $($rest: Into<$type>),*> From<($first, $($rest),*)> for $type {
            #[allow(non_snake_case)]
            fn from(($first, $($rest),*): ($first, $($rest),*)) -> Self {
                Self($tuple(vec![$first.into().0, $($rest.into().0),*]))
            }
        }

        conversions!(@tuples $type, $tuple, $($rest)*);
    };
}

conversions!(IntTuple, Tree::Leaf, Tree::Tuple);
conversions!(Coord, |index| Tree::Leaf(Some(index)), Tree::Tuple);
conversions!(Tiler, generic::Tiler::Extent, generic::Tiler::Modes);
