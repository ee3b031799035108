//! What can stand for a coordinate or a shape in a kernel.

use std::ops::RangeFull;

use warploom_layout::generic::{Coord, Tree};

use crate::Error;
use crate::lang::view::Index;
use crate::lang::{Integer, Val};
use crate::trace;

/// An integer of either stage, `..` for a mode that is kept, or a tuple, array or `Vec` of these.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no coordinate",
    label = "expected an integer, a `Val` of one, `..`, or a tuple of these"
)]
pub trait Coordinate {
    #[doc(hidden)]
    fn into_coord(self) -> Coord<Index>;
}

impl<T: Integer> Coordinate for Val<T> {
    #[track_caller]
    fn into_coord(self) -> Coord<Index> {
        Tree::Leaf(Some(self.cast::<usize>().into()))
    }
}

macro_rules! integers {
    ($($ty:ty)*) => {$(
        impl Coordinate for $ty {
            fn into_coord(self) -> Coord<Index> {
                Tree::Leaf(Some(Index::Constant(self as i64)))
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 usize i8 i16 i32 isize);

impl Coordinate for i64 {
    fn into_coord(self) -> Coord<Index> {
        Tree::Leaf(Some(Index::Constant(self)))
    }
}

impl Coordinate for RangeFull {
    fn into_coord(self) -> Coord<Index> {
        Tree::Leaf(None)
    }
}

/// `None` keeps the mode, as `..` does.
impl<C: Coordinate> Coordinate for Option<C> {
    fn into_coord(self) -> Coord<Index> {
        self.map_or(Tree::Leaf(None), C::into_coord)
    }
}

impl<C: Coordinate> Coordinate for Vec<C> {
    fn into_coord(self) -> Coord<Index> {
        Tree::Tuple(self.into_iter().map(C::into_coord).collect())
    }
}

impl<C: Coordinate, const N: usize> Coordinate for [C; N] {
    fn into_coord(self) -> Coord<Index> {
        Vec::from(self).into_coord()
    }
}

macro_rules! tuples {
    ($(($($part:ident $n:tt),*))*) => {$(
        impl<$($part: Coordinate),*> Coordinate for ($($part,)*) {
            #[track_caller]
            fn into_coord(self) -> Coord<Index> {
                Tree::Tuple(vec![$(self.$n.into_coord()),*])
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// One entry for each mode, of a coordinate that is not nested.
#[track_caller]
pub(super) fn indices(coord: impl Coordinate) -> Vec<Option<Index>> {
    let entries: Option<_> = coord.into_coord().modes().iter().map(|mode| mode.as_leaf().copied()).collect();
    let Some(entries) = entries else {
        trace::fail(Error::new("a nested tuple stands where one integer for each mode is expected"));
    };
    entries
}

/// A coordinate that keeps no mode, such as a shape.
#[track_caller]
pub(crate) fn integers(coord: impl Coordinate) -> Tree<Index> {
    let is_natural = |index: &Index| !matches!(index, Index::Constant(..0));
    let Ok(tree) = coord.into_coord().try_map_leaves(|index| index.filter(is_natural).ok_or(())) else {
        trace::fail(Error::new("`..` or a negative number stands where an extent or an index is expected"));
    };
    tree
}

/// A coordinate that is a single integer.
#[track_caller]
pub(crate) fn integer(coord: impl Coordinate) -> Index {
    let Tree::Leaf(index) = integers(coord) else {
        trace::fail(Error::new("a tuple stands where one integer is expected"));
    };
    index
}
