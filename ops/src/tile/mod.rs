//! Tiles: what a tile program computes with, and what a group of an explicit kernel holds in its registers.

mod along;
mod any;
mod explicit;
mod functions;
mod operators;
mod print;
mod tuples;
mod value;
mod vocabulary;

use std::fmt;

use any::{AnyTile, tile_shape};
pub use operators::TileOperand;
pub use tuples::TileTuple;
pub use vocabulary::{
    arange, atomic_add, atomic_max, atomic_min, dot, dot_i32, full, gather, gather_or, load, load_or, random_bits,
    random_normal, random_uniform, scatter, scatter_add, store, zeros,
};
use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::plain_extents;
use warploom_codegen::lang::{Coordinate, Fragment, IntoVal, Val, require};
use warploom_codegen::trace::{self, Node, or_fail};
use warploom_layout::Element;

use crate::enter;
use crate::register_tile::{RegisterTile, Visit};

/// A tile of constant shape, spread over a block's threads. Its operations speak of rows and columns, never of lanes.
///
/// It is a value: a `let mut` one can be assigned in device loops, and a device `if` can give one. Operators take a
/// scalar or a tile on either side, by value or by reference, and broadcast as NumPy's do. Elements move between
/// threads wherever an operation needs them to. A clone is a copy.
///
/// In an explicit kernel, `transposed`, `permuted`, `unsqueeze`, `squeeze` and `part` are views, as a tensor's are:
/// `fill` and `assign` of either tile change both. Those of a `let mut` tile are copies.
pub struct Tile<T> {
    any: AnyTile,
    /// The registers of a group's tile, under their type.
    fragment: Option<Fragment<T>>,
    /// Whether those are a variable's, which an assignment overwrites.
    is_variable: bool,
}

impl<T> From<RegisterTile> for Tile<T> {
    fn from(tile: RegisterTile) -> Self {
        Tile::of(AnyTile::Registers(tile))
    }
}

impl<T> Clone for Tile<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        Tile::of(self.any.clone())
    }
}

#[track_caller]
pub(crate) fn with_rank<const RANK: usize>(shape: &[usize]) -> [usize; RANK] {
    or_fail(shape.try_into().map_err(|_| format!("the tile has {} modes where {RANK} are expected", shape.len())))
}

const INDEXED: Visit = Visit { is_indexed: true, is_once: false };

impl<T> Tile<T> {
    fn of(any: AnyTile) -> Self {
        let fragment = if let AnyTile::Registers(tile) = &any { Some(tile.values.retyped()) } else { None };
        Tile { any, fragment, is_variable: false }
    }

    /// A tile that may lie in this one's registers.
    #[track_caller]
    fn derived(&self, any: AnyTile) -> Self {
        Tile::of(if self.is_variable { any.clone() } else { any })
    }

    /// With `f` of the elements of `inputs`.
    #[track_caller]
    fn mapped(inputs: &[&AnyTile], visit: Visit, f: impl Fn(&[Node]) -> Val<T>) -> Self
    where
        T: Element,
    {
        let _call = enter();
        Tile::of(AnyTile::map(inputs, &[], visit, &mut |elements| vec![f(elements).node()]).remove(0))
    }

    /// The extents, as in `let [rows, cols] = tile.shape()`.
    #[track_caller]
    pub fn shape<const RANK: usize>(&self) -> [usize; RANK] {
        let _call = enter();
        with_rank(self.any.shape())
    }

    /// The tile with its first two modes swapped.
    #[track_caller]
    pub fn transposed(&self) -> Self {
        let _call = enter();
        require(self.any.shape().len() >= 2, "a tile of one mode cannot be transposed");
        self.permuted(&[1, 0].into_iter().chain(2..self.any.shape().len()).collect::<Vec<_>>())
    }

    /// The tile whose mode `i` is this one's mode `order[i]`.
    #[track_caller]
    pub fn permuted(&self, order: &[usize]) -> Self {
        let (_call, rank) = (enter(), self.any.shape().len());
        let is_order = order.len() == rank && (0..rank).all(|mode| order.contains(&mode));
        require(is_order, format_args!("{order:?} is no order of a tile's {rank} modes"));
        self.derived(self.any.reindexed(order.iter().copied().map(Some).collect()))
    }

