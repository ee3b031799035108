//! Dense packing: element `i` of `b` bits is the bits `i * b..(i + 1) * b`, lowest first.

use std::{cell::Cell, ops::Range};

use super::Access;
use crate::{error::Result, generic::Leaf};

/// Where an element lies in densely packed bytes. A 6-bit element may go on in the next byte.
///
/// ```
/// # use warploom_layout::BitField;
/// let field = BitField::of_element(5, 6).unwrap();
/// assert_eq!((field.bytes(), field.shift()), (3..5, 6));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitField {
    start: usize,
    bits: u32,
}

impl BitField {
    /// Element `index` among elements of 1 to 64 `bits`, unless its place overflows.
    pub fn of_element(index: usize, bits: u32) -> Option<Self> {
        Self::at_bit(index.checked_mul(bits as usize)?, bits)
    }

    pub(super) fn at_bit(start: usize, bits: u32) -> Option<Self> {
        ((1..=64).contains(&bits) && start.checked_add(bits as usize).is_some()).then_some(Self { start, bits })
    }

    /// The word that holds the first bit of element `index`, and the place of that bit in it.
    #[doc(hidden)]
    pub fn locate_generic<I: Leaf>(index: &I, bits: u32, word_bits: u32) -> Result<(I, I)> {
        let (width, word) = (I::constant(bits.into()), I::constant(word_bits.into()));
        if width.divides(&word) {
            // Dividing first keeps the values small, and what is known about `index` usable.
            let per_word = word.over(&width)?;
            return Ok((index.over(&per_word)?, index.modulo(&per_word)?.times(&width)?));
        }
        let bit = index.times(&width)?;
        Ok((bit.over(&word)?, bit.modulo(&word)?))
    }

    /// The bytes that hold the element.
    pub fn bytes(self) -> Range<usize> {
        self.start / 8..(self.start + self.bits as usize).div_ceil(8)
    }

    /// The place of its lowest bit in the first of those bytes.
    pub fn shift(self) -> u32 {
        (self.start % 8) as u32
    }

    fn mask(self) -> u128 {
        ((1 << self.bits) - 1) << self.shift()
    }

    pub(super) fn read<A: Access>(self, bytes: &[A::Slot<u8>]) -> Option<u64> {
        let window = bytes.get(self.bytes())?.iter().rfold(0, |window, byte| window << 8 | u128::from(A::read(byte)));
        Some(((window & self.mask()) >> self.shift()) as u64)
    }

    pub(super) fn write(self, bytes: &[Cell<u8>], raw: u64) -> Option<()> {
        let (mask, value) = (self.mask().to_le_bytes(), (u128::from(raw) << self.shift()).to_le_bytes());
        for ((byte, mask), value) in bytes.get(self.bytes())?.iter().zip(mask).zip(value) {
            byte.set(byte.get() & !mask | value & mask);
        }
        Some(())
    }
}
