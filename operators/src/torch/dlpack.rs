//! PyTorch's tensors, streams and allocator, through DLPack's table of C functions.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use dlpark::Managed;
use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor};
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use warploom::cudarc::driver::CudaContext;
use warploom::{Allocator, DType, Device, Loan};

use crate::error::{Error, Result};
use crate::foreign::{Foreign, Numbers, Place};
use crate::streams::on_stream;

type SetError = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

#[derive(Clone, Copy)]
pub struct Exchange {
    view: unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> i32,
    current_stream: unsafe extern "C" fn(DLDeviceType, i32, *mut *mut c_void) -> i32,
    allocate:
        unsafe extern "C" fn(*mut DLTensor, *mut *mut DLManagedTensorVersioned, *mut c_void, Option<SetError>) -> i32,
}

impl Exchange {
    pub fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<DLPackExchangeAPI>().as_ptr();
        // SAFETY: a capsule of that name holds a table, and every version of one starts with this header.
        let table = unsafe { ((*table).header.version.major == dlpark::ffi::DLPACK_MAJOR_VERSION).then(|| *table) };
        let functions = table.and_then(|table| {
            Some(Exchange {
                view: table.dltensor_from_py_object_no_sync?,
                current_stream: table.current_work_stream?,
                allocate: table.managed_tensor_allocator?,
            })
        });
        functions
            .ok_or_else(|| PyImportError::new_err("this PyTorch has a version of DLPack that Warploom does not know"))
    }

    /// # Safety
    ///
    /// The object must be a tensor.
    pub unsafe fn describe(&self, tensor: &Bound<'_, PyAny>, dtype: DType) -> Result<Foreign, String> {
        let mut view = DLTensor::default();
        // SAFETY: the caller's promise.
        if unsafe { (self.view)(tensor.as_ptr().cast(), &mut view) } != 0 {
            let cause = PyErr::fetch(tensor.py()).value(tensor.py()).to_string();
            return Err(cause.lines().next().unwrap_or_default().to_owned());
        }
        let place = match view.device.device_type {
            DLDeviceType::CPU => Place::Host,
            DLDeviceType::CUDA => Place::Gpu(view.device.device_id as usize),
            _ => return Err("it is on neither the CPU nor an NVIDIA GPU".into()),
        };
        // SAFETY: both arrays have an entry for each mode, until Python runs again. PyTorch has no negative ones.
        let read =
            |array: *mut i64| Numbers::from_iter((0..view.ndim as usize).map(|at| unsafe { *array.add(at) } as usize));
        let described =
            Foreign::new(place, view.data as u64 + view.byte_offset, dtype, read(view.shape), read(view.strides));
        // Storage that has been freed, as FSDP does, starts at null.
        let offset = tensor.call_method0(pyo3::intern!(tensor.py(), "storage_offset")).and_then(|it| it.extract());
        let is_freed = offset.map_or(true, |at: u64| described.address == at * described.element_bytes() as u64);
        if u32::from(view.dtype.bits) != dtype.bits() || (is_freed && !described.is_empty()) {
            return Err("it has no memory that holds its elements".into());
        }
        Ok(described)
    }

    fn stream(&self, ordinal: usize) -> Result<usize> {
        let mut stream = null_mut();
        // SAFETY: it only writes the handle, and needs no Python for a GPU that holds a tensor.
        match unsafe { (self.current_stream)(DLDeviceType::CUDA, ordinal as i32, &mut stream) } {
            0 => Ok(stream as usize),
            _ => {
                Err(Error::Failed(format!("PyTorch has no stream on GPU {ordinal}: {}", Python::attach(PyErr::fetch))))
            }
        }
    }

    pub fn on_current_stream<R>(&self, ordinal: usize, work: impl FnOnce(&Device) -> Result<R>) -> Result<R> {
        let stream = self.stream(ordinal)?;
        let open = || {
            let context =
                CudaContext::new(ordinal).map_err(|error| Error::Failed(format!("opening GPU {ordinal}: {error}")))?;
            // SAFETY: PyTorch works on the primary context, and the handle is used only while it is the current stream.
            let borrowed = unsafe { context.wrap_borrowed_stream(stream as _) };
            Ok(Device::with_allocator(borrowed, CachingAllocator { exchange: *self, ordinal, stream })?)
        };
        on_stream((ordinal, stream), open, work)
    }
}

struct CachingAllocator {
    exchange: Exchange,
    ordinal: usize,
    stream: usize,
}

struct Bytes(#[expect(dead_code, reason = "dropping it frees the memory")] Managed<DLManagedTensorVersioned>);

// SAFETY: it is only dropped, and PyTorch frees tensors from any thread.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

// SAFETY: PyTorch gives memory that is ready on the current stream, reuses it in that stream's order, and keeps what it
// gives during a capture for the graph.
unsafe impl Allocator for CachingAllocator {
    fn allocate(&self, bytes: usize) -> warploom::Result<Option<Loan>> {
        unsafe extern "C" fn keep(cause: *mut c_void, _kind: *const c_char, message: *const c_char) {
            // SAFETY: the first is the string below, and the last ends in a zero.
            unsafe { *cause.cast::<String>() = CStr::from_ptr(message).to_string_lossy().into_owned() };
        }

        // A thread that the operator has started has another current stream.
        if self.exchange.stream(self.ordinal).ok() != Some(self.stream) {
            return Ok(None);
        }
        let (mut extent, mut made, mut cause) = (bytes.max(1) as i64, null_mut(), String::new());
        let mut prototype = DLTensor {
            device: DLDevice { device_type: DLDeviceType::CUDA, device_id: self.ordinal as i32 },
            ndim: 1,
            dtype: DLDataType::of::<u8>(),
            shape: &mut extent,
            ..Default::default()
        };
        // SAFETY: the prototype has all that is read of it, and a success gives a tensor that is ours.
        unsafe {
            let status = (self.exchange.allocate)(&mut prototype, &mut made, (&raw mut cause).cast(), Some(keep));
            let owner = (status == 0).then(|| Managed::from_raw(made).ok()).flatten();
            let owner = owner.ok_or_else(|| warploom::Error::Driver(format!("allocating {bytes} bytes: {cause}")))?;
            Ok(Some(Loan::new((*made).dl_tensor.data as u64 + (*made).dl_tensor.byte_offset, Bytes(owner))))
        }
    }
}
