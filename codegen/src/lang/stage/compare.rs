//! Comparisons, casts and the other expressions whose result is plain if their operands are.

use std::fmt::Debug;

use warploom_layout::Element;

use super::Condition;
use crate::lang::{IntoVal, Val};

pub struct Compare<'a, L: ?Sized, R: ?Sized>(pub &'a L, pub &'a R);

macro_rules! on_device {
    ([$($generics:tt)*] $left:ty, $right:ty, $other:ident) => {
        impl<$($generics)*> Compare<'_, $left, $right> {
            on_device!(@methods $other: equal eq, not_equal ne, less lt, at_most le, greater gt, at_least ge);
            on_device!(@assertions $other: assert_eq equal, assert_ne not_equal);
        }
    };
    (@methods $other:ident: $($name:ident $method:ident),*) => {$(
        #[track_caller]
        pub fn $name(self) -> Val<bool>
        where
            $other: IntoVal<Element = T>,
        {
            self.0.into_val().$method(self.1.into_val())
        }
    )*};
    (@assertions $other:ident: $($name:ident $method:ident),*) => {$(
        #[track_caller]
        pub fn $name(self, claim: &str, message: impl Fn() -> String)
        where
            $other: IntoVal<Element = T>,
        {
            Condition(self.$method()).assert(claim, message);
        }
    )*};
}

on_device!([T: Element, R] Val<T>, R, R);
on_device!([T: Element, L: Element] L, Val<T>, L);

macro_rules! on_host {
    ($($name:ident $symbol:tt $bound:ident),*; $($assertion:ident $holds:tt),*) => {
        pub trait ComparePlain<'a, L: ?Sized + 'a, R: ?Sized + 'a>: Sized {
            fn operands(self) -> (&'a L, &'a R);

            $(fn $name(self) -> bool
            where
                L: $bound<R>,
            {
                let (left, right) = self.operands();
                left $symbol right
            })*

            $(#[track_caller]
            fn $assertion(self, claim: &str, message: impl FnOnce() -> String)
            where
                L: PartialEq<R> + Debug,
                R: Debug,
            {
                let (left, right) = self.operands();
                assert!(left $holds right, "assertion `{claim}` failed: {}\n  left: {left:?}\n right: {right:?}", message());
            })*
        }
    };
}

on_host! {
    equal == PartialEq, not_equal != PartialEq,
    less < PartialOrd, at_most <= PartialOrd, greater > PartialOrd, at_least >= PartialOrd;
    assert_eq ==, assert_ne !=
}

impl<'a, L: ?Sized, R: ?Sized> ComparePlain<'a, L, R> for Compare<'a, L, R> {
    fn operands(self) -> (&'a L, &'a R) {
        (self.0, self.1)
    }
}

/// The operand of `as`. Each method is given Rust's own cast, which those for `Val` and the narrow types ignore.
pub struct Cast<S>(pub S);

impl<T: Element> Cast<Val<T>> {
    #[track_caller]
    pub fn to_primitive<U: Element>(self, _: impl FnOnce(U) -> U) -> Val<U> {
        self.0.cast()
    }

    #[track_caller]
    pub fn to<U: Element>(self, _: impl FnOnce(U) -> U) -> Val<U> {
        self.0.cast()
    }
}

impl<S: Element> Cast<S> {
    #[track_caller]
    pub fn to<U: Element>(self, _: impl FnOnce(U) -> U) -> U {
        self.0.into_val().cast().as_constant().unwrap_or_default()
    }
}

pub trait CastPlain<S> {
    fn to_primitive<U>(self, cast: impl FnOnce(S) -> U) -> U;
}

impl<S> CastPlain<S> for Cast<S> {
    fn to_primitive<U>(self, cast: impl FnOnce(S) -> U) -> U {
        cast(self.0)
    }
}

pub trait CastAny<S>: CastPlain<S> + Sized {
    fn to<U>(self, cast: impl FnOnce(S) -> U) -> U {
        self.to_primitive(cast)
    }
}

impl<S> CastAny<S> for Cast<S> {}

/// A literal and the operand to its right.
pub struct Literal<'a, L, R>(pub L, pub &'a R);

impl<T: Element> Literal<'_, T, Val<T>> {
    pub fn lifted(self) -> Val<T> {
        self.0.into()
    }
}

pub trait LiftPlain<L> {
    fn lifted(self) -> L;
}

impl<L, R> LiftPlain<L> for Literal<'_, L, R> {
    fn lifted(self) -> L {
        self.0
    }
}

/// Looks through a reference, as a pattern does.
pub trait Peel: Copy {
    fn __scalar(&self) -> Self {
        *self
    }
}

impl<T: Copy> Peel for T {}

/// Part of what a `match` looks at, as a plain value against which rustc can check that the patterns cover all cases.
pub struct Subject<'a, S>(pub &'a S);

impl<T: Element> Subject<'_, Val<T>> {
    pub fn plain(self) -> T {
        T::default()
    }
}

impl<T: Element> Subject<'_, &Val<T>> {
    pub fn plain(self) -> T {
        T::default()
    }
}

pub trait PlainSubject<S> {
    fn plain(self) -> S;
}

impl<S: Clone> PlainSubject<S> for Subject<'_, S> {
    fn plain(self) -> S {
        self.0.clone()
    }
}
