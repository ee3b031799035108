//! A layout followed by a swizzle, and choosing that swizzle.

use std::fmt;

use crate::{
    element::Element,
    error::{Result, ensure},
    generic::Leaf,
    layout::Layout,
    swizzle::Swizzle,
    tuple::IntTuple,
};

/// The function `swizzle(offset + layout(coord))`, all counted in elements.
///
/// A swizzle does not distribute over addition, so a slice keeps its offset inside.
///
/// ```
/// # use warploom_layout::{Layout, f16, slice};
/// let tile = Layout::row_major((24, 64)).swizzled_for::<f16>();
/// let row = slice(&tile, (1, ..))?;
/// assert_eq!(row.to_string(), "Sw<3,3,3> o 64 o (64):(1)");
/// assert_eq!(row.eval(0)?, 72);
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SwizzledLayout {
    swizzle: Swizzle,
    offset: i64,
    layout: Layout,
}

impl SwizzledLayout {
    /// `swizzle o offset o layout`.
    pub fn new(swizzle: Swizzle, offset: i64, layout: Layout) -> Self {
        Self { swizzle, offset, layout }
    }

    /// The swizzle, on offsets counted in elements.
    pub fn swizzle(&self) -> Swizzle {
        self.swizzle
    }

    /// What is added before the swizzle.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The layout before the swizzle.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        self.layout.shape()
    }

    /// The number of coordinates.
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The number of top-level modes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// How many elements to allocate: every offset is less, and the swizzle maps the range onto
    /// itself. It is an error if an offset is negative.
    pub fn storage_len(&self) -> Result<usize> {
        if self.size() == 0 {
            return Ok(0);
        }
        let (least, greatest) = self.unswizzled_range()?;
        ensure!(least >= 0, OutOfRange, "{self} reaches the negative offset {least}");
        Ok((greatest | (self.swizzle.block() - 1)).plus(&1)? as usize)
    }

    fn unswizzled_range(&self) -> Result<(i64, i64)> {
        let (mut least, mut greatest) = (self.offset, self.offset);
        for leaf in self.layout.as_generic()?.leaves() {
            let end = if leaf.stride < 0 { &mut least } else { &mut greatest };
            *end = end.plus(&((leaf.extent - 1).max(0) * leaf.stride))?;
        }
        Ok((least, greatest))
    }

    /// The offset of a 1-D index or a coordinate.
    pub fn eval(&self, coord: impl Into<IntTuple>) -> Result<i64> {
        Ok(self.swizzle.apply(self.offset.plus(&self.layout.eval(coord)?)?))
    }

    /// The offsets of the indices `0..size`.
    pub fn offsets(&self) -> Result<impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone + use<>> {
        self.unswizzled_range()?;
        let (swizzle, start) = (self.swizzle, self.offset);
        Ok(self.layout.offsets()?.map(move |offset| swizzle.apply(start + offset)))
    }

    /// The layout of the same memory when elements go from `from_bits` to `to_bits` wide.
    pub fn recast(&self, from_bits: u32, to_bits: u32) -> Result<Self> {
        let layout = self.layout.as_generic()?.recast(from_bits, to_bits)?.try_into()?;
        let start = self.offset.times(&from_bits.into())?;
        ensure!(start % i64::from(to_bits) == 0, Invalid, "{self} starts inside a {to_bits}-bit element");
        Ok(Self::new(self.swizzle.recast(from_bits, to_bits)?, start / i64::from(to_bits), layout))
    }
}

impl Layout {
    /// This layout, followed by `swizzle`.
    pub fn swizzled(&self, swizzle: Swizzle) -> SwizzledLayout {
        SwizzledLayout::new(swizzle, 0, self.clone())
    }

    /// This layout with a swizzle that keeps 16-byte vectors of `T` whole, and has no bank
    /// conflict for 8 vectors along a row or, transposed, down 8 neighbouring rows.
    ///
    /// Rows of 32, 64 and 128 bytes get the swizzles of TMA and wgmma.
    pub fn swizzled_for<T: Element>(&self) -> SwizzledLayout {
        self.swizzled(self.conflict_free_swizzle(T::DTYPE.bits(), 16))
    }

    /// This layout with a swizzle that has no bank conflict when a warp reads single elements of
    /// `T` along a row or down a column. Only 4 bytes, or one wider element, stay together.
    pub fn swizzled_for_scalars<T: Element>(&self) -> SwizzledLayout {
        self.swizzled(self.conflict_free_swizzle(T::DTYPE.bits(), (T::DTYPE.bits() / 8).max(4)))
    }

    /// Flips the number of a unit within the 128 bytes of all banks by the low bits of its row.
    #[doc(hidden)]
    pub fn conflict_free_swizzle(&self, element_bits: u32, unit_bytes: u32) -> Swizzle {
        let choose = || {
            let leaves = self.as_generic().ok()?.leaves();
            let strides = leaves.iter().filter(|leaf| leaf.extent > 1).map(|leaf| leaf.stride.unsigned_abs());
            let pitch_bits = strides
                .map(|stride| stride.saturating_mul(element_bits.into()))
                .filter(|&bits| bits > u64::from(unit_bytes) * 8)
                .min()?;
            let (unit, row) = (unit_bytes.checked_ilog2()?, pitch_bits.trailing_zeros().checked_sub(3)?);
            let bits = row.min(7).checked_sub(unit).filter(|&bits| bits > 0)?;
            Swizzle::on_elements(bits, unit, (row.max(7) - unit) as i32).ok()?.recast(8, element_bits).ok()
        };
        choose().unwrap_or_default()
    }
}

impl From<Layout> for SwizzledLayout {
    fn from(layout: Layout) -> Self {
        Self::new(Swizzle::IDENTITY, 0, layout)
    }
}

/// So many elements, one after another.
impl From<usize> for SwizzledLayout {
    fn from(len: usize) -> Self {
        Layout::col_major(len).into()
    }
}

impl From<&Layout> for SwizzledLayout {
    fn from(layout: &Layout) -> Self {
        layout.clone().into()
    }
}

impl From<&SwizzledLayout> for SwizzledLayout {
    fn from(layout: &SwizzledLayout) -> Self {
        layout.clone()
    }
}

impl fmt::Display for SwizzledLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} o {} o {}", self.swizzle, self.offset, self.layout)
    }
}

impl fmt::Debug for SwizzledLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
