//! Whole paths, from a kernel's source to its results. `WARPLOOM_DEVICE` chooses the device.

mod bundles;
mod meaning;
mod runtime;
mod printing;
mod recorded;
mod planted;
mod advice;
