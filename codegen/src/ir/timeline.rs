//! What a kernel that is being profiled records. Its first argument is a matrix of `u32`, with a row for each warpgroup or warp:
//!
//! ```text
//! activity, clock | activity, clock | ..   ..   | SM, start | marks unused, end |
//! ```
//!
//! A mark says that the warp starts an activity at that clock of its SM. The last one ends the activity before it, and in
//! a row that is full it is overwritten. The start and the end are the low words of the GPU's time in nanoseconds.

use std::fmt;

use super::{BufferId, Kernel, Op, Role, SiteId, Statement};

pub const TIMELINE: BufferId = BufferId(0);
/// The words at the end of each row that are no marks.
pub const TIMELINE_SUMMARY_WORDS: usize = 4;

/// What a warp does from one mark to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    pub kind: ActivityKind,
    /// Its line and its span.
    pub site: SiteId,
    pub role: Option<Role>,
}

/// What a warp spends time on. Instructions that only start some work count until they have been issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ActivityKind {
    /// Waiting for the thing that it names.
    Wait(&'static str),
    /// Issuing products to the tensor cores.
    Product,
    /// Issuing loads or copies from global memory.
    Load,
    /// Issuing stores, copies or atomics to global memory.
    Store,
    /// All else. The latency of a plain load shows here, where its value is first used.
    Compute,
}

impl fmt::Display for ActivityKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ActivityKind::Wait(what) => write!(f, "wait for {what}"),
            ActivityKind::Product => f.write_str("product"),
            ActivityKind::Load => f.write_str("load"),
            ActivityKind::Store => f.write_str("store"),
            ActivityKind::Compute => f.write_str("compute"),
        }
    }
}

/// The threads that share a row, of which the first records: a warpgroup, unless a role may start inside one.
pub fn threads_per_timeline_row(kernel: &Kernel) -> u32 {
    if kernel.sites.iter().any(|site| matches!(site.role, Some(Role::Numbered(_)))) { 32 } else { 128 }
}

/// That of the warps which run a block. A pure value has the site of its first use, which may be in another role.
pub fn role_of(kernel: &Kernel, block: &[Statement]) -> Option<Role> {
    block.iter().rfind(|statement| !matches!(statement.op, Op::Let(_))).and_then(|last| kernel[last.site].role)
}
