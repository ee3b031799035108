//! A copy instruction repeated over threads and over a tile.

use super::{CopyAtom, Operand, TiledMma};
use crate::{
    algebra::{Tileable, composition, raked_product, right_inverse, upcast, zipped_divide},
    element::DType,
    error::{Result, ensure},
    generic::{self, Leaf, Tree},
    layout::Layout,
    tuple::IntTuple,
};

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// What is read.
    Source,
    /// What is written.
    Destination,
}

/// Copies of a [`CopyAtom`], run by different threads, that together move a tile.
///
/// ```
/// # use warploom_layout::{CopyAtom, DType, Layout, Side, TiledCopy, layout};
/// let (threads, values) = (Layout::row_major((16, 8)), Layout::row_major((1, 8)));
/// let copy = TiledCopy::new(CopyAtom::vector(128)?, DType::F16, &threads, &values)?;
/// let mine = copy.partition(Side::Source, &Layout::row_major((128, 64)), 8)?;
/// assert_eq!(mine, (layout!(((8, 1), 8, 1):((1, 0), 1024, 0)), 64));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TiledCopy {
    atom: CopyAtom,
    tile: IntTuple,
    sides: [Layout; 2],
}

impl TiledCopy {
    /// `threads` maps a position to a thread, and each thread owns a block laid out by `values`.
    pub fn new(atom: CopyAtom, dtype: DType, threads: &Layout, values: &Layout) -> Result<Self> {
        let owners = raked_product(threads, values)?;
        let positions = right_inverse(&owners)?;
        ensure!(
            positions.size() == owners.size(),
            Invalid,
            "the threads {threads} or the values {values} skip or repeat a number"
        );
        let thread_values = composition(&positions, Layout::col_major((threads.size(), values.size())))?;
        Self::from_thread_values(
            atom,
            dtype,
            &thread_values,
            owners.modes().map(|mode| mode.size()).collect::<IntTuple>(),
        )
    }

    /// The copy whose registers are the fragments of an operand of `mma`, over a `[rows, columns]` tile.
    pub fn for_operand(
        atom: CopyAtom,
        dtype: DType,
        mma: &TiledMma,
        operand: Operand,
        tile: [usize; 2],
    ) -> Result<Self> {
        Self::from_thread_values(atom, dtype, &mma.thread_values(operand, &Layout::col_major(tile))?, tile)
    }

    /// `thread_values` maps `(thread, value in its registers)` to a column-major index into `tile`.
    pub fn from_thread_values(
        atom: CopyAtom,
        dtype: DType,
        thread_values: &Layout,
        tile: impl Into<IntTuple>,
    ) -> Result<Self> {
        let tile = tile.into();
        ensure!(
            thread_values.rank() == 2 && thread_values.size() > 0,
            Invalid,
            "{thread_values} is not a (thread, value) layout"
        );
        ensure!(
            thread_values.cosize() as i64 <= tile.size()?,
            Invalid,
            "{thread_values} reaches outside the tile {tile}"
        );
        let in_elements = |bits: &Layout| {
            let elements = upcast(bits, dtype.bits() as usize)?;
            ensure!(
                elements.size() * dtype.bits() as usize == bits.size(),
                Invalid,
                "the instruction would split elements of {dtype}"
            );
            Ok(elements)
        };
        let registers = in_elements(atom.registers())?;
        let sizes = |layout: &Layout| Ok([layout.mode(0)?.size(), layout.mode(1)?.size()]);
        let ([threads, values], [atom_threads, atom_values]) = (sizes(thread_values)?, sizes(&registers)?);
        ensure!(
            threads % atom_threads == 0 && values % atom_values == 0,
            Invalid,
            "{threads} threads of {values} values do not divide into instructions of {atom_threads} threads of {atom_values} values"
        );
        let (instruction, others) =
            zipped_divide(thread_values, (atom_threads, atom_values))?.into_core().into_pair()?;
        let side = |bits: &Layout| {
            let owners = composition(&right_inverse(&registers)?, in_elements(bits)?)?;
            let (lanes, values) = instruction.compose(owners.as_generic()?)?.into_pair()?;
            let threads = Tree::pair(lanes, others.mode(0)?.clone()).coalesce()?;
            Tree::pair(threads, Tree::pair(values.coalesce()?, others.mode(1)?.coalesce()?)).try_into()
        };
        Ok(Self { sides: [side(atom.source())?, side(atom.destination())?], atom, tile })
    }

    /// The instruction.
    pub fn atom(&self) -> &CopyAtom {
        &self.atom
    }

    /// The shape after which the pattern repeats.
    pub fn tile_shape(&self) -> &IntTuple {
        &self.tile
    }

    /// The number of threads in all.
    pub fn threads(&self) -> usize {
        self.layout(Side::Source).modes().next().map_or(0, |threads| threads.size())
    }

    /// `(thread, (value in an instruction, instruction))` to the column-major index in the tile.
    pub fn layout(&self, side: Side) -> &Layout {
        &self.sides[side as usize]
    }

    /// The elements of `tensor` that `thread` reads or writes:
    /// `((value in an instruction, instruction), tile along each mode..)`.
    pub fn partition<L: Tileable>(&self, side: Side, tensor: &L, thread: usize) -> Result<L::Slice> {
        ensure!(thread < self.threads(), OutOfRange, "there is no thread {thread} among {}", self.threads());
        let (all, coord) = self.partition_generic(side, tensor.core()?, &Leaf::constant(thread as i64))?;
        tensor.slice_core(&all, &coord)
    }

    /// Every thread's [`partition`](Self::partition) at once, as `(thread, values)`.
    pub fn thread_values<L: Tileable>(&self, side: Side, tensor: &L) -> Result<L> {
        tensor.with_core(self.thread_values_generic(side, tensor.core()?)?)
    }

    #[doc(hidden)]
    pub fn thread_values_generic<I: Leaf>(
        &self,
        side: Side,
        tensor: &generic::Layout<I>,
    ) -> Result<generic::Layout<I>> {
        let (tile, tiles) = tensor.zipped_divide(&generic::Tiler::from_shape(&self.tile.0).lift())?.into_pair()?;
        let (threads, values) = tile.compose(&self.layout(side).as_generic()?.lift())?.into_pair()?;
        let tiles = if tiles.rank() == 1 { vec![tiles] } else { tiles.into_modes() };
        Ok(Tree::pair(threads, Tree::Tuple([values].into_iter().chain(tiles).collect())))
    }

    /// A layout, and the coordinate that slices the partition of `thread` out of it.
    #[doc(hidden)]
    pub fn partition_generic<I: Leaf>(
        &self,
        side: Side,
        tensor: &generic::Layout<I>,
        thread: &I,
    ) -> Result<(generic::Layout<I>, generic::Coord<I>)> {
        let all = self.thread_values_generic(side, tensor)?;
        let coord = Tree::pair(Tree::Leaf(Some(thread.clone())), Tree::flat(vec![None; all.mode(1)?.rank()]));
        Ok((all, coord))
    }
}
