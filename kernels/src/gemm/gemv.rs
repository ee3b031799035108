//! One row times a matrix, on the CUDA cores. Small blocks fill the card with no split of K, and read whole rows.
//!
//! Scheduled by hand, since it loads its first weights before the previous kernel has ended, which a tile program cannot.

use warploom::prelude::*;
use warploom::{CacheHint, Result, blocks_per_sm, target, wait_for_previous_kernel};

use super::batch::sizes_before;
use super::config::WARP;
use super::{Epilogue, Fusion, FusionArgs, TileOrigin};
use crate::rope::{RopeCache, RopeCacheArgs};

/// Each warp takes a part of every step along K.
const MAX_WARPS: usize = 8;
/// Each thread takes one vector of each of the block's columns in a step. With more columns, the registers spill.
pub(super) const COLUMNS: usize = 4;
const WARP_DEPTH: usize = WARP * 8;
const WARPS_PER_SM: usize = 40;
/// A large card starts the blocks of so many columns in less time than the tensor cores' kernel takes to start.
const FEW_COLUMNS: usize = 2048;
/// A block that reads shorter columns is mostly its start and its end, which pays only where the blocks are few.
const MIN_DEPTH: usize = 4 * WARP_DEPTH;
/// A longer and narrower product fills the card only if it is split along K.
const MAX_DEPTH_PER_COLUMN: usize = 16;

/// Whether it beats the tensor cores on a product of 16-bit floats, in which the columns of B are contiguous.
pub(super) fn serves([m, n, k]: [usize; 3]) -> bool {
    m == 1 && (1..=n.saturating_mul(MAX_DEPTH_PER_COLUMN)).contains(&k) && (k >= MIN_DEPTH || n <= FEW_COLUMNS)
}

/// The fewest that take `k` in the fewest steps, so that few are idle in the last.
pub(super) fn warps_for(k: usize) -> usize {
    let parts = k.div_ceil(WARP_DEPTH).max(1);
    parts.div_ceil(parts.div_ceil(MAX_WARPS))
}

/// For an `a` of one row, a `b` whose columns are contiguous, and an `epilogue` that is fitted to `d`.
pub(super) fn launch<A: Element, B: Element, D: Element, const N: usize>(
    device: &Device,
    (a, b): (&DeviceTensor<A>, &DeviceTensor<B>),
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
    rope: Option<RopeCacheArgs<D>>,
) -> Result<()> {
    let settled = device.settled(b);
    let fusion = FusionArgs { has_settled_weights: Some(settled.is_some()), ..epilogue.args() };
    let rope = rope.map(|RopeCacheArgs { angles, positions, page_table, keys, values, config }| {
        // Built anew, for a lifetime as short as the other arguments have.
        RopeCacheArgs { angles, positions, page_table, keys, values, config }
    });
    gemv(a, settled.as_deref().unwrap_or(b), d, fusion, rope, warps_for(a.shape()[1])).launch(device)
}

/// `d = rope(fusion(a * b))`.
#[kernel]
pub(super) fn gemv<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    rope: Option<RopeCache<D>>,
    warps: usize,
) {
    let [_, m, n, k] = sizes_before(&a, &b, &d, |extents| fusion.product_extents(extents));
    require(m == 1, "`a` must have one row");
    rope.iter().for_each(|rope| rope.require_fit(&[1.into()], &[], &[]));
    let (j, block) = (grid(n.div_ceil(COLUMNS)), threads(warps * WARP));
    blocks_per_sm((WARPS_PER_SM / warps).min(target().max_blocks_per_sm()));
    let warp = block.warp();
    let part = |step: Val<usize>| step * warps + warp.index();
    // Weights that pass once must not push the row, or the other kernels' code and tables, out of the caches.
    let columns = b.transposed().with_cache(CacheHint::Streaming);
    let load_weights = |step: Val<usize>| warp.load(&columns.tile((COLUMNS, WARP_DEPTH), (j, part(step))));
    if !fusion.has_settled_weights.unwrap_or(false.into()) {
        wait_for_previous_kernel();
    }
    let weights = load_weights(0.into());
    wait_for_previous_kernel();

    let mut acc = weights.filled_alike([COLUMNS, WARP_DEPTH], 0.0f32).reduce_in_threads(1, |a, b| a + b);
    for step in 0..k.div_ceil(warps * WARP_DEPTH) {
        if step > 0 {
            weights.assign(&load_weights(step));
        }
        let row = weights.load_alike(&a.tile((1, WARP_DEPTH), (0, part(step)))).cast::<f32>();
        acc += (weights.cast::<f32>() * row).reduce_in_threads(1, |a, b| a + b);
    }

    let sums = smem::<f32>(Layout::col_major((COLUMNS, warps)));
    acc.sum_along(1).store(&sums.tile((COLUMNS, 1), (0, warp.index())));
    block.sync();
    if block.thread() < WARP {
        let origin = TileOrigin { batch: 0.into(), row: 0.into(), column: j * COLUMNS };
        let result = fusion.apply(&warp.load(&sums).sum_along(1).transposed(), origin, &d).cast::<D>();
        if fusion.old_factor.is_some() {
            // Several lanes have read each old result, and one writes the new.
            warp.sync();
        }
        match &rope {
            Some(rope) => rope.store_run(&result, j, &d),
            None => result.store(&fusion.result_origin(origin).tile(&d, result.shape())),
        }
    }
}
