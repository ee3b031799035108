//! What the operations on coordinates need from a plain, swizzled or coordinate layout.

use crate::{
    error::Result,
    generic::{self, Leaf, Scaled},
    identity::CoordLayout,
    layout::{self, Layout},
    sealed::Sealed,
    swizzled::SwizzledLayout,
};

/// Something with a shape that can be tiled, sliced and partitioned: a [`Layout`], a
/// [`SwizzledLayout`] or a [`CoordLayout`].
pub trait Tileable: Sealed + Sized {
    /// What a slice is: a layout and its offset for a [`Layout`], and `Self` for the others.
    type Slice;

    #[doc(hidden)]
    type Leaf: Leaf;

    #[doc(hidden)]
    fn core(&self) -> Result<&generic::Layout<Self::Leaf>>;

    #[doc(hidden)]
    fn with_core(&self, core: generic::Layout<Self::Leaf>) -> Result<Self>;

    /// Slices `core`, a rearrangement of `self.core()`.
    #[doc(hidden)]
    fn slice_core(&self, core: &generic::Layout<Self::Leaf>, coord: &generic::Coord<Self::Leaf>)
    -> Result<Self::Slice>;
}

impl Sealed for Layout {}

impl Tileable for Layout {
    type Slice = (Layout, i64);
    type Leaf = i64;

    fn core(&self) -> Result<&generic::Layout<i64>> {
        self.as_generic()
    }

    fn with_core(&self, core: generic::Layout<i64>) -> Result<Self> {
        core.try_into()
    }

    fn slice_core(&self, core: &generic::Layout<i64>, coord: &generic::Coord<i64>) -> Result<Self::Slice> {
        Ok((core.slice(coord)?.try_into()?, core.offset(coord)?))
    }
}

impl Sealed for SwizzledLayout {}

impl Tileable for SwizzledLayout {
    type Slice = Self;
    type Leaf = i64;

    fn core(&self) -> Result<&generic::Layout<i64>> {
        self.layout().as_generic()
    }

    fn with_core(&self, core: generic::Layout<i64>) -> Result<Self> {
        Ok(Self::new(self.swizzle(), self.offset(), core.try_into()?))
    }

    fn slice_core(&self, core: &generic::Layout<i64>, coord: &generic::Coord<i64>) -> Result<Self> {
        let (layout, offset) = self.layout().slice_core(core, coord)?;
        Ok(Self::new(self.swizzle(), self.offset().plus(&offset)?, layout))
    }
}

impl Sealed for CoordLayout {}

impl Tileable for CoordLayout {
    type Slice = Self;
    type Leaf = Scaled<i64>;

    fn core(&self) -> Result<&generic::Layout<Self::Leaf>> {
        Ok(&self.steps)
    }

    fn with_core(&self, steps: generic::Layout<Self::Leaf>) -> Result<Self> {
        layout::measure(&steps.map(|leaf| *leaf.value()))?;
        Ok(Self { whole: self.whole.clone(), origin: self.origin.clone(), steps })
    }

    fn slice_core(&self, core: &generic::Layout<Self::Leaf>, coord: &generic::Coord<Self::Leaf>) -> Result<Self> {
        let mut sliced = self.with_core(core.slice(coord)?)?;
        core.advance(&mut sliced.origin, coord)?;
        Ok(sliced)
    }
}
