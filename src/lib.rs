//! A GPU kernel compiler for stable Rust.

pub use warploom_layout as layout;
