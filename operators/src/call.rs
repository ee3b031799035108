//! One call of an operator, whatever the framework.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;
use warploom::{DType, Device};

use crate::error::{Error, Result};
use crate::foreign::Foreign;
use crate::overlap::ensure_disjoint;
use crate::scalar::Number;
use crate::signature::Operator;
use crate::slot::Slot;
use crate::streams::on_emulator;

#[derive(Clone, Debug)]
pub enum Argument {
    Absent,
    Number(Number),
    Tensor(Foreign),
}

impl Argument {
    pub fn tensor(&self) -> Option<&Foreign> {
        if let Argument::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl Operator {
    /// The one place that all the tensors are in.
    pub fn place<P: PartialEq + Display>(&self, places: impl IntoIterator<Item = Option<P>>) -> Result<P> {
        let mut named =
            self.arguments.iter().zip(places).filter_map(|(parameter, place)| Some((parameter.name, place?)));
        let (first, place) = named.next().ok_or_else(|| Error::Type("a tensor is missing".into()))?;
        match named.find(|(_, other)| *other != place) {
            Some((name, other)) => Err(Error::Value(format!("`{first}` is on {place}, but `{name}` is on {other}"))),
            None => Ok(place),
        }
    }

    /// Runs the function on the arguments, which the results follow. It then reports any check that has failed: on the
    /// emulator one of this call's, and on a GPU also an earlier one's.
    ///
    /// # Safety
    ///
    /// The tensors must be valid on the device's stream, or on the host for the emulator. No other thread may use a
    /// result or a mutated argument that is on the host.
    pub unsafe fn call(&self, device: &Device, types: &[DType], values: &[Argument]) -> Result<()> {
        let arguments = self.arguments.iter().zip(values);
        ensure_disjoint(arguments.filter_map(|(it, value)| Some((it.name, value.tensor()?, it.is_mutated()))))?;

        let names = self.arguments.iter().map(|it| it.name).chain(self.results.iter().map(|it| it.name));
        let mut slots = SmallVec::<[Slot<'_>; 8]>::new();
        for (position, (name, value)) in names.zip(values).enumerate() {
            // SAFETY: the caller's promise. Only results and mutated arguments are written.
            slots.push(unsafe { Slot::new(device, name, value, position >= self.arguments.len()) }?);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.run)(device, types, &mut slots)));
        device.check()?;
        outcome.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Error::Failed(format!("the Rust function panicked: {}", text.unwrap_or("with no message")))
        })??;
        let is_written = self.arguments.iter().map(|it| it.is_mutated()).chain(std::iter::repeat(true));
        Ok(slots.iter().zip(is_written).filter(|pair| pair.1).try_for_each(|(slot, _)| slot.copy_back(device))?)
    }

    /// [`Operator::call`] for tensors on the host.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn emulate(&self, types: &[DType], values: &[Argument]) -> Result<()> {
        // SAFETY: the caller's promise.
        on_emulator(|device| unsafe { self.call(device, types, values) })
    }
}
