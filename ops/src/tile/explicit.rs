//! What only an explicit kernel does with tiles: make them with a group, change them in place, and reach their registers.

use warploom_codegen::Error;
use warploom_codegen::lang::{Coordinate, Fragment, IntoVal, Readable, Tensor, Val, require};
use warploom_codegen::trace;
use warploom_layout::{Element, Layout, Space};

use super::any::{AnyTile, tile_shape};
use super::{INDEXED, Tile};
use crate::register_tile::{Grain, RegisterTile, TvLayout, Visit, count_of};
use crate::{Group, enter};

impl Group {
    /// Loads a tile of constant shape, neighbouring threads taking neighbouring vectors. Masked elements are zero.
    #[track_caller]
    pub fn load<T: Element, S: Space, A: Readable>(&self, tensor: &Tensor<T, S, A>) -> Tile<T> {
        self.load_or(tensor, T::default())
    }

    /// [`Group::load`], with `fill` for the masked elements.
    #[track_caller]
    pub fn load_or<T: Element, S: Space, A: Readable>(
        &self,
        tensor: &Tensor<T, S, A>,
        fill: impl IntoVal<Element = T>,
    ) -> Tile<T> {
        let _call = enter();
        RegisterTile::load(self, &self.coalesced(tensor), &tensor.untyped(), fill.into_val().node(), None).into()
    }

    /// A tile with nothing written in it, with the layout that [`Group::load`] would give `tensor`, and so quick to store there.
    #[track_caller]
    pub fn tile_for<T: Element, S, A>(&self, tensor: &Tensor<T, S, A>) -> Tile<T> {
        let _call = enter();
        RegisterTile::unwritten(self, self.coalesced(tensor), T::DTYPE).into()
    }

    /// A tile of `shape` with `value` in every element.
    #[track_caller]
    pub fn full<V: IntoVal>(&self, shape: impl Coordinate, value: V) -> Tile<V::Element> {
        let _call = enter();
        Tile::of(AnyTile::generate(Some(self), &tile_shape(shape), Visit::default(), &mut |_| {
            vec![value.into_val().node()]
        }))
    }

    /// The tile `[0, 1, .., len - 1]`.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Tile<usize> {
        let _call = enter();
        Tile::of(AnyTile::generate(Some(self), &tile_shape(len), INDEXED, &mut |coord| coord.to_vec()))
    }

    #[track_caller]
    fn coalesced<T, S, A>(&self, tensor: &Tensor<T, S, A>) -> TvLayout {
        TvLayout::coalesced(&tile_shape(tensor.extents()), self.size(), Grain::of(&tensor.untyped()))
    }
}

#[track_caller]
fn refuse_in_program() -> ! {
    let help = "there a tile is a value with no registers to name: declare it with `let mut`, and assign to it";
    trace::fail(Error::new("a tile program cannot change a tile in place, or ask for its layout").with_help(help))
}

impl<T> Tile<T> {
    #[track_caller]
    pub(crate) fn held(&self) -> &RegisterTile {
        let AnyTile::Registers(tile) = &self.any else { refuse_in_program() };
        tile
    }
}

/// A tile program has no threads to speak of, and refuses these, but for `load_alike`.
impl<T: Element> Tile<T> {
    /// The tile of which each thread's `values` are a part. `thread_values` maps `(thread, value)` to a column-major
    /// index into `shape`, as CuTe's thread-value layouts do.
    #[track_caller]
    pub fn from_fragment<const RANK: usize>(
        group: &Group,
        shape: [usize; RANK],
        thread_values: &Layout,
        values: &Fragment<T>,
    ) -> Self {
        let _call = enter();
        let tv_layout = TvLayout::of_layout(&shape, thread_values);
        let (has, needs) = (
            [group.size(), values.extents().iter().product()],
            [&tv_layout.threads, &tv_layout.values].map(|steps| count_of(steps)),
        );
        require(
            has == needs,
            format_args!("{thread_values} needs {needs:?} threads and values, and there are {has:?}"),
        );
        RegisterTile::new(group, tv_layout, values).into()
    }

    /// This thread's elements, in the order of [`Tile::thread_values`], with any padding.
    #[track_caller]
    pub fn fragment(&self) -> &Fragment<T> {
        let Some(fragment) = &self.fragment else { refuse_in_program() };
        fragment
    }

    /// The layout that maps `(thread, value)` to a column-major index into [`Tile::padded_shape`].
    #[track_caller]
    pub fn thread_values(&self) -> Layout {
        self.held().tv_layout.layout()
    }

    /// The extents that the threads cover. They pass the tile's where it does not divide among them, and the values
    /// there hold anything.
    #[track_caller]
    pub fn padded_shape(&self) -> Vec<usize> {
        self.held().tv_layout.padded_shape()
    }

    /// A new tile full of `value` whose threads hold the elements that go with their own of this one. `shape` is this
    /// tile's, with 1 for some modes: `[rows, 1]` has a value for each row.
    #[track_caller]
    pub fn filled_alike<const RANK: usize, V: IntoVal>(&self, shape: [usize; RANK], value: V) -> Tile<V::Element> {
        let (_call, tile) = (enter(), self.held());
        RegisterTile::filled(&tile.group, tile.tv_layout.broadcast_from(&shape), value.into_val().node()).into()
    }

    /// Loads `tensor` so that each thread gets the elements that go with its own of this tile: a residual of the same
    /// shape, or a bias of one row. Masked elements are zero. In a tile program it is [`load`](super::load).
    #[track_caller]
    pub fn load_alike<U: Element, S: Space, A: Readable>(&self, tensor: &Tensor<U, S, A>) -> Tile<U> {
        let _call = enter();
        let AnyTile::Registers(tile) = &self.any else {
            return Tile::of(AnyTile::load(tensor.untyped(), Val::from(U::default()).node(), None));
        };
        RegisterTile::read(&tile.group, &tile.tv_layout.broadcast_from(&tensor.extents()), tensor).into()
    }

    /// Overwrites every element with `value`.
    #[track_caller]
    pub fn fill(&self, value: impl IntoVal<Element = T>) {
        self.fragment().fill(value);
    }

    /// Overwrites every element with that of `other`.
    #[track_caller]
    pub fn assign(&self, other: &Tile<T>) {
        let _call = enter();
        self.held().assign(Tile::<T>::of(other.any.with_rank(self.any.shape().len())).held());
    }

    /// The part of [`Tile::reduce`] that needs no other thread: `mode` keeps one element for each thread along it.
    /// A loop can sum into such a tile and reduce it once at the end.
    #[track_caller]
    pub fn reduce_in_threads(&self, mode: usize, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Self {
        let _call = enter();
        self.any.require_mode(mode);
        let mut combine = |pair: &[_]| vec![combine(Val::from_node(pair[0]), Val::from_node(pair[1])).node()];
        RegisterTile::reduce_in_threads(&[self.held().aliased()], mode, &mut combine).remove(0).into()
    }
}
