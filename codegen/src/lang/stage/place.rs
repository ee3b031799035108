//! Assignment to a field or through a reference. Device storage takes it by `&self`, and all else by `&mut self`.

use super::operator::InPlace;
use super::{Cells, DeviceValue, Staged};

/// Device storage that takes `+=` and its like through `&self`, and so inside device branches and loops.
#[diagnostic::on_unimplemented(message = "this compound assignment does not apply to `{Self}` and `{R}`")]
pub trait CompoundAssign<O, R> {
    /// `self op= rhs`, where `O` is one of the types in [`operator`](super::operator).
    #[track_caller]
    fn compound_assign(&self, operator: O, rhs: R);
}

pub trait UpdateShared<O, R>: CompoundAssign<O, R> {
    #[track_caller]
    fn __update(&self, operator: O, rhs: R) {
        self.compound_assign(operator, rhs);
    }
}

impl<T: CompoundAssign<O, R>, O, R> UpdateShared<O, R> for T {}

pub trait UpdatePlain {
    #[track_caller]
    fn __update<R>(&mut self, operator: impl InPlace<Self, R>, rhs: R) {
        operator.assign(self, rhs);
    }
}

impl<T> UpdatePlain for T {}

pub struct CellsPlace<'a, C>(&'a C);

pub trait PlaceOfCells: Cells + Sized {
    fn __place(&self) -> CellsPlace<'_, Self> {
        CellsPlace(self)
    }
}

impl<C: Cells> PlaceOfCells for C {}

impl<C: Cells> CellsPlace<'_, C> {
    #[track_caller]
    pub fn set<Form>(self, value: impl Staged<Form, Device = C::Value>) {
        self.0.write(&value.into_device());
    }

    #[track_caller]
    pub fn set_exactly(self, value: C::Value) {
        self.0.write(&value);
    }
}

pub struct Slot<'a, T>(pub(super) &'a mut T);

pub trait PlaceOfPlain: Sized {
    fn __place(&mut self) -> Slot<'_, Self> {
        Slot(self)
    }
}

impl<T> PlaceOfPlain for T {}

impl<T> Slot<'_, T> {
    pub fn set_exactly(self, value: T) {
        *self.0 = value;
    }
}

impl<T: DeviceValue> Slot<'_, T> {
    pub fn set<Form>(self, value: impl Staged<Form, Device = T>) {
        *self.0 = value.into_device();
    }
}

pub trait SetPlain<T> {
    fn set(self, value: T);
}

impl<T> SetPlain<T> for Slot<'_, T> {
    fn set(self, value: T) {
        *self.0 = value;
    }
}
