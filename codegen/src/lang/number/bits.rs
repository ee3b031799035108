//! Counting and rearranging the bits of integers.

use crate::ir::{DType, Scalar};
use crate::lang::{Integer, Val};
use crate::trace::{self, Node};

impl<T: Integer> Val<T> {
    /// The same bits, as the signed type of this width.
    #[track_caller]
    pub fn cast_signed(self) -> Val<T::Signed> {
        self.cast()
    }

    /// The same bits, as the unsigned type of this width.
    #[track_caller]
    pub fn cast_unsigned(self) -> Val<T::Unsigned> {
        self.cast()
    }

    /// How many bits are set.
    #[track_caller]
    pub fn count_ones(self) -> Val<u32> {
        Val::pure(Scalar::CountOnes, &[self.node()])
    }

    /// How many bits are clear.
    #[track_caller]
    pub fn count_zeros(self) -> Val<u32> {
        (!self).count_ones()
    }

    /// How many clear bits stand above the highest set one.
    #[track_caller]
    pub fn leading_zeros(self) -> Val<u32> {
        Val::pure(Scalar::LeadingZeros, &[self.node()])
    }

    /// How many set bits stand above the highest clear one.
    #[track_caller]
    pub fn leading_ones(self) -> Val<u32> {
        (!self).leading_zeros()
    }

    /// How many clear bits stand below the lowest set one.
    #[track_caller]
    pub fn trailing_zeros(self) -> Val<u32> {
        self.reverse_bits().leading_zeros()
    }

    /// How many set bits stand below the lowest clear one.
    #[track_caller]
    pub fn trailing_ones(self) -> Val<u32> {
        (!self).trailing_zeros()
    }

    /// The bits in the opposite order.
    #[track_caller]
    pub fn reverse_bits(self) -> Self {
        Val::pure(Scalar::ReverseBits, &[self.node()])
    }

    /// The bytes in the opposite order.
    #[track_caller]
    pub fn swap_bytes(self) -> Self {
        let word = self.cast_unsigned().node();
        let byte = |index| trace::pure(Scalar::Extract(index), DType::U8, &[word]);
        let bytes: Vec<Node> = (0..T::DTYPE.bits() as u8 / 8).rev().map(byte).collect();
        Val::<T::Unsigned>::pure(Scalar::Pack, &bytes).cast()
    }

    /// Shifts left, with the bits that leave coming in on the right.
    #[track_caller]
    pub fn rotate_left(self, count: impl Into<Val<u32>>) -> Self {
        let (bits, count) = (self.cast_unsigned(), count.into());
        ((bits << count) | (bits >> count.wrapping_neg())).cast()
    }

    /// Shifts right, with the bits that leave coming in on the left.
    #[track_caller]
    pub fn rotate_right(self, count: impl Into<Val<u32>>) -> Self {
        let (bits, count) = (self.cast_unsigned(), count.into());
        ((bits >> count) | (bits << count.wrapping_neg())).cast()
    }

    /// Shifts left; a count of the width or more gives zero, where `<<` would mask it.
    #[track_caller]
    pub fn unbounded_shl(self, count: impl Into<Val<u32>>) -> Self {
        let count = count.into();
        count.lt(T::DTYPE.bits()).select(self << count, T::default())
    }

    /// Shifts right; a count of the width or more leaves only the sign, where `>>` would mask it.
    #[track_caller]
    pub fn unbounded_shr(self, count: impl Into<Val<u32>>) -> Self {
        let (count, bits) = (count.into(), T::DTYPE.bits());
        count.lt(bits).select(self >> count, self >> (bits - 1) >> 1)
    }
}
