//! Whether cudarc links to NVIDIA's libraries, or loads them at run time.
//!
//! cudarc has `is_culib_present` and `culib` only when it loads them, and no `cfg` of ours can see that. A glob import
//! in a block hides the stand-ins here exactly when the real ones exist.

#![allow(dead_code, unused_imports)]

use libloading::Library;

/// What `is_culib_present` gives: a `bool` if it is cudarc's, and this if it is the stand-in.
struct Linked;

trait Presence: Into<bool> {
    const IS_LINKED: bool;
}

impl Presence for bool {
    const IS_LINKED: bool = false;
}

impl Presence for Linked {
    const IS_LINKED: bool = true;
}

impl From<Linked> for bool {
    fn from(_: Linked) -> bool {
        false
    }
}

unsafe fn is_culib_present() -> Linked {
    Linked
}

fn is_linked<P: Presence>(_: unsafe fn() -> P) -> bool {
    P::IS_LINKED
}

/// The library, unless it is absent or linked.
unsafe fn loaded(is_present: impl Presence, library: unsafe fn() -> &'static Library) -> Option<&'static Library> {
    // SAFETY: the caller's promise.
    is_present.into().then(|| unsafe { library() })
}

unsafe fn culib() -> &'static Library {
    unreachable!("the stand-in for `is_culib_present` guards this one")
}

pub(crate) fn cudarc_links() -> bool {
    use cudarc::nvrtc::sys::*;
    is_linked(is_culib_present)
}

/// The NVRTC that cudarc finds by name, and then keeps.
pub(crate) fn nvrtc_of_cudarc() -> Option<&'static Library> {
    use cudarc::nvrtc::sys::*;
    // SAFETY: loading NVRTC has no preconditions.
    unsafe { loaded(is_culib_present(), culib) }
}

/// The driver that cudarc finds by name, and then keeps.
pub(crate) fn driver_of_cudarc() -> Option<&'static Library> {
    use cudarc::driver::sys::*;
    // SAFETY: loading the driver has no preconditions.
    unsafe { loaded(is_culib_present(), culib) }
}

/// What the loader said, which names the file or symbol. The error's own text names neither.
pub(crate) fn loader_message(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}
