//! The GEMM, for matrices or batches of them.

use warploom::{Error, Result, prelude::*};
use warploom_kernels::gemm;
use warploom_operators::operator;

#[operator(T = [f16, bf16, f32], backward = matmul_backward, autocast = lower)]
fn matmul<T: Element>(
    device: &Device,
    a: &DeviceTensor<T>,
    b: &DeviceTensor<T>,
    #[shape(a[..-1], b[-1])] d: &mut DeviceTensor<T>,
) -> Result<()> {
    if a.rank() != b.rank() || a.rank() < 2 || a.shape()[..a.rank() - 2] != b.shape()[..b.rank() - 2] {
        return Err(Error::argument(format!("{a:?} and {b:?} are not two matrices, or two batches of one size")));
    }
    gemm(device, a, b, d)
}

#[operator(T = [f16, bf16, f32])]
fn matmul_backward<T: Element>(
    device: &Device,
    a: &DeviceTensor<T>,
    b: &DeviceTensor<T>,
    d_d: &DeviceTensor<T>,
    #[like(a)] d_a: &mut DeviceTensor<T>,
    #[like(b)] d_b: &mut DeviceTensor<T>,
) -> Result<()> {
    gemm(device, d_d, &b.transposed(), d_a)?;
    gemm(device, &a.transposed(), d_d, d_b)
}
