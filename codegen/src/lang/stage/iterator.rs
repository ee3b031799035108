//! What a `for` loop can run over on the device.

use super::{Flow, repeat};
use crate::lang::Val;

/// A sequence that the device steps through, such as a tile scheduler. A `for` over one is a device loop.
///
/// Its state is in [`Var`](super::Var)s, so it advances through `&self`.
pub trait DeviceIterator {
    /// What the loop's body is given.
    type Item;

    /// Whether there is another item, and that item if there is.
    #[track_caller]
    fn next(&self) -> (Val<bool>, Self::Item);

    /// Runs `body` for each remaining item. A `for` calls this, so an iterator may replace it with a better loop.
    ///
    /// A `break` in the user's loop skips whatever this method would still have done.
    #[track_caller]
    fn for_each(&self, body: impl Fn(Self::Item)) {
        let _call = crate::trace::enter();
        let flow = repeat(|this| {
            let (more, item) = self.next();
            this.go_on_if(more)?;
            body(item);
            Flow::Continue(())
        });
        // There is no end to reach if every path through the body leaves the loop that it is in.
        let _ = flow;
    }
}

impl<D: DeviceIterator> DeviceIterator for &D {
    type Item = D::Item;

    fn next(&self) -> (Val<bool>, D::Item) {
        D::next(self)
    }

    fn for_each(&self, body: impl Fn(D::Item)) {
        D::for_each(self, body);
    }
}
