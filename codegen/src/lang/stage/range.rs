//! Ranges that the device counts through.

use std::ops::{Range, RangeInclusive};

use super::loops::Loop;
use super::{DeviceLoop, Flow, Iteration, Var, repeat};
use crate::Error;
use crate::ir::{Facts, Op};
use crate::lang::{Integer, IntoVal, Val};
use crate::passes::GRACE_ITERATIONS;
use crate::trace::{self, Region};

/// The two sides of `..`, which are both lifted to the device if one is there.
pub struct Bounds<A, B>(pub A, pub B);

impl<T> Bounds<T, T> {
    pub fn exclusive(self) -> Range<T> {
        self.0..self.1
    }

    pub fn inclusive(self) -> RangeInclusive<T> {
        self.0..=self.1
    }
}

pub trait MixedBounds<A, B>: Sized {
    fn bounds(self) -> (A, B);

    fn exclusive(self) -> Range<Val<A::Element>>
    where
        A: IntoVal,
        B: IntoVal<Element = A::Element>,
    {
        let (start, end) = self.bounds();
        start.into_val()..end.into_val()
    }

    fn inclusive(self) -> RangeInclusive<Val<A::Element>>
    where
        A: IntoVal,
        B: IntoVal<Element = A::Element>,
    {
        let (start, end) = self.bounds();
        start.into_val()..=end.into_val()
    }
}

impl<A, B> MixedBounds<A, B> for Bounds<A, B> {
    fn bounds(self) -> (A, B) {
        (self.0, self.1)
    }
}

/// A range of integers over which `for` is a device loop. See [`rolled`].
#[derive(Clone, Copy)]
pub struct DeviceRange<T> {
    low: Val<T>,
    /// The greatest value that it may give, unless it is empty.
    high: Val<T>,
    has_items: Val<bool>,
    /// At least 1.
    step: Val<u64>,
    is_descending: bool,
    /// A bound above all its values, if that is all that `has_items` and `high` depend on.
    end: Option<Val<T>>,
}

/// A range with plain or device bounds.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range of integers with both bounds")]
pub trait IntoDeviceRange {
    type Element: Integer;

    #[track_caller]
    fn into_device_range(self) -> DeviceRange<Self::Element>;
}

/// The range as one that the device counts through, so that a `for` over it is not unrolled.
#[track_caller]
pub fn rolled<R: IntoDeviceRange>(range: R) -> DeviceRange<R::Element> {
    range.into_device_range()
}

fn one<T: Integer>() -> T {
    T::from_raw(1)
}

impl<V: IntoVal<Element: Integer>> IntoDeviceRange for Range<V> {
    type Element = V::Element;

    fn into_device_range(self) -> DeviceRange<V::Element> {
        let (low, end) = (self.start.into_val(), self.end.into_val());
        let high = end - one::<V::Element>();
        DeviceRange { low, high, has_items: low.lt(end), step: 1.into(), is_descending: false, end: Some(end) }
    }
}

impl<V: IntoVal<Element: Integer>> IntoDeviceRange for RangeInclusive<V> {
    type Element = V::Element;

    fn into_device_range(self) -> DeviceRange<V::Element> {
        let (low, high) = (self.start().into_val(), self.end().into_val());
        if high.node().facts().max < Facts::of_type(high.node().ty()).max {
            return (low..high + one::<V::Element>()).into_device_range();
        }
        DeviceRange { low, high, has_items: low.le(high), step: 1.into(), is_descending: false, end: None }
    }
}

/// `high - low`, which is never out of range in 64 bits.
fn distance<T: Integer>(low: Val<T>, high: Val<T>) -> Val<u64> {
    high.cast::<u64>() - low.cast::<u64>()
}

impl<T: Integer> DeviceRange<T> {
    /// Every `step`th value, from the first. A step of zero fails the launch.
    #[track_caller]
    pub fn step_by(mut self, step: impl IntoVal<Element = usize>) -> Self {
        let _call = trace::enter();
        let step = step.into_val().cast::<u64>();
        let is_positive = Val::<bool>::from_node(trace::check(step.ne(0).node(), || "a step of zero".to_owned()));
        if is_positive.as_constant() == Some(false) {
            trace::fail(Error::new("a range cannot have a step of zero"));
        }
        let largest = |step: Val<u64>| step.node().facts().max as u64;
        if largest(self.step).checked_mul(largest(step)).is_none() {
            trace::fail(Error::new("the product of these steps may overflow").with_help("call `step_by` once"));
        }
        if is_positive.as_constant().is_none() {
            // A loop that counts up can be emptied through its end, which keeps it a counted loop.
            self.end = self.end.map(|end| is_positive.select(end, self.low));
        }
        DeviceRange { step: self.step * step.max(1), has_items: self.has_items & is_positive, ..self }
    }

