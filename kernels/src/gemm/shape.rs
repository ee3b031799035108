//! All that the choice of a config depends on.

use warploom::prelude::*;

use super::cost::{Family, Workload};
use super::engine::Operands;
use super::repack::{ALIGN_BYTES, LINE_BYTES, stays_transposed};
use super::{Engine, Epilogue};

/// Pairs are for A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) engine: Engine,
    pub(super) operands: Operands,
    pub(super) arch: Arch,
    pub(super) sm_count: usize,
    /// Or groups.
    pub(super) batches: usize,
    pub(super) sizes: [usize; 3],
    /// Of an operand that is widened, wgmma takes a line in each step, and `mma.sync` half of one.
    pub(super) operand_bytes: usize,
    pub(super) result_bytes: usize,
    pub(super) is_k_major: [bool; 2],
    /// Of the pitches of A, B and D, up to a line.
    pub(super) line_align_bytes: [usize; 3],
    pub(super) block_rows: [Option<usize>; 2],
    pub(super) is_grouped: bool,
    pub(super) promotes: bool,
    /// A result that TMA cannot store counts too.
    pub(super) has_heavy_epilogue: bool,
    pub(super) is_gated: bool,
    pub(super) needs_second_tile: bool,
}

fn pitch_align_bytes<T: Element>(matrices: &DeviceTensor<T>) -> usize {
    let pitches = matrices.strides().iter().filter(|&&stride| stride != 1);
    1 << pitches.fold(LINE_BYTES, |all, pitch| all | (pitch * size_of::<T>())).trailing_zeros()
}

impl Shape {
    /// Both operands have K as their last mode.
    pub(super) fn new<A: Element, B: Element, D: Element, const N: usize>(
        (a, b, d): (&DeviceTensor<A>, &DeviceTensor<B>, &DeviceTensor<D>),
        is_grouped: bool,
        epilogue: &Epilogue<D, N>,
        (engine, operands): (Engine, Operands),
        device: &Device,
    ) -> Self {
        let (m, n, k) = (a.shape()[a.rank() - 2], b.shape()[b.rank() - 2], a.shape()[a.rank() - 1]);
        // A repacked operand's rows start on lines.
        let packed = |pitch: usize, rows: usize| if rows < ALIGN_BYTES { LINE_BYTES } else { pitch };
        let (a_align, b_align) =
            (packed(pitch_align_bytes(a), a.row_align_bytes()), packed(pitch_align_bytes(b), b.row_align_bytes()));
        Shape {
            engine,
            operands,
            arch: device.arch(),
            sm_count: device.sm_count(),
            batches: if is_grouped { b.shape()[0] } else { d.shape()[..d.rank() - 2].iter().product() },
            sizes: [m, n, k],
            operand_bytes: if operands.are_widened() {
                1 + usize::from(engine != Engine::Wgmma)
            } else {
                size_of::<A>()
            },
            result_bytes: size_of::<D>(),
            // A group can start at any row, which along a contiguous mode would not be aligned.
            is_k_major: [is_grouped || !stays_transposed(a), !stays_transposed(b)],
            line_align_bytes: [a_align, b_align, pitch_align_bytes(d)],
            block_rows: epilogue.scales.map(|scales| scales.block_rows()),
            is_grouped,
            promotes: epilogue.promotes,
            has_heavy_epilogue: epilogue.is_heavy() || d.row_align_bytes() < ALIGN_BYTES,
            is_gated: epilogue.joined_columns() > 1,
            needs_second_tile: epilogue.needs_second_tile(),
        }
    }

    /// Whether each row of both operands starts on a line.
    pub(super) fn has_whole_lines(&self) -> bool {
        self.line_align_bytes[..2] == [LINE_BYTES; 2]
    }

    pub(super) fn workload(&self) -> Workload {
        let Shape { sm_count, sizes, batches, is_grouped, result_bytes, line_align_bytes, has_heavy_epilogue, .. } =
            *self;
        let family = match self.engine {
            Engine::Wgmma => Family::Wgmma,
            Engine::MmaSync => Family::MmaSync,
            Engine::Fma => Family::Fma,
            Engine::TensorMemory => Family::TensorMemory,
        };
        Workload {
            family,
            sm_count,
            sizes,
            batches,
            is_grouped,
            operand_bytes: [self.operand_bytes as f32; 2],
            result_bytes,
            line_align_bytes,
            has_heavy_epilogue,
            may_defer_stores: family == Family::Wgmma && !self.promotes,
        }
    }

    /// Of the transposed product.
    pub(super) fn swapped(mut self) -> Self {
        self.sizes.swap(0, 1);
        self.line_align_bytes.swap(0, 1);
        self.is_k_major.reverse();
        self.block_rows.reverse();
        if let Operands::Widened { operand } = &mut self.operands {
            *operand = 1 - *operand;
        }
        self
    }
}