    /// The tile with a new mode of extent 1 at position `mode`: `unsqueeze(1)` makes a column of a vector.
    #[track_caller]
    pub fn unsqueeze(&self, mode: usize) -> Self {
        let (_call, rank) = (enter(), self.any.shape().len());
        require(mode <= rank, format_args!("a tile of {rank} modes has no place {mode} for another"));
        self.derived(self.any.reindexed((0..mode).map(Some).chain([None]).chain((mode..rank).map(Some)).collect()))
    }

    /// The tile without `mode`, which has the extent 1.
    #[track_caller]
    pub fn squeeze(&self, mode: usize) -> Self {
        let (_call, shape) = (enter(), self.any.shape());
        require(
            shape.get(mode) == Some(&1),
            format_args!("mode {mode} of the shape {shape:?} does not have the extent 1"),
        );
        self.derived(self.any.reindexed((0..shape.len()).filter(|&other| other != mode).map(Some).collect()))
    }

    /// The part at `coord`, when the tile is cut into parts of `shape`. Both are plain. It costs nothing where every thread has an equal
    /// share of each part.
    #[track_caller]
    pub fn part(&self, shape: impl Coordinate, coord: impl Coordinate) -> Self {
        let (_call, whole) = (enter(), self.any.shape());
        let (shape, coord) = (plain_extents(shape), plain_extents(coord));
        let is_inside = |m: usize| shape[m] > 0 && coord[m] < whole[m] / shape[m];
        let exists = [shape.len(), coord.len()] == [whole.len(); 2] && (0..whole.len()).all(is_inside);
        require(exists, format_args!("a tile of shape {whole:?} has no part of shape {shape:?} at {coord:?}"));
        self.derived(self.any.window(coord.iter().zip(&shape).map(|(index, extent)| index * extent).collect(), &shape))
    }

    /// The elements at the even coordinates along `mode`, and those at the odd ones, as new tiles of half the extent.
    #[track_caller]
    pub fn deinterleaved(&self, mode: usize) -> [Self; 2] {
        let _call = enter();
        let mut halves = self.any.deinterleaved(mode);
        [(); 2].map(|()| Tile::of(halves.remove(0)))
    }
}

impl<T: Element> Tile<T> {
    /// A new tile with `f` of each element. `f` may load, branch and loop.
    #[track_caller]
    pub fn map<V: IntoVal>(&self, f: impl Fn(Val<T>) -> V) -> Tile<V::Element> {
        Tile::mapped(&[&self.any], Visit::default(), |element| f(Val::from_node(element[0])).into_val())
    }

    /// A new tile with `f` of each element's coordinate and value.
    #[track_caller]
    pub fn map_indexed<const RANK: usize, V: IntoVal>(
        &self,
        f: impl Fn([Val<usize>; RANK], Val<T>) -> V,
    ) -> Tile<V::Element> {
        self.shape::<RANK>();
        let coord = |nodes: &[Node]| std::array::from_fn(|mode| Val::from_node(nodes[1 + mode]));
        Tile::mapped(&[&self.any], INDEXED, |nodes| f(coord(nodes), Val::from_node(nodes[0])).into_val())
    }

    /// Runs `f` once on each element's coordinate and value. That includes the elements that were masked when the tile
    /// was loaded, which [`Tensor::contains`](warploom_codegen::lang::Tensor::contains) tells.
    #[track_caller]
    pub fn for_each<const RANK: usize>(&self, f: impl Fn([Val<usize>; RANK], Val<T>)) {
        self.shape::<RANK>();
        self.visit_once(|value, coord| f(std::array::from_fn(|mode| coord[mode]), value));
    }

    #[track_caller]
    fn visit_once(&self, f: impl Fn(Val<T>, &[Val<usize>])) {
        let _call = if let AnyTile::Registers(tile) = &self.any { tile.group.enter() } else { enter() };
        AnyTile::map(&[&self.any], &[], Visit { is_indexed: true, is_once: true }, &mut |nodes| {
            f(Val::from_node(nodes[0]), &nodes[1..].iter().copied().map(Val::from_node).collect::<Vec<_>>());
            Vec::new()
        });
    }

