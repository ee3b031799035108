//! The arrays of a Blocked-ELL matrix, as cuSPARSE lays them out.

use warploom::prelude::*;
use warploom::{EllRow, Error, Result};

use crate::sparse::{IndexBase, matrix_shape};

/// A Blocked-ELL matrix as a kernel's parameter. [`EllView::args`] gives the argument.
#[derive(Argument)]
pub struct EllOperand<T: Element, I: Element> {
    pub(super) values: In<T>,
    pub(super) indices: In<I>,
    pub(super) block: usize,
    pub(super) base: IndexBase,
}

#[device]
impl<T: Element, I: Integer> EllOperand<T, I> {
    /// A block row of the matrix, which has `columns` columns. One past the last has no blocks.
    pub(super) fn row(&self, block_row: Val<usize>, columns: Val<usize>) -> EllRow<I> {
        let exists = block_row < self.indices.dim(0);
        let indices = self.indices.slice((exists.select(block_row, 0usize), ..));
        let indices = indices.narrow(0, 0, exists.select(self.indices.dim(1), 0usize));
        EllRow::new(&indices, self.base.first(), columns, self.block)
    }
}

/// A Blocked-ELL matrix in the caller's memory.
///
/// Each block row stores the same number of square blocks side by side in `values`, and their block columns in a row
/// of `indices`. The index −1 marks padding, whose values are never used.
#[derive(Clone, Copy, Debug)]
pub struct EllView<'a, T: Element, I: Element = i32> {
    pub(super) values: &'a DeviceTensor<T>,
    pub(super) indices: &'a DeviceTensor<I>,
    pub(super) columns: usize,
    pub(super) block: usize,
    pub(super) base: IndexBase,
}

impl<'a, T: Element, I: Integer> EllView<'a, T, I> {
    /// The matrix with `columns` columns and the rows of `values`, in blocks of `block` by `block`. Blocks at its last
    /// rows and columns may be cut short; what they store past the last column must be finite.
    pub fn new(
        values: &'a DeviceTensor<T>,
        indices: &'a DeviceTensor<I>,
        columns: usize,
        block: usize,
        base: IndexBase,
    ) -> Result<Self> {
        ensure_block(block)?;
        let (rows, stored) = matrix_shape(values, "the values")?;
        let (block_rows, slots) = matrix_shape(indices, "the indices")?;
        if block_rows != rows.div_ceil(block) || slots.checked_mul(block) != Some(stored) {
            return Err(Error::argument(format!(
                "{rows}×{stored} values are not the {block_rows}×{slots} blocks of {block} that the indices list"
            )));
        }
        Ok(EllView { values, indices, columns, block, base })
    }

    /// The rows and columns of the dense matrix.
    pub fn shape(&self) -> (usize, usize) {
        (self.values.shape()[0], self.columns)
    }

    /// The side of a block.
    pub fn block(&self) -> usize {
        self.block
    }

    /// What the indices count from.
    pub fn base(&self) -> IndexBase {
        self.base
    }

    /// The stored blocks: a row for each row of the matrix.
    pub fn values(&self) -> &'a DeviceTensor<T> {
        self.values
    }

    /// The block column of each stored block: a row for each block row.
    pub fn indices(&self) -> &'a DeviceTensor<I> {
        self.indices
    }

    /// The argument for a kernel's [`EllOperand`].
    pub fn args(&self) -> EllOperandArgs<'a, T, I> {
        EllOperandArgs { values: self.values, indices: self.indices, block: self.block, base: self.base }
    }
}

pub(super) fn ensure_block(block: usize) -> Result<()> {
    const MAX_BLOCK: usize = 1 << 16;
    match block {
        1..=MAX_BLOCK => Ok(()),
        _ => Err(Error::argument(format!("the block size is from 1 to {MAX_BLOCK}, not {block}"))),
    }
}
