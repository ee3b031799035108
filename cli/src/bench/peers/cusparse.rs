//! cuSPARSE's conversions to CSR, and its Blocked-ELL product.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};

use anyhow::{Context, Result, ensure};
use cudarc::cusparse::sys::cusparseDenseToSparseAlg_t::CUSPARSE_DENSETOSPARSE_ALG_DEFAULT;
use cudarc::cusparse::sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO;
use cudarc::cusparse::sys::cusparseIndexType_t::CUSPARSE_INDEX_32I;
use cudarc::cusparse::sys::cusparseOperation_t::{CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_TRANSPOSE};
use cudarc::cusparse::sys::cusparseOrder_t::{CUSPARSE_ORDER_COL, CUSPARSE_ORDER_ROW};
use cudarc::cusparse::sys::{self, cusparseStatus_t};
use warploom::layout::{DType, Element};
use warploom::{Buffer, Device, DeviceTensor};
use warploom_kernels::sparse::EllView;

use super::{Operand, WORKSPACE_BYTES, data_type, missing, pointer};
use crate::bench::race::stream;

pub struct Cusparse {
    handle: Owned<sys::cusparseContext>,
    workspace: Buffer<u8>,
}

/// The arrays of a CSR matrix, with room for its entries.
pub struct CsrArrays {
    pub row_pointers: Buffer<i32>,
    pub columns: Buffer<i32>,
    pub values: Buffer<f32>,
}

/// Counts and fills, with its descriptors and workspace made beforehand.
pub type Conversion<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// An object of the library's, and how to destroy it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> cusparseStatus_t);

impl<T> Owned<T> {
    fn new(
        create: impl FnOnce(&mut *mut T) -> cusparseStatus_t,
        destroy: unsafe fn(*mut T) -> cusparseStatus_t,
    ) -> Result<Self> {
        let mut object = null_mut();
        check(create(&mut object))?;
        Ok(Owned(object, destroy))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the library made the object, and this is its only owner.
        unsafe { self.1(self.0) };
    }
}

fn check(status: cusparseStatus_t) -> Result<()> {
    ensure!(status == cusparseStatus_t::CUSPARSE_STATUS_SUCCESS, "cuSPARSE answered {status:?}");
    Ok(())
}

fn dense<T: Element>(matrix: &DeviceTensor<T>) -> Result<Owned<sys::cusparseDnMatDescr>> {
    let Operand { address, dtype, transposed, pitch, .. } = Operand::of(matrix)?;
    let [rows, columns] = [0, 1].map(|mode| matrix.shape()[mode] as i64);
    let (dtype, order) = (data_type!(sys, dtype), if transposed { CUSPARSE_ORDER_COL } else { CUSPARSE_ORDER_ROW });
    // SAFETY: describing a matrix reads none of it.
    Owned::new(
        |new| unsafe { sys::cusparseCreateDnMat(new, rows, columns, pitch as i64, address as _, dtype, order) },
        |object| unsafe { sys::cusparseDestroyDnMat(object) },
    )
}

fn sparse(
    create: impl FnOnce(&mut sys::cusparseSpMatDescr_t) -> cusparseStatus_t,
) -> Result<Owned<sys::cusparseSpMatDescr>> {
    // SAFETY: `Owned` passes what `create` made.
    Owned::new(create, |object| unsafe { sys::cusparseDestroySpMat(object) })
}

impl Cusparse {
    pub fn new(gpu: &Device) -> Result<Self> {
        // SAFETY: loading cuSPARSE has no preconditions, and the handle is live when it gets the stream.
        unsafe {
            ensure!(sys::is_culib_present(), missing("cuSPARSE"));
            let handle = Owned::new(|new| sys::cusparseCreate(new), sys::cusparseDestroy)?;
            check(sys::cusparseSetStream(handle.0, stream(gpu)?.cu_stream().cast()))?;
            Ok(Self { handle, workspace: gpu.uninit(4 * WORKSPACE_BYTES)? })
        }
    }

    /// The workspace, if it is as large as the library says through `ask`.
    fn workspace(&self, ask: impl FnOnce(&mut usize) -> cusparseStatus_t) -> Result<*mut c_void> {
        let mut bytes = 0;
        check(ask(&mut bytes))?;
        ensure!(bytes <= self.workspace.len(), "cuSPARSE wants a workspace of {bytes} bytes");
        pointer(&self.workspace)
    }

