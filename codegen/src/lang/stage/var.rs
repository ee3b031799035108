//! Mutable state on the device.

use std::cell::OnceCell;
use std::fmt;
use std::marker::PhantomData;

use warploom_layout::Element;

use super::operator::Operator;
use super::value::constants_differ;
use super::{CompoundAssign, Named};
use crate::lang::{IntoVal, Val};
use crate::trace::{self, Registers};

/// A device variable that changes through `&self`, for a struct whose methods run inside device branches and loops.
///
/// `let mut` is enough for a local. In device code a field of this type takes `=` and the compound assignments.
pub struct Var<T> {
    registers: Registers,
    element: PhantomData<*const T>,
}

impl<T: Element> Var<T> {
    /// A variable that lasts to the end of the enclosing device branch or loop body.
    #[track_caller]
    pub fn new(value: impl IntoVal<Element = T>) -> Self {
        let variable = Self::declare(None);
        variable.set(value);
        variable
    }

    /// The value that it holds now.
    #[track_caller]
    pub fn get(&self) -> Val<T> {
        Val::from_node(self.registers.read(0))
    }

    /// Replaces the value.
    #[track_caller]
    pub fn set(&self, value: impl IntoVal<Element = T>) {
        self.registers.write(0, value.into_val().node());
    }

    /// Names what it is a part of, in the generated source.
    #[doc(hidden)]
    pub fn name_owner(&self, owner: &'static str) {
        self.registers.name_owner(owner);
    }
}

impl<T: Element> fmt::Debug for Var<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Var<{}>", T::DTYPE)
    }
}

impl<T> Named for Var<T> {
    fn name(&self, name: &'static str) {
        self.registers.name(name);
    }
}

impl<T: Element, O: Operator<Val<T>, R, Output = Val<T>>, R> CompoundAssign<O, R> for Var<T> {
    fn compound_assign(&self, operator: O, rhs: R) {
        self.set(operator.apply(self.get(), rhs));
    }
}

/// The storage of a variable: a structure like its value's, with a [`Var`] for each `Val`.
pub trait Cells {
    type Value;

    #[track_caller]
    fn declare(name: Option<&'static str>) -> Self;

    #[track_caller]
    fn read(&self) -> Self::Value;

    #[track_caller]
    fn write(&self, value: &Self::Value);
}

impl<T: Element> Cells for Var<T> {
    type Value = Val<T>;

    fn declare(name: Option<&'static str>) -> Self {
        Var { registers: trace::declare(name, T::DTYPE, 1), element: PhantomData }
    }

    fn read(&self) -> Val<T> {
        self.get()
    }

    fn write(&self, value: &Val<T>) {
        self.set(*value);
    }
}

impl<C: Cells, const N: usize> Cells for [C; N] {
    type Value = [C::Value; N];

    fn declare(name: Option<&'static str>) -> Self {
        let _call = trace::enter();
        std::array::from_fn(|_| C::declare(name))
    }

    fn read(&self) -> Self::Value {
        let _call = trace::enter();
        self.each_ref().map(|cells| cells.read())
    }

    fn write(&self, value: &Self::Value) {
        for (cells, value) in self.iter().zip(value) {
            cells.write(value);
        }
    }
}

/// The storage of a `#[constant]` field.
pub struct Fixed<T>(OnceCell<T>);

impl<T: Clone + PartialEq> Cells for Fixed<T> {
    type Value = T;

    fn declare(_: Option<&'static str>) -> Self {
        Fixed(OnceCell::new())
    }

    fn read(&self) -> T {
        match self.0.get() {
            Some(value) => value.clone(),
            None => trace::fail(crate::Error::new("a variable is read before it is assigned")),
        }
    }

    fn write(&self, value: &T) {
        if self.0.get_or_init(|| value.clone()) != value {
            constants_differ();
        }
    }
}
