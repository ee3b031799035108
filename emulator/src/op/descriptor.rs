//! Swizzles and wgmma's matrix descriptors, from the PTX ISA's "Shared Memory Matrix Layout".

use crate::machine::SHARED_BASE;

/// Where a swizzle of 32, 64 or 128 bytes puts the byte at a position; 16 is no swizzle.
///
/// The low bits of the index of the 128-byte line are XORed into the index of the 16-byte chunk. The pattern belongs to
/// the address, not to the tile, and positions count from a multiple of its 1024-byte period.
#[inline]
pub fn swizzled(position: u64, span_bytes: u64) -> u64 {
    position ^ (position >> 3 & (span_bytes - 16))
}

pub struct Descriptor {
    /// As a position in the block's shared memory.
    pub start: u64,
    leading_bytes: u64,
    stride_bytes: u64,
    span_bytes: u64,
    pub base_offset: u64,
}

impl Descriptor {
    pub fn decode(bits: u64) -> Self {
        let field = |lowest: u32| (bits >> lowest & 0x3FFF) << 4;
        Descriptor {
            start: field(0).wrapping_sub(SHARED_BASE),
            leading_bytes: field(16),
            stride_bytes: field(32),
            span_bytes: [16, 128, 64, 32][(bits >> 62) as usize],
            base_offset: bits >> 49 & 7,
        }
    }

    /// The position of byte `along` of a line: a row of M or N if the operand is K-major, and otherwise one K.
    #[inline]
    pub fn position(&self, is_k_major: bool, line: u64, along: u64) -> u64 {
        let span = self.span_bytes;
        let (next_eight_lines, next_span) = match is_k_major || span > 16 {
            true => (self.stride_bytes, self.leading_bytes),
            false => (self.leading_bytes, self.stride_bytes),
        };
        let offset =
            line % 8 * span + line / 8 * next_eight_lines + (along & (span - 1)) + (along >> span.ilog2()) * next_span;
        swizzled(self.start.wrapping_add(offset), span)
    }
}
