//! 2:4 structured sparsity: pruning weights to it, and multiplying with them on Hopper's sparse tensor cores.

mod compress;
mod hopper;

pub use compress::TwoFour;
pub use hopper::two_four_hopper;
use warploom::Result;
use warploom::prelude::*;
use warploom::tune::bucket;

use super::product::{has_terms, run_best};
use crate::gemm::Packed;
use crate::{Epilogue, GemmConfig};

/// What [`two_four_gemm`] chooses among. The first is the default.
pub fn two_four_candidates() -> Vec<GemmConfig> {
    let config = |([m, n, k], stages, cluster, band_rows): ([usize; 3], _, _, _)| {
        GemmConfig::default().with_tile(m, n, k).with_stages(stages).with_cluster(cluster).with_band_rows(band_rows)
    };
    let all = [
        ([256, 128, 64], 5, 2, 8),
        ([256, 192, 64], 4, 2, 8),
        ([256, 176, 64], 4, 2, 8),
        ([256, 160, 64], 5, 2, 8),
        ([128, 256, 64], 4, 2, 16),
        ([192, 192, 64], 4, 2, 16),
        ([128, 128, 128], 3, 2, 16),
        ([256, 128, 128], 2, 2, 8),
        ([64, 64, 128], 6, 1, 16),
    ];
    all.map(config).into()
}

/// `d = epilogue(a * b)` for a 2:4 `a` of f16 or bf16, summed in f32 and autotuned. `b` and `d` may have any strides.
/// It needs Hopper.
pub fn two_four_gemm<T: Real, D: Element, const N: usize>(
    device: &Device,
    a: &TwoFour<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
) -> Result<()> {
    two_four_gemm_with(device, a, b, d, epilogue, &two_four_candidates())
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
    let (epilogue, (m, k)) = (epilogue.fitted(d.shape())?, a.shape());
    let key = [m, b.shape()[1], k].map(bucket);
    let b = Packed::in_own_major(device, b.transposed())?;
    let (b, metadata) = (b.view()?.transposed(), a.metadata());
    run_best(device, "two_four_gemm", key, candidates, &mut |device, config| {
        two_four_hopper(a.values(), &metadata, &b, d, epilogue.args(), config).launch(device)
    })
}
