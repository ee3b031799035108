//! Making buffers, and moving their contents to and from the host.

use std::borrow::Cow;

use warploom_layout::{DType, Element};

use super::{Backend, Device, warm};
use crate::capturing::{CANNOT_UPLOAD, CANNOT_WAIT};
use crate::error::ensure;
use crate::lock::lock;
use crate::memory::Memory;
use crate::tensor::{Geometry, Origin, RawTensor, packing};
use crate::{Buffer, DeviceTensor, Error, Extents, Result, emulated};

/// What the emulator's unwritten memory holds: a NaN in most float types, so that reading it shows.
const UNWRITTEN: u8 = 0xFF;

impl Device {
    /// A row-major buffer that holds `values`. Sub-byte elements are packed, the first in the lowest bits.
    pub fn upload<T: Element>(&self, values: &[T], shape: impl Extents) -> Result<Buffer<T>> {
        let geometry = Geometry::row_major(shape.numbers().as_ref())?;
        ensure_fills(values, &geometry)?;
        self.upload_bytes(&packed(values)?, shape)
    }

    /// [`Device::upload`] of elements as the device holds them: little-endian and packed. The bytes need no alignment, so they
    /// may be part of a mapped file.
    pub fn upload_bytes<T: Element>(&self, bytes: &[u8], shape: impl Extents) -> Result<Buffer<T>> {
        let geometry = Geometry::row_major(shape.numbers().as_ref())?;
        let (given, needed, shape) =
            (bytes.len(), (geometry.len() * T::DTYPE.bits() as usize).div_ceil(8), geometry.shape());
        ensure!(given == needed, "shape {shape:?} of {} takes {needed} bytes, but {given} were given", T::DTYPE);
        ensure!(T::DTYPE != DType::Bool || bytes.iter().all(|&byte| byte <= 1), "a bool is a byte of 0 or 1");
        let buffer = self.allocate(geometry, false)?;
        self.write_bytes(&buffer.raw, bytes)?;
        Ok(buffer)
    }

    /// A row-major buffer of zero bits.
    pub fn zeros<T: Element>(&self, shape: impl Extents) -> Result<Buffer<T>> {
        self.allocate(Geometry::row_major(shape.numbers().as_ref())?, true)
    }

    /// A row-major buffer of arbitrary values, for a kernel to overwrite.
    pub fn uninit<T: Element>(&self, shape: impl Extents) -> Result<Buffer<T>> {
        self.allocate(Geometry::row_major(shape.numbers().as_ref())?, false)
    }

    /// The elements of any tensor, in the row-major order of its shape. It does [`Device::synchronize`].
    pub fn download<T: Element>(&self, tensor: &DeviceTensor<T>) -> Result<Vec<T>> {
        crate::tune::intercept::ensure_may("download")?;
        let mut values = Vec::new();
        ensure!(values.try_reserve_exact(tensor.len()).is_ok(), "the host cannot hold {} elements", tensor.len());
        if warm::is_active() {
            values.resize(tensor.len(), T::default());
            return Ok(values);
        }
        let bytes = self.read_bytes(&tensor.raw)?;
        self.check()?;
        packing::unpack(&tensor.raw, &bytes, &mut values);
        Ok(values)
    }

    /// Overwrites a contiguous tensor where it is, as a captured graph needs.
    pub fn write<T: Element>(&self, tensor: &mut DeviceTensor<T>, values: &[T]) -> Result<()> {
        crate::tune::intercept::ensure_may("write from the host")?;
        ensure_fills(values, &tensor.raw.geometry)?;
        ensure!(tensor.is_contiguous(), "only a contiguous tensor can be written from the host, not {tensor:?}");
        ensure!(
            tensor.raw.first_bit == 0 && (values.len() * T::DTYPE.bits() as usize).is_multiple_of(8),
            "only whole bytes can be written from the host, and {tensor:?} shares one with its neighbours"
        );
        tensor.raw.note_write();
        self.write_bytes(&tensor.raw, &packed(values)?)
    }

