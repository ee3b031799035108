//! Borrowed, strided views. Making one never copies.

use std::marker::PhantomData;

use warploom_layout::{DType, Element};

use super::{DeviceTensor, Extents, RawTensor, dereferences};
use crate::Result;
use crate::error::ensure;

/// A read-only view of a tensor.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    raw: RawTensor,
    borrow: PhantomData<&'a [T]>,
}

/// A mutable view of a tensor. No other view shares an element with it, though others may lie in its gaps.
///
/// ```
/// # use warploom_runtime::Buffer;
/// let (tokens, heads, size) = (10, 4, 64);
/// let mut fused = Buffer::<f32>::stand_in((tokens, 3 * heads * size))?;
/// let [q, k, v] = fused.view_mut().reshape((tokens, 3, heads, size))?.unbind(1)?;
/// assert_eq!((k.shape(), k.strides()), (&[10, 4, 64][..], &[768, 64, 1][..]));
/// # Ok::<(), warploom_runtime::Error>(())
/// ```
pub struct ViewMut<'a, T> {
    raw: RawTensor,
    borrow: PhantomData<&'a mut [T]>,
}

dereferences!(View<'_, T>);
dereferences!(mut ViewMut<'_, T>);

macro_rules! view_methods {
    ($view:ident) => {
        impl<'a, T: Element> $view<'a, T> {
            pub(crate) fn of(raw: RawTensor) -> Self {
                $view { raw, borrow: PhantomData }
            }

            /// A view of GPU memory that something else owns. Strides count elements.
            ///
            /// # Safety
            ///
            /// The elements must be memory of the GPU that the view is used on, and stay allocated until the work
            /// launched on them ends, and any autotuning that the view is part of. The caller orders that work against
            /// any on other streams. Views may overlap.
            pub unsafe fn from_raw(address: u64, shape: impl Extents, strides: impl Extents) -> Result<Self> {
                let (shape, strides) = (shape.numbers(), strides.numbers());
                // SAFETY: the caller's promise.
                unsafe { RawTensor::at_pointer(address, T::DTYPE, shape.as_ref(), strides.as_ref()) }.map(Self::of)
            }

            /// Swaps the last two modes, if there are two.
            pub fn transposed(self) -> Self {
                Self::of(self.raw.moved((self.raw.geometry.transposed(), 0)))
            }

            /// Reorders the modes: mode `i` of the result is mode `order[i]` of this view.
            pub fn permuted(self, order: impl Extents) -> Result<Self> {
                Ok(Self::of(self.raw.moved((self.raw.geometry.permuted(order.numbers().as_ref())?, 0))))
            }

            /// Keeps positions `start..start + len` of a mode.
            pub fn narrow(self, mode: usize, start: usize, len: usize) -> Result<Self> {
                Ok(Self::of(self.raw.moved(self.raw.geometry.narrow(mode, start, len)?)))
            }

            /// Keeps one position of a mode, and drops the mode.
            pub fn select(self, mode: usize, index: usize) -> Result<Self> {
                Ok(Self::of(self.raw.moved(self.raw.geometry.select(mode, index)?)))
            }

            /// The same elements, in row-major order, under another shape. It is an error if that needs a copy.
            pub fn reshape(self, shape: impl Extents) -> Result<Self> {
                Ok(Self::of(self.raw.moved((self.raw.geometry.reshape(shape.numbers().as_ref())?, 0))))
            }

            /// The same bits as another element type. If its width differs, the last mode must be dense, and changes
            /// its extent to match.
            pub fn recast<U: Element>(self) -> Result<$view<'a, U>> {
                Ok($view::of(self.raw.recast(U::DTYPE)?))
            }

            /// The positions of a mode before `index`, and the rest.
            pub fn split_at(self, mode: usize, index: usize) -> Result<(Self, Self)> {
                let geometry = self.raw.geometry;
                let front = geometry.narrow(mode, 0, index)?;
                let back = geometry.narrow(mode, index, geometry.extent(mode)? - index)?;
                Ok((Self::of(self.raw.moved(front)), Self::of(self.raw.moved(back))))
            }

            /// One view for each of the `N` positions of a mode, without that mode.
            pub fn unbind<const N: usize>(self, mode: usize) -> Result<[Self; N]> {
                let geometry = self.raw.geometry;
                ensure!(geometry.extent(mode)? == N, "mode {mode} of shape {:?} is not {N} long", geometry.shape());
                let mut parts = [self.raw; N];
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = self.raw.moved(geometry.select(mode, index)?);
                }
                Ok(parts.map(Self::of))
            }
        }
    };
}

view_methods!(View);
view_methods!(ViewMut);

impl<T: Element> View<'_, T> {
    /// Repeats the view to fill `shape`, by NumPy's rule.
    pub fn broadcast(self, shape: impl Extents) -> Result<Self> {
        Ok(Self::of(self.raw.moved((self.raw.geometry.broadcast(shape.numbers().as_ref())?, 0))))
    }

    /// Any shape and strides inside a contiguous view, starting `offset` elements in.
    pub fn strided(self, offset: usize, shape: impl Extents, strides: impl Extents) -> Result<Self> {
        Ok(Self::of(self.raw.strided(offset, shape.numbers().as_ref(), strides.numbers().as_ref())?))
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// A shape and strides inside a contiguous view, starting `offset` elements in. Each stride must step over all
    /// that the smaller ones reach.
    pub fn strided(self, offset: usize, shape: impl Extents, strides: impl Extents) -> Result<Self> {
        let raw = self.raw.strided(offset, shape.numbers().as_ref(), strides.numbers().as_ref())?;
        let (shape, strides) = (raw.geometry.shape(), raw.geometry.strides());
        ensure!(
            raw.geometry.is_nested(),
            "a mutable view of shape {shape:?} with strides {strides:?} may overlap itself"
        );
        Ok(Self::of(raw))
    }
}

impl ViewMut<'_, ()> {
    /// A view whose element type is known only at run time, which a bundle's kernel checks.
    ///
    /// # Safety
    ///
    /// As for [`ViewMut::from_raw`].
    #[doc(hidden)]
    pub unsafe fn untyped(dtype: DType, address: u64, shape: &[usize], strides: &[usize]) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(ViewMut { raw: unsafe { RawTensor::at_pointer(address, dtype, shape, strides) }?, borrow: PhantomData })
    }
}
