//! A tensor with its element type and lifetime erased, as a launch sees it.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use warploom_codegen::ir::TensorFacts;
use warploom_layout::DType;

use super::Geometry;
use crate::Result;
use crate::error::ensure;
use crate::memory::Memory;

/// Whose memory a tensor lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// There is only a shape.
    StandIn,
    /// The caller vouches for the address.
    Pointer,
    /// From `Arc::as_ptr`, and kept alive by whichever typed tensor holds this value.
    Memory(NonNull<Memory>),
}

#[derive(Clone, Copy)]
pub(crate) struct RawTensor {
    origin: Origin,
    /// Of the byte in which the first element starts.
    pub address: u64,
    /// Where in that byte it starts.
    pub first_bit: u8,
    pub dtype: DType,
    /// Whether it is from [`Device::settled`](crate::Device::settled).
    pub is_settled: bool,
    /// Worked out once, to keep it off the launch path.
    pub facts: TensorFacts,
    pub geometry: Geometry,
}

// SAFETY: the pointer stands for a `&Memory`, and `Memory` is `Sync`.
unsafe impl Send for RawTensor {}
// SAFETY: as above.
unsafe impl Sync for RawTensor {}

impl RawTensor {
    /// # Safety
    ///
    /// The elements must lie inside the origin, which must outlive every use of the result and of its copies.
    pub unsafe fn new(origin: Origin, address: u64, dtype: DType, geometry: Geometry) -> Self {
        RawTensor {
            origin,
            address,
            first_bit: 0,
            dtype,
            is_settled: false,
            facts: geometry.facts(address, dtype.bits()),
            geometry,
        }
    }

    /// # Safety
    ///
    /// See [`View::from_raw`](super::View::from_raw).
    pub(super) unsafe fn at_pointer(address: u64, dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { RawTensor::new(Origin::Pointer, address, dtype, Geometry::new(shape, strides)?) };
        ensure!(raw.is_aligned(), "address {address:#x} is not aligned for {dtype}");
        Ok(raw)
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    #[inline]
    pub fn memory(&self) -> Option<&Memory> {
        match self.origin {
            // SAFETY: the contract of `new`.
            Origin::Memory(memory) => Some(unsafe { memory.as_ref() }),
            Origin::StandIn | Origin::Pointer => None,
        }
    }

    /// Ends the memory's [`Revision`](crate::Revision).
    #[inline]
    pub fn note_write(&self) {
        self.memory().inspect(|memory| memory.revisions().note_write());
    }

    /// A way to tell later whether the memory is still there.
    pub fn downgrade(&self) -> Option<Weak<Memory>> {
        let Origin::Memory(memory) = self.origin else { return None };
        // SAFETY: the pointer is that of a live `Arc`, whose count is left as it was.
        Some(Arc::downgrade(&ManuallyDrop::new(unsafe { Arc::from_raw(memory.as_ptr()) })))
    }

    /// The bytes from the first element to the last.
    pub fn span_bytes(&self) -> usize {
        match self.geometry.span() {
            0 => 0,
            span => (usize::from(self.first_bit) + span * self.dtype.bits() as usize).div_ceil(8),
        }
    }

    /// Some of the bytes that it spans.
    pub fn bytes(&self, range: Range<usize>) -> Result<Self> {
        ensure!(range.end <= self.span_bytes(), "bytes {range:?} are outside the tensor");
        let whole = RawTensor { dtype: DType::U8, first_bit: 0, ..*self };
        Ok(whole.moved((Geometry::row_major(&[range.len()])?, range.start)))
    }

    /// A view of these elements, `offset` of them further on.
    pub(super) fn moved(&self, (geometry, offset): (Geometry, usize)) -> Self {
        let bits = u64::from(self.first_bit) + offset as u64 * u64::from(self.dtype.bits());
        let address = self.address.wrapping_add(bits / 8);
        let facts = geometry.facts(address, self.dtype.bits());
        RawTensor { address, first_bit: (bits % 8) as u8, facts, geometry, ..*self }
    }

    pub(super) fn strided(&self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let (geometry, len) = (Geometry::new(shape, strides)?, self.geometry.len());
        ensure!(self.geometry.is_contiguous(), "explicit strides apply to a contiguous tensor only");
        ensure!(
            offset <= len && geometry.span() <= len - offset,
            "shape {shape:?} with strides {strides:?} from offset {offset} does not fit in {len} elements"
        );
        Ok(self.moved((geometry, offset)))
    }

    pub(super) fn recast(&self, dtype: DType) -> Result<Self> {
        let geometry = self.geometry.rescaled(self.dtype.bits() as usize, dtype.bits() as usize)?;
        let cast = RawTensor { dtype, ..*self }.moved((geometry, 0));
        ensure!(
            self.dtype.bits() == dtype.bits() || (self.first_bit == 0 && cast.is_aligned()),
            "this view of {} does not start where a {dtype} may",
            self.dtype
        );
        Ok(cast)
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.address.is_multiple_of(self.dtype.bits().div_ceil(8).into())
    }
}
