//! The GEMM for Hopper: persistent, warp-specialised, with TMA in and out.

use warploom::prelude::*;

use super::GemmConfig;

/// `d = a * b`, for `a` of M by K and `b` of K by N, with K positive. The operands' rows or columns must be contiguous
/// and aligned to 16 bytes; [`gemm`](super::gemm) takes any.
#[kernel]
pub fn hopper_gemm<T: Element, D: Element>(a: In<T>, b: In<T>, d: Out<D>, config: GemmConfig) {
    let GemmConfig { tile: [tile_m, tile_n, tile_k], stages, .. } = config;
    require(config.is_valid(), config.rules());
    let (b, m, n, k) = (b.transposed(), d.dim(0), d.dim(1), a.dim(1));
    require((a.dim(0) == m) & (b.dim(0) == n) & (b.dim(1) == k), "`a`, `b` and `d` must be M×K, K×N and M×N");
    require(k > 0, "K must be positive");
    let k_tiles = k.div_ceil(tile_k);

    let consumer_threads = 128 * config.warpgroups();
    let block = threads(128 + consumer_threads);
    let cluster = block.cluster(config.cluster);
    let tiles = TileScheduler::new(&cluster, (m.div_ceil(tile_m), n.div_ceil(tile_n)), config.band_rows);
    let a_stages = operand_stages(&a, (tile_m, tile_k), stages);
    let b_stages = operand_stages(&b, (tile_n, tile_k), stages);
    let pipeline = Pipeline::across(&cluster, stages, 1, consumer_threads);
    wait_for_previous_kernel();

    block.roles(|roles| {
        // One thread keeps the stages full. The cluster's tiles are in one column, so its blocks share B.
        roles.role_with_registers(128, 40, |producer| {
            if producer.elect() {
                for (i, j) in &tiles {
                    for step in 0..k_tiles {
                        pipeline.produce(|stage| {
                            stage.load(&a.tile((tile_m, tile_k), (i, step)), &a_stages);
                            stage.load_for_cluster(&b.tile((tile_n, tile_k), (j, step)), &b_stages);
                        });
                    }
                }
            }
        });

        // Each other warpgroup multiplies its own rows of the tile.
        roles.rest(|consumers| {
            let warpgroup = consumers.warpgroup();
            let (rows, part) = (tile_m / config.warpgroups(), warpgroup.index());
            let a_rows = a_stages.tile(rows, part);
            let acc = warpgroup.accumulator((rows, tile_n));
            let output = TileStore::new(&warpgroup, &d, (rows, tile_n));
            for (i, j) in &tiles {
                for step in 0..k_tiles {
                    let stage = pipeline.wait();
                    warpgroup.start_gemm(&acc, &stage.of(&a_rows), &stage.of(&b_stages), step > 0);
                    // With this product queued behind it, wait for the one before and free its stage.
                    warpgroup.wait_gemm(1);
                    if step > 0 {
                        pipeline.release();
                    }
                }
                warpgroup.wait_gemm(0);
                pipeline.release();
                output.store(&acc, &d.tile((tile_m, tile_n), (i, j)).tile(rows, part));
            }
            output.finish();
        });
    });
    cluster.leave();
}
