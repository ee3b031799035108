//! The order in which codes are stored, and the way from there to the tensor cores' registers.
//!
//! The weights, as an N by K matrix, are cut into blocks of 64 by 64. A block holds 16 bytes for each thread of a
//! warpgroup, one thread after another: the 32 elements that wgmma takes from that thread.

use warploom::layout::{MmaAtom, Operand, Space, TiledMma, composition};
use warploom::prelude::*;
use warploom::{DType, Float, Readable, Tensor, u4};

use super::WeightFormat;
use super::format::{PAIRS_IN_WORD, e2m1_factor};
use crate::gemm::config::WARPGROUP;

/// The side of a block.
pub(super) const BLOCK: usize = 64;
/// A block in memory, as rows that are as long as TMA's boxes allow.
pub(super) const STORED_BLOCK: [usize; 2] = [8, 512];
const CODES_IN_WORD: usize = 2 * PAIRS_IN_WORD;

/// [`QuantizedWeights`](super::QuantizedWeights) as a kernel's parameter.
#[derive(Argument)]
pub struct PackedWeights<T: Element> {
    /// Blocks along N, blocks along K, and a [`STORED_BLOCK`].
    pub(super) codes: In<u4>,
    /// Groups by N, like the [widened](super::format::widened_zero) zero points.
    pub(super) scales: In<T>,
    pub(super) zeros: Option<In<T>>,
    pub(super) k: Val<usize>,
    pub(super) n: Val<usize>,
    pub(super) format: WeightFormat,
    pub(super) group_size: usize,
    /// Whether the rows are not in the order of the activations' columns.
    pub(super) is_reordered: bool,
}

#[device]
impl<T: Element> PackedWeights<T> {
    /// Refuses weights that are not `experts` matrices of `k` by `n`, in the order of the activations.
    pub(super) fn require_shape(&self, [experts, k, n]: [Val<usize>; 3], message: &str) {
        require(!self.is_reordered, "only `QuantizedGemm` multiplies weights whose rows are reordered");
        let fits = (experts * n.div_ceil(BLOCK) == self.codes.dim(0)) & (k.div_ceil(BLOCK) == self.codes.dim(1));
        require(fits & (self.k == k) & (self.n == n) & (k > 0), message);
    }

    /// Those of one expert, and of all after it.
    pub(super) fn of_expert(&self, expert: Val<usize>) -> Self {
        let blocks = expert * self.n.div_ceil(BLOCK);
        let columns = |matrix: &In<T>| matrix.skip(1, blocks * BLOCK);
        let (codes, scales, zeros) =
            (self.codes.skip(0, blocks), columns(&self.scales), self.zeros.as_ref().map(columns));
        PackedWeights { codes, scales, zeros, ..*self }
    }

    /// The blocks of one tile of the weights, with the groups that it reaches into.
    pub(super) fn tile(&self, [rows, depth]: [usize; 2], row: Val<usize>, step: Val<usize>) -> Self {
        let (groups, steps_in_group) = (depth.div_ceil(self.group_size), self.group_size.div_ceil(depth));
        let columns = |matrix: &In<T>| matrix.tile((groups, rows), (step / steps_in_group, row));
        let codes = self.codes.tile((rows / BLOCK, depth / BLOCK, STORED_BLOCK[0], STORED_BLOCK[1]), (row, step, 0, 0));
        PackedWeights { codes, scales: columns(&self.scales), zeros: self.zeros.as_ref().map(columns), ..*self }
    }
}

/// Where wgmma's A operand of 64 by `depth` has each value of each thread. Four warps of `mma.sync` agree with it.
fn operand_order(depth: usize) -> Layout {
    let mma = MmaAtom::wgmma_from_registers(8, DType::F16).and_then(|atom| TiledMma::new(atom, &Layout::col_major(1)));
    existing(mma.and_then(|mma| mma.thread_values(Operand::A, &Layout::col_major((BLOCK, depth)))))
}

/// The same for each code of each thread. The two values of a register lie in the two halves of a word, where one
/// mask picks both.
pub(super) fn packed_order(depth: usize) -> Layout {
    let words = BLOCK * depth / WARPGROUP / CODES_IN_WORD;
    let code_to_value = existing(Layout::ordered((PAIRS_IN_WORD, 2, words), &[1, 0, 2]));
    existing(composition(&operand_order(depth), (.., code_to_value)))
}

/// The layout, or else the error of specialising.
#[track_caller]
fn existing(layout: Result<Layout, warploom::layout::Error>) -> Layout {
    layout.inspect_err(|error| require(false, error)).unwrap_or_else(|_| Layout::col_major(0))
}

/// This thread's codes, of blocks along K that have the shape `(blocks, 8, 512)`.
#[device]
pub(super) fn own_codes<S, A>(warpgroup: &Group, blocks: &Tensor<u4, S, A>) -> Tensor<u4, S, A> {
    let by_thread = blocks.permuted(&[2, 1, 0]).reshape((BLOCK * BLOCK / WARPGROUP, WARPGROUP, blocks.extents()[0]));
    by_thread.slice((.., warpgroup.thread(), ..))
}

/// Some blocks along K with their groups' scales, still packed, in the registers of a warpgroup.
pub(super) struct Strip<T> {
    warpgroup: Group,
    format: WeightFormat,
    codes: Tile<u4>,
    /// A column for each group.
    scales: Vec<Tile<T>>,
    zeros: Option<Vec<Tile<T>>>,
}

#[device]
impl<T: Real + Float> Strip<T> {
    /// `scales` and `zeros` have a row of 64 for each group that `blocks` reach into.
    pub(super) fn load<S: Space, A: Readable>(
        warpgroup: &Group,
        format: WeightFormat,
        blocks: &Tensor<u4, S, A>,
        scales: &Tensor<T, S, A>,
        zeros: Option<Tensor<T, S, A>>,
    ) -> Self {
        let depth = blocks.extents()[0] * BLOCK;
        let words = own_codes(warpgroup, blocks).load();
        let codes = Tile::from_fragment(warpgroup, [BLOCK, depth], &packed_order(depth), &words);
        let columns = |matrix: &Tensor<T, S, A>| -> Vec<Tile<T>> {
            let column = |group| codes.load_alike(&matrix.transposed().tile((BLOCK, 1), (0, group)));
            (0..matrix.extents()[0]).map(column).collect()
        };
        let (scales, zeros) = (columns(scales), zeros.as_ref().map(columns));
        Strip { warpgroup: warpgroup.clone(), format, codes, scales, zeros }
    }

    /// The weights of one piece along K, which lies within a group, as the tensor cores' A operand. Only the product
    /// with the scale rounds.
    pub(super) fn unpack(&self, depth: usize, piece: usize) -> Tile<T> {
        let group = piece * depth * self.scales.len() / self.codes.shape::<2>()[1];
        let widened = self.format.widen::<T>(self.codes.part([BLOCK, depth], [0, piece]).fragment());
        let widened = Tile::from_fragment(&self.warpgroup, [BLOCK, depth], &operand_order(depth), &widened);
        let unscaled = match &self.zeros {
            Some(zeros) => widened.zip(&zeros[group], |code, zero| code - zero),
            None => widened.map(|code| code * Val::from(e2m1_factor::<T>())),
        };
        unscaled.zip(&self.scales[group], |weight, scale| weight * scale)
    }
}
