//! `cublasLtMatmul` with each algorithm that its heuristic offers.

use std::ptr::from_ref;

use anyhow::{Result, ensure};
use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatrixLayoutAttribute_t as LayoutAttribute,
};
use warploom::layout::{DType, Element};
use warploom::{Buffer, Device, DeviceTensor};

use super::{Operand, WORKSPACE_BYTES, data_type, missing};
use crate::bench::race::stream;

const MAX_ALGORITHMS: usize = 8;

/// One of cuBLASLt's objects, with the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object was created for this owner alone, and is destroyed once.
        let _ = unsafe { self.1(self.0) };
    }
}

/// D = A·B for one set of shapes, strides and types, with a row-major D, accumulated in f32 or i32.
pub struct Matmul {
    handle: Owned<sys::cublasLtHandle_t>,
    description: Owned<sys::cublasLtMatmulDesc_t>,
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    operands: [Operand; 3],
    algorithms: Vec<sys::cublasLtMatmulAlgo_t>,
    workspace: Buffer<u8>,
    gpu: Device,
}

/// What may be fused with the product, as addresses of tensors that must outlive the [`Matmul`].
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// A vector of N in the result's type.
    pub bias_for_gelu: Option<u64>,
    /// Those of A and of B: one f32 each, or one for each 128 elements of A's rows and each 128 by 128 of B.
    pub fp8_scales: Option<(u64, u64)>,
    pub has_block_scales: bool,
    pub accumulates_fast: bool,
}

impl Matmul {
    pub fn new<T: Element, D: Element>(
        gpu: &Device,
        a: &DeviceTensor<T>,
        b: &DeviceTensor<T>,
        d: &DeviceTensor<D>,
        extras: Extras,
    ) -> Result<Self> {
        // SAFETY: loading cuBLASLt has no preconditions.
        ensure!(unsafe { sys::is_culib_present() }, missing("cuBLASLt"));
        let operands = [Operand::of(b)?, Operand::of(a)?, Operand::of(d)?];
        let layout = |Operand { dtype, stored: [rows, cols], pitch, batch: [count, stride], .. }| {
            let layout = result::create_matrix_layout(data_type!(sys, dtype), rows as u64, cols as u64, pitch as i64)?;
            let layout = Owned(layout, result::destroy_matrix_layout);
            let set = |attribute, bytes: &[u8]| {
                // SAFETY: the layout is live, and the library checks the size.
                unsafe { result::set_matrix_layout_attribute(layout.0, attribute, bytes.as_ptr().cast(), bytes.len()) }
            };
            set(LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &i32::try_from(count)?.to_ne_bytes())?;
            set(LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &(stride as i64).to_ne_bytes())?;
            Ok(layout)
        };
        let (compute, scale) = match T::DTYPE.is_integer() {
            true => (sys::cublasComputeType_t::CUBLAS_COMPUTE_32I, sys::cudaDataType::CUDA_R_32I),
            false => (sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, sys::cudaDataType::CUDA_R_32F),
        };
        let mut matmul = Self {
            workspace: gpu.zeros(WORKSPACE_BYTES)?,
            handle: Owned(result::create_handle()?, result::destroy_handle),
            description: Owned(result::create_matmul_desc(compute, scale)?, result::destroy_matmul_desc),
            layouts: [layout(operands[0])?, layout(operands[1])?, layout(operands[2])?],
            operands,
            algorithms: Vec::new(),
            gpu: gpu.clone(),
        };
        let set = |attribute, bytes: &[u8]| {
            // SAFETY: the description is live, and the library checks the size.
            unsafe {
                result::set_matmul_desc_attribute(matmul.description.0, attribute, bytes.as_ptr().cast(), bytes.len())
            }
        };
        // A `cublasOperation_t` of 1 means transposed.
        set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, &i32::from(operands[0].transposed).to_ne_bytes())?;
        set(Attribute::CUBLASLT_MATMUL_DESC_TRANSB, &i32::from(operands[1].transposed).to_ne_bytes())?;
        if let Some(bias) = extras.bias_for_gelu {
            let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_GELU_BIAS as u32;
            set(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes())?;
            set(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes())?;
        }
        // The library is column-major, so its A is our B.
        if let Some((of_a, of_b)) = extras.fp8_scales {
            set(Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &of_b.to_ne_bytes())?;
            set(Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &of_a.to_ne_bytes())?;
            set(Attribute::CUBLASLT_MATMUL_DESC_FAST_ACCUM, &[extras.accumulates_fast.into()])?;
        }
        if extras.has_block_scales {
            use sys::cublasLtMatmulMatrixScale_t as Mode;
            set(
                Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                &(Mode::CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F as i32).to_ne_bytes(),
            )?;
            set(
                Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                &(Mode::CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F as i32).to_ne_bytes(),
            )?;
        }
        matmul.algorithms = matmul.ask_heuristic()?;
        Ok(matmul)
    }

    fn ask_heuristic(&self) -> Result<Vec<sys::cublasLtMatmulAlgo_t>> {
        let preference = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
        let workspace = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        let [first, second, out] = self.layouts.each_ref().map(|layout| layout.0);
        let (mut offers, mut count) = (Vec::<sys::cublasLtMatmulHeuristicResult_t>::with_capacity(MAX_ALGORITHMS), 0);
        // SAFETY: the objects are live, the attribute is 64 bits, and the call fills `count` of the offers it has room for.
        unsafe {
            result::set_matmul_pref_attribute(preference.0, workspace, from_ref(&(WORKSPACE_BYTES as u64)).cast(), 8)?;
            sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                self.description.0,
                first,
                second,
                out,
                out,
                preference.0,
                MAX_ALGORITHMS as i32,
                offers.as_mut_ptr(),
                &mut count,
            )
            .result()?;
            offers.set_len(count as usize);
        }
        Ok(offers.iter().filter(|offer| offer.state.result().is_ok()).map(|offer| offer.algo).collect())
    }

    pub fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    pub fn run<T: Element, D: Element>(
        &self,
        algorithm: usize,
        a: &DeviceTensor<T>,
        b: &DeviceTensor<T>,
        d: &mut DeviceTensor<D>,
    ) -> Result<()> {
        let operands = [Operand::of(b)?, Operand::of(a)?, Operand::of(d)?];
        let form = |operand: Operand| (operand.dtype, operand.transposed, operand.stored, operand.pitch, operand.batch);
        ensure!(operands.map(form) == self.operands.map(form), "the peer was planned for other shapes");
        let [first, second, out] = self.layouts.each_ref().map(|layout| layout.0);
        let one = if T::DTYPE.is_integer() { 1 } else { 1f32.to_bits() };
        // SAFETY: the layouts describe these live tensors, and the workspace has the size given.
        unsafe {
            result::matmul(
                self.handle.0,
                self.description.0,
                from_ref(&one).cast(),
                from_ref(&0f32).cast(),
                operands[0].address as _,
                first,
                operands[1].address as _,
                second,
                operands[2].address as _,
                out,
                operands[2].address as _,
                out,
                &self.algorithms[algorithm],
                self.workspace.address().unwrap_or_default() as _,
                WORKSPACE_BYTES,
                stream(&self.gpu)?.cu_stream().cast(),
            )?;
        }
        Ok(())
    }
}
