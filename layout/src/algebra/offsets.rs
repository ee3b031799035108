//! Operations that make new offsets: complements, inverses, products and casts.

use super::Tileable;
use crate::{
    error::{Result, ensure},
    generic::{self, Mode},
    layout::Layout,
    tuple::{IntTuple, Tiler},
};

/// The coordinate in `shape`, leaf by leaf, of a 1-D index or a coarser coordinate.
pub fn idx2crd(index: impl Into<IntTuple>, shape: impl Into<IntTuple>) -> Result<IntTuple> {
    let shape = shape.into();
    Layout::col_major(&shape).check()?;
    shape.0.idx2crd(&index.into().0).map(IntTuple)
}

/// The 1-D index of `coord` in `shape`, with the leftmost mode fastest.
pub fn crd2idx(coord: impl Into<IntTuple>, shape: impl Into<IntTuple>) -> Result<i64> {
    let shape = shape.into();
    Layout::col_major(&shape).check()?;
    // Unlike `col_major`, this counts on past a last extent of 1.
    let mut size = 1;
    let places = shape.0.map_leaves(|&extent| {
        let stride = size;
        size *= extent;
        Mode { extent, stride }
    });
    Layout::try_from(places)?.eval(coord)
}

/// The increasing layout `r` for which `(layout, r)` repeats no offset, strides of 0 aside, and
/// reaches `cotarget`. Where the strides divide each other, the two tile `0..cotarget` exactly.
///
/// ```
/// # use warploom_layout::{complement, layout};
/// assert_eq!(complement(&layout!(4:2), 24)?, layout!((2, 3):(1, 8)));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn complement(layout: &Layout, cotarget: impl Into<IntTuple>) -> Result<Layout> {
    let cotarget = cotarget.into();
    ensure!(cotarget.leaves().iter().all(|&extent| extent >= 0), Invalid, "the cotarget {cotarget} is negative");
    layout.as_generic()?.complement(&cotarget.0)?.try_into()
}

/// A layout `r` with `layout(r(i)) == i` for every `i < size(r)`: the indices of the offsets 0, 1, 2, ..
pub fn right_inverse(layout: &Layout) -> Result<Layout> {
    layout.as_generic()?.right_inverse()?.try_into()
}

/// A layout `r` with `r(layout(i)) == i`; if offsets repeat, with `layout(r(layout(i))) == layout(i)`.
pub fn left_inverse(layout: &Layout) -> Result<Layout> {
    layout.as_generic()?.left_inverse()?.try_into()
}

/// `(block, copies)`: copies of `block` that share no offset, arranged by the tiler.
///
/// ```
/// # use warploom_layout::{layout, logical_product};
/// assert_eq!(logical_product(&layout!((2, 2):(4, 1)), 6)?, layout!(((2, 2), (2, 3)):((4, 1), (2, 8))));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn logical_product(block: &Layout, tiler: impl Into<Tiler>) -> Result<Layout> {
    block.as_generic()?.logical_product(tiler.into().as_generic()?)?.try_into()
}

/// [`logical_product`], arranged as `((block_m,block_n),(copies_m,copies_n,..))`.
pub fn zipped_product(block: &Layout, tiler: impl Into<Tiler>) -> Result<Layout> {
    block.as_generic()?.zipped_product(tiler.into().as_generic()?)?.try_into()
}

/// [`logical_product`], arranged as `((block_m,block_n),copies_m,copies_n,..)`.
pub fn tiled_product(block: &Layout, tiler: impl Into<Tiler>) -> Result<Layout> {
    block.as_generic()?.tiled_product(tiler.into().as_generic()?)?.try_into()
}

/// [`logical_product`], arranged as `(block_m,block_n,copies_m,copies_n,..)`.
pub fn flat_product(block: &Layout, tiler: impl Into<Tiler>) -> Result<Layout> {
    block.as_generic()?.flat_product(tiler.into().as_generic()?)?.try_into()
}

/// [`logical_product`] with each mode `(block, copies)`: whole blocks lie side by side.
pub fn blocked_product(block: &Layout, arrangement: &Layout) -> Result<Layout> {
    block.as_generic()?.blocked_product(arrangement.as_generic()?)?.try_into()
}

/// [`logical_product`] with each mode `(copies, block)`: the blocks are interleaved.
pub fn raked_product(block: &Layout, arrangement: &Layout) -> Result<Layout> {
    block.as_generic()?.raked_product(arrangement.as_generic()?)?.try_into()
}

/// Repeats a plain or swizzled `block` until it has `shape`, along the leftmost mode first.
///
/// ```
/// # use warploom_layout::{layout, tile_to_shape};
/// let tiled = tile_to_shape(&layout!((8, 64):(64, 1)), (16, 128))?;
/// assert_eq!(tiled, layout!(((8, 2), (64, 2)):((64, 512), (1, 1024))));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn tile_to_shape<L: Tileable<Leaf = i64>>(block: &L, shape: impl Into<IntTuple>) -> Result<L> {
    let shape = shape.into();
    tile_to_shape_ordered(block, &shape, &Vec::from_iter(0..shape.rank()))
}

/// [`tile_to_shape`], repeating first along the mode whose number in `order` is least.
pub fn tile_to_shape_ordered<L: Tileable<Leaf = i64>>(
    block: &L,
    shape: impl Into<IntTuple>,
    order: &[usize],
) -> Result<L> {
    let shape = shape.into();
    Layout::col_major(&shape).check()?;
    block.with_core(block.core()?.tile_to_shape(&shape.0, order)?)
}

fn cast(
    layout: &Layout,
    factor: usize,
    by: fn(&generic::Layout<i64>, i64) -> Result<generic::Layout<i64>>,
) -> Result<Layout> {
    by(layout.as_generic()?, factor.try_into().unwrap_or(i64::MAX))?.try_into()
}

/// The layout of the groups of `factor` neighbouring elements that `layout` touches.
pub fn upcast(layout: &Layout, factor: usize) -> Result<Layout> {
    cast(layout, factor, generic::Layout::upcast)
}

/// The layout of the `factor` parts of each element. They go in the mode of stride 1.
pub fn downcast(layout: &Layout, factor: usize) -> Result<Layout> {
    cast(layout, factor, generic::Layout::downcast)
}

/// The layout of the same memory when elements go from `from_bits` to `to_bits` wide.
pub fn recast_layout(layout: &Layout, from_bits: u32, to_bits: u32) -> Result<Layout> {
    layout.as_generic()?.recast(from_bits, to_bits)?.try_into()
}

/// A layout `r` with `a(r(i)) == b(r(i)) == i`: the indices of the longest vector that both hold in order.
pub fn max_common_layout(a: &Layout, b: &Layout) -> Result<Layout> {
    a.as_generic()?.max_common_layout(b.as_generic()?)?.try_into()
}

/// The size of [`max_common_layout`]: how many elements a copy between the two can move at once.
pub fn max_common_vector(a: &Layout, b: &Layout) -> Result<usize> {
    max_common_layout(a, b).map(|common| common.size())
}
