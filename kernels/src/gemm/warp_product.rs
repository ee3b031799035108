//! One warp's product of two slices in shared memory: on the tensor cores, or for f32 exactly, on the CUDA cores.

use warploom::DType;
use warploom::layout::Operand;
use warploom::prelude::*;

/// On the CUDA cores, a warp's lanes stand in 4 rows of 8, and each reads this many f32 at once.
const LANES: [usize; 2] = [4, 8];
const VECTOR: usize = 4;
const MMA_BITS: usize = 256;

/// Pairs are for A and B.
pub(super) struct WarpProduct {
    warp: Group,
    shape: [usize; 2],
    /// On the CUDA cores, how many neighbouring rows of the operand a lane takes.
    runs: Option<[usize; 2]>,
}

/// The most sums that a warp has registers for, beside two sets of operands.
pub(super) fn max_warp_sums(operands: DType, promotes: bool) -> usize {
    if operands == DType::F32 || promotes { 32 * 64 } else { 64 * 64 }
}

/// The smallest `[m, n, k]` that a warp multiplies.
pub(super) fn warp_unit(operands: DType) -> [usize; 3] {
    match operands {
        DType::F32 => [LANES[0] * VECTOR, LANES[1] * VECTOR, VECTOR],
        _ => [16, 8, MMA_BITS / operands.bits() as usize],
    }
}

impl WarpProduct {
    /// For sums of `shape`, and operands that are contiguous along K or not.
    pub(super) fn new(warp: &Group, operands: DType, shape: [usize; 2], is_k_major: [bool; 2]) -> Self {
        // A vector runs along K if it can. Either way, the lanes that load together then hit different banks.
        let runs = (operands == DType::F32).then(|| is_k_major.map(|is_k_major| if is_k_major { 1 } else { VECTOR }));
        WarpProduct { warp: warp.clone(), shape, runs }
    }

    /// `(lane, value)` to an element of a matrix whose modes go with these operands' rows, or else with K.
    fn thread_values(&self, runs: [usize; 2], modes: [Option<usize>; 2]) -> Layout {
        let (mut lane_strides, mut pitch) = ([0; 2], 1);
        let [down, across] = modes.map(|operand| {
            let (extent, lanes, run) = operand.map_or((VECTOR, 1, 1), |it| (self.shape[it], LANES[it], runs[it]));
            operand.into_iter().for_each(|it| lane_strides[it] = run * pitch);
            let values = ((run, extent / lanes / run), (pitch, pitch * lanes * run));
            pitch *= extent;
            values
        });
        let (lanes, strides) = ((LANES[1], LANES[0]), (lane_strides[1], lane_strides[0]));
        Layout::literal((lanes, (down.0, across.0)).into(), (strides, (down.1, across.1)).into())
    }

    /// Shared memory of shape `(rows, k, stages)` for tiles of `source`.
    #[track_caller]
    pub(super) fn stages<T: Element>(&self, source: &In<T>, (rows, k): (usize, usize), stages: usize) -> Shared<T> {
        // Lanes that read along the contiguous mode need no swizzle, and their addresses are cheaper without.
        match self.runs.is_some() && source.contiguous_mode() == Some(0) {
            true => smem(Layout::col_major((rows, k, stages))),
            false => operand_stages(source, (rows, k), stages),
        }
    }

    /// Sums of zero.
    pub(super) fn accumulator(&self) -> Tile<f32> {
        let Some(runs) = self.runs else { return self.warp.accumulator(self.shape.into()) };
        let zeros = Fragment::filled(self.shape[0] * self.shape[1] / self.warp.size(), 0.0);
        Tile::from_fragment(&self.warp, self.shape, &self.thread_values(runs, [Some(0), Some(1)]), &zeros)
    }

    /// The warp's rows of an operand, as deep as [`warp_unit`], in the registers that [`WarpProduct::multiply`] reads.
    pub(super) fn load<T: Element>(&self, operand: Operand, slice: &Shared<T>) -> Tile<T> {
        let Some(runs) = self.runs else { return self.warp.load_operand(operand, slice) };
        let layout = self.thread_values(runs, [Some(usize::from(operand == Operand::B)), None]);
        Tile::from_fragment(
            &self.warp,
            slice.shape::<2>(),
            &layout,
            &slice.partition(&layout, self.warp.thread()).load(),
        )
    }

    /// Adds `a * bᵀ` to `sums`.
    pub(super) fn multiply<A: Element, B: Element>(&self, sums: &Tile<f32>, a: &Tile<A>, b: &Tile<B>) {
        match self.runs {
            None => self.warp.gemm(sums, a, b),
            Some(_) => add_outer_products(sums.fragment(), &a.fragment().cast(), &b.fragment().cast()),
        }
    }
}

/// Each sum takes its terms in the order of K, with one rounding for each.
fn add_outer_products(sums: &Fragment<f32>, a: &Fragment<f32>, b: &Fragment<f32>) {
    let [rows, columns] = [a, b].map(|operand| operand.extents()[0] / VECTOR);
    let (sums, a, b) = (sums.reshape((rows, columns)), a.reshape((rows, VECTOR)), b.reshape((columns, VECTOR)));
    for k in 0..VECTOR {
        let (a, b) = (a.slice((.., k)).values(), b.slice((.., k)).values());
        sums.store(&sums.map_indexed(|[i, j], sum| a[i].mul_add(b[j], sum)));
    }
}
