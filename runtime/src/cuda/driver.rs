//! Finding the driver, its errors, and the state of stream capture.

use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::{CudaStream, DriverError, sys};
use libloading::Library;

use crate::{Error, Result};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// The first version with TMA descriptors and cluster launches.
const OLDEST_VERSION: i32 = 12000;

type CaptureInfo = unsafe extern "C" fn(
    sys::CUstream,
    *mut sys::CUstreamCaptureStatus,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> sys::CUresult;

/// The entry points that every driver has, but that cudarc binds under only some of its version features.
pub(super) struct Driver {
    capture_info: CaptureInfo,
    pub elapsed_time: unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult,
    _library: Library,
}

/// Opens the driver. cudarc panics where it is missing, so this comes before any call to cudarc.
pub(super) fn driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    match DRIVER.get() {
        Some(driver) => Ok(driver),
        None => open(LIBRARY).map(|driver| DRIVER.get_or_init(|| driver)),
    }
}

fn open(name: &str) -> Result<Driver> {
    // SAFETY: the library is NVIDIA's driver, and the signatures are those of `cuda.h`.
    unsafe {
        let library = Library::new(name).map_err(|_| {
            Error::NoGpu(format!("no NVIDIA driver: {name} cannot be loaded; install the driver, or use the emulator"))
        })?;
        let mut version = 0;
        if let Ok(get) = library.get::<unsafe extern "C" fn(*mut i32) -> i32>(b"cuDriverGetVersion") {
            get(&mut version);
        }
        check_version(version)?;
        let incomplete = |error| Error::Driver(format!("{name} is not a whole CUDA driver: {error}"));
        let capture_info = *library.get(b"cuStreamGetCaptureInfo_v2").map_err(incomplete)?;
        let elapsed_time = *library.get(b"cuEventElapsedTime").map_err(incomplete)?;
        Ok(Driver { capture_info, elapsed_time, _library: library })
    }
}

fn check_version(version: i32) -> Result<()> {
    if version >= OLDEST_VERSION {
        return Ok(());
    }
    let (major, minor) = (version / 1000, version % 1000 / 10);
    Err(Error::Driver(format!("the NVIDIA driver supports CUDA {major}.{minor}; update it to one for 12.0 or later")))
}

/// Turns the driver's status into an [`Error`] that says what was being done.
pub(super) trait During<T> {
    fn during(self, action: &str) -> Result<T>;
}

impl<T> During<T> for Result<T, DriverError> {
    #[inline]
    fn during(self, action: &str) -> Result<T> {
        self.map_err(|error| describe(error, action))
    }
}

impl During<()> for sys::CUresult {
    #[inline]
    fn during(self, action: &str) -> Result<()> {
        self.result().during(action)
    }
}

#[cold]
pub(super) fn describe(error: DriverError, action: &str) -> Error {
    let text = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
    Error::Driver(format!("CUDA failed while {action}: {text} ({:?})", error.0))
}

/// A graph that is being captured.
pub(super) struct Capture {
    pub id: u64,
    pub graph: sys::CUgraph,
}

pub(super) fn capture_of(stream: &CudaStream) -> Result<Option<Capture>> {
    let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut status, mut id, mut graph) = (idle, 0, null_mut());
    // SAFETY: the stream is alive, and the last two results are optional.
    unsafe { (driver()?.capture_info)(stream.cu_stream(), &mut status, &mut id, &mut graph, null_mut(), null_mut()) }
        .during("asking whether a stream is being captured")?;
    Ok((status != idle).then_some(Capture { id, graph }))
}

/// While this lives, the thread may allocate and load modules without spoiling a capture in progress.
pub(super) struct BesideCapture(sys::CUstreamCaptureMode);

impl BesideCapture {
    pub fn begin() -> Result<Self> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it only swaps a setting of this thread.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.during("setting the capture mode")?;
        Ok(BesideCapture(mode))
    }
}

impl Drop for BesideCapture {
    fn drop(&mut self) {
        // SAFETY: as in `begin`.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_driver_is_named_with_the_remedy() {
        let Err(Error::NoGpu(message)) = open("libcuda-absent.so.1") else { panic!("expected no GPU") };
        assert!(message.contains("libcuda-absent.so.1") && message.contains("install the driver"), "{message}");
    }

    #[test]
    fn an_old_driver_is_named_with_the_remedy() {
        let message = check_version(11080).unwrap_err().to_string();
        assert!(message.contains("CUDA 11.8") && message.contains("update"), "{message}");
        assert!(check_version(12000).is_ok());
    }
}
