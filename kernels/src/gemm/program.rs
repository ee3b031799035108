//! The GEMMs that are tile programs: all but the dense one of wgmma on floats of one width.

use warploom::DType;
use warploom::prelude::*;
use warploom::tile::tiles_of_groups;

use super::batch::{group_sizes, sizes_before};
use super::block_scales::{SCALE_BLOCK, program_fits_blocks};
use super::engine::Operands;
use super::{Engine, Fusion, GemmConfig, Setting, TileOrigin, matrix_of};

/// `d = fusion(a * b)` on any target, for `a` of M by K and `b` of K by N, with K positive. Each may have a batch mode in
/// front. Operands of f32 are multiplied exactly.
#[kernel(tiles)]
pub fn multistage_gemm<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config = config.limited_to("`multistage_gemm`", &[Setting::Splits]);
    hint(hints::<A, B, D, N>(Engine::MmaSync, &fusion, config).splits(config.splits));
    dense((&a, &b, &d), &fusion, config);
}

/// [`multistage_gemm`] in tensor memory, for tiles of 128 rows. A cluster shares B where every tile has the same.
///
/// It follows the PTX ISA, and is compiled and emulated, but has not yet run on hardware.
#[kernel(tiles)]
pub fn tmem_gemm<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    dense_in_clusters(Engine::TensorMemory, (&a, &b, &d), &fusion, config);
}

/// [`multistage_gemm`] with wgmma, for 8-bit integers, and for an A of 8 bits that is widened to a B of 16.
#[kernel(tiles)]
pub fn hopper_byte_gemm<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    dense_in_clusters(Engine::Wgmma, (&a, &b, &d), &fusion, config);
}

/// `d = fusion(a * b[g])` on the rows of each group `g`: the first `counts[0]` rows, the next `counts[1]`, and so on.
///
/// `a` is M by K, `b` is groups by K by N, and rows of `d` past the last group are left alone.
#[kernel(tiles)]
pub fn grouped_gemm<A: Element, B: Element, D: Element, const N: usize>(
    a: In<A>,
    b: In<B>,
    #[unaligned] counts: In<u32>,
    d: InOut<D>,
    fusion: Fusion<D, N>,
    config: GemmConfig,
) {
    let config = config.limited_to("a grouped GEMM", &[]);
    hint(hints::<A, B, D, N>(Engine::default_for(warploom::target(), A::DTYPE), &fusion, config));
    group_sizes((&a, &b, &d), &counts, |extents| fusion.product_extents(extents));
    let [tile_m, tile_n, _] = config.tile;
    let shape = fusion.result_shape([tile_m, tile_n]);
    for tile in tiles_of_groups(&d, &counts, (shape[0], shape[1])) {
        // A tile at the end of a group loads the next group's rows too. They only reach accumulators that are never stored.
        let origin = TileOrigin { batch: tile.group, row: tile.first_row, column: tile.column * tile_n };
        let (own_rows, place) = (d.narrow(0, 0, tile.end_row), fusion.result_origin(origin));
        let result = result((&a, &b, &own_rows), &fusion, origin, config);
        // TMA stops only at edges that the host knows.
        if warploom::target().has(Feature::Wgmma) && origin.row + tile_m <= tile.end_row {
            result.store(&place.tile(&d, shape));
        } else {
            result.store(&place.tile(&own_rows, shape));
        }
    }
}

#[track_caller]
fn hints<A: Element, B: Element, D: Element, const N: usize>(
    engine: Engine,
    fusion: &Fusion<D, N>,
    config: GemmConfig,
) -> Hints {
    let GemmConfig { tile, stages, band_rows, .. } = config;
    require(
        tile.iter().all(|size| (1..=256).contains(size)),
        format_args!("a GEMM's tile has sizes of 1 to 256, not {tile:?}"),
    );
    let message =
        format_args!("a GEMM's tile must divide the blocks of {SCALE_BLOCK} by {SCALE_BLOCK} that have scales");
    require(program_fits_blocks(tile) || !fusion.has_block_scales(), message);
    let hints = Hints::new().stages(stages).band_rows(band_rows);
    // Tensor memory keeps every bit of its accumulators.
    let is_fast = Operands::of([A::DTYPE, B::DTYPE]) == Some(Operands::Fp8)
        && (!fusion.promotes || engine == Engine::TensorMemory);
    let hints = if is_fast { hints.fast_accumulation() } else { hints };
    match engine {
        Engine::Wgmma => hints,
        Engine::TensorMemory => hints.tensor_memory(),
        Engine::MmaSync | Engine::Fma => hints.portable(),
    }
}

