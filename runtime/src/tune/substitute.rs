//! Memory that launches are given in place of some addresses of an origin.

use std::ops::Range;

use crate::Result;
use crate::tensor::{Origin, RawTensor};

/// A substitute is aligned as its original is, so that it runs the same specialisation.
const ALIGN_BYTES: u64 = 256;

#[derive(Clone)]
pub(super) struct Substitute {
    origin: Origin,
    addresses: Range<u64>,
    /// Starts at the first of them.
    bytes: RawTensor,
}

impl Substitute {
    /// `allocate` gives so many aligned bytes, and keeps them alive for as long as this is used.
    pub fn new(
        origin: Origin,
        addresses: Range<u64>,
        allocate: impl FnOnce(usize) -> Result<RawTensor>,
    ) -> Result<Self> {
        let skipped = (addresses.start % ALIGN_BYTES) as usize;
        let end = skipped + (addresses.end - addresses.start) as usize;
        Ok(Substitute { origin, addresses, bytes: allocate(end)?.bytes(skipped..end)? })
    }

    pub fn for_tensor(&self, tensor: &RawTensor) -> Option<RawTensor> {
        let Range { start, end } = self.addresses;
        let is_inside = start <= tensor.address && tensor.address + tensor.span_bytes() as u64 <= end;
        (tensor.origin() == self.origin && is_inside).then(|| {
            let address = self.bytes.address + (tensor.address - start);
            // SAFETY: the bytes are as many as the addresses, which hold the tensor.
            unsafe { RawTensor::new(self.bytes.origin(), address, tensor.dtype, tensor.geometry) }
        })
    }
}
