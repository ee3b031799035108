//! Tracing a kernel so that it records its own timeline. Any other kernel's IR has no trace of spans.

use std::cell::Cell;

use super::with;
use crate::ir::{Role, TensorFacts};

thread_local! {
    /// Those of the timeline of the kernel that is traced next.
    static WANTED: Cell<Option<TensorFacts>> = const { Cell::new(None) };
}

/// Runs `trace`, which traces one kernel, and gives that kernel a timeline before its own arguments.
pub fn with_timeline<R>(facts: TensorFacts, trace: impl FnOnce() -> R) -> R {
    WANTED.set(Some(facts));
    trace()
}

pub(super) fn take_wanted() -> Option<TensorFacts> {
    WANTED.take()
}

/// Makes this the span of the following operations, and gives the one before.
pub fn replace_span(span: Option<&'static str>) -> Option<&'static str> {
    with(|builder| builder.is_profiled.then(|| builder.calls.replace_span(span)).flatten())
}

/// Traces the code of a role.
pub fn as_role(role: Role, body: impl FnOnce()) {
    let replace = |role| with(|builder| builder.calls.replace_role(role));
    let outer = replace(Some(role));
    body();
    replace(outer);
}
