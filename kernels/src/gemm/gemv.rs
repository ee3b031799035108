//! One row times a matrix, on the CUDA cores. Small blocks fill the card with no split of K, and read whole rows.
//!
//! Scheduled by hand, since it loads its first weights before the previous kernel has ended, which a tile program cannot.

use warploom::prelude::*;
use warploom::{CacheHint, Result, blocks_per_sm, wait_for_previous_kernel};

use super::batch::sizes_before;
use super::config::WARP;
use super::{Epilogue, Fusion, FusionArgs, TileOrigin};
use crate::rope::{RopeCache, RopeCacheArgs};

/// Each takes a part of every step along K.
const WARPS: usize = 8;
/// Each thread takes one vector of each of the block's columns in a step. With more columns, the registers spill.
pub(super) const COLUMNS: usize = 4;
const WARP_DEPTH: usize = WARP * 8;
const BLOCKS_PER_SM: usize = 5;

/// Whether blocks that each take all of K are enough. A longer and narrower product is better split along K.
pub(super) fn fills_card(n: usize, k: usize) -> bool {
    k <= n.saturating_mul(8)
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
    gemv(a, settled.as_deref().unwrap_or(b), d, fusion, rope).launch(device)
}

/// `d = rope(fusion(a * b))`.
#[kernel]
pub(super) fn gemv<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    rope: Option<RopeCache<D>>,
) {
    let [_, m, n, k] = sizes_before(&a, &b, &d, |extents| fusion.product_extents(extents));
    require(m == 1, "`a` must have one row");
    rope.iter().for_each(|rope| rope.require_fit(&[1.into()], &[], &[]));
    let (j, block) = (grid(n.div_ceil(COLUMNS)), threads(WARPS * WARP));
    blocks_per_sm(BLOCKS_PER_SM);
    let warp = block.warp();
    let part = |step: Val<usize>| step * WARPS + warp.index();
    // Weights that pass once must not push the row, or the other kernels' code and tables, out of the caches.
    let columns = b.transposed().with_cache(CacheHint::Streaming);
    let load_weights = |step: Val<usize>| warp.load(&columns.tile((COLUMNS, WARP_DEPTH), (j, part(step))));
    if !fusion.has_settled_weights.unwrap_or(false.into()) {
        wait_for_previous_kernel();
    }
    let weights = load_weights(0.into());
    wait_for_previous_kernel();

    let mut acc = weights.filled_alike([COLUMNS, WARP_DEPTH], 0.0f32).reduce_in_threads(1, |a, b| a + b);
    for step in 0..k.div_ceil(WARPS * WARP_DEPTH) {
        if step > 0 {
            weights.assign(&load_weights(step));
        }
        let row = weights.load_alike(&a.tile((1, WARP_DEPTH), (0, part(step)))).cast::<f32>();
        acc += (weights.cast::<f32>() * row).reduce_in_threads(1, |a, b| a + b);
    }

    let sums = smem::<f32>(Layout::col_major((COLUMNS, WARPS)));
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
