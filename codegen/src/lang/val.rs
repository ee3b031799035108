//! `Val<T>`, a scalar on the device.

use std::fmt;
use std::marker::PhantomData;

use warploom_layout::{Element, Float, bf16, f16};

use crate::Error;
use crate::ir::{DType, Facts, Input, Scalar};
use crate::trace::{self, Node};

/// A value of type `T` that exists when the kernel runs; each thread has its own.
///
/// It takes Rust's operators, with another `Val` or a plain `T` on either side. Integers wrap.
#[derive(Clone, Copy)]
pub struct Val<T> {
    node: Node,
    /// A value belongs to the thread that is tracing its kernel.
    element: PhantomData<*const T>,
}

/// A scalar of either stage: a plain `T` or a [`Val<T>`].
pub trait IntoVal: Copy {
    /// The scalar's type.
    type Element: Element;

    /// The scalar as a device value.
    fn into_val(self) -> Val<Self::Element>;
}

impl<T: Element> IntoVal for T {
    type Element = T;

    fn into_val(self) -> Val<T> {
        Val::from_node(trace::constant(T::DTYPE, self.to_raw()))
    }
}

impl<T: Element> IntoVal for Val<T> {
    type Element = T;

    fn into_val(self) -> Val<T> {
        self
    }
}

impl<T: Element> From<T> for Val<T> {
    fn from(value: T) -> Self {
        value.into_val()
    }
}

/// The element types that have arithmetic: [`Integer`]s and [`Real`]s. Cast the narrower ones first.
pub trait Arithmetic: Element {}

/// The element types that have `&`, `|`, `^` and `!`: [`Integer`]s and `bool`.
pub trait Bits: Element {}

/// The integers of 8 to 64 bits.
pub trait Integer: Arithmetic + Bits {
    /// The unsigned type of this width.
    type Unsigned: Integer;
    /// The signed type of this width.
    type Signed: Integer;
}

/// `f16`, `bf16`, `f32` and `f64`.
pub trait Real: Arithmetic + Float {
    /// The unsigned integer of this width.
    type Bits: Integer;
}

macro_rules! mark {
    ($marker:ident: $($ty:ty)*) => {$(impl $marker for $ty {})*};
}

mark!(Arithmetic: u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64);
mark!(Bits: u8 u16 u32 u64 usize i8 i16 i32 i64 isize bool);

macro_rules! widths {
    ($($unsigned:ty, $signed:ty $(, $real:ty)*;)*) => {$(
        impl Integer for $unsigned {
            type Unsigned = $unsigned;
            type Signed = $signed;
        }

        impl Integer for $signed {
            type Unsigned = $unsigned;
            type Signed = $signed;
        }

        $(impl Real for $real {
            type Bits = $unsigned;
        })*
    )*};
}

widths! {
    u8, i8;
    u16, i16, f16, bf16;
    u32, i32, f32;
    u64, i64, f64;
    usize, isize;
}

impl<T: Element> Val<T> {
    #[doc(hidden)]
    pub fn from_node(node: Node) -> Self {
        Val { node, element: PhantomData }
    }

    #[doc(hidden)]
    pub fn node(self) -> Node {
        self.node
    }

    /// Declares the kernel's next run-time scalar.
    #[doc(hidden)]
    pub fn parameter(name: &'static str) -> Self {
        let position = trace::with(|builder| builder.kernel.scalars.len() as u32);
        let node = trace::input(Input::Scalar(position), T::DTYPE, Facts::of_type(T::DTYPE));
        trace::name(node, name);
        let id = node.id();
        trace::with(|builder| builder.kernel.scalars.push(id));
        Val::from_node(node)
    }

    #[track_caller]
    pub(crate) fn pure(op: Scalar, operands: &[Node]) -> Self {
        Val::from_node(trace::pure(op, T::DTYPE, operands))
    }

    /// The value, if it is known while specialising.
    #[track_caller]
    pub fn as_constant(self) -> Option<T> {
        self.node.as_constant().map(T::from_raw)
    }

    /// Rust's `as`, for any element types: floats saturate into integers, and NaN becomes 0.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Val<U> {
        if U::DTYPE == DType::Bool && T::DTYPE != DType::Bool {
            trace::fail(Error::new(format!("{} cannot be cast to bool", T::DTYPE)).with_help("compare it with zero"));
        }
        Val::pure(Scalar::Cast, &[self.node])
    }

    /// The same bits as another type of the same width.
    #[track_caller]
    pub fn bitcast<U: Element>(self) -> Val<U> {
        let (from, to) = (T::DTYPE, U::DTYPE);
        if from.bits() != to.bits() || from != to && [from, to].contains(&DType::Bool) {
            trace::fail(Error::new(format!("the bits of {from} are no {to}")).with_help("use `cast` to convert"));
        }
        Val::pure(Scalar::Bitcast, &[self.node])
    }
}

impl Val<bool> {
    /// `yes` where this is true and `no` elsewhere, with no branch.
    #[track_caller]
    pub fn select<T: Element>(self, yes: impl IntoVal<Element = T>, no: impl IntoVal<Element = T>) -> Val<T> {
        Val::pure(Scalar::Select, &[self.node, yes.into_val().node, no.into_val().node])
    }
}

impl<T: Element> fmt::Debug for Val<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(printed) = super::stage::print_on_device(*self, f) {
            return printed;
        }
        match self.node.is_usable().then(|| self.as_constant()).flatten() {
            Some(constant) => constant.fmt(f),
            None => write!(f, "Val<{}>", T::DTYPE),
        }
    }
}
