//! The tensors that tuned work writes: saved before the search, and put back after every run.

use std::sync::{Arc, Weak};

use super::survey::Survey;
use crate::kernel::Access;
use crate::memory::Memory;
use crate::tensor::{Origin, Pitched, RawTensor};
use crate::{Buffer, Device, Error, Result};

/// A tensor that a launch was given. The work may have dropped it since.
#[derive(Clone)]
pub(super) struct Use {
    pub name: String,
    /// Only [`Use::hold`] makes its memory safe to touch.
    tensor: RawTensor,
    memory: Option<Weak<Memory>>,
    is_borrowed: bool,
    access: Access,
}

impl Use {
    pub fn new(name: &str, tensor: &RawTensor, access: Access) -> Self {
        let is_borrowed = matches!(tensor.memory(), Some(Memory::Cuda(allocation)) if allocation.is_borrowed());
        Use { name: name.into(), tensor: *tensor, memory: tensor.downgrade(), is_borrowed, access }
    }

    fn is_dropped(&self) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.strong_count() == 0)
    }

    /// Lends out the tensor, with its memory kept alive.
    fn hold<R>(&self, touch: impl FnOnce(&RawTensor) -> Result<R>) -> Result<R> {
        let gone = || {
            let help = "make it outside the closure, or use a `Workload`";
            Error::Tuning(format!("tuning cannot restore `{}`, which does not outlive the work: {help}", self.name))
        };
        let _alive: Option<Arc<Memory>> = self.memory.as_ref().map(|it| it.upgrade().ok_or_else(gone)).transpose()?;
        touch(&self.tensor)
    }

    fn is_same(&self, other: &Use) -> bool {
        let (a, b) = (&self.tensor, &other.tensor);
        (a.origin(), a.address, a.dtype, a.geometry) == (b.origin(), b.address, b.dtype, b.geometry)
    }

    fn has_elements_of(&self, other: &Use) -> bool {
        let elements = |it: &RawTensor| {
            let mut modes: Vec<_> =
                it.geometry.shape().iter().copied().zip(it.geometry.strides().iter().copied()).collect();
            modes.sort_unstable();
            (it.origin(), it.address, it.dtype, modes)
        };
        elements(&self.tensor) == elements(&other.tensor)
    }

    fn may_overlap(&self, other: &Use) -> bool {
        let (a, b) = (&self.tensor, &other.tensor);
        let share_addresses =
            a.origin() == b.origin() || a.origin() == Origin::Pointer || b.origin() == Origin::Pointer;
        share_addresses
            && a.address < b.address + b.span_bytes() as u64
            && b.address < a.address + a.span_bytes() as u64
    }
}

pub(super) struct Output {
    pub tensor: Use,
    /// The bytes that it spanned before tuning.
    saved: Buffer<u8>,
    /// Whether some candidate may read it before writing it.
    is_input: bool,
    /// Whether some candidate may read it at all.
    is_read: bool,
}

impl Output {
    pub fn raw(&self) -> &RawTensor {
        &self.tensor.tensor
    }

    /// The byte that marks elements as unwritten: a NaN for floats, and an unlikely integer.
    pub fn marker(&self) -> Option<u8> {
        (!self.is_input).then_some(if self.raw().dtype.is_float() { 0xFF } else { 0xA5 })
    }

    pub fn read(&self, device: &Device) -> Result<Vec<u8>> {
        self.tensor.hold(|tensor| device.read_bytes(tensor))
    }

    fn restore(&self, device: &Device) -> Result<()> {
        self.tensor
            .hold(|tensor| Pitched::of(tensor).try_for_each(|rows| device.copy_rows(&self.saved.raw, tensor, rows)))
    }
}

#[derive(Default)]
pub(super) struct Outputs(Vec<Output>);

impl Outputs {
    pub fn save(device: &Device, survey: &Survey) -> Result<Self> {
        let mut outputs: Vec<Output> = Vec::new();
        for written in survey.all_launches().flat_map(|launch| &launch.tensors).filter(|it| it.access != Access::Read) {
            let is_temporary = written.is_dropped() && !written.is_borrowed;
            let bytes = written.tensor.span_bytes();
            if is_temporary || bytes == 0 || outputs.iter().any(|output| output.tensor.is_same(written)) {
                continue;
            }
            let saved = device.uninit(bytes)?;
            written.hold(|tensor| device.copy_rows(tensor, &saved.raw, Pitched::dense(bytes)))?;
            let (mut is_input, mut is_read) = (false, false);
            for launches in (0..survey.len()).filter_map(|candidate| survey.launches(candidate).as_ref().ok()) {
                let reads = |it: &Use| it.access != Access::Write && it.may_overlap(written);
                let first_read = launches.iter().position(|launch| launch.tensors.iter().any(reads));
                let first_write =
                    launches.iter().position(|launch| launch.tensors.iter().any(|it| it.is_same(written)));
                is_read |= first_read.is_some();
                is_input |= first_read.is_some_and(|read| first_write.is_none_or(|write| read <= write));
            }
            outputs.push(Output { tensor: written.clone(), saved, is_input, is_read });
        }
        Ok(Outputs(outputs))
    }

    /// All but the other views of elements that the reference candidate writes, such as their transpose.
    pub fn to_compare(&self, survey: &Survey, reference: usize) -> Vec<&Output> {
        let uses = || survey.launches(reference).iter().flatten().flat_map(|launch| &launch.tensors);
        let written = || uses().filter(|it| it.access != Access::Read);
        let is_other_view = |output: &Output| {
            written().any(|it| it.has_elements_of(&output.tensor)) && !written().any(|it| it.is_same(&output.tensor))
        };
        self.0.iter().filter(|output| !is_other_view(output)).collect()
    }

    /// Whether a mark can reach a later launch, as data, through an element that no candidate writes.
    pub fn marks_may_be_read(&self) -> bool {
        self.0.iter().any(|output| output.is_read && !output.is_input)
    }

    pub fn restore(&self, device: &Device) -> Result<()> {
        self.0.iter().try_for_each(|output| output.restore(device))
    }

    /// Restores only those that can change what the next run does.
    pub fn restore_inputs(&self, device: &Device) -> Result<()> {
        self.0.iter().filter(|output| output.is_input).try_for_each(|output| output.restore(device))
    }

    /// Fills those that are not inputs with their marker.
    pub fn mark(&self, device: &Device) -> Result<()> {
        for (output, marker) in self.0.iter().filter_map(|output| Some((output, output.marker()?))) {
            output
                .tensor
                .hold(|tensor| Pitched::of(tensor).try_for_each(|rows| device.fill_rows(tensor, marker, rows)))?;
        }
        Ok(())
    }
}