    /// The same values in the opposite order.
    #[track_caller]
    pub fn rev(mut self) -> Self {
        let _call = trace::enter();
        let spare = (distance(self.low, self.high) % self.step).cast::<T>();
        if self.is_descending {
            self.low += spare;
        } else {
            self.high -= spare;
        }
        let end = self.end.filter(|_| !self.is_descending);
        DeviceRange { is_descending: !self.is_descending, end, ..self }
    }

    /// The end, brought near the start if an assertion about it has failed. An explicit kernel's threads may not all know of
    /// that, so they keep the grace that any loop has.
    #[track_caller]
    fn guarded(self, end: Val<T>) -> Val<T> {
        if end.node().facts().max - self.low.node().facts().min <= GRACE_ITERATIONS.into() {
            return end;
        }
        let assertions = trace::assertions_about([self.low.node(), end.node()]).into_iter().map(Val::<bool>::from_node);
        let Some(holds) = assertions.reduce(|a, b| a & b) else { return end };
        let is_program = trace::with(|builder| builder.declared.is_program);
        let near = if is_program { self.low } else { self.low.saturating_add(T::from_raw(GRACE_ITERATIONS)) };
        holds.select(end, end.min(near))
    }

    /// A loop of the IR that counts up to `end`.
    #[track_caller]
    fn count(self, end: Val<T>, name: &'static str, body: impl Fn(Val<T>, &Iteration<()>) -> Flow<()>) {
        let (label, step) = (trace::label(), self.step.cast::<T>().node());
        let (this, whole, end) = (Loop::on_device(label), end, self.guarded(end));
        let mut region = Region::repeated();
        let index = region.append(|| {
            let index = trace::loop_index([self.low.node(), end.node(), step]);
            if end.node().id() != whole.node().id() {
                trace::learn(Val::from_node(index).lt(whole).node());
            }
            trace::name(index, name);
            let id = index.id();
            this.device_iteration(label, |iteration| body(Val::from_node(index), iteration));
            id
        });
        let (start, end, step) = (self.low.node().id(), end.node().id(), step.id());
        this.emit(Op::For { label, index, start, end, step, body: region.into_block() });
    }

    /// A loop that looks ahead to see whether there is another value, and so never steps past the type's range.
    #[track_caller]
    fn walk(self, name: &'static str, body: impl Fn(Val<T>, &Iteration<()>) -> Flow<()>) {
        let first = if self.is_descending { self.high } else { self.low };
        let (next, more) = (Var::new(first), Var::new(self.has_items));
        super::Named::name(&next, "next");
        super::Named::name(&more, "more");
        let (min, ty) = (self.low.node().facts().min, first.node().ty());
        let max = self.end.map_or(self.high.node().facts().max, |end| end.node().facts().max - 1);
        let _ = repeat(|iteration| {
            iteration.go_on_if(more.get())?;
            let facts = if min <= max { Facts::between(min, max) } else { Facts::of_type(ty) };
            let index = Val::<T>::from_node(trace::assume(next.get().node(), facts));
            trace::name(index.node(), name);
            self.end.iter().for_each(|&end| trace::learn(index.lt(end).node()));
            let step = self.step.cast::<T>();
            let room = if self.is_descending { distance(self.low, index) } else { distance(index, self.high) };
            more.set(room.ge(self.step));
            next.set(if self.is_descending { index - step } else { index + step });
            body(index, iteration)
        });
    }
}

impl<T: Integer> DeviceLoop for DeviceRange<T> {
    type Item = Val<T>;

    fn trace(self, name: &'static str, body: impl Fn(Val<T>, &Iteration<()>) -> Flow<()>) {
        if self.has_items.as_constant() == Some(false) {
            return;
        }
        let step = self.step.node();
        match self.end {
            Some(end)
                if !self.is_descending && step.facts().fits(end.node().ty()) && trace::can_count(end.node(), step) =>
            {
                self.count(end, name, body);
            }
            _ => self.walk(name, body),
        }
    }
}

/// `step_by` and `rev` for the ranges of `Val`s, which are not Rust iterators.
pub trait RangeAdapters: IntoDeviceRange + Sized {
    #[track_caller]
    fn step_by(self, step: impl IntoVal<Element = usize>) -> DeviceRange<Self::Element> {
        self.into_device_range().step_by(step)
    }

    #[track_caller]
    fn rev(self) -> DeviceRange<Self::Element> {
        self.into_device_range().rev()
    }
}

macro_rules! ranges {
    ($($range:ident)*) => {$(
        impl<T: Integer> RangeAdapters for $range<Val<T>> {}

        impl<T: Integer> DeviceLoop for $range<Val<T>> {
            type Item = Val<T>;

            fn trace(self, name: &'static str, body: impl Fn(Val<T>, &Iteration<()>) -> Flow<()>) {
                self.into_device_range().trace(name, body);
            }
        }
    )*};
}

ranges!(Range RangeInclusive);
