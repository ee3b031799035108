//! Pointers that carry their memory space, their element type and whether they may write.

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;

use super::{
    Access, BitField, PackedArray, ReadOnly, ReadWrite, SubByte,
    access::{Slots, cells},
};
use crate::{
    element::Element,
    error::{Error, Result, ensure, error},
    generic::Leaf,
    sealed::Sealed,
    space::{Gmem, Rmem, Smem, Space},
    swizzle::Swizzle,
};

/// What a pointer can point to: an [`Element`], or a [`Sparse`] one.
pub trait Pointee: Sealed + Copy + 'static {
    /// What is stored.
    type Value: Element;

    /// How many logical elements one stored value stands for.
    const SPARSITY: u32;
}

impl<T: Element> Pointee for T {
    type Value = T;
    const SPARSITY: u32 = 1;
}

/// One stored `T` that stands for `S` logical elements. Offsets count the logical ones.
#[derive(Clone, Copy, Debug)]
pub struct Sparse<T, const S: u32>(PhantomData<T>);

impl<T: Element, const S: u32> Sealed for Sparse<T, S> {}

impl<T: Element, const S: u32> Pointee for Sparse<T, S> {
    type Value = T;
    const SPARSITY: u32 = {
        assert!(S > 0 && S <= 1 << 16, "a sparse element stands for 1 to 65536 logical ones");
        S
    };
}

pub(super) const fn stored_bits<T: Pointee>() -> u32 {
    T::Value::DTYPE.bits()
}

/// Whether an element of `T` can start at `bit`.
pub(super) fn is_aligned<T: Pointee>(bit: i64) -> bool {
    bit.trailing_zeros() >= stored_bits::<T>().trailing_zeros()
}

/// The spaces that a pointer can read and write: all but [`Tmem`](crate::Tmem).
pub trait Addressable: Space {}

impl Addressable for Gmem {}
impl Addressable for Smem {}
impl Addressable for Rmem {}

/// A checked pointer to elements of `T` in the space `S`, made by [`gmem_ptr`], [`smem_ptr`] or [`rmem_ptr`].
///
/// ```
/// # use warploom_layout::{gmem_ptr, u4};
/// let mut words = [0x7654_3210u32];
/// let nibbles = gmem_ptr(&mut words[..]).recast::<u4>()?.offset(1)?;
/// assert_eq!(nibbles.read(2)?.get(), 3);
/// nibbles.write(0, u4::MAX)?;
/// assert_eq!(words, [0x7654_32f0]);
/// # Ok::<(), warploom_layout::Error>(())
/// ```
///
/// A pointer of one space is not a pointer of another:
///
/// ```compile_fail,E0277
/// # use warploom_layout::{gmem_ptr, smem_ptr};
/// smem_ptr(gmem_ptr(&[0u32][..]));
/// ```
///
/// A recast does not make a read-only pointer writable:
///
/// ```compile_fail,E0599
/// # use warploom_layout::gmem_ptr;
/// gmem_ptr(&[0u32][..]).recast::<u8>().unwrap().write(0, 1);
/// ```
#[derive(Clone, Copy)]
pub struct Ptr<'a, T, S, A: Access = ReadOnly> {
    bytes: Slots<'a, u8, A>,
    /// Where the stored element starts in `bytes`, before the swizzle.
    bit: i64,
    /// Which of the logical elements of a sparse one is meant.
    within: i64,
    /// Acts on byte offsets from the start of `bytes`.
    byte_swizzle: Swizzle,
    tags: PhantomData<(T, S)>,
}

macro_rules! taggers {
    ($($name:ident $space:ident $doc:literal;)*) => {$(
        #[doc = concat!("Tags a slice or a packed array as ", $doc, ". Tagging a pointer again changes nothing.")]
        pub fn $name<'a, T: Pointee, A: Access>(memory: impl Into<Ptr<'a, T, $space, A>>) -> Ptr<'a, T, $space, A> {
            memory.into()
        }
    )*};
}

taggers! {
    gmem_ptr Gmem "global memory";
    smem_ptr Smem "shared memory";
    rmem_ptr Rmem "registers";
}

impl<'a, T: Pointee, S: Addressable, A: Access> Ptr<'a, T, S, A> {
    fn at_start(bytes: Slots<'a, u8, A>) -> Self {
        Self { bytes, bit: 0, within: 0, byte_swizzle: Swizzle::IDENTITY, tags: PhantomData }
    }

    /// The pointer `count` logical elements further on, or back. Only an access has to be in range.
    pub fn offset(self, count: i64) -> Result<Self> {
        let (logical, sparsity) = (self.within.plus(&count)?, i64::from(T::SPARSITY));
        let bit = self.bit.plus(&logical.div_euclid(sparsity).times(&stored_bits::<T>().into())?)?;
        Ok(Self { bit, within: logical.rem_euclid(sparsity), ..self })
    }

