//! A pointer and a layout: a tensor on the host.

use std::fmt;

use super::{Access, Addressable, Pointee, Predicates, Ptr, ReadOnly, ReadWrite, pointer::stored_bits};
use crate::{
    IntTuple, SwizzledLayout, Tileable,
    error::{Result, ensure},
    generic,
    sealed::Sealed,
};

/// A view of host memory through a layout. It can be tiled, sliced and partitioned as a layout can.
///
/// ```
/// # use warploom_layout::{HostTensor, Layout, gmem_ptr, local_tile};
/// let mut values = [0u16; 16];
/// let matrix = HostTensor::new(gmem_ptr(&mut values[..]), Layout::row_major((4, 4)))?;
/// local_tile(&matrix, (2, 2), (1, 0))?.fill(7)?;
/// assert_eq!(matrix.get((3, 1))?, 7);
/// assert_eq!(matrix.recast::<u32>()?.get((3, 0))?, 0x0007_0007);
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone)]
pub struct HostTensor<'a, T, S, A: Access = ReadOnly> {
    pointer: Ptr<'a, T, S, A>,
    layout: SwizzledLayout,
}

impl<'a, T: Pointee, S: Addressable, A: Access> HostTensor<'a, T, S, A> {
    /// The view whose element at a coordinate is `layout(coordinate)` elements past `pointer`.
    /// Like a ragged tile, it may reach past the memory; accesses there are errors.
    pub fn new(pointer: Ptr<'a, T, S, A>, layout: impl Into<SwizzledLayout>) -> Result<Self> {
        let layout = layout.into();
        layout.layout().check().map(|()| Self { pointer, layout })
    }

    /// Where offsets count from.
    pub fn pointer(&self) -> Ptr<'a, T, S, A> {
        self.pointer
    }

    /// The offset of each coordinate.
    pub fn layout(&self) -> &SwizzledLayout {
        &self.layout
    }

    fn offset_of(&self, coord: IntTuple) -> Result<i64> {
        let shape = self.layout.shape();
        let digits = shape.0.idx2crd(&coord.0)?;
        let inside = digits.leaves().into_iter().zip(shape.leaves()).all(|(digit, extent)| (0..extent).contains(digit));
        ensure!(inside, OutOfRange, "the coordinate {coord} is outside the shape {shape}");
        self.layout.eval(coord)
    }

    /// The element at a 1-D index or a coordinate.
    pub fn get(&self, coord: impl Into<IntTuple>) -> Result<T::Value> {
        self.pointer.read(self.offset_of(coord.into())?)
    }

    /// The elements, with the leftmost mode fastest.
    pub fn to_vec(&self) -> Result<Vec<T::Value>> {
        self.layout.offsets()?.map(|offset| self.pointer.read(offset)).collect()
    }

    /// The same memory as elements of `U`; the mode of stride 1 grows or shrinks to match.
    pub fn recast<U: Pointee>(&self) -> Result<HostTensor<'a, U, S, A>> {
        // A logical element is `bits / sparsity` wide.
        let (from, to) = (stored_bits::<T>() * U::SPARSITY, stored_bits::<U>() * T::SPARSITY);
        let (pointer, layout) = if self.layout.swizzle().is_identity() {
            (self.pointer.offset(self.layout.offset())?, self.layout.layout().into())
        } else {
            (self.pointer, self.layout.clone())
        };
        let recast = layout.recast(from, to)?;
        let bits = |layout: &SwizzledLayout, width: u32| {
            Ok(generic::Layout::filter(layout.core()?)?.size()? as u128 * u128::from(width))
        };
        ensure!(
            bits(&layout, from)? == bits(&recast, to)?,
            Invalid,
            "the elements of {self} do not make up whole elements of {} bits",
            stored_bits::<U>()
        );
        HostTensor::new(pointer.recast()?, recast)
    }
}

impl<T: Pointee, S: Addressable> HostTensor<'_, T, S, ReadWrite> {
    /// Writes the element at a 1-D index or a coordinate.
    pub fn set(&self, coord: impl Into<IntTuple>, value: T::Value) -> Result<()> {
        self.pointer.write(self.offset_of(coord.into())?, value)
    }

    /// Writes `value` to every element, or to none if one is outside the memory.
    pub fn fill(&self, value: T::Value) -> Result<()> {
        self.layout.offsets()?.try_for_each(|offset| self.pointer.read(offset).map(drop))?;
        self.layout.offsets()?.try_for_each(|offset| self.pointer.write(offset, value))
    }

    /// Copies each element of `source` whose 1-D index is set in `guard`, or none if one is outside
    /// its memory. [`AlwaysTrue`](crate::AlwaysTrue) copies them all. The two may overlap.
    pub fn copy_from<R: Addressable, B: Access>(
        &self,
        source: &HostTensor<'_, T, R, B>,
        guard: &impl Predicates,
    ) -> Result<()> {
        ensure!(
            source.layout.size() == self.layout.size(),
            Invalid,
            "cannot copy {} elements to {}",
            source.layout.size(),
            self.layout.size()
        );
        let pairs =
            source.layout.offsets()?.zip(self.layout.offsets()?).enumerate().filter(|&(index, _)| guard.get(index));
        let moves =
            pairs.map(|(_, (from, to))| self.pointer.read(to).and(source.pointer.read(from)).map(|value| (to, value)));
        moves.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|(to, value)| self.pointer.write(to, value))
    }
}

impl<T, S, A: Access> Sealed for HostTensor<'_, T, S, A> {}

impl<T: Pointee, S: Addressable, A: Access> Tileable for HostTensor<'_, T, S, A> {
    type Slice = Self;
    type Leaf = i64;

    fn core(&self) -> Result<&generic::Layout<i64>> {
        self.layout.core()
    }

    fn with_core(&self, core: generic::Layout<i64>) -> Result<Self> {
        Self::new(self.pointer, self.layout.with_core(core)?)
    }

    fn slice_core(&self, core: &generic::Layout<i64>, coord: &generic::Coord<i64>) -> Result<Self> {
        Self::new(self.pointer, self.layout.slice_core(core, coord)?)
    }
}

impl<T: Pointee, S: Addressable, A: Access> fmt::Display for HostTensor<'_, T, S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pointer.offset(self.layout.offset()) {
            Ok(start) if self.layout.swizzle().is_identity() => write!(f, "{start} o {}", self.layout.layout()),
            _ => write!(f, "{} o {}", self.pointer, self.layout),
        }
    }
}

impl<T: Pointee, S: Addressable, A: Access> fmt::Debug for HostTensor<'_, T, S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
