//! The scales of an 8-bit operand: its true values are the stored ones times these.

use warploom::prelude::*;
use warploom::{Error, Result, View};

use super::block_scales::SCALE_BLOCK;

/// Which elements of an operand share a scale. The shapes are for A, of M by K; those for B have N in place of M.
/// Each may have a batch mode in front.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scales<'a> {
    /// The operand holds its true values, as 16-bit activations beside 8-bit weights do.
    None,
    /// One for all: a vector of 1.
    Tensor(&'a DeviceTensor<f32>),
    /// One for each row of A or column of B: a vector of M.
    Rows(&'a DeviceTensor<f32>),
    /// One for each 128 by 128 block: ⌈M / 128⌉ by ⌈K / 128⌉.
    Blocks(&'a DeviceTensor<f32>),
    /// One for each 128 elements of a row: M by ⌈K / 128⌉.
    RowBlocks(&'a DeviceTensor<f32>),
}

/// Scales as a kernel takes them.
#[derive(Clone, Copy)]
pub(super) enum Scaling<'a> {
    None,
    /// They are the same all along K, so they can wait for the result, to whose shape they are broadcast.
    Result(View<'a, f32>),
    /// With the rows of each block.
    Blocks(View<'a, f32>, usize),
}

impl<'a> Scales<'a> {
    /// For the operand that gives `mode` of a result of `[batches, m, n]`: 1 for A and 2 for B.
    pub(super) fn fitted(self, mode: usize, result: [usize; 3], k: usize) -> Result<Scaling<'a>> {
        let (batches, rows, depth) = (result[0], result[mode], k.div_ceil(SCALE_BLOCK));
        let (values, own, block_rows): (_, &[usize], _) = match self {
            Scales::None => return Ok(Scaling::None),
            Scales::Tensor(values) => (values, &[1], None),
            Scales::Rows(values) => (values, &[rows], None),
            Scales::Blocks(values) => (values, &[rows.div_ceil(SCALE_BLOCK), depth], Some(SCALE_BLOCK)),
            Scales::RowBlocks(values) => (values, &[rows, depth], Some(1)),
        };
        let given = values.shape();
        if !given.strip_suffix(own).is_some_and(|batch| matches!(batch, [] | [1]) || batch == [batches]) {
            let name = if mode == 1 { 'A' } else { 'B' };
            let cause = format!("the scales of {name} have the shape {given:?}, and need {own:?} for each batch");
            return Err(Error::argument(cause));
        }
        if let Some(block_rows) = block_rows {
            return Ok(Scaling::Blocks(values.broadcast((batches, own[0], depth))?, block_rows));
        }
        let repeated = values.broadcast((result[3 - mode], batches, rows))?;
        Ok(Scaling::Result(repeated.permuted(if mode == 1 { (1, 2, 0) } else { (1, 0, 2) })?))
    }
}

impl Scaling<'_> {
    pub(super) fn transposed(self) -> Self {
        if let Scaling::Result(values) = self { Scaling::Result(values.transposed()) } else { self }
    }

    pub(super) fn block_rows(&self) -> Option<usize> {
        if let Scaling::Blocks(_, rows) = self { Some(*rows) } else { None }
    }
}
