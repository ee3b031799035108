//! Global and shared memory: where an access may go, whom it conflicts with, and what it costs.

mod shadow;
pub mod tmem;
pub mod traffic;
mod view;

use rustc_hash::FxHashMap;
pub use shadow::{Actor, Conflict, Disorder, Shadow};
pub use view::Elements;

use crate::order::Clock;

/// One allocation of global memory, or one block's shared memory.
pub struct Space<Bytes> {
    pub bytes: Bytes,
    /// Memory that the launch cannot write needs none.
    pub shadow: Option<Shadow>,
    /// What the atomics at each address have released.
    pub released: FxHashMap<u64, Released>,
}

/// For the block, the cluster and the device: the index of the one that released last, and what it released.
pub type Released = [(u32, Clock); 3];

impl<Bytes> Space<Bytes> {
    pub fn new(bytes: Bytes, shadow: Option<Shadow>) -> Self {
        Space { bytes, shadow, released: FxHashMap::default() }
    }
}

/// The little-endian number in up to 8 bytes.
#[inline]
pub fn read_bits(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
    }
}

#[inline]
pub fn write_bits(bytes: &mut [u8], bits: u64) {
    bytes.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}
