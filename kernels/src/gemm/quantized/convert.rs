//! The kernels that prepare weights: rounding them to codes, packing those, and the way back. Matrices are N by K.

use warploom::prelude::*;
use warploom::{Float, Result, u4};

use super::format::widened_zero;
use super::packing::{BLOCK, STORED_BLOCK, Strip, own_codes, packed_order};
use super::{PackedWeights, WeightFormat};
use crate::gemm::config::WARPGROUP;

/// The weights that a thread reads at once, and the smallest group.
pub(super) const RUN: usize = 16;

/// Each thread fits one group, and rounds its weights. The rows of `codes` are padded to whole runs.
#[kernel]
pub(super) fn round_groups<S: Float, T: Float>(
    weights: In<S>,
    codes: Out<u4>,
    scales: Out<T>,
    zeros: Option<Out<T>>,
    format: WeightFormat,
    group_size: usize,
) {
    let (rows, group) = grid((weights.dim(0).div_ceil(WARPGROUP), weights.dim(1).div_ceil(group_size)));
    let row = rows * WARPGROUP + threads(WARPGROUP).thread();
    let first = group * (group_size / RUN);
    let end = (first + group_size / RUN).min(weights.dim(1).div_ceil(RUN));
    let run_at = |run: Val<usize>| weights.tile((1, RUN), (row, run)).load().cast::<f32>();

    let mut low = 0.0f32;
    let mut high = 0.0f32;
    let mut is_finite = true;
    for run in first..end {
        for weight in run_at(run).values() {
            (low, high) = (low.min(weight), high.max(weight));
            is_finite &= weight.is_finite();
        }
    }
    let (scale, zero) = format.fit::<T>(low, high);
    is_finite &= (high.max(-low) as T as f32).is_finite();
    assert!(is_finite, "a weight is NaN, or too large for the activations' type");
    scales.tile((1, 1), (row, group)).fill(scale);
    if let Some(zeros) = zeros {
        zeros.tile((1, 1), (row, group)).fill(widened_zero(zero));
    }
    for run in first..end {
        codes.tile((1, RUN), (row, run)).store(&run_at(run).map(|weight| format.round(weight, scale as f32, zero)));
    }
}

/// Past the last row of K the codes are zero. Their weights must be finite, for the zeros of the activations to cancel.
#[kernel]
pub(super) fn check_zero_points<T: Float>(zeros: In<u4>, scales: In<T>) {
    let (columns, group) = grid((zeros.dim(1).div_ceil(WARPGROUP), zeros.dim(0)));
    let place = (group, columns * WARPGROUP + threads(WARPGROUP).thread());
    let (zero, scale) = (zeros.tile((1, 1), place)[0] as f32, scales.tile((1, 1), place)[0] as f32);
    let fits = ((zero * scale) as T as f32).is_finite() | !scale.is_finite();
    assert!(fits, "a zero point times its scale is too large for the activations' type");
}

/// Puts each block's codes in order.
#[kernel]
pub(super) fn pack_blocks(codes: In<u4>, packed: Out<u4>) {
    let (i, j) = grid((packed.dim(0), packed.dim(1)));
    let warpgroup = threads(WARPGROUP);
    let mine = codes.tile((BLOCK, BLOCK), (i, j)).partition(&packed_order(BLOCK), warpgroup.thread()).load();
    let block = packed.slice((i, .., .., ..)).tile((1, STORED_BLOCK[0], STORED_BLOCK[1]), (j, 0, 0));
    let place = own_codes(&warpgroup, &block);
    place.store(&mine.reshape(place.extents()));
}

/// Writes the weights that a product would use, for each expert.
#[kernel]
pub(super) fn unpack_blocks<T: Real + Float>(packed: PackedWeights<T>, weights: Out<T>) {
    let (i, j, expert) = grid((packed.n.div_ceil(BLOCK), packed.codes.dim(1), weights.dim(0)));
    let (packed, weights) = (packed.of_expert(expert), weights.slice((expert, .., ..)));
    let warpgroup = threads(WARPGROUP);
    let PackedWeights { codes, scales, zeros, format, group_size, .. } = packed.tile([BLOCK, BLOCK], i, j);
    let strip = Strip::load(&warpgroup, format, &codes.slice((0, .., .., ..)), &scales, zeros);
    let (block, depth) = (weights.tile((BLOCK, BLOCK), (i, j)), group_size.min(BLOCK));
    for piece in 0..BLOCK / depth {
        strip.unpack(depth, piece).store(&block.tile((BLOCK, depth), (0, piece)));
    }
}

/// The matrix whose column `j` is column `order[j]` of `x`.
pub(super) fn gathered_columns<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    order: &DeviceTensor<u32>,
) -> Result<Buffer<T>> {
    let mut y = device.uninit(x.shape())?;
    gather_columns(x, order, &mut y).launch(device)?;
    Ok(y)
}

#[kernel(tiles)]
fn gather_columns<T: Element>(x: In<T>, order: In<u32>, y: Out<T>) {
    let (rows, columns) = (4usize, 512usize);
    let (j, i) = grid((y.dim(1).div_ceil(columns), y.dim(0).div_ceil(rows)));
    let sources = load_or(order.tile(columns, j), u32::MAX);
    store(y.tile((rows, columns), (i, j)), gather(x.tile((rows, ..), (i, 0)), 1, sources));
}
