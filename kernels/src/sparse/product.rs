//! What the sparse products share.

use std::fmt::Debug;

use warploom::prelude::*;
use warploom::{Constant, DType, Error, Result};

use crate::parts::TileOrigin;
use crate::{Epilogue, Gemm};

pub(super) const SHAPES: &str = "`a`, `b` and `d` must be M×K, K×N and M×N";

/// Checks `d = epilogue(a * b)` for an `a` of `shape`, and does it if there is nothing to multiply. Returns whether
/// there is.
pub(super) fn has_terms<T: Element, D: Element, const N: usize>(
    device: &Device,
    (shape, stored): ((usize, usize), &DeviceTensor<T>),
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    epilogue: Epilogue<D, N>,
) -> Result<bool> {
    ensure_shapes(&<[usize; 2]>::from(shape), b.shape(), d.shape())?;
    if !matches!(T::DTYPE, DType::F16 | DType::BF16) {
        return Err(Error::argument(format!("a sparse product takes f16 or bf16, not {}", T::DTYPE)));
    }
    if stored.is_empty() || b.is_empty() {
        let (a, b) = (stored.narrow(1, 0, 0)?, b.narrow(0, 0, 0)?);
        return Gemm::new(&a, &b, d).epilogue(epilogue).launch(device).map(|()| false);
    }
    Ok(true)
}

pub(super) fn ensure_shapes(a: &[usize], b: &[usize], d: &[usize]) -> Result<()> {
    match (a, b) {
        (&[m, k], &[inner, n]) if inner == k && d == [m, n] => Ok(()),
        _ => Err(Error::argument(format!("{a:?} times {b:?} is no matrix of shape {d:?}"))),
    }
}

/// Runs `work` with the fastest candidate, which needs no search if it is the only one.
pub(super) fn run_best<C: Constant + Copy + Debug>(
    device: &Device,
    name: &str,
    key: impl Constant + Debug,
    candidates: &[C],
    work: &mut dyn FnMut(&Device, C) -> Result<()>,
) -> Result<()> {
    match candidates {
        &[only] => work(device, only),
        _ => device.autotune(name, key, candidates, work).map(drop),
    }
}

pub(super) fn origin(row: Val<usize>, column: Val<usize>) -> TileOrigin {
    TileOrigin { batch: 0.into(), row, column }
}
