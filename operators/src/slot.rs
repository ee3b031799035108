//! One argument on its way into the Rust function. The emulator has memory of its own, so a host tensor is copied.

use warploom::{Buffer, Device, Element, Error, Result, View, ViewMut};

use crate::call::Argument;
use crate::foreign::{Foreign, Place};
use crate::scalar::Scalar;

/// A copy keeps its address modulo this, so that it gets the code that it would on a GPU.
const ALIGN_BYTES: u64 = 16;

pub struct Slot<'a> {
    name: &'static str,
    argument: &'a Argument,
    copy: Option<Buffer<u8>>,
}

fn lead_bytes(tensor: &Foreign) -> usize {
    if tensor.is_empty() { 0 } else { (tensor.address % ALIGN_BYTES) as usize }
}

impl<'a> Slot<'a> {
    /// # Safety
    ///
    /// A tensor's memory must be valid on the device's stream, or on the host for the emulator, while this lives. It must
    /// be writable if [`Slot::view_mut`] or [`Slot::copy_back`] is called.
    pub unsafe fn new(device: &Device, name: &'static str, argument: &'a Argument, is_result: bool) -> Result<Self> {
        let copy = match argument {
            Argument::Tensor(tensor) if tensor.place == Place::Host => {
                if !lead_bytes(tensor).is_multiple_of(tensor.element_bytes()) {
                    return Err(Error::argument(format!("`{name}` is not aligned for {}", tensor.dtype)));
                }
                let len = lead_bytes(tensor) + tensor.span_bytes();
                Some(if is_result {
                    device.uninit(len)?
                } else {
                    let (mut bytes, start) = (vec![0u8; len], tensor.address as *const u8);
                    for offset in tensor.offsets() {
                        let element = &mut bytes[lead_bytes(tensor) + offset..][..tensor.element_bytes()];
                        // SAFETY: the caller's promise. The gaps between elements are others', and are not read.
                        unsafe { start.add(offset).copy_to(element.as_mut_ptr(), element.len()) };
                    }
                    device.upload(&bytes, len)?
                })
            }
            _ => None,
        };
        Ok(Slot { name, argument, copy })
    }

    /// Gives a host tensor what was written to its copy.
    pub fn copy_back(&self, device: &Device) -> Result<()> {
        if let (Argument::Tensor(tensor), Some(copy)) = (self.argument, &self.copy) {
            let (bytes, start) = (device.download(copy)?, tensor.address as *mut u8);
            for offset in tensor.offsets() {
                let element = &bytes[lead_bytes(tensor) + offset..][..tensor.element_bytes()];
                // SAFETY: the contract of `new`.
                unsafe { start.add(offset).copy_from(element.as_ptr(), element.len()) };
            }
        }
        Ok(())
    }

    pub fn present(&mut self) -> Option<&mut Self> {
        (!matches!(self.argument, Argument::Absent)).then_some(self)
    }

    pub fn scalar<S: Scalar>(&self) -> Result<S> {
        let Argument::Number(number) = *self.argument else { return Err(self.misfit(S::NAME)) };
        S::of(number)
            .ok_or_else(|| Error::argument(format!("`{}` is {}, which cannot hold {number}", self.name, S::NAME)))
    }

    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        let tensor @ Foreign { address, shape, strides, .. } = self.tensor::<T>()?;
        match &self.copy {
            Some(copy) => copy.recast()?.strided(lead_bytes(tensor) / tensor.element_bytes(), &shape[..], &strides[..]),
            // SAFETY: the contract of `new`.
            None => unsafe { View::from_raw(*address, &shape[..], &strides[..]) },
        }
        .map_err(|cause| Error::argument(format!("`{}`: {cause}", self.name)))
    }

    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        let tensor @ Foreign { address, shape, strides, .. } = self.tensor::<T>()?;
        match &mut self.copy {
            Some(copy) => {
                copy.view_mut().recast()?.strided(lead_bytes(tensor) / tensor.element_bytes(), &shape[..], &strides[..])
            }
            // SAFETY: the contract of `new`.
            None => unsafe { ViewMut::from_raw(*address, &shape[..], &strides[..]) },
        }
        .map_err(|cause| Error::argument(format!("`{}`: {cause}", self.name)))
    }

    fn tensor<T: Element>(&self) -> Result<&'a Foreign> {
        match self.argument {
            Argument::Tensor(tensor) if tensor.dtype == T::DTYPE => Ok(tensor),
            _ => Err(self.misfit(&format!("a tensor of {}", T::DTYPE))),
        }
    }

    fn misfit(&self, expected: &str) -> Error {
        Error::argument(format!("`{}` must be {expected}", self.name))
    }
}
