//! Swizzles: permutations of offsets that spread a tile over the banks of shared memory.

use std::fmt;

use crate::{
    element::DType,
    error::{Result, ensure},
    generic::{Leaf, Op},
};

/// CuTe's `Swizzle<B,M,S>`, always on offsets counted in **elements**.
///
/// It XORs `B` bits of an offset into the `B` bits that lie `S` places lower, and leaves the
/// lowest `M` bits alone. A negative `S` moves bits up. Hardware swizzles byte addresses, so its
/// numbers depend on the element type: use [`Swizzle::on_bytes`] or [`SwizzleMode`] for those.
///
/// ```
/// # use warploom_layout::{DType, SwizzleMode};
/// let swizzle = SwizzleMode::Bytes128.for_elements(DType::F16)?;
/// assert_eq!(swizzle.to_string(), "Sw<3,3,3>");
/// assert_eq!(swizzle.apply(64), 72); // byte 128 goes to byte 144
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Swizzle {
    bits: u32,
    base: u32,
    shift: i32,
}

/// The swizzles that TMA and wgmma know, by the bytes in one row of the pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SwizzleMode {
    /// Rows of 16 bytes, not swizzled.
    #[default]
    None,
    /// `Sw<1,4,3>` on byte addresses.
    Bytes32,
    /// `Sw<2,4,3>` on byte addresses.
    Bytes64,
    /// `Sw<3,4,3>` on byte addresses.
    Bytes128,
}

impl SwizzleMode {
    /// Every mode, narrowest first.
    pub const ALL: &'static [Self] = &[Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];

    /// The bytes in one row of the pattern: 16, 32, 64 or 128.
    pub const fn row_bytes(self) -> usize {
        16 << self as usize
    }

    /// The same permutation of memory, on offsets counted in elements of `dtype`.
    pub fn for_elements(self, dtype: DType) -> Result<Swizzle> {
        Swizzle::on_bytes(self as u32, 4, 3, dtype)
    }
}

impl Swizzle {
    /// The swizzle that moves nothing.
    pub const IDENTITY: Self = Self { bits: 0, base: 4, shift: 3 };

    /// `Sw<bits,base,shift>` on offsets counted in elements.
    pub fn on_elements(bits: u32, base: u32, shift: i32) -> Result<Self> {
        let swizzle = Self { bits, base, shift };
        ensure!(
            shift.unsigned_abs() >= bits,
            Invalid,
            "in {swizzle} the shift is less than the number of bits, so the two fields overlap"
        );
        let top = bits.saturating_add(base).saturating_add(shift.unsigned_abs());
        ensure!(top < 63, Overflow, "{swizzle} reaches past bit 62 of an offset");
        Ok(swizzle)
    }

    /// The swizzle of elements of `dtype` that is `Sw<bits,base,shift>` on their byte addresses.
    pub fn on_bytes(bits: u32, base: u32, shift: i32, dtype: DType) -> Result<Self> {
        Self::on_elements(bits, base, shift)?.recast(8, dtype.bits())
    }

    /// The same permutation of memory when elements go from `from_bits` to `to_bits` wide.
    /// Recast to 8 bits, a swizzle acts on byte addresses.
    pub fn recast(self, from_bits: u32, to_bits: u32) -> Result<Self> {
        if self.is_identity() || from_bits == to_bits {
            return Ok(self);
        }
        let (from, to) = (from_bits.trailing_zeros(), to_bits.trailing_zeros());
        let comparable = from_bits > 0 && to_bits > 0 && from_bits >> from == to_bits >> to;
        ensure!(
            comparable && self.base + from >= to,
            Invalid,
            "{self} on {from_bits}-bit units would split {to_bits}-bit elements"
        );
        Self::on_elements(self.bits, self.base + from - to, self.shift)
    }

    /// `B`: the number of bits that change.
    pub const fn bits(self) -> u32 {
        self.bits
    }

    /// `M`: runs of `2^M` elements stay together.
    pub const fn base(self) -> u32 {
        self.base
    }

    /// `S`: how far the changed bits lie below those that decide them.
    pub const fn shift(self) -> i32 {
        self.shift
    }

    /// Whether every offset stays where it is.
    pub const fn is_identity(self) -> bool {
        self.bits == 0
    }

    /// The number of elements after which the pattern repeats.
    pub const fn period(self) -> i64 {
        if self.is_identity() { 1 } else { 1 << (self.bits + self.base + self.shift.unsigned_abs()) }
    }

    /// An offset never leaves its aligned block of this many elements.
    pub(crate) fn block(self) -> i64 {
        self.period() >> if self.is_identity() { 0 } else { self.shift.max(0) }
    }

    /// The hardware's name for this swizzle of elements of `dtype`, if it has one.
    pub fn mode(self, dtype: DType) -> Option<SwizzleMode> {
        let named = |mode: &SwizzleMode| self.is_identity() || mode.for_elements(dtype) == Ok(self);
        SwizzleMode::ALL.iter().copied().find(named)
    }

    /// Where the element at `offset` goes. Applying a swizzle twice changes nothing.
    pub fn apply(self, offset: i64) -> i64 {
        // Constants fail only by overflow, which `on_elements` rules out.
        self.apply_generic(&offset).unwrap_or(offset)
    }

    #[doc(hidden)]
    pub fn apply_generic<I: Leaf>(self, offset: &I) -> Result<I> {
        let source = ((1 << self.bits) - 1) << (self.base + self.shift.max(0) as u32);
        let direction = if self.shift < 0 { Op::Shl } else { Op::Shr };
        let moved =
            offset.combine(Op::And, &I::constant(source))?.combine(direction, &I::constant(self.shift.abs().into()))?;
        offset.combine(Op::Xor, &moved)
    }
}

impl Default for Swizzle {
    fn default() -> Self {
        Self::IDENTITY
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sw<{},{},{}>", self.bits, self.base, self.shift)
    }
}

impl fmt::Debug for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
