//! A mask function, with lists of the blocks of scores in which it leaves anything.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Result};

use super::score::{MAX_LENGTH, MAX_MASK_TENSORS, Score, ScoreArgs, ScorePlace};

/// The queries and the keys of a block.
pub(super) const BLOCK: usize = 128;
const THREADS: usize = 128;
/// What is known of a block, as bits.
const SHOWS_SOME: u32 = 1;
const HIDES_SOME: u32 = 2;

/// Whether a query sees a key, given the tensors passed to [`BlockMask::new`].
pub type MaskFn<const N: usize> = fn(ScorePlace, &[In<i32>; N]) -> Val<bool>;

/// A [`MaskFn`] that has been surveyed in blocks of 128 queries by 128 keys, for [`ScoreArgs::mask`]. Attention skips the
/// blocks that it hides, and calls it only in those that it cuts. One serves every layer, forward and backward.
pub struct BlockMask<'a> {
    function: ScoreArgs<'a, 0>,
    /// For each block of queries, and for each block of keys: `(batch, heads, blocks, 2 * others + 1)`. A row first counts
    /// the listed blocks before each of the others and before their end. Then it lists them, as twice the number, plus one
    /// where some of the block is hidden.
    lists: [Buffer<u32>; 2],
}

impl<'a> BlockMask<'a> {
    /// Queues the survey of `function`, which may read up to 4 `tensors`, over `[batch, heads, queries, keys]`. A batch or
    /// heads of 1 serve any number.
    pub fn new<const N: usize>(
        device: &Device,
        function: MaskFn<N>,
        tensors: [&'a DeviceTensor<i32>; N],
        sizes: [usize; 4],
    ) -> Result<Self> {
        if N > MAX_MASK_TENSORS || sizes.iter().any(|size| !(1..=MAX_LENGTH).contains(size)) {
            let cause =
                format!("a mask takes up to {MAX_MASK_TENSORS} tensors and sizes from 1 to 2²⁹, not {N} and {sizes:?}");
            return Err(Error::argument(cause));
        }
        // SAFETY: only `call::<N>` gets the address.
        let address = unsafe { std::mem::transmute::<MaskFn<N>, fn()>(function) };
        let mut function = ScoreArgs::full();
        function.mask = Some((address, call::<N>, std::array::from_fn(|n| tensors.get(n).copied()), sizes));

        let ([batch, heads, ..], [rows, columns]) = (sizes, [sizes[2], sizes[3]].map(|size| size.div_ceil(BLOCK)));
        let mut kinds = device.uninit((batch, heads, rows, columns))?;
        survey_blocks(function, &mut kinds).launch(device)?;
        let list = |kinds: &DeviceTensor<u32>, blocks: usize, others: usize| {
            let mut list = device.uninit((batch, heads, blocks, 2 * others + 1))?;
            list_blocks(kinds, &mut list).launch(device).map(|()| list)
        };
        Ok(BlockMask { function, lists: [list(&kinds, rows, columns)?, list(&kinds.transposed(), columns, rows)?] })
    }
}

impl<'a, const N: usize> ScoreArgs<'a, N> {
    /// Also hides the keys that `mask` does.
    pub fn mask(self, mask: &'a BlockMask<'a>) -> Self {
        let mut masked = self.unless_given(self.mask, "`mask` is given twice");
        (masked.mask, masked.block_lists) = (mask.function.mask, Some([&*mask.lists[0], &*mask.lists[1]]));
        masked
    }
}

impl fmt::Debug for BlockMask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlockMask({:?})", self.function.mask.map(|(.., sizes)| sizes).unwrap_or_default())
    }
}

/// # Safety
///
/// `address` must be that of a `MaskFn<N>`.
unsafe fn call<const N: usize>(address: fn(), place: ScorePlace, tensors: &[In<i32>]) -> Val<bool> {
    // SAFETY: the caller's promise.
    let function = unsafe { std::mem::transmute::<fn(), MaskFn<N>>(address) };
    function(place, &std::array::from_fn(|n| tensors[n].clone()))
}

#[kernel(tiles)]
fn survey_blocks(function: Score<0>, kinds: Out<u32>) {
    const ROWS: usize = 16;
    let (column, row, head, batch) = grid((kinds.dim(3), kinds.dim(2), kinds.dim(1), kinds.dim(0)));
    let mut found = zeros::<u32>((ROWS, BLOCK));
    for part in rolled(0..BLOCK / ROWS) {
        found = found.map_indexed(|[i, j], found| {
            let is_seen = function.allows([batch, head, row * BLOCK + part * ROWS + i, column * BLOCK + j]);
            found | is_seen.select(SHOWS_SOME, HIDES_SOME)
        });
    }
    kinds[(batch, head, row, column)] = found.reduce_all(|a, b| a | b);
}

#[kernel]
fn list_blocks(kinds: In<u32>, lists: Out<u32>) {
    let (rows, head, batch) = grid((kinds.dim(2).div_ceil(THREADS), kinds.dim(1), kinds.dim(0)));
    let (row, others) = (rows * THREADS + threads(THREADS).thread(), kinds.dim(3));
    if row < kinds.dim(2) {
        let (kinds, list) = (kinds.slice((batch, head, row, ..)), lists.slice((batch, head, row, ..)));
        let mut count = 0u32;
        for other in 0..others {
            list[other] = count;
            if kinds[other] & SHOWS_SOME != 0 {
                list[others + 1 + count as usize] = 2 * other as u32 + (kinds[other] & HIDES_SOME != 0) as u32;
                count += 1;
            }
        }
        list[others] = count;
    }
}
