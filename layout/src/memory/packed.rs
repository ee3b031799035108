//! Owned arrays of elements narrower than a byte.

use std::{fmt, marker::PhantomData};

use super::{PackedIter, PackedRefs, PackedSlice, ReadOnly, ReadWrite};
use crate::{
    element::{Element, e2m1, e2m3, e3m2, i1, i2, i4, i6, u1, u2, u4, u6},
    error::{Result, error},
};

/// An element that packs into less than a byte.
pub trait SubByte: Element {
    /// The type that a pointer into a packed array has: `u1` for `bool`, and otherwise `Self`.
    type Stored: Element;

    /// The bits that one element takes in a packed array.
    const BITS: u32 = Self::Stored::DTYPE.bits();
}

impl SubByte for bool {
    type Stored = u1;
}

macro_rules! sub_bytes {
    ($($type:ty)*) => {$(
        impl SubByte for $type {
            type Stored = Self;
        }
    )*};
}

sub_bytes!(u1 u2 u4 u6 i1 i2 i4 i6 e2m1 e2m3 e3m2);

/// A densely packed array, as CuTe's `array_subbyte`. The spare bits of its last byte are zero.
///
/// ```
/// # use warploom_layout::{PackedArray, i4};
/// let mut array: PackedArray<i4> = (-8..-1).map(i4::wrapping).collect();
/// assert_eq!(array.as_bytes(), [0x98, 0xba, 0xdc, 0x0e]);
/// array.as_mut_slice().range(1..3).unwrap().fill(i4::MAX);
/// assert_eq!(array.iter().map(i4::get).collect::<Vec<_>>(), [-8, 7, 7, -5, -4, -3, -2]);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PackedArray<T> {
    pub(super) bytes: Vec<u8>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: SubByte> PackedArray<T> {
    /// `len` elements whose bits are all zero.
    pub fn zeroed(len: usize) -> Result<Self> {
        let too_many = || error!(Limit, "there is no memory for {len} elements of {}", T::DTYPE);
        let size = len.checked_mul(T::BITS as usize).ok_or_else(too_many)?.div_ceil(8);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| too_many())?;
        bytes.resize(size, 0);
        Ok(Self { bytes, len, element: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The storage, as a kernel sees it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A view of all elements.
    pub fn as_slice(&self) -> PackedSlice<'_, T, ReadOnly> {
        PackedSlice::over(&self.bytes, 0..self.len)
    }

    /// A view of all elements that can write them.
    pub fn as_mut_slice(&mut self) -> PackedSlice<'_, T, ReadWrite> {
        PackedSlice::over(super::access::cells(&mut self.bytes), 0..self.len)
    }

    /// The element at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<T> {
        self.as_slice().get(index)
    }

    /// The first element, if there is one.
    pub fn first(&self) -> Option<T> {
        self.as_slice().first()
    }

    /// The last element, if there is one.
    pub fn last(&self) -> Option<T> {
        self.as_slice().last()
    }

    /// Writes one element, and leaves its neighbours alone.
    pub fn set(&mut self, index: usize, value: T) -> Result<()> {
        self.as_mut_slice().set(index, value)
    }

    /// Appends one element.
    pub fn push(&mut self, value: T) {
        self.len += 1;
        self.bytes.resize((self.len * T::BITS as usize).div_ceil(8), 0);
        self.iter_mut().next_back().into_iter().for_each(|last| last.set(value));
    }

    /// Writes `value` to every element.
    pub fn fill(&mut self, value: T) {
        self.as_mut_slice().fill(value);
    }

    /// Zeroes every element. As in CuTe, the length stays.
    pub fn clear(&mut self) {
        self.bytes.fill(0);
    }

    /// The elements.
    pub fn iter(&self) -> PackedIter<'_, T, ReadOnly> {
        self.as_slice().iter()
    }

    /// A reference to each element.
    pub fn iter_mut(&mut self) -> PackedRefs<'_, T> {
        self.as_mut_slice().refs()
    }
}

impl<T: SubByte> Extend<T> for PackedArray<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.push(value));
    }
}

impl<T: SubByte> FromIterator<T> for PackedArray<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut array = Self::default();
        array.extend(values);
        array
    }
}

impl<'a, T: SubByte> IntoIterator for &'a PackedArray<T> {
    type Item = T;
    type IntoIter = PackedIter<'a, T, ReadOnly>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: SubByte> IntoIterator for &'a mut PackedArray<T> {
    type Item = super::PackedRef<'a, T>;
    type IntoIter = PackedRefs<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: SubByte> fmt::Debug for PackedArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
