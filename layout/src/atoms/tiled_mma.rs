//! A matrix instruction repeated over warps and over a tile.

use super::{MmaAtom, Operand};
use crate::{
    algebra::{Tileable, right_inverse},
    error::{Result, ensure},
    generic::{self, Leaf, Tree},
    layout::Layout,
    tuple::Tiler,
};

/// Copies of an [`MmaAtom`], run by different threads, that together multiply a tile.
///
/// ```
/// # use warploom_layout::{DType, Layout, MmaAtom, Operand, TiledMma, layout};
/// let mma = TiledMma::new(MmaAtom::mma_sync(16, DType::F16)?, &Layout::col_major((2, 2, 1)))?;
/// let (values, offset) = mma.partition(Operand::C, &Layout::row_major((128, 64)), 90)?;
/// assert_eq!((values, offset), (layout!(((2, 2), 4, 4):((1, 512), 2048, 16)), 396));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TiledMma {
    atom: MmaAtom,
    atoms: [usize; 3],
    /// A thread to its 1-D index in (thread of the atom, atom along M, along N, along K).
    thread_index: Layout,
    permutation: [Layout; 3],
}

impl TiledMma {
    /// `arrangement` maps a position `(m, n, k)` to the number of the warp or warpgroup there.
    pub fn new(atom: MmaAtom, arrangement: &Layout) -> Result<Self> {
        ensure!(arrangement.rank() <= 3, Invalid, "the arrangement {arrangement} has more modes than M, N and K");
        let numbered = arrangement.size() > 0 && right_inverse(arrangement)?.size() == arrangement.size();
        ensure!(numbered, Invalid, "the arrangement {arrangement} skips or repeats a number");
        let modes = arrangement.as_generic()?.padded_to(3);
        let lanes = Tree::strided(atom.threads() as i64, 1);
        let thread_index =
            lanes.logical_product(&generic::Tiler::Layout(modes.clone()))?.right_inverse()?.try_into()?;
        let atoms = [0, 1, 2].map(|mode| Layout::measured(modes.modes()[mode].clone()).size());
        let permutation = [0, 1, 2].map(|mode| Layout::col_major(atom.shape()[mode].saturating_mul(atoms[mode])));
        Ok(Self { atom, atoms, thread_index, permutation })
    }

    /// Reorders M, N and K before the atoms are laid over them: a layout, an extent or `..` for each.
    pub fn with_permutation(mut self, permutation: impl Into<Tiler>) -> Result<Self> {
        let permutation = permutation.into();
        let modes = match permutation.as_generic()? {
            generic::Tiler::Modes(modes) => modes.as_slice(),
            _ => &[],
        };
        ensure!(modes.len() == 3, Invalid, "the permutation {permutation} needs one mode for each of M, N and K");
        for (mode, tiler) in modes.iter().enumerate() {
            let covered = self.atom.shape()[mode].saturating_mul(self.atoms[mode]);
            let order = match tiler {
                generic::Tiler::Extent(extent) => Layout::col_major(*extent),
                generic::Tiler::Layout(order) => order.clone().try_into()?,
                generic::Tiler::Keep => Layout::col_major(covered),
                generic::Tiler::Modes(_) => Layout::col_major(0),
            };
            let whole = order.size() > 0
                && order.size().is_multiple_of(covered)
                && right_inverse(&order)?.size() == order.size();
            ensure!(
                whole,
                Invalid,
                "{tiler} does not permute a multiple of the {covered} elements that the atoms cover"
            );
            self.permutation[mode] = order;
        }
        Ok(self)
    }

    /// The instruction.
    pub fn atom(&self) -> &MmaAtom {
        &self.atom
    }

    /// The number of threads in all.
    pub fn threads(&self) -> usize {
        self.thread_index.size()
    }

    /// The `[m, n, k]` after which the pattern repeats.
    pub fn tile_shape(&self) -> [usize; 3] {
        self.permutation.each_ref().map(Layout::size)
    }

    /// The elements of `tensor`, an operand's matrix with any further modes, that `thread` holds:
    /// `(value in an instruction, instruction along the rows, along the columns, ..)`.
    pub fn partition<L: Tileable>(&self, operand: Operand, tensor: &L, thread: usize) -> Result<L::Slice> {
        ensure!(thread < self.threads(), OutOfRange, "there is no thread {thread} among {}", self.threads());
        let (fragments, coord) = self.partition_generic(operand, tensor.core()?, &Leaf::constant(thread as i64))?;
        tensor.slice_core(&fragments, &coord)
    }

    /// Every thread's [`partition`](Self::partition) at once, as `(thread, values)`. For a
    /// column-major `tensor`, this is the thread-value layout of the whole tile.
    pub fn thread_values<L: Tileable>(&self, operand: Operand, tensor: &L) -> Result<L> {
        tensor.with_core(self.thread_values_generic(operand, tensor.core()?)?)
    }

    #[doc(hidden)]
    pub fn thread_values_generic<I: Leaf>(
        &self,
        operand: Operand,
        tensor: &generic::Layout<I>,
    ) -> Result<generic::Layout<I>> {
        let (threads, values) = self.fragments(operand, tensor)?;
        Ok(Tree::pair(threads.compose(&self.thread_index.as_generic()?.lift())?, values))
    }

    /// A layout, and the coordinate that slices the partition of `thread` out of it.
    #[doc(hidden)]
    pub fn partition_generic<I: Leaf>(
        &self,
        operand: Operand,
        tensor: &generic::Layout<I>,
        thread: &I,
    ) -> Result<(generic::Layout<I>, generic::Coord<I>)> {
        let (threads, values) = self.fragments(operand, tensor)?;
        let index = self.thread_index.as_generic()?.lift().at(thread)?;
        let coord = Tree::pair(Tree::Leaf(Some(index)), Tree::flat(vec![None; values.rank()]));
        Ok((Tree::pair(threads, values), coord))
    }

    /// The modes (thread of the atom, M, N, K) and the modes of one thread's values.
    fn fragments<I: Leaf>(
        &self,
        operand: Operand,
        tensor: &generic::Layout<I>,
    ) -> Result<(generic::Layout<I>, generic::Layout<I>)> {
        ensure!(tensor.rank() >= 2, Invalid, "{tensor} is not a matrix: it has one mode");
        let modes = operand.modes();
        let extents = |extents: [usize; 3]| {
            generic::Tiler::Modes(modes.map(|mode| generic::Tiler::Extent(I::constant(extents[mode] as i64))).into())
        };
        let orders = modes.iter().map(|&mode| Ok(generic::Tiler::Layout(self.permutation[mode].as_generic()?.lift())));
        let permuted = tensor.logical_divide(&generic::Tiler::Modes(orders.collect::<Result<_>>()?))?;
        let (tile, tiles) = permuted.zipped_divide(&extents(self.atom.shape()))?.into_pair()?;
        let (lanes, values) = tile.compose(&self.atom.layout(operand).as_generic()?.lift())?.into_pair()?;
        let (atoms, repeats) = tiles.zipped_divide(&extents(self.atoms))?.into_pair()?;

        let mut threads = vec![lanes];
        threads.extend(self.atoms.map(|count| Tree::strided(I::constant(count as i64), I::constant(0))));
        for (mode, along) in modes.into_iter().zip(atoms.into_modes()) {
            threads[mode + 1] = along;
        }
        Ok((Tree::Tuple(threads), Tree::Tuple([values].into_iter().chain(repeats.into_modes()).collect())))
    }
}