    fn allocate<T: Element>(&self, geometry: Geometry, zeroed: bool) -> Result<Buffer<T>> {
        if warm::is_active() {
            return Buffer::stand_in(geometry.shape());
        }
        // Whole words, because an atomic on a narrower element reads and writes the word around it.
        let bytes = (geometry.len() * T::DTYPE.bits() as usize).div_ceil(32) * 4;
        // SAFETY: each memory below has room for every element.
        let buffer_in = |memory| unsafe { Buffer::new(memory, geometry) };
        let emulator = match &self.backend {
            Backend::Cuda(stream) => return Ok(buffer_in(Memory::Cuda(stream.allocate(bytes, zeroed)?))),
            Backend::Emulator(emulator) => emulator,
        };
        let is_capturing = emulator.is_capturing()?;
        let fill = if zeroed && !is_capturing { 0 } else { UNWRITTEN };
        let buffer = buffer_in(Memory::Emulated(emulated::Allocation::new(bytes, fill)?));
        if zeroed && is_capturing {
            emulator.capture_zeroing(&buffer.raw);
        }
        Ok(buffer)
    }

    /// All the bytes that the tensor spans.
    pub(crate) fn read_bytes(&self, tensor: &RawTensor) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_bytes_into(tensor, &mut bytes).map(|()| bytes)
    }

    /// The same into memory that may have served before. Touching fresh pages takes longer than the copy does.
    pub(crate) fn read_bytes_into(&self, tensor: &RawTensor, bytes: &mut Vec<u8>) -> Result<()> {
        self.ensure_reaches(tensor, || "the tensor".into())?;
        if bytes.capacity() < tensor.span_bytes() {
            *bytes = emulated::allocate(tensor.span_bytes(), 0)?;
        }
        bytes.resize(tensor.span_bytes(), 0);
        match (&self.backend, emulated::bytes_of(tensor)) {
            (Backend::Cuda(stream), _) => stream.read(tensor, bytes)?,
            (Backend::Emulator(emulator), Some(memory)) => {
                ensure!(!emulator.is_capturing()?, "{CANNOT_WAIT}");
                bytes.copy_from_slice(&lock(memory)[tensor.address as usize..][..tensor.span_bytes()]);
                emulator.follow(tensor);
            }
            (Backend::Emulator(_), None) => {}
        }
        Ok(())
    }

    /// Makes the next synchronisation report a failed check that has spoilt a tensor of this device's, as a use does.
    pub(crate) fn follow(&self, tensor: &RawTensor) -> Result<()> {
        match &self.backend {
            Backend::Cuda(stream) => stream.follow(tensor)?,
            Backend::Emulator(emulator) => emulator.follow(tensor),
        }
        Ok(())
    }

    /// `bytes` is no longer than the tensor's span.
    fn write_bytes(&self, tensor: &RawTensor, bytes: &[u8]) -> Result<()> {
        self.ensure_reaches(tensor, || "the tensor".into())?;
        match (&self.backend, emulated::bytes_of(tensor)) {
            _ if warm::is_active() => {}
            (Backend::Cuda(stream), _) => stream.write(tensor, bytes)?,
            (Backend::Emulator(emulator), Some(memory)) => {
                ensure!(!emulator.is_capturing()?, "{CANNOT_UPLOAD}");
                lock(memory)[tensor.address as usize..][..bytes.len()].copy_from_slice(bytes);
            }
            (Backend::Emulator(_), None) => {}
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn ensure_reaches(&self, tensor: &RawTensor, name: impl FnOnce() -> String) -> Result<()> {
        let is_reached = match &self.backend {
            Backend::Cuda(stream) => stream.can_reach(tensor),
            Backend::Emulator(_) => emulated::bytes_of(tensor).is_some(),
        };
        match tensor.origin() {
            _ if is_reached => Ok(()),
            Origin::StandIn if warm::is_active() => Ok(()),
            Origin::StandIn => Err(Error::Argument(format!("{} is a stand-in, which has no memory", name()))),
            _ => Err(Error::Argument(format!("{} is on another device or context than this {self}", name()))),
        }
    }
}

fn ensure_fills<T>(values: &[T], geometry: &Geometry) -> Result<()> {
    let (given, needed) = (values.len(), geometry.len());
    ensure!(given == needed, "shape {:?} holds {needed} elements, but {given} were given", geometry.shape());
    Ok(())
}

/// The values as the device holds them. Only those of under a byte need a copy.
fn packed<T: Element>(values: &[T]) -> Result<Cow<'_, [u8]>> {
    let bits = T::DTYPE.bits() as usize;
    if bits == 8 * size_of::<T>() {
        // SAFETY: `Element` is sealed, and each type whose bits fill it is a plain number with no padding. CUDA's hosts are
        // little-endian.
        return Ok(unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }.into());
    }
    let mut bytes = emulated::allocate((values.len() * bits).div_ceil(8), 0)?;
    packing::pack(values.iter().map(|value| value.to_raw()), bits, &mut bytes);
    Ok(bytes.into())
}
