//! 2:4 structured sparsity: pruning weights to it, and multiplying with them on the sparse tensor cores.

mod compress;
mod hopper;
mod multistage;

pub use compress::TwoFour;
use compress::WORD_COLUMNS;
pub use hopper::two_four_hopper;
pub use multistage::two_four_multistage;
use warploom::Result;
use warploom::prelude::*;
use warploom::tune::bucket;

use super::product::{SHAPES, has_terms, run_best};
use crate::gemm::Packed;
use crate::parts::Fusion;
use crate::{Epilogue, Gemm, GemmConfig};

/// What [`two_four_gemm`] chooses among on `arch`. The first is the default.
pub fn two_four_candidates(arch: Arch) -> Vec<GemmConfig> {
    let tile = |m, n, k| GemmConfig::default().with_tile(m, n, k).with_cluster(1).with_band_rows(8);
    if !arch.has(Feature::Wgmma) {
        let all = [
            tile(128, 128, 64).with_stages(3),
            tile(256, 128, 128).with_stages(2),
            tile(256, 128, 64).with_stages(3),
            tile(128, 64, 64).with_stages(4),
            tile(64, 64, 128).with_stages(3).with_band_rows(16),
        ];
        let fits = |config: &GemmConfig| {
            let [m, n, k] = config.tile();
            config.stages() * (m * k / 2 + n * k) * size_of::<f16>() <= arch.max_shared_bytes()
        };
        return all.into_iter().filter(fits).collect();
    }
    vec![
        tile(256, 128, 64).with_stages(5).with_cluster(2),
        tile(256, 192, 64).with_stages(4).with_cluster(2),
        tile(256, 176, 64).with_stages(4).with_cluster(2),
        tile(256, 160, 64).with_stages(5).with_cluster(2),
        tile(128, 256, 64).with_stages(4).with_cluster(2).with_band_rows(16),
        tile(192, 192, 64).with_stages(4).with_cluster(2).with_band_rows(16),
        tile(128, 128, 128).with_stages(3).with_cluster(2).with_band_rows(16),
        tile(256, 128, 128).with_stages(2).with_cluster(2),
        tile(64, 64, 128).with_stages(6).with_band_rows(16),
    ]
}

/// `d = epilogue(a * b)` for a 2:4 `a` of f16 or bf16, summed in f32 and autotuned. `b` and `d` may have any strides.
/// A GPU with no sparse tensor cores multiplies a dense copy of `a`.
pub fn two_four_gemm<T: Real, D: Element, const N: usize>(
    device: &Device,
    a: &TwoFour<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
) -> Result<()> {
    two_four_gemm_with(device, a, b, d, epilogue, &two_four_candidates(device.arch()))
}

/// [`two_four_gemm`] with the fastest of the caller's `candidates`. With just one, nothing is tuned.
pub fn two_four_gemm_with<T: Real, D: Element, const N: usize>(
    device: &Device,
    a: &TwoFour<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
    candidates: &[GemmConfig],
) -> Result<()> {
    if !has_terms(device, (a.shape(), a.values()), b, d, epilogue)? {
        return Ok(());
    }
    if !device.arch().has(Feature::SparseMma) {
        return Gemm::new(&a.to_dense(device)?, b, d).epilogue(epilogue).launch(device);
    }
    let (epilogue, (m, k)) = (epilogue.fitted(d.shape())?, a.shape());
    let key = [m, b.shape()[1], k].map(bucket);
    let b = Packed::in_own_major(device, b.transposed())?;
    let (b, metadata) = (b.view()?.transposed(), a.metadata());
    run_best(device, "two_four_gemm", key, candidates, &mut |device, config| match device.arch().has(Feature::Wgmma) {
        true => two_four_hopper(a.values(), &metadata, &b, d, epilogue.args(), config).launch(device),
        false => two_four_multistage(a.values(), &metadata, &b, d, epilogue.args(), config).launch(device),
    })
}

/// What both kernels ask of their arguments.
#[device]
fn require_operands<T: Element, D: Element, const N: usize>(
    (values, metadata): (&In<T>, &In<u64>),
    b: &In<T>,
    d: &InOut<D>,
    fusion: &Fusion<D, N>,
    config: GemmConfig,
) {
    require([values.rank(), metadata.rank(), b.rank(), d.rank()] == [2; 4], SHAPES);
    let (m, words) = (d.dim(0), b.dim(0).div_ceil(WORD_COLUMNS));
    require((values.dim(0) == m) & (values.dim(1) == words * WORD_COLUMNS / 2) & (b.dim(1) == d.dim(1)), SHAPES);
    require((metadata.dim(0) >= m) & (metadata.dim(1) == words), "the metadata must have a word for each 32 values");
    fusion.require_shape([1.into(), m, d.dim(1)]);
    let [tile_m, _, tile_k] = config.tile();
    let fits = [tile_m, tile_k].iter().all(|&side| side > 0 && side.is_multiple_of(WORD_COLUMNS));
    require(
        fits && config.stages() >= 2,
        "the M and K of a 2:4 tile are multiples of 64, and there are 2 stages or more",
    );
}
