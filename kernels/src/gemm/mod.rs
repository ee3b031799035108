//! Matrix multiplication on the tensor cores.

mod config;
mod hopper;
mod repack;

pub use config::GemmConfig;
pub use hopper::hopper_gemm;
use repack::{Aligned, zero};
use warploom::prelude::*;
use warploom::{Error, Result};

/// `d = a * b`, for `a` of M by K and `b` of K by N, summed in f32. The matrices may have any sizes and strides.
///
/// An operand whose rows or columns are not contiguous and aligned to 16 bytes is first copied to one whose are.
pub fn gemm<T: Element, D: Element>(
    device: &Device,
    a: &DeviceTensor<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
) -> Result<()> {
    gemm_with(device, a, b, d, GemmConfig::default())
}

/// [`gemm`] with a config of the caller's choice.
pub fn gemm_with<T: Element, D: Element>(
    device: &Device,
    a: &DeviceTensor<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
    config: GemmConfig,
) -> Result<()> {
    let k = match (a.shape(), b.shape(), d.shape()) {
        (&[m, k], &[inner, n], result) if inner == k && result == [m, n] => k,
        (a, b, d) => return Err(Error::argument(format!("{a:?} times {b:?} is no matrix of shape {d:?}"))),
    };
    if d.is_empty() {
        return Ok(());
    }
    if k == 0 {
        return zero(d).launch(device);
    }
    let (a, b) = (Aligned::new(device, a)?, Aligned::new(device, b)?);
    hopper_gemm(&a.view()?, &b.view()?, d, config).launch(device)
}
