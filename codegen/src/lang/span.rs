//! Names for parts of a kernel, which a profile shows.

use crate::trace;

/// Ends its [`span`] when it is dropped.
#[derive(Debug)]
#[must_use = "a span ends when this is dropped: bind it with `let _span = ..`"]
pub struct Span {
    outer: Option<&'static str>,
}

/// Names the operations from here to the end of the scope that holds the result. A profile adds up the time of each name,
/// and gives an operation to the innermost. No kernel's code changes for it.
pub fn span(name: &'static str) -> Span {
    Span { outer: trace::replace_span(Some(name)) }
}

impl Drop for Span {
    fn drop(&mut self) {
        trace::replace_span(self.outer);
    }
}
