//! Devices, buffers, compilation, caching and launches for Warploom.

pub mod cache;
pub mod nvrtc;
