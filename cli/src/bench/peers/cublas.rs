//! `cublasGemmEx` and its batched form with the default algorithm, which is what PyTorch calls.

use anyhow::{Result, ensure};
use cudarc::cublas::{CudaBlas, result, sys};
use warploom::layout::{DType, Element};
use warploom::{Buffer, Device, DeviceTensor};

use super::{Operand, WORKSPACE_BYTES, data_type, missing};
use crate::bench::race::stream;

pub struct Cublas {
    blas: CudaBlas,
    _workspace: Buffer<u8>,
}

impl Cublas {
    pub fn new(gpu: &Device) -> Result<Self> {
        // SAFETY: loading cuBLAS has no preconditions.
        ensure!(unsafe { sys::is_culib_present() }, missing("cuBLAS"));
        let blas = CudaBlas::new(stream(gpu)?.clone())?;
        let workspace = gpu.zeros::<u8>(WORKSPACE_BYTES)?;
        let address = workspace.address().unwrap_or_default();
        // SAFETY: the workspace has this size, and outlives the handle.
        unsafe { sys::cublasSetWorkspace_v2(*blas.handle(), address as _, WORKSPACE_BYTES) }.result()?;
        Ok(Self { blas, _workspace: workspace })
    }

    /// D = A·B for a row-major D, accumulated in f32. Operands in f32 are not rounded to tf32.
    pub fn gemm<T: Element, D: Element>(
        &self,
        a: &DeviceTensor<T>,
        b: &DeviceTensor<T>,
        d: &mut DeviceTensor<D>,
    ) -> Result<()> {
        let (first, second, out) = (Operand::of(b)?, Operand::of(a)?, Operand::of(d)?);
        let ([n, m], [batches, _], k) = (out.stored, out.batch, a.shape()[a.rank() - 1]);
        let agree = a.shape().ends_with(&[m, k])
            && b.shape().ends_with(&[k, n])
            && [first.batch[0], second.batch[0]] == [batches; 2];
        ensure!(!out.transposed && agree, "the peer's shapes do not match");
        let operation = |operand: Operand| match operand.transposed {
            true => sys::cublasOperation_t::CUBLAS_OP_T,
            false => sys::cublasOperation_t::CUBLAS_OP_N,
        };
        // The two functions differ in a stride after each matrix, and in the count.
        macro_rules! call {
            ($function:ident $(, $first:expr, $second:expr, $out:expr, $count:expr)?) => {
                result::$function(
                    *self.blas.handle(),
                    operation(first),
                    operation(second),
                    n.try_into()?,
                    m.try_into()?,
                    k.try_into()?,
                    std::ptr::from_ref(&1f32).cast(),
                    first.address as _,
                    data_type!(sys, first.dtype),
                    first.pitch.try_into()?,
                    $($first.try_into()?,)?
                    second.address as _,
                    data_type!(sys, second.dtype),
                    second.pitch.try_into()?,
                    $($second.try_into()?,)?
                    std::ptr::from_ref(&0f32).cast(),
                    out.address as _,
                    data_type!(sys, out.dtype),
                    out.pitch.try_into()?,
                    $($out.try_into()?, $count.try_into()?,)?
                    sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                    sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )
            };
        }
        // SAFETY: each operand's description was read from a live tensor on the handle's stream, and they agree.
        unsafe {
            match batches {
                1 => call!(gemm_ex),
                _ => call!(gemm_strided_batched_ex, first.batch[1], second.batch[1], out.batch[1], batches),
            }?;
        }
        Ok(())
    }
}
