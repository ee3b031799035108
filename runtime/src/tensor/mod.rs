//! Tensors in a device's memory, as the host sees them.
//!
//! A [`Buffer`] owns memory, and [`View`] and [`ViewMut`] borrow it. All dereference to [`DeviceTensor`], which is
//! what kernels take, as `Vec<T>` and its borrows come down to `[T]`.

mod buffer;
mod extents;
mod geometry;
pub(crate) mod packing;
mod pitched;
mod raw;
mod view;

use std::fmt;
use std::marker::PhantomData;

pub use buffer::{Borrowed, BorrowedMut, Buffer};
pub use extents::Extents;
pub(crate) use geometry::{Geometry, MAX_RANK};
pub(crate) use pitched::Pitched;
pub(crate) use raw::{Origin, RawTensor};
pub use view::{View, ViewMut};
use warploom_layout::Element;

use crate::Result;
use crate::memory::Memory;

/// Strided elements in a device's memory. It is only ever seen behind a reference.
///
/// A kernel's `In<T>` is passed as `&DeviceTensor<T>`, and its `Out<T>` or `InOut<T>` as `&mut DeviceTensor<T>`.
/// The views made here are read-only; start from [`view_mut`](Self::view_mut) for mutable ones.
#[repr(C)]
pub struct DeviceTensor<T> {
    pub(crate) raw: RawTensor,
    element: PhantomData<T>,
    /// Makes the type unsized, so that safe code cannot swap two tensors and part them from their owners.
    no_size: [()],
}

impl<T> DeviceTensor<T> {
    fn of(raw: &RawTensor) -> &Self {
        // SAFETY: `Self` is `raw` followed by fields of no size.
        unsafe { &*(std::ptr::slice_from_raw_parts(raw, 0) as *const Self) }
    }

    fn of_mut(raw: &mut RawTensor) -> &mut Self {
        // SAFETY: as above.
        unsafe { &mut *(std::ptr::slice_from_raw_parts_mut(raw, 0) as *mut Self) }
    }
}

impl<T: Element> DeviceTensor<T> {
    /// The extent of each mode.
    pub fn shape(&self) -> &[usize] {
        self.raw.geometry.shape()
    }

    /// The stride of each mode, in elements.
    pub fn strides(&self) -> &[usize] {
        self.raw.geometry.strides()
    }

    /// The number of modes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.raw.geometry.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.raw.geometry.is_contiguous()
    }

    /// The device pointer to the first element, if the tensor is on a GPU.
    ///
    /// Warploom does not know of work done through it, so keep that work on the stream that last used the tensor.
    pub fn address(&self) -> Option<u64> {
        let on_gpu = self.raw.origin() == Origin::Pointer || matches!(self.raw.memory(), Some(Memory::Cuda(_)));
        self.raw.memory().inspect(|memory| memory.revisions().last_write.put_off_for_ever());
        on_gpu.then_some(self.raw.address)
    }

    /// A value that stays the same until a launch or [`Device::write`](crate::Device::write) may have written the buffer.
    /// It lets what was learnt of the contents be used again. A view from a raw pointer has none, and nor has a
    /// buffer that a graph writes. Warploom does not know of work done through [`address`](Self::address).
    ///
    /// ```
    /// # let device = warploom_runtime::Device::emulator(warploom_codegen::Arch::Sm90);
    /// let mut x = device.zeros::<f32>(1)?;
    /// let before = x.revision();
    /// device.download(&x)?;
    /// assert_eq!(x.revision(), before);
    /// device.write(&mut x, &[1.0])?;
    /// assert_ne!(x.revision(), before);
    /// # Ok::<(), warploom_runtime::Error>(())
    /// ```
    pub fn revision(&self) -> Option<crate::Revision> {
        let current = || self.raw.memory()?.revisions().current(self.raw.address);
        if !crate::device::warm::is_active() {
            return current();
        }
        (self.raw.origin() == Origin::StandIn || current().is_some())
            .then(|| crate::Revision::of_dry_run(self.raw.address))
    }

    /// The largest power of two, up to 16, that divides the address of every run along the contiguous mode. It is zero
    /// if no mode is contiguous. TMA and the widest loads need 16.
    pub fn row_align_bytes(&self) -> usize {
        self.raw.facts.unit_mode.map_or(0, |_| self.raw.facts.align_bytes.into())
    }

    /// A read-only view of all of it.
    pub fn view(&self) -> View<'_, T> {
        View::of(self.raw)
    }

    /// A mutable view of all of it.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::of(self.raw)
    }

    /// See [`View::transposed`].
    pub fn transposed(&self) -> View<'_, T> {
        self.view().transposed()
    }

    /// See [`View::permuted`].
    pub fn permuted(&self, order: impl Extents) -> Result<View<'_, T>> {
        self.view().permuted(order)
    }

    /// See [`View::narrow`].
    pub fn narrow(&self, mode: usize, start: usize, len: usize) -> Result<View<'_, T>> {
        self.view().narrow(mode, start, len)
    }

    /// See [`View::select`].
    pub fn select(&self, mode: usize, index: usize) -> Result<View<'_, T>> {
        self.view().select(mode, index)
    }

    /// See [`View::reshape`].
    pub fn reshape(&self, shape: impl Extents) -> Result<View<'_, T>> {
        self.view().reshape(shape)
    }

    /// See [`View::broadcast`].
    pub fn broadcast(&self, shape: impl Extents) -> Result<View<'_, T>> {
        self.view().broadcast(shape)
    }

    /// See [`View::strided`].
    pub fn strided(&self, offset: usize, shape: impl Extents, strides: impl Extents) -> Result<View<'_, T>> {
        self.view().strided(offset, shape, strides)
    }

    /// See [`View::recast`].
    pub fn recast<U: Element>(&self) -> Result<View<'_, U>> {
        self.view().recast()
    }
}

impl<T: Element> fmt::Debug for DeviceTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}:{:?}", T::DTYPE, self.shape(), self.strides())
    }
}

/// Makes a type with a field `raw` dereference to [`DeviceTensor`].
macro_rules! dereferences {
    (mut $ty:ty) => {
        dereferences!($ty);

        impl<T> std::ops::DerefMut for $ty {
            fn deref_mut(&mut self) -> &mut DeviceTensor<T> {
                DeviceTensor::of_mut(&mut self.raw)
            }
        }
    };
    ($ty:ty) => {
        impl<T> std::ops::Deref for $ty {
            type Target = DeviceTensor<T>;

            fn deref(&self) -> &DeviceTensor<T> {
                DeviceTensor::of(&self.raw)
            }
        }

        impl<T: Element> std::fmt::Debug for $ty {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}
use dereferences;
