//! Operations that rearrange coordinates and leave offsets alone, so they suit any [`Tileable`].

use std::ops::Range;

use super::Tileable;
use crate::{
    error::Result,
    generic::{self, Leaf},
    layout::Layout,
    tuple::{Coord, IntTuple, Tiler},
};

type Core<L> = generic::Layout<<L as Tileable>::Leaf>;
type ByTiler<L> = fn(&Core<L>, &generic::Tiler<<L as Tileable>::Leaf>) -> Result<Core<L>>;

fn tiled<L: Tileable>(layout: &L, tiler: Tiler, operation: ByTiler<L>) -> Result<L> {
    layout.with_core(operation(layout.core()?, &tiler.as_generic()?.lift())?)
}

fn lift<I: Leaf>(coord: Coord) -> generic::Coord<I> {
    coord.0.map_leaves(|index| index.map(I::constant))
}

/// The layout `r` with `r(i) == a(b(i))` for every coordinate `i` of `b`.
///
/// A tuple composes mode by mode and, as in CuTe, drops the modes of `a` past its end.
///
/// ```
/// # use warploom_layout::{composition, layout};
/// assert_eq!(composition(&layout!(20:2), layout!((5, 4):(4, 1)))?, layout!((5, 4):(8, 2)));
/// assert!(composition(&layout!((4, 3):(1, 10)), layout!(4:3)).is_err()); // 0, 3, 12, 21
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn composition<L: Tileable>(a: &L, b: impl Into<Tiler>) -> Result<L> {
    tiled(a, b.into(), generic::Layout::composition)
}

/// `(tile, rest)`: the composition of `layout` with the tiler and its complement.
///
/// A tuple divides mode by mode, into `((tile_m,rest_m),(tile_n,rest_n),..)`. A tile that does not
/// divide the size rounds the rest up, so the last tile reaches past the end.
///
/// ```
/// # use warploom_layout::{layout, logical_divide};
/// assert_eq!(logical_divide(&layout!(10:1), 4)?, layout!((4, 3):(1, 4)));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn logical_divide<L: Tileable>(layout: &L, tiler: impl Into<Tiler>) -> Result<L> {
    tiled(layout, tiler.into(), generic::Layout::logical_divide)
}

/// [`logical_divide`], arranged as `((tile_m,tile_n),(rest_m,rest_n,..))`.
pub fn zipped_divide<L: Tileable>(layout: &L, tiler: impl Into<Tiler>) -> Result<L> {
    tiled(layout, tiler.into(), generic::Layout::zipped_divide)
}

/// [`logical_divide`], arranged as `((tile_m,tile_n),rest_m,rest_n,..)`.
pub fn tiled_divide<L: Tileable>(layout: &L, tiler: impl Into<Tiler>) -> Result<L> {
    tiled(layout, tiler.into(), generic::Layout::tiled_divide)
}

/// [`logical_divide`], arranged as `(tile_m,tile_n,rest_m,rest_n,..)`.
pub fn flat_divide<L: Tileable>(layout: &L, tiler: impl Into<Tiler>) -> Result<L> {
    tiled(layout, tiler.into(), generic::Layout::flat_divide)
}

/// The same function on `0..size`, with the fewest leaves.
///
/// ```
/// # use warploom_layout::{coalesce, layout};
/// assert_eq!(coalesce(&layout!((2, (1, 6)):(1, (6, 2))))?, layout!(12:1));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn coalesce<L: Tileable>(layout: &L) -> Result<L> {
    layout.with_core(layout.core()?.coalesce()?)
}

/// Coalesces the mode at each leaf of `profile`, whose values do not matter: `(1, 1)` keeps rank 2.
pub fn coalesce_by<L: Tileable>(layout: &L, profile: impl Into<IntTuple>) -> Result<L> {
    layout.with_core(layout.core()?.by_profile(&profile.into().0, &generic::Layout::coalesce)?)
}

/// [`coalesce`] without the leaves of stride 0: the same offsets with none broadcast.
pub fn filter<L: Tileable>(layout: &L) -> Result<L> {
    layout.with_core(layout.core()?.filter()?)
}

/// Filters the mode at each leaf of `profile`.
pub fn filter_by<L: Tileable>(layout: &L, profile: impl Into<IntTuple>) -> Result<L> {
    layout.with_core(layout.core()?.by_profile(&profile.into().0, &generic::Layout::filter)?)
}

/// The same leaves with no nesting.
pub fn flatten<L: Tileable>(layout: &L) -> Result<L> {
    layout.with_core(layout.core()?.flatten())
}

/// Gathers a range of modes into one.
pub fn group<L: Tileable>(layout: &L, modes: Range<usize>) -> Result<L> {
    layout.with_core(layout.core()?.group(modes.start, modes.end)?)
}

/// The listed modes, in that order: `&[1, 0]` transposes.
pub fn select<L: Tileable>(layout: &L, modes: &[usize]) -> Result<L> {
    layout.with_core(layout.core()?.select(modes)?)
}

/// The modes that `coord` keeps, starting where its other indices lead.
///
/// ```
/// # use warploom_layout::{layout, slice};
/// assert_eq!(slice(&layout!((4, 8):(8, 1)), (2, ..))?, (layout!((8):(1)), 16));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn slice<L: Tileable>(layout: &L, coord: impl Into<Coord>) -> Result<L::Slice> {
    layout.slice_core(layout.core()?, &lift(coord.into()))
}

/// The modes that [`slice()`] drops.
pub fn dice<L: Tileable>(layout: &L, coord: impl Into<Coord>) -> Result<L> {
    layout.with_core(layout.core()?.dice(&lift(coord.into()))?)
}

/// The tile at `coord` among the tiles of `layout`. A kept or missing mode of `coord` runs over tiles.
///
/// ```
/// # use warploom_layout::{layout, local_tile};
/// let matrix = layout!((256, 64):(64, 1));
/// assert_eq!(local_tile(&matrix, (128, 8), (1, ..))?, (layout!((128, 8, 8):(64, 1, 8)), 8192));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn local_tile<L: Tileable>(layout: &L, tiler: impl Into<Tiler>, coord: impl Into<Coord>) -> Result<L::Slice> {
    let (tiles, coord) = layout.core()?.local_tile(&tiler.into().as_generic()?.lift(), &lift(coord.into()))?;
    layout.slice_core(&tiles, &coord)
}

/// The elements of one thread when `threads`, which maps a position to a thread, is repeated over `layout`.
pub fn local_partition<L: Tileable>(layout: &L, threads: &Layout, thread: usize) -> Result<L::Slice> {
    let thread = Leaf::constant(thread.try_into().unwrap_or(i64::MAX));
    let (tiles, coord) = layout.core()?.local_partition(threads.as_generic()?, &thread)?;
    layout.slice_core(&tiles, &coord)
}
