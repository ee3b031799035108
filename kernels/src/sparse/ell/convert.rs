//! Between dense matrices and Blocked-ELL.

use warploom::prelude::*;
use warploom::{EllRow, Error, Result};

use super::format::{EllOperand, EllView, ensure_block};
use crate::sparse::{IndexBase, largest, matrix_shape, share_of};

const THREADS: usize = 256;
const WARP: usize = 32;

/// Which blocks of a dense matrix are stored. A block of zeros never is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Keep {
    /// All the others.
    #[default]
    NonZero,
    /// This share of each block row, rounded up: the blocks of largest Frobenius norm, and of equals the leftmost.
    Percent(f64),
}

/// A Blocked-ELL matrix that owns its memory.
#[derive(Debug)]
pub struct BlockedEll<T: Element, I: Element = i32> {
    values: Buffer<T>,
    indices: Buffer<I>,
    columns: usize,
    block: usize,
    base: IndexBase,
}

impl<T: Real, I: Integer> BlockedEll<T, I> {
    /// Cuts `dense` into blocks of `block` by `block`, and stores those that `keep` names, in the order of their columns.
    /// It waits for the device.
    pub fn from_dense(
        device: &Device,
        dense: &DeviceTensor<T>,
        block: usize,
        keep: Keep,
        base: IndexBase,
    ) -> Result<Self> {
        ensure_block(block)?;
        let (rows, columns) = matrix_shape(dense, "what is converted")?;
        let (block_rows, block_columns) = (rows.div_ceil(block), columns.div_ceil(block));
        if block_columns > largest::<I::Signed>() {
            return Err(Error::argument(format!("{} cannot number {block_columns} block columns", I::DTYPE)));
        }
        let most = match keep {
            Keep::NonZero => block_columns,
            Keep::Percent(percent) => share_of(block_columns, percent)?,
        };
        let mut norms = device.uninit((block_rows, block_columns))?;
        square_norms(dense, &mut norms, block).launch(device)?;
        let kept: Vec<_> =
            device.download(&norms)?.chunks(block_columns.max(1)).map(|row| heaviest(row, most)).collect();

        let slots = kept.iter().map(Vec::len).max().unwrap_or(0);
        let index =
            |column: Option<&usize>| I::from_raw(column.map_or(u64::MAX, |column| (column + base.first()) as u64));
        let indices: Vec<_> = kept.iter().flat_map(|row| (0..slots).map(|slot| index(row.get(slot)))).collect();
        let indices = device.upload(&indices, (block_rows, slots))?;
        let mut values = device.uninit((rows, slots * block))?;
        gather_blocks(dense, &indices, &mut values, block, base).launch(device)?;
        Ok(BlockedEll { values, indices, columns, block, base })
    }

    /// The matrix, as the products take it.
    pub fn view(&self) -> EllView<'_, T, I> {
        EllView {
            values: &self.values,
            indices: &self.indices,
            columns: self.columns,
            block: self.block,
            base: self.base,
        }
    }
}

impl<T: Element, I: Integer> EllView<'_, T, I> {
    /// The row-major matrix with these blocks, and zeros elsewhere. The block columns of a row must differ.
    pub fn to_dense(&self, device: &Device) -> Result<Buffer<T>> {
        let mut dense = device.zeros(self.shape())?;
        scatter_blocks(self.args(), &mut dense).launch(device)?;
        Ok(dense)
    }
}

/// The places of the `most` largest norms that are not zero, in rising order. NaN is the largest.
fn heaviest(norms: &[f64], most: usize) -> Vec<usize> {
    let mut places: Vec<_> = (0..norms.len()).filter(|&place| norms[place] != 0.0).collect();
    places.sort_by(|&a, &b| norms[b].abs().total_cmp(&norms[a].abs()));
    places.truncate(most);
    places.sort_unstable();
    places
}

/// One warp sums the squares of each block.
#[kernel]
fn square_norms<T: Real>(dense: In<T>, norms: Out<f64>, block: usize) {
    let (across, i) = grid((norms.dim(1).div_ceil(THREADS / WARP), norms.dim(0)));
    let warp = threads(THREADS).warp();
    let j = across * (THREADS / WARP) + warp.index();
    let tile = dense.tile((block, block), (i, j));
    let mut sum = 0.0f64;
    for n in (warp.lane()..block * block).step_by(WARP) {
        let value = tile[(n / block, n % block)] as f64;
        // A square that underflows must not make the block count as zero.
        sum += (value != 0.0).select(value.mul_add(value, f64::MIN_POSITIVE), 0.0);
    }
    let sum = warp.reduce(sum, |a, b| a + b);
    if warp.lane() == 0 && j < norms.dim(1) {
        norms[(i, j)] = sum;
    }
}

/// Declares a grid with a thread for each stored value, and returns this one's row and position. Rows may be past the end.
#[device]
fn own_value(rows: Val<usize>, positions: Val<usize>) -> (Val<usize>, Val<usize>) {
    let n = grid((rows * positions).div_ceil(THREADS)) * THREADS + threads(THREADS).thread();
    (n / positions.max(1), n % positions.max(1))
}

#[kernel]
fn gather_blocks<T: Element, I: Integer>(dense: In<T>, indices: In<I>, values: Out<T>, block: usize, base: IndexBase) {
    let (row, position) = own_value(values.dim(0), values.dim(1));
    if row < values.dim(0) {
        let column = EllRow::new(&indices.slice((row / block, ..)), base.first(), dense.dim(1), block).offset(position);
        values[(row, position)] = dense.tile((1, 1), (row, column))[0];
    }
}

#[kernel]
fn scatter_blocks<T: Element, I: Integer>(ell: EllOperand<T, I>, dense: Out<T>) {
    let (row, position) = own_value(ell.values.dim(0), ell.values.dim(1));
    if row < dense.dim(0) {
        let column = ell.row(row / ell.block, dense.dim(1)).offset(position);
        dense.tile((1, 1), (row, column)).fill(ell.values[(row, position)]);
    }
}
