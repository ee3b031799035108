//! Views of packed elements that may start and end inside a byte, with references and iterators.

use std::{
    cell::Cell,
    fmt,
    iter::FusedIterator,
    marker::PhantomData,
    ops::{Bound, Range, RangeBounds},
};

use super::{
    Access, BitField, ReadOnly, ReadWrite, SubByte,
    access::{Slots, cells},
};
use crate::error::{Result, error};

/// A run of packed elements.
#[derive(Clone, Copy)]
pub struct PackedSlice<'a, T, A: Access = ReadOnly> {
    bytes: Slots<'a, u8, A>,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

/// A reference to one packed element.
#[derive(Clone, Copy)]
pub struct PackedRef<'a, T> {
    bytes: &'a [Cell<u8>],
    field: BitField,
    element: PhantomData<T>,
}

impl<'a, T: SubByte, A: Access> PackedSlice<'a, T, A> {
    pub(super) fn over(bytes: Slots<'a, u8, A>, elements: Range<usize>) -> Self {
        Self { bytes, start: elements.start, len: elements.len(), element: PhantomData }
    }

    fn whole(bytes: Slots<'a, u8, A>) -> Self {
        Self::over(bytes, 0..bytes.len().saturating_mul(8) / T::BITS as usize)
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    fn field(self, index: usize) -> Option<BitField> {
        (index < self.len).then(|| BitField::of_element(self.start + index, T::BITS))?
    }

    /// The element at `index`, if there is one.
    pub fn get(self, index: usize) -> Option<T> {
        self.field(index)?.read::<A>(self.bytes).map(T::from_raw)
    }

    /// The first element, if there is one.
    pub fn first(self) -> Option<T> {
        self.get(0)
    }

    /// The last element, if there is one.
    pub fn last(self) -> Option<T> {
        self.get(self.len.checked_sub(1)?)
    }

    /// The view of some of the elements, if they are all there.
    pub fn range(self, elements: impl RangeBounds<usize>) -> Option<Self> {
        let start = match elements.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match elements.end_bound() {
            Bound::Included(last) => last.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        (start <= end && end <= self.len).then(|| Self::over(self.bytes, self.start + start..self.start + end))
    }

    /// The elements.
    pub fn iter(self) -> PackedIter<'a, T, A> {
        PackedIter { slice: self, indices: 0..self.len }
    }
}

impl<'a, T: SubByte> PackedSlice<'a, T, ReadOnly> {
    /// Every whole element in `bytes`.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self::whole(bytes)
    }
}

impl<'a, T: SubByte> PackedSlice<'a, T, ReadWrite> {
    /// Every whole element in `bytes`.
    pub fn from_bytes_mut(bytes: &'a mut [u8]) -> Self {
        Self::whole(cells(bytes))
    }

    /// A reference to the element at `index`, if there is one.
    pub fn at(self, index: usize) -> Option<PackedRef<'a, T>> {
        Some(PackedRef { bytes: self.bytes, field: self.field(index)?, element: PhantomData })
    }

    /// Writes one element, and leaves its neighbours alone.
    pub fn set(self, index: usize, value: T) -> Result<()> {
        let element =
            self.at(index).ok_or_else(|| error!(OutOfRange, "there is no element {index} among {}", self.len))?;
        element.set(value);
        Ok(())
    }

    /// Writes `value` to every element.
    pub fn fill(self, value: T) {
        self.refs().for_each(|element| element.set(value));
    }

    /// Zeroes every element.
    pub fn clear(self) {
        self.fill(T::from_raw(0));
    }

    /// A reference to each element.
    pub fn refs(self) -> PackedRefs<'a, T> {
        PackedRefs { slice: self, indices: 0..self.len }
    }
}

impl<T: SubByte> PackedRef<'_, T> {
    /// Reads the element.
    pub fn get(self) -> T {
        T::from_raw(self.field.read::<ReadWrite>(self.bytes).unwrap_or(0))
    }

    /// Writes the element, and leaves its neighbours alone.
    pub fn set(self, value: T) {
        self.field.write(self.bytes, value.to_raw());
    }
}

/// The elements of a [`PackedSlice`], from either end. Skipping takes constant time.
#[derive(Clone)]
pub struct PackedIter<'a, T, A: Access = ReadOnly> {
    slice: PackedSlice<'a, T, A>,
    indices: Range<usize>,
}

/// References to the elements of a [`PackedSlice`], from either end. Skipping takes constant time.
#[derive(Clone)]
pub struct PackedRefs<'a, T> {
    slice: PackedSlice<'a, T, ReadWrite>,
    indices: Range<usize>,
}

macro_rules! random_access {
    ([$($generics:tt)*] $iterator:ty, $item:ty, $fetch:ident) => {
        impl<$($generics)*> Iterator for $iterator {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.slice.$fetch(self.indices.next()?)
            }

            fn nth(&mut self, skipped: usize) -> Option<$item> {
                self.slice.$fetch(self.indices.nth(skipped)?)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.indices.size_hint()
            }

            fn count(self) -> usize {
                self.indices.len()
            }

            fn last(mut self) -> Option<$item> {
                self.next_back()
            }
        }

        impl<$($generics)*> DoubleEndedIterator for $iterator {
            fn next_back(&mut self) -> Option<$item> {
                self.slice.$fetch(self.indices.next_back()?)
            }

            fn nth_back(&mut self, skipped: usize) -> Option<$item> {
                self.slice.$fetch(self.indices.nth_back(skipped)?)
            }
        }

        impl<$($generics)*> ExactSizeIterator for $iterator {}
        impl<$($generics)*> FusedIterator for $iterator {}

        impl<$($generics)*> fmt::Debug for $iterator {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(self.clone()).finish()
            }
        }
    };
}

random_access!(['a, T: SubByte, A: Access] PackedIter<'a, T, A>, T, get);
random_access!(['a, T: SubByte] PackedRefs<'a, T>, PackedRef<'a, T>, at);

impl<'a, T: SubByte, A: Access> IntoIterator for PackedSlice<'a, T, A> {
    type Item = T;
    type IntoIter = PackedIter<'a, T, A>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: SubByte, A: Access> fmt::Debug for PackedSlice<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}

impl<T: SubByte> fmt::Debug for PackedRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
