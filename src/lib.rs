//! A GPU kernel compiler for stable Rust.

pub use warploom_layout as layout;
pub use warploom_runtime::{cache, nvrtc};
