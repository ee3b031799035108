//! Runs and checks Warploom kernels on the CPU.
#![allow(dead_code)]

mod advice;
mod finding;
mod launch;
mod options;

pub use advice::{Advice, LineAdvice};
pub use finding::{Finding, FindingKind};
#[doc(hidden)]
pub use launch::{Launch, TensorMapValues, View};
pub use options::Options;
use warploom_codegen::ir;

/// What a launch with no finding leaves, besides its writes to memory.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The first run-time check that failed.
    pub failure: Option<ir::FailureId>,
    /// What the kernel printed.
    pub printed: String,
    pub advice: Advice,
}

/// Runs a kernel to its end, or to the first finding.
#[doc(hidden)]
pub fn run(_: &ir::Kernel, _: Launch<'_>, _: &Options) -> Result<Report, Finding> {
    Err(Finding::new(FindingKind::Unsupported, "the emulator runs nothing yet"))
}
