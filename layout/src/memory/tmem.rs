//! Addresses in Blackwell's tensor memory.

use std::{fmt, marker::PhantomData};

use super::pointer::{Pointee, is_aligned, stored_bits};
use crate::{
    error::{Result, ensure},
    generic::Leaf,
    space::{Space, Tmem},
};

/// The bits of an address that hold the lane and the column.
const MASK: u32 = 0x007F_01FF;
/// The top five bits hold the position inside the 32-bit word.
const POSITION_SHIFT: u32 = 27;

/// A place in the 128 lanes by 512 columns of 32-bit words of tensor memory. It can be offset and
/// printed; only instructions can read or write there.
///
/// ```
/// # use warploom_layout::{TmemPtr, f16};
/// let pointer = TmemPtr::<f16>::new(0x0020_0010)?.offset(3)?;
/// assert_eq!((pointer.lane(), pointer.column(), pointer.bit()), (32, 17, 16));
/// assert_eq!(pointer.to_string(), "tmem_[16b](0x8020.0011)");
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TmemPtr<T> {
    address: u32,
    element: PhantomData<T>,
}

impl<T: Pointee> TmemPtr<T> {
    /// The pointer with this address: position in the word, lane and column, from the top down.
    pub fn new(address: u32) -> Result<Self> {
        let pointer = Self { address, element: PhantomData };
        ensure!(
            address & !MASK == pointer.bit() << POSITION_SHIFT,
            OutOfRange,
            "{address:#010x} is outside the 128 lanes and 512 columns of tensor memory"
        );
        ensure!(is_aligned::<T>(pointer.bit().into()), Invalid, "{pointer} is not aligned for its element");
        Ok(pointer)
    }

    /// The 32-bit address.
    pub fn address(self) -> u32 {
        self.address
    }

    /// The lane, below 128.
    pub fn lane(self) -> u32 {
        (self.address & MASK) >> 16
    }

    /// The column, below 512.
    pub fn column(self) -> u32 {
        self.address & MASK & 0xFFFF
    }

    /// The position inside the word, below 32.
    pub fn bit(self) -> u32 {
        self.address >> POSITION_SHIFT
    }

    fn in_bits(self) -> i64 {
        i64::from(self.address & MASK) * 32 + i64::from(self.bit())
    }

    /// The pointer `count` logical elements further on, or back. Lanes lie 2^21 bits apart.
    pub fn offset(self, count: i64) -> Result<Self> {
        let sparsity = i64::from(T::SPARSITY);
        ensure!(count % sparsity == 0, Invalid, "{self} moves by multiples of {sparsity}, not by {count}");
        let bits = self.in_bits().plus(&(count / sparsity).times(&stored_bits::<T>().into())?)?;
        ensure!(
            (bits >> 5) & !i64::from(MASK) == 0,
            OutOfRange,
            "{count} elements from {self} is outside tensor memory"
        );
        Self::new((bits >> 5) as u32 | (bits as u32) << POSITION_SHIFT)
    }

    /// The same place as a pointer to `U`.
    pub fn recast<U: Pointee>(self) -> Result<TmemPtr<U>> {
        TmemPtr::new(self.address)
    }
}

impl<T> PartialEq for TmemPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl<T> Eq for TmemPtr<T> {}

impl<T: Pointee> fmt::Display for TmemPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if T::SPARSITY > 1 {
            write!(f, "sparse<{}>_", T::SPARSITY)?;
        }
        write!(
            f,
            "{}_[{}b](0x{:04x}.{:04x})",
            Tmem::NAME,
            stored_bits::<T>(),
            self.address >> 16,
            self.address & 0xFFFF
        )
    }
}

impl<T: Pointee> fmt::Debug for TmemPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