#[device]
fn dense_in_clusters<A: Element, B: Element, D: Element, const N: usize>(
    engine: Engine,
    (a, b, d): (&In<A>, &In<B>, &InOut<D>),
    fusion: &Fusion<D, N>,
    config: GemmConfig,
) {
    let shares_b = b.rank() == 2 && fusion.old_factor.is_none() && !fusion.has_block_scales() && config.splits <= 1;
    let config = match shares_b {
        true => config.limited_to("this GEMM", &[Setting::Cluster]),
        false => config
            .limited_to("this GEMM, with splits, a batch of B, scales for blocks or `accumulate`,", &[Setting::Splits]),
    };
    hint(hints::<A, B, D, N>(engine, fusion, config).splits(config.splits).cluster(config.cluster()));
    dense((a, b, d), fusion, config);
}

#[device]
fn dense<A: Element, B: Element, D: Element, const N: usize>(
    (a, b, d): (&In<A>, &In<B>, &InOut<D>),
    fusion: &Fusion<D, N>,
    config: GemmConfig,
) {
    sizes_before(a, b, d, |extents| fusion.product_extents(extents));
    let [tile_m, tile_n, _] = config.tile;
    let shape = fusion.result_shape([tile_m, tile_n]);
    let all = if d.rank() == 2 { d.broadcast(0, 1) } else { d.clone() };
    for (batch, i, j) in tiles_of(&all, (1, shape[0], shape[1])) {
        let origin = TileOrigin { batch, row: i * tile_m, column: j * tile_n };
        result((a, b, d), fusion, origin, config).store(&fusion.result_origin(origin).tile(d, shape));
    }
}

/// What the tile of `a * b` at `origin` gives for `d`.
#[device]
fn result<A: Element, B: Element, D: Element, const N: usize>(
    (a, b, d): (&In<A>, &In<B>, &InOut<D>),
    fusion: &Fusion<D, N>,
    origin: TileOrigin,
    config: GemmConfig,
) -> Tile<D> {
    let ([m, n, k], depth) = (config.tile, a.dim(a.rank() - 1));
    let (a, b) = (matrix_of(a, origin.batch).skip(0, origin.row), matrix_of(b, origin.batch).skip(1, origin.column));
    let operands = |step: Val<usize>| (load(a.tile((m, k), (0, step))), load(b.tile((k, n), (step, 0))));
    if A::DTYPE.is_integer() && B::DTYPE.is_integer() && !fusion.has_block_scales() {
        let most = i32::MAX as usize / (magnitude(A::DTYPE) * magnitude(B::DTYPE));
        require(depth <= most, format_args!("sums of more than {most} of these products could overflow i32"));
        let mut acc = zeros::<i32>((m, n));
        for step in 0..depth.div_ceil(k) {
            let (a, b) = operands(step);
            acc += dot_i32(a, b);
        }
        // Sums that fill an integer must not pass through f32. A narrower one saturates there.
        let is_exact = fusion.is_plain() && matches!(D::DTYPE, DType::I32 | DType::I64 | DType::F64);
        return if is_exact { acc.cast() } else { fusion.apply(&acc.cast(), origin, d).cast() };
    }
    let mut acc = zeros::<f32>((m, n));
    for step in 0..depth.div_ceil(k) {
        let term = product(operands(step));
        acc = match fusion.block_scale(&term, origin, step * k) {
            Some(scale) => term.mul_add(scale, &acc),
            None => term + &acc,
        };
    }
    fusion.apply(&acc, origin, d).cast()
}

#[track_caller]
fn product<A: Element, B: Element>((a, b): (Tile<A>, Tile<B>)) -> Tile<f32> {
    match Operands::of([A::DTYPE, B::DTYPE]) {
        Some(Operands::Integers) => dot_i32(a, b).cast(),
        Some(Operands::Widened { operand: 0 }) => dot(a.cast::<B>(), b),
        Some(Operands::Widened { .. }) => dot(a, b.cast::<A>()),
        _ => dot(a, b),
    }
}

/// The greatest of an 8-bit integer.
fn magnitude(ty: DType) -> usize {
    if ty.is_signed() { 128 } else { 255 }
}
