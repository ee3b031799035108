//! Gives what a `let` binds its name, for the generated source and for reports.

use crate::lang::Val;
use crate::trace;

/// What takes the name of the first Rust variable that holds it.
pub trait Named {
    /// Called for each `let` that binds the value.
    fn name(&self, name: &'static str);
}

impl<T: warploom_layout::Element> Named for Val<T> {
    fn name(&self, name: &'static str) {
        trace::name(self.node(), name);
    }
}

impl<T: Named> Named for &T {
    fn name(&self, name: &'static str) {
        T::name(self, name);
    }
}

impl<T: Named, const N: usize> Named for [T; N] {
    fn name(&self, name: &'static str) {
        self.iter().for_each(|element| element.name(name));
    }
}

/// Where a `let` has a type that rustc has yet to infer, it takes that to be `Named`. Mostly it is one of these.
macro_rules! nameless {
    ($($ty:ty)*) => {$(impl Named for $ty {
        fn name(&self, _: &'static str) {}
    })*};
}

nameless!(bool u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

pub struct Naming<T>(pub T);

impl<T: Named> Naming<T> {
    pub fn named(self, name: &'static str) -> T {
        self.0.name(name);
        self.0
    }
}

pub trait Unnamed<T> {
    fn named(self, name: &'static str) -> T;
}

impl<T> Unnamed<T> for Naming<T> {
    fn named(self, _: &'static str) -> T {
        self.0
    }
}
