//! Copies and fills that touch a strided tensor's elements, and not the gaps, which other views may own.

use super::{Backend, Device};
use crate::lock::lock;
use crate::tensor::{Pitched, RawTensor};
use crate::{Result, emulated};

impl Device {
    /// The tensors must be on this device and in different allocations, and span the rows.
    pub(crate) fn copy_rows(&self, from: &RawTensor, to: &RawTensor, rows: Pitched) -> Result<()> {
        if let Backend::Cuda(stream) = &self.backend {
            stream.copy_rows(from, to, rows)?;
        } else if let (Some(source), Some(target)) = (emulated::bytes_of(from), emulated::bytes_of(to)) {
            let (source, mut target) = (lock(source), lock(target));
            for (from, to) in rows.ranges(from.address).zip(rows.ranges(to.address)) {
                target[to].copy_from_slice(&source[from]);
            }
        }
        Ok(())
    }

    /// The tensor must be on this device, and span the rows.
    pub(crate) fn fill_rows(&self, tensor: &RawTensor, byte: u8, rows: Pitched) -> Result<()> {
        if let Backend::Cuda(stream) = &self.backend {
            stream.fill_rows(tensor, byte, rows)?;
        } else if let Some(memory) = emulated::bytes_of(tensor) {
            let mut memory = lock(memory);
            rows.ranges(tensor.address).for_each(|range| memory[range].fill(byte));
        }
        Ok(())
    }
}
