//! Blocked-ELL matrices, and their products with dense ones.

mod config;
mod convert;
mod format;
mod gather;
mod rows;
mod stream;
mod value_ring;
mod wide_store;

pub use config::EllConfig;
pub use convert::{BlockedEll, Keep};
pub use format::{EllOperand, EllOperandArgs, EllView};
pub use gather::ell_gather;
pub use rows::ell_rows;
pub use stream::ell_stream;
use warploom::Result;
use warploom::prelude::*;
use warploom::tune::bucket;

use super::product::{ensure_shapes, has_terms, run_best};
use crate::Epilogue;
use crate::gemm::{Packed, padded_rows};

/// `d = epilogue(a * b)` for a Blocked-ELL `a` of f16 or bf16, summed in f32 and autotuned. `b` and `d` may have any
/// strides.
///
/// A block column out of range is skipped, and makes the next synchronisation an `Err`.
pub fn ell_gemm<T: Element, I: Integer, D: Element, const N: usize>(
    device: &Device,
    a: EllView<T, I>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
) -> Result<()> {
    ell_gemm_with(device, a, b, d, epilogue, &EllConfig::candidates(a.block(), device.arch()))
}

/// [`ell_gemm`] for a dense `a` and a Blocked-ELL B, which is stored as its transpose: N by K.
pub fn dense_ell_gemm<T: Element, I: Integer, D: Element, const N: usize>(
    device: &Device,
    a: &DeviceTensor<T>,
    b_transposed: EllView<T, I>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
) -> Result<()> {
    let (n, k) = b_transposed.shape();
    ensure_shapes(a.shape(), &[k, n], d.shape())?;
    let epilogue = epilogue.fitted(d.shape())?.transposed();
    ell_gemm(device, b_transposed, &a.transposed(), &mut d.view_mut().transposed(), epilogue)
}

/// [`ell_gemm`] with the fastest of the caller's `candidates`. With just one, nothing is tuned.
pub fn ell_gemm_with<T: Element, I: Integer, D: Element, const N: usize>(
    device: &Device,
    a: EllView<T, I>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
    candidates: &[EllConfig],
) -> Result<()> {
    if !has_terms(device, (a.shape(), a.values), b, d, epilogue)? {
        return Ok(());
    }
    let epilogue = epilogue.fitted(d.shape())?;
    let key = [bucket(a.shape().0), bucket(b.shape()[1]), bucket(a.columns), bucket(a.indices.shape()[1]), a.block];
    run_best(device, "ell_gemm", key, candidates, &mut |device, config| match config {
        EllConfig::Rows(columns) => {
            let is_ready = b.strides()[1] == 1 && b.row_align_bytes() >= 16 && b.shape()[1].is_multiple_of(8);
            let padded = (!is_ready).then(|| padded_rows(device, b)).transpose()?;
            ell_rows(a.args(), padded.as_deref().unwrap_or(b), d, epilogue.args(), columns).launch(device)
        }
        EllConfig::Gather(tile) | EllConfig::Stream(tile) => {
            let (values, b) =
                (Packed::in_own_major(device, a.values.view())?, Packed::in_own_major(device, b.transposed())?);
            let (values, b) = (values.view()?, b.view()?.transposed());
            let a = EllView::of_checked(&values, a.indices, a.columns, a.block, a.base);
            match config {
                EllConfig::Gather(_) => ell_gather(a.args(), &b, d, epilogue.args(), tile).launch(device),
                _ => ell_stream(a.args(), &b, d, epilogue.args(), tile).launch(device),
            }
        }
    })
}
