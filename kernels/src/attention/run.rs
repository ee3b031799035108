//! What is done with the kernels of a pass: they are launched, or only specialised.

use warploom::prelude::*;
use warploom::{Call, Extents, Kernel, Result, Specialized, View};

const ALIGN_BYTES: usize = 16;

pub(super) enum Run<'a> {
    Launch(&'a Device),
    Specialize(Arch, Vec<Specialized>),
}

impl Run<'_> {
    /// The kernels that `pass` runs.
    pub(super) fn specialized(arch: Arch, pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Specialized>> {
        let mut run = Run::Specialize(arch, Vec::new());
        pass(&mut run)?;
        Ok(if let Run::Specialize(_, kernels) = run { kernels } else { Vec::new() })
    }

    pub(super) fn arch(&self) -> Arch {
        match self {
            Run::Launch(device) => device.arch(),
            Run::Specialize(arch, _) => *arch,
        }
    }

    pub(super) fn kernel(&mut self, call: Call<impl Kernel>) -> Result<()> {
        match self {
            Run::Launch(device) => call.launch(device),
            Run::Specialize(arch, kernels) => call.specialize(*arch).map(|kernel| kernels.push(kernel)),
        }
    }

    pub(super) fn uninit<T: Element>(&self, shape: impl Extents) -> Result<Buffer<T>> {
        if let Run::Launch(device) = self { device.uninit(shape) } else { Buffer::stand_in(shape) }
    }

    pub(super) fn zeros<T: Element>(&self, shape: impl Extents) -> Result<Buffer<T>> {
        if let Run::Launch(device) = self { device.zeros(shape) } else { Buffer::stand_in(shape) }
    }

    /// `x` if TMA can read its heads, and otherwise a view of a padded copy, which is left in `copy`.
    pub(super) fn aligned<'x, T: Element>(
        &self,
        x: View<'x, T>,
        copy: &'x mut Option<Buffer<T>>,
    ) -> Result<View<'x, T>> {
        match (x.shape(), x.strides()) {
            (&[batch, heads, length, size], &[.., step]) if step != 1 || x.row_align_bytes() < ALIGN_BYTES => {
                let copy = copy.insert(self.uninit((batch, heads, length, size.next_multiple_of(ALIGN_BYTES)))?);
                if let Run::Launch(device) = self {
                    crate::elementwise(device, [&x], &mut copy.view_mut().narrow(3, 0, size)?, |[x]| x)?;
                }
                copy.narrow(3, 0, size)
            }
            _ => Ok(x),
        }
    }
}
