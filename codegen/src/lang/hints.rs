//! Telling the compiler what it cannot prove about an integer, so that checks vanish and accesses widen.

use super::{Integer, Val, require};
use crate::ir::Facts;
use crate::trace;

impl<T: Integer> Val<T> {
    /// The value, with the promise that it is not negative and is below `end`.
    ///
    /// # Safety
    ///
    /// The promise must hold, or accesses that depend on it go unchecked. The emulator tests it.
    #[track_caller]
    pub unsafe fn assume_below(self, end: impl Into<Val<T>>) -> Self {
        let _call = trace::enter();
        let end = end.into();
        let value = Val::from_node(trace::assume(self.node(), Facts::between(0, (end.node().facts().max - 1).max(0))));
        trace::learn(value.lt(end).node());
        value
    }
}

impl Val<usize> {
    /// The value, known from here on to be a multiple of `divisor`, so that accesses at it can be vectors.
    ///
    /// If it is not one, the launch is refused where the host can tell, and otherwise fails with it rounded down.
    #[track_caller]
    pub fn expect_multiple_of(self, divisor: usize) -> Self {
        let _call = trace::enter();
        require(divisor > 0, "nothing is a multiple of zero");
        let (ok, message) = ((self % divisor).eq(0), || format!("a value is not a multiple of {divisor}"));
        if self.node().is_from_host() && trace::is_top_level() {
            require(ok, message());
        } else {
            trace::check(ok.node(), message);
        }
        self / divisor * divisor
    }
}