    /// How many bytes from the start of its memory the element lies, after any swizzle.
    pub fn byte_offset(self) -> i64 {
        self.byte_swizzle.apply(self.bit >> 3)
    }

    fn field(self) -> Option<BitField> {
        let bit = usize::try_from(self.byte_offset()).ok()?.checked_mul(8)? + (self.bit & 7) as usize;
        BitField::at_bit(bit, stored_bits::<T>())
    }

    fn outside(self) -> Error {
        error!(
            OutOfRange,
            "the {} at byte {} is not within the {} bytes of {}",
            T::Value::DTYPE,
            self.byte_offset(),
            self.bytes.len(),
            S::NAME
        )
    }

    /// The value that stands for the logical element at `index`.
    pub fn read(self, index: i64) -> Result<T::Value> {
        let element = self.offset(index)?;
        element
            .field()
            .and_then(|field| field.read::<A>(self.bytes))
            .map(Element::from_raw)
            .ok_or_else(|| element.outside())
    }

    /// The same place as a pointer to `U`, with the same space, access and swizzle.
    pub fn recast<U: Pointee>(self) -> Result<Ptr<'a, U, S, A>> {
        ensure!(self.within == 0, Invalid, "cannot recast a pointer into the middle of a sparse element");
        ensure!(is_aligned::<U>(self.bit), Invalid, "bit {} is not aligned for {}", self.bit, U::Value::DTYPE);
        self.byte_swizzle.recast(8, stored_bits::<U>())?;
        Ok(Ptr { bytes: self.bytes, bit: self.bit, within: 0, byte_swizzle: self.byte_swizzle, tags: PhantomData })
    }
}

impl<T: Pointee, S: Addressable> Ptr<'_, T, S, ReadWrite> {
    /// Writes the value that stands for the logical element at `index`, and no other bit.
    pub fn write(self, index: i64, value: T::Value) -> Result<()> {
        let element = self.offset(index)?;
        element.field().and_then(|field| field.write(self.bytes, value.to_raw())).ok_or_else(|| element.outside())
    }
}

impl<T: Pointee, A: Access> Ptr<'_, T, Smem, A> {
    /// The pointer whose accesses go through `swizzle`, counted in stored elements from the start
    /// of the memory. It prints with the swizzle of byte addresses, as in CuTe.
    pub fn swizzled(self, swizzle: Swizzle) -> Result<Self> {
        ensure!(self.byte_swizzle.is_identity(), Invalid, "{self} is already swizzled");
        Ok(Self { byte_swizzle: swizzle.recast(stored_bits::<T>(), 8)?, ..self })
    }
}

impl<'a, T: Element + Pod, S: Addressable> From<&'a [T]> for Ptr<'a, T, S, ReadOnly> {
    fn from(values: &'a [T]) -> Self {
        Self::at_start(bytemuck::cast_slice(values))
    }
}

impl<'a, T: Element + Pod, S: Addressable> From<&'a mut [T]> for Ptr<'a, T, S, ReadWrite> {
    fn from(values: &'a mut [T]) -> Self {
        Self::at_start(cells(bytemuck::cast_slice_mut(values)))
    }
}

impl<'a, T: SubByte, S: Addressable> From<&'a PackedArray<T>> for Ptr<'a, T::Stored, S, ReadOnly> {
    fn from(array: &'a PackedArray<T>) -> Self {
        Self::at_start(&array.bytes)
    }
}

impl<'a, T: SubByte, S: Addressable> From<&'a mut PackedArray<T>> for Ptr<'a, T::Stored, S, ReadWrite> {
    fn from(array: &'a mut PackedArray<T>) -> Self {
        Self::at_start(cells(&mut array.bytes))
    }
}

/// Pointers are equal when they reach the same elements.
impl<T, S, A: Access> PartialEq for Ptr<'_, T, S, A> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.bytes, other.bytes)
            && (self.bit, self.within, self.byte_swizzle) == (other.bit, other.within, other.byte_swizzle)
    }
}

impl<T: Pointee, S: Addressable, A: Access> fmt::Display for Ptr<'_, T, S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.byte_swizzle.is_identity() {
            write!(f, "{}_", self.byte_swizzle)?;
        }
        if T::SPARSITY > 1 {
            write!(f, "sparse<{}>_", T::SPARSITY)?;
        }
        let address = self.bytes.as_ptr().addr().wrapping_add_signed((self.bit >> 3) as isize);
        write!(f, "{}_ptr[{}b]({address:#x}", S::NAME, stored_bits::<T>())?;
        if stored_bits::<T>() < 8 {
            write!(f, ".{}", self.bit & 7)?;
        }
        f.write_str(")")
    }
}

impl<T: Pointee, S: Addressable, A: Access> fmt::Debug for Ptr<'_, T, S, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
