//! Whether a view may write, as a type.

use std::cell::Cell;

use crate::sealed::Sealed;

/// [`ReadOnly`] or [`ReadWrite`].
pub trait Access: Sealed + Copy + 'static {
    #[doc(hidden)]
    type Slot<W: Copy + 'static>: 'static;

    #[doc(hidden)]
    fn read<W: Copy + 'static>(slot: &Self::Slot<W>) -> W;
}

/// The access of a view made from a `&` borrow.
#[derive(Clone, Copy, Debug)]
pub struct ReadOnly;

/// The access of a view made from a `&mut` borrow. Copies of the view may all write.
#[derive(Clone, Copy, Debug)]
pub struct ReadWrite;

impl Sealed for ReadOnly {}
impl Sealed for ReadWrite {}

impl Access for ReadOnly {
    type Slot<W: Copy + 'static> = W;

    fn read<W: Copy + 'static>(slot: &W) -> W {
        *slot
    }
}

impl Access for ReadWrite {
    type Slot<W: Copy + 'static> = Cell<W>;

    fn read<W: Copy + 'static>(slot: &Cell<W>) -> W {
        slot.get()
    }
}

pub(super) type Slots<'a, W, A> = &'a [<A as Access>::Slot<W>];

pub(super) fn cells<W>(words: &mut [W]) -> &[Cell<W>] {
    Cell::from_mut(words).as_slice_of_cells()
}