    /// A new tile with `f` of each element and the one at the same coordinate of `other`.
    #[track_caller]
    pub fn zip<U: Element, V: IntoVal>(&self, other: &Tile<U>, f: impl Fn(Val<T>, Val<U>) -> V) -> Tile<V::Element> {
        self.zip_all([other], |own, [other]| f(own, other))
    }

    /// [`Tile::zip`] with any number of others.
    #[track_caller]
    pub fn zip_all<U: Element, V: IntoVal, const N: usize>(
        &self,
        others: [&Tile<U>; N],
        f: impl Fn(Val<T>, [Val<U>; N]) -> V,
    ) -> Tile<V::Element> {
        let inputs: Vec<_> = [&self.any].into_iter().chain(others.map(|other| &other.any)).collect();
        Tile::mapped(&inputs, Visit::default(), |nodes| {
            f(Val::from_node(nodes[0]), std::array::from_fn(|n| Val::from_node(nodes[1 + n]))).into_val()
        })
    }

    /// A new tile with each element cast to `U`, as Rust's `as` does.
    #[track_caller]
    pub fn cast<U: Element>(&self) -> Tile<U> {
        // In generic code, a loaded tile that already has the type stays in its stage.
        if U::DTYPE == T::DTYPE && matches!(self.any, AnyTile::Symbol(_)) {
            return Tile::of(self.any.clone());
        }
        self.map(Val::cast)
    }

    /// A new tile with each element's bits as another type of the same width.
    #[track_caller]
    pub fn bitcast<U: Element>(&self) -> Tile<U> {
        self.map(Val::bitcast)
    }

    /// The tile repeated to fill `shape`.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl Coordinate) -> Self {
        let (_call, shape) = (enter(), tile_shape(shape));
        let result = AnyTile::map(&[&self.any], &shape, Visit::default(), &mut |element| element.to_vec()).remove(0);
        require(
            result.shape() == shape,
            format_args!("the shape {:?} does not broadcast to {shape:?}", self.any.shape()),
        );
        Tile::of(result)
    }

    /// A tile of this one's shape, with each element's coordinate along `mode`.
    #[track_caller]
    pub fn indices(&self, mode: usize) -> Tile<usize> {
        let _call = enter();
        self.any.require_mode(mode);
        Tile::of(match &self.any {
            AnyTile::Registers(RegisterTile { group, tv_layout, .. }) => AnyTile::Registers(
                RegisterTile::map(group, tv_layout, &[], INDEXED, &mut |coord| vec![coord[mode]]).remove(0),
            ),
            AnyTile::Symbol(symbol) => AnyTile::generate(None, &symbol.shape, INDEXED, &mut |coord| vec![coord[mode]]),
        })
    }

    /// `indices(0)`: the row of each element.
    #[track_caller]
    pub fn rows(&self) -> Tile<usize> {
        self.indices(0)
    }

    /// `indices(1)`: the column of each element.
    #[track_caller]
    pub fn columns(&self) -> Tile<usize> {
        self.indices(1)
    }

    /// The one element of a tile whose extents are all 1, such as a reduction's result.
    #[track_caller]
    pub fn item(&self) -> Val<T> {
        let (_call, shape) = (enter(), self.any.shape());
        let is_one = shape.iter().all(|&extent| extent == 1);
        require(is_one, format_args!("a tile of shape {shape:?} is no single element; reduce it, or take a `part`"));
        Val::from_node(self.any.elements(vec![0; shape.len()], shape)[0])
    }
}

impl<T: Element> fmt::Debug for Tile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile[{}] {:?}", T::DTYPE, self.any.shape())?;
        match &self.any {
            AnyTile::Registers(tile) => write!(f, " {}", tile.tv_layout.layout()),
            AnyTile::Symbol(_) => Ok(()),
        }
    }
}

impl<T> Named for Tile<T> {
    fn name(&self, name: &'static str) {
        match &self.any {
            AnyTile::Registers(tile) => tile.values.name(name),
            AnyTile::Symbol(symbol) => trace::name(symbol.handle, name),
        }
    }
}
