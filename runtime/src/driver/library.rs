//! Opens the driver. cudarc panics at a missing library or function, so this comes before any call to cudarc.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use libloading::Library;

use crate::link_mode::{driver_of_cudarc, loader_message};
use crate::{Error, Result};

/// A major and a minor version of CUDA.
pub type Version = (u32, u32);

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// The first with TMA descriptors and cluster launches.
const OLDEST: Version = (12, 0);
const INSTALL: &str = "help: install NVIDIA's driver, 525 or later; in a container, pass the GPUs in (`--gpus all`)";

/// What is called to list the GPUs.
const LISTING: &str = "cuInit cuGetErrorString cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute \
    cuDeviceTotalMem_v2";
/// What else is called, by us or by cudarc for us.
const RUNNING: &str = "cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxSetCurrent \
    cuCtxSynchronize cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent cuStreamIsCapturing \
    cuStreamGetCaptureInfo_v2 cuThreadExchangeStreamCaptureMode cuUserObjectCreate cuUserObjectRelease \
    cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphInstantiateWithFlags cuGraphLaunch cuGraphExecDestroy \
    cuGraphDestroy cuGraphRetainUserObject \
    cuEventCreate cuEventRecord cuEventElapsedTime cuEventDestroy_v2 cuMemAlloc_v2 \
    cuMemFree_v2 cuMemPoolCreate cuMemPoolSetAttribute cuMemPoolDestroy cuMemAllocFromPoolAsync cuMemFreeAsync \
    cuMemHostAlloc cuMemHostGetDevicePointer_v2 cuMemsetD8Async cuMemsetD2D8Async cuMemcpyHtoDAsync_v2 \
    cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpy2DAsync_v2 cuModuleLoadData cuModuleGetFunction \
    cuFuncSetAttribute cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveClusters \
    cuTensorMapEncodeTiled cuLaunchKernelEx";

type CaptureInfo = unsafe extern "C" fn(
    sys::CUstream,
    *mut sys::CUstreamCaptureStatus,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> CUresult;

/// Those that every driver has, but that cudarc binds under only some of its version features.
pub(crate) struct Functions {
    pub capture_info: CaptureInfo,
    pub elapsed_time: unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult,
}

/// The newest CUDA that the driver runs. [`Error::NoGpu`] means that there is no driver.
pub fn version() -> Result<Version> {
    open().map(|&(_, version)| version)
}

/// The driver that cudarc will call, once it is known to be able to list the GPUs.
pub(super) fn library() -> Result<&'static Library> {
    let (installed, version) = open()?;
    if *version < OLDEST {
        let (major, minor) = version;
        return Err(Error::Driver(format!("the NVIDIA driver runs only CUDA {major}.{minor}, not 12\n  {INSTALL}")));
    }
    require(installed, LISTING)?;
    // cudarc asks for `libcuda.so` first, which is the name of the toolkit's stub.
    let library = driver_of_cudarc().unwrap_or(installed);
    if version_of(library)?.is_some() {
        return require(library, LISTING).map(|()| library);
    }
    // SAFETY: the function is there, and this is its signature.
    let status = unsafe { function::<unsafe extern "C" fn(c_uint) -> c_uint>(installed, "cuInit")?(0) };
    if status == CUresult::CUDA_ERROR_NO_DEVICE as c_uint {
        return Err(Error::NoGpu("the driver sees no GPU".into()));
    }
    Err(Error::Driver(format!(
        "the toolkit's stub libcuda.so hides the driver's {NAME}\n  help: take its `stubs` folder out of LD_LIBRARY_PATH"
    )))
}

/// Refuses a driver that is too old, or lacks a function that may be called.
pub fn require_every_function() -> Result<()> {
    functions().map(drop)
}

pub(crate) fn functions() -> Result<&'static Functions> {
    static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
    if let Some(functions) = FUNCTIONS.get() {
        return Ok(functions);
    }
    let library = library()?;
    require(library, RUNNING)?;
    // SAFETY: the signatures are those of `cuda.h`.
    let (capture_info, elapsed_time) =
        unsafe { (function(library, "cuStreamGetCaptureInfo_v2")?, function(library, "cuEventElapsedTime")?) };
    Ok(FUNCTIONS.get_or_init(|| Functions { capture_info, elapsed_time }))
}

/// It is never unloaded, which a driver does not expect.
fn open() -> Result<&'static (Library, Version)> {
    static OPENED: OnceLock<(Library, Version)> = OnceLock::new();
    if let Some(opened) = OPENED.get() {
        return Ok(opened);
    }
    // SAFETY: loading the driver has no preconditions.
    let library = unsafe { Library::new(NAME) }.map_err(|error| not_loaded(&loader_message(error)))?;
    let stub = || Error::NoGpu(format!("no NVIDIA driver: {NAME} is only the toolkit's stub\n  {INSTALL}"));
    let version = version_of(&library)?.ok_or_else(stub)?;
    Ok(OPENED.get_or_init(|| (library, version)))
}

/// The loader starts with the name as it was given only if it found no such file. Of a damaged one it gives the path,
/// and of a missing dependency that name.
fn not_loaded(message: &str) -> Error {
    if cfg!(all(target_os = "linux", target_env = "gnu")) && !message.starts_with(&format!("{NAME}:")) {
        return Error::Driver(format!("the NVIDIA driver does not load: {message}\n  {INSTALL}"));
    }
    Error::NoGpu(format!("no NVIDIA driver: {NAME} was not found\n  {INSTALL}"))
}

/// `None` for the stub that the toolkit has for linking against.
fn version_of(library: &Library) -> Result<Option<Version>> {
    let mut version = 0;
    // SAFETY: this is its signature, and it is valid before `cuInit`.
    let status =
        unsafe { function::<unsafe extern "C" fn(*mut c_int) -> c_uint>(library, "cuDriverGetVersion")?(&mut version) };
    match u32::try_from(version) {
        Ok(version @ 1..) if status == 0 => Ok(Some((version / 1000, version % 1000 / 10))),
        _ if status == 0 || status == CUresult::CUDA_ERROR_STUB_LIBRARY as c_uint => Ok(None),
        _ => Err(Error::Driver(format!("the NVIDIA driver does not tell its version (status {status})\n  {INSTALL}"))),
    }
}

fn require(library: &Library, names: &str) -> Result<()> {
    // SAFETY: the symbols are not used.
    let is_missing = |name: &&str| unsafe { function::<*const c_void>(library, name) }.is_err();
    let missing: Vec<_> = names.split_whitespace().filter(is_missing).collect();
    if missing.is_empty() { Ok(()) } else { Err(incomplete(&missing.join(", "))) }
}

/// # Safety
///
/// `F` must be the function's type, and must not outlive the library.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe { library.get(name) }.map(|symbol| *symbol).map_err(|_| incomplete(name))
}

fn incomplete(missing: &str) -> Error {
    Error::Driver(format!("{NAME} is not a whole CUDA driver: it lacks {missing}\n  {INSTALL}"))
}
