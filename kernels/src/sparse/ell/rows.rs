//! The Blocked-ELL product for any block size and architecture.
//!
//! A warp takes 32 stored positions at a step, whichever blocks they lie in, and gathers the rows of B that they stand
//! for. It computes the transpose of its tile, so that a block row as short as 8 fills the tensor cores.
//!
//! Scheduled by hand, since it is over twice as fast as a tile program, whose warps wait for each other.

use warploom::group::{CopyRing, Stage, operand_layout};
use warploom::layout::{Major, Operand};
use warploom::prelude::*;
use warploom::{blocks_per_sm, wait_for_previous_kernel};

use super::EllOperand;
use crate::parts::Fusion;
use crate::sparse::product::{SHAPES, origin};

const WARPS: usize = 4;
/// One position for each lane.
const STEP: usize = 32;
const STAGES: usize = 3;
const MAX_ROWS: usize = 64;
const VECTOR: usize = 8;

pub(super) fn shared_bytes(columns: usize) -> usize {
    WARPS * columns * STEP * STAGES * size_of::<f16>()
}

/// `d = fusion(a * b)`, each warp taking `columns` columns: 32, 64 or 128. It is fastest for a row-major `b` whose
/// rows are aligned to 16 bytes, and that may be wider than `d`.
#[kernel]
pub fn ell_rows<T: Element, I: Integer, D: Element, const N: usize>(
    a: EllOperand<T, I>,
    b: In<T>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    columns: usize,
) {
    require([32, 64, 128].contains(&columns), format_args!("a warp takes 32, 64 or 128 columns, not {columns}"));
    require(b.rank() == 2 && d.rank() == 2, SHAPES);
    a.require_product([b.dim(0), b.dim(1).min(d.dim(1))], &d);
    fusion.require_shape([1.into(), d.dim(0), d.dim(1)]);
    let parts = a.block.div_ceil(MAX_ROWS.min(MAX_ROWS * 64 / columns));
    let rows = a.block.div_ceil(parts).next_multiple_of(8);
    let (part, block_row, across) = grid((parts, a.indices.dim(0), d.dim(1).div_ceil(WARPS * columns)));
    let warp = threads(32 * WARPS).warp();
    // With no bound, ptxas spills to make room for blocks that shared memory does not allow.
    let fitting = warploom::target().shared_bytes_per_sm() / shared_bytes(columns);
    blocks_per_sm(fitting.min(512 / (columns * rows / 32 + 72)).max(1));
    let (j, lane) = (across * WARPS + warp.index(), warp.lane());
    let staged = warp.smem::<T>(operand_layout::<T>(Major::Mn, &[columns, STEP, STAGES]));
    let acc = warp.accumulator((columns, rows));
    wait_for_previous_kernel();

    // The next block row is masked like an edge.
    let (first_row, end_row) = (block_row * a.block + part * rows, (block_row + 1) * a.block);
    let (values, d) = (a.values.narrow(0, 0, end_row).skip(0, first_row), d.narrow(0, 0, end_row));
    let (row, b_columns) = (a.row(block_row, b.dim(0)), b.transposed().tile(columns, j));
    let fetch = |step: Val<usize>, stage: Stage| {
        let (offset, stage) = (row.offset(step * STEP + lane), stage.of(&staged));
        let vectors = columns / VECTOR;
        for iteration in 0..vectors {
            let (vector, position) = (lane % vectors, (iteration * STEP + lane) / vectors);
            let source = b_columns.tile((VECTOR, 1), (vector, instr::shuffle(offset, position)));
            let destination = stage.tile((VECTOR, 1), (vector, position));
            if source.vector_len(0) == VECTOR {
                instr::cp_async(&source, &destination);
            } else {
                destination.store(&source.load());
            }
        }
    };

    let ring = CopyRing::start(&warp, STAGES, fetch);
    for step in 0..a.values.dim(1).div_ceil(STEP) {
        let stored = warp.load_operand(Operand::B, &values.tile((rows, STEP), (0, step)));
        // Padding may hold NaN, which a row of zeros would not cancel.
        let exists = instr::ballot(row.offset(step * STEP + lane) < b.dim(0));
        let stage = ring.next(|free| fetch(step + (STAGES - 1), free));
        let stored = stored.map_indexed(|[_, k], value| ((exists >> k as u32) & 1 == 1).select(value, T::default()));
        warp.gemm(&acc, &stage.of(&staged), &stored);
    }
    ring.finish();
    let origin = origin(first_row, j * columns);
    fusion.apply(&acc.transposed(), origin, &d).cast::<D>().store(&origin.tile(&d, [rows, columns]));
}