    /// The conversion of the entries of `x` that are not zero, by `cusparseDenseToSparse`. It waits for their count.
    pub fn dense_to_sparse<'a>(&'a self, x: &'a DeviceTensor<f32>, csr: &'a CsrArrays) -> Result<Conversion<'a>> {
        let (handle, source, algorithm) = (self.handle.0, dense(x)?, CUSPARSE_DENSETOSPARSE_ALG_DEFAULT);
        let [rows, columns] = [0, 1].map(|mode| x.shape()[mode] as i64);
        let (starts, index, value) = (pointer(&csr.row_pointers)?, CUSPARSE_INDEX_32I, sys::cudaDataType::CUDA_R_32F);
        ensure!(csr.row_pointers.len() > x.shape()[0], "the peer has too few row pointers");
        // SAFETY: the descriptors are of live tensors on the handle's stream, whose sizes are checked before their use.
        unsafe {
            let (none, base) = (null_mut(), CUSPARSE_INDEX_BASE_ZERO);
            let result = sparse(|new| {
                sys::cusparseCreateCsr(new, rows, columns, 0, starts, none, none, index, index, base, value)
            })?;
            let workspace = self.workspace(|bytes| {
                sys::cusparseDenseToSparse_bufferSize(handle, source.0, result.0, algorithm, bytes)
            })?;
            Ok(Box::new(move || {
                let (source, result, [mut rows, mut columns, mut total]) = (&source, &result, [0; 3]);
                check(sys::cusparseDenseToSparse_analysis(handle, source.0, result.0, algorithm, workspace))?;
                check(sys::cusparseSpMatGetSize(result.0, &mut rows, &mut columns, &mut total))?;
                let (columns, values) = csr.room_for(total)?;
                check(sys::cusparseCsrSetPointers(result.0, starts, columns, values))?;
                check(sys::cusparseDenseToSparse_convert(handle, source.0, result.0, algorithm, workspace))
            }))
        }
    }

    /// The same by `cusparseSpruneDense2csr`, which takes only a column-major `x`.
    pub fn prune<'a>(&'a self, x: &'a DeviceTensor<f32>, csr: &'a CsrArrays) -> Result<Conversion<'a>> {
        let Operand { address, transposed, stored: [rows, columns], pitch, .. } = Operand::of(x)?;
        ensure!(transposed && csr.row_pointers.len() > rows, "the peer's shapes do not match");
        let (handle, x, starts) = (self.handle.0, address as *const f32, pointer(&csr.row_pointers)?.cast());
        let (m, n, pitch) = (rows.try_into()?, columns.try_into()?, pitch.try_into()?);
        // SAFETY: as in `dense_to_sparse`.
        unsafe {
            let kind = Owned::new(|new| sys::cusparseCreateMatDescr(new), sys::cusparseDestroyMatDescr)?;
            let (indices, values) = csr.room_for(0).map(|(indices, values)| (indices.cast(), values.cast()))?;
            let workspace = self.workspace(|bytes| {
                sys::cusparseSpruneDense2csr_bufferSizeExt(
                    handle, m, n, x, pitch, &0.0, kind.0, values, starts, indices, bytes,
                )
            })?;
            Ok(Box::new(move || {
                let (kind, mut total) = (&kind, 0);
                check(sys::cusparseSpruneDense2csrNnz(
                    handle, m, n, x, pitch, &0.0, kind.0, starts, &mut total, workspace,
                ))?;
                csr.room_for(total.into())?;
                check(sys::cusparseSpruneDense2csr(
                    handle, m, n, x, pitch, &0.0, kind.0, values, starts, indices, workspace,
                ))
            }))
        }
    }

    /// D = A·B, summed in f32. With `transposes`, the library is given Bᵀ and told to transpose it.
    pub fn ell_gemm<T: Element>(
        &self,
        a: EllView<T>,
        (b, transposes): (&DeviceTensor<T>, bool),
        d: &mut DeviceTensor<T>,
    ) -> Result<()> {
        let [m, k, block, stored] =
            [a.shape().0, a.shape().1, a.block(), a.values().shape()[1]].map(|size| size as i64);
        let (indices, values, dtype) = (pointer(a.indices())?, pointer(a.values())?, data_type!(sys, T::DTYPE));
        let (handle, b, d) = (self.handle.0, dense(&if transposes { b.transposed() } else { b.view() })?, dense(d)?);
        let (plain, compute_type) = (CUSPARSE_OPERATION_NON_TRANSPOSE, sys::cudaDataType::CUDA_R_32F);
        let on_b = if transposes { CUSPARSE_OPERATION_TRANSPOSE } else { plain };
        let (one, zero) = (from_ref(&1f32).cast(), from_ref(&0f32).cast());
        let algorithm = sys::cusparseSpMMAlg_t::CUSPARSE_SPMM_BLOCKED_ELL_ALG1;
        // SAFETY: the descriptors are of live tensors on the handle's stream, and the library checks that they agree.
        unsafe {
            let (index, base) = (CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO);
            let a = sparse(|new| {
                sys::cusparseCreateBlockedEll(new, m, k, block, stored, indices, values, index, base, dtype)
            })?;
            let workspace = self.workspace(|bytes| {
                sys::cusparseSpMM_bufferSize(
                    handle,
                    plain,
                    on_b,
                    one,
                    a.0,
                    b.0,
                    zero,
                    d.0,
                    compute_type,
                    algorithm,
                    bytes,
                )
            })?;
            check(sys::cusparseSpMM(handle, plain, on_b, one, a.0, b.0, zero, d.0, compute_type, algorithm, workspace))
        }
    }
}

impl CsrArrays {
    pub fn new(gpu: &Device, rows: usize, room: usize) -> Result<Self> {
        Ok(CsrArrays { row_pointers: gpu.zeros(rows + 1)?, columns: gpu.zeros(room)?, values: gpu.zeros(room)? })
    }

    /// Where the columns and values go, if `total` fit.
    fn room_for(&self, total: i64) -> Result<(*mut c_void, *mut c_void)> {
        let room = self.columns.len().min(self.values.len());
        usize::try_from(total)
            .ok()
            .filter(|&total| total <= room)
            .context("the peer counts more entries than we do")?;
        Ok((pointer(&self.columns)?, pointer(&self.values)?))
    }
}
