//! Tuples of tiles, as tiles of tuples.

use warploom_codegen::lang::{IntoVal, Val};
use warploom_codegen::trace::Node;
use warploom_layout::Element;

use super::Tile;
use super::any::AnyTile;
use crate::enter;
use crate::register_tile::Visit;

mod sealed {
    pub trait Sealed {}
}

/// Two to four references to tiles that broadcast to one shape, such as `(&values, &indices)`.
pub trait TileTuple: sealed::Sealed + Sized {
    /// A `Val` for each of the tiles.
    type Elements;
    /// A tile for each of them.
    type Tiles;

    /// A new tile with `f` of the elements at each coordinate.
    #[track_caller]
    fn map<V: IntoVal>(self, f: impl Fn(Self::Elements) -> V) -> Tile<V::Element>;

    /// [`Tile::reduce`] of the tuples of elements.
    #[track_caller]
    fn reduce(self, mode: usize, combine: impl Fn(Self::Elements, Self::Elements) -> Self::Elements) -> Self::Tiles;

    /// [`Tile::scan`] of the tuples of elements.
    #[track_caller]
    fn scan(self, mode: usize, combine: impl Fn(Self::Elements, Self::Elements) -> Self::Elements) -> Self::Tiles;
}

macro_rules! tuples {
    ($(($($element:ident $n:tt),*))*) => {$(
        impl<$($element),*> sealed::Sealed for ($(&Tile<$element>,)*) {}

        impl<$($element: Element),*> TileTuple for ($(&Tile<$element>,)*) {
            type Elements = ($(Val<$element>,)*);
            type Tiles = ($(Tile<$element>,)*);

            fn map<V: IntoVal>(self, f: impl Fn(Self::Elements) -> V) -> Tile<V::Element> {
                Tile::mapped(&[$(&self.$n.any),*], Visit::default(), |nodes| f(($(Val::from_node(nodes[$n]),)*)).into_val())
            }

            tuples!(@fold reduce true $($n)*);
            tuples!(@fold scan false $($n)*);
        }
    )*};
    (@fold $name:ident $reduces:literal $($n:tt)*) => {
        fn $name(self, mode: usize, combine: impl Fn(Self::Elements, Self::Elements) -> Self::Elements) -> Self::Tiles {
            let (_call, elements) = (enter(), |nodes: &[Node]| ($(Val::from_node(nodes[$n]),)*));
            let tiles = AnyTile::fold(&[$(&self.$n.any),*], mode, $reduces, &mut |both| {
                let combined = combine(elements(both), elements(&both[both.len() / 2..]));
                vec![$(combined.$n.node()),*]
            });
            ($(Tile::of(tiles[$n].aliased()),)*)
        }
    };
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
