//! The values that can live on the device: scalars, and tuples, arrays and structs of them.

use warploom_layout::Element;

use super::{Cells, Var};
use crate::lang::{IntoVal, Val};
use crate::trace::Node;

/// A value made of [`Val`]s, which can be a variable, the result of a device branch or loop, or returned from one.
///
/// Derive it for a struct. A field marked `#[constant]` is plain, and must be the same on every path.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a device value",
    note = "use a `Val`, a tuple or array of them, or a struct with `#[derive(DeviceValue)]`"
)]
pub trait DeviceValue: Clone + Staged<<Self as DeviceValue>::Form, Device = Self> {
    #[doc(hidden)]
    type Form;

    #[doc(hidden)]
    type Cells: Cells<Value = Self>;

    #[doc(hidden)]
    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node));

    #[doc(hidden)]
    fn has_constants_of(&self, other: &Self) -> bool;
}

/// A [`DeviceValue`] some of whose scalars may still be plain. `Form` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a value on the device",
    label = "the device decides this value",
    note = "use a scalar, a `Val`, a tuple or array of them, or a struct with `#[derive(DeviceValue)]`"
)]
pub trait Staged<Form> {
    type Device: DeviceValue;

    fn into_device(self) -> Self::Device;
}

pub struct Scalar;

pub struct Whole;

#[diagnostic::do_not_recommend]
impl<V: IntoVal> Staged<Scalar> for V {
    type Device = Val<V::Element>;

    fn into_device(self) -> Self::Device {
        self.into_val()
    }
}

impl<T: Element> DeviceValue for Val<T> {
    type Form = Scalar;
    type Cells = Var<T>;

    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node)) {
        let mut node = self.node();
        visit(&mut node);
        *self = Val::from_node(node);
    }

    fn has_constants_of(&self, _: &Self) -> bool {
        true
    }
}

impl<V: Staged<Form>, Form, const N: usize> Staged<[Form; 1]> for [V; N] {
    type Device = [V::Device; N];

    fn into_device(self) -> Self::Device {
        self.map(V::into_device)
    }
}

impl<V: DeviceValue, const N: usize> DeviceValue for [V; N] {
    type Form = [V::Form; 1];
    type Cells = [V::Cells; N];

    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node)) {
        self.iter_mut().for_each(|element| element.visit_nodes(visit));
    }

    fn has_constants_of(&self, other: &Self) -> bool {
        self.iter().zip(other).all(|(mine, theirs)| mine.has_constants_of(theirs))
    }
}

macro_rules! tuples {
    ($(($($part:ident $form:ident $index:tt),*))*) => {$(
        #[allow(clippy::unused_unit, reason = "the empty tuple is one of the cases")]
        impl<$($part: Staged<$form>, $form),*> Staged<($($form,)*)> for ($($part,)*) {
            type Device = ($($part::Device,)*);

            fn into_device(self) -> Self::Device {
                ($(self.$index.into_device(),)*)
            }
        }

        impl<$($part: DeviceValue),*> DeviceValue for ($($part,)*) {
            type Form = ($($part::Form,)*);
            type Cells = ($($part::Cells,)*);

            fn visit_nodes(&mut self, _visit: &mut dyn FnMut(&mut Node)) {
                $(self.$index.visit_nodes(_visit);)*
            }

            fn has_constants_of(&self, _other: &Self) -> bool {
                true $(&& self.$index.has_constants_of(&_other.$index))*
            }
        }

        #[allow(clippy::unused_unit, reason = "the empty tuple is one of the cases")]
        impl<$($part: Cells),*> Cells for ($($part,)*) {
            type Value = ($($part::Value,)*);

            fn declare(_name: Option<&'static str>) -> Self {
                ($($part::declare(_name),)*)
            }

            fn read(&self) -> Self::Value {
                ($(self.$index.read(),)*)
            }

            fn write(&self, _value: &Self::Value) {
                $(self.$index.write(&_value.$index);)*
            }
        }
    )*};
}

tuples! {
    ()
    (A FA 0)
    (A FA 0, B FB 1)
    (A FA 0, B FB 1, C FC 2)
    (A FA 0, B FB 1, C FC 2, D FD 3)
    (A FA 0, B FB 1, C FC 2, D FD 3, E FE 4)
    (A FA 0, B FB 1, C FC 2, D FD 3, E FE 4, F FF 5)
    (A FA 0, B FB 1, C FC 2, D FD 3, E FE 4, F FF 5, G FG 6)
    (A FA 0, B FB 1, C FC 2, D FD 3, E FE 4, F FF 5, G FG 6, H FH 7)
}

pub(super) fn nodes_of(value: &mut impl DeviceValue) -> Vec<Node> {
    let mut nodes = Vec::new();
    value.visit_nodes(&mut |node| nodes.push(*node));
    nodes
}

/// `value` with its scalars replaced, in order.
pub(super) fn with_nodes<V: DeviceValue>(mut value: V, nodes: Vec<Node>) -> V {
    let mut nodes = nodes.into_iter();
    value.visit_nodes(&mut |node| *node = nodes.next().unwrap_or(*node));
    value
}

#[track_caller]
pub(super) fn constants_differ() -> ! {
    crate::trace::fail(
        crate::Error::new("a `#[constant]` field would depend on the path that the device takes")
            .with_help("give it the same value everywhere, or make it a `Val`"),
    )
}
