//! Predicates packed into 32-bit words, as in CUTLASS's `PredicateVector`.

use std::{
    fmt,
    ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign},
};

use smallvec::{SmallVec, smallvec};

use super::{PredicateCursor, ReadOnly, ReadWrite, access::cells};
use crate::{
    error::{Result, ensure},
    generic::Leaf,
    sealed::Sealed,
};

/// Where each of a number of predicates lies: some in each byte, from a first bit up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PredicatePacking {
    count: usize,
    per_byte: u32,
    first_bit: u32,
}

impl PredicatePacking {
    /// The most predicates in one vector.
    pub const MAX_COUNT: usize = 1 << 24;

    /// `count` predicates, `per_byte` in each byte, starting at its bit `first_bit`.
    pub fn new(count: usize, per_byte: u32, first_bit: u32) -> Result<Self> {
        ensure!(
            per_byte > 0 && per_byte.saturating_add(first_bit) <= 8,
            Invalid,
            "a byte cannot hold {per_byte} predicates from bit {first_bit}"
        );
        ensure!(count <= Self::MAX_COUNT, Limit, "a vector holds at most {} predicates, not {count}", Self::MAX_COUNT);
        Ok(Self { count, per_byte, first_bit })
    }

    /// `count` predicates, 32 in a word.
    pub fn dense(count: usize) -> Result<Self> {
        Self::new(count, 8, 0)
    }

    /// The number of predicates.
    pub fn count(self) -> usize {
        self.count
    }

    /// The number of 32-bit words that hold them.
    pub fn words(self) -> usize {
        self.count.div_ceil(4 * self.per_byte as usize)
    }

    /// The word that holds a predicate, and its bit there, if there is such a predicate.
    pub fn locate(self, index: usize) -> Option<(usize, u32)> {
        let (word, bit) = (index < self.count).then(|| self.locate_generic(&(index as i64)).ok())??;
        Some((word as usize, bit as u32))
    }

    #[doc(hidden)]
    pub fn locate_generic<I: Leaf>(self, index: &I) -> Result<(I, I)> {
        let (per_byte, per_word) = (I::constant(self.per_byte.into()), I::constant((4 * self.per_byte).into()));
        let in_word = index.modulo(&per_word)?;
        let skipped = in_word.over(&per_byte)?.times(&I::constant((8 - self.per_byte).into()))?;
        Ok((index.over(&per_word)?, in_word.plus(&skipped)?.plus(&I::constant(self.first_bit.into()))?))
    }

    /// The bits of a word that hold predicates.
    pub fn word_mask(self, word: usize) -> u32 {
        let per_word = 4 * self.per_byte as usize;
        let indices = (word.saturating_mul(per_word)..self.count).take(per_word);
        indices.filter_map(|index| self.locate(index)).fold(0, |mask, (_, bit)| mask | 1 << bit)
    }
}

/// What can guard a copy: a [`PredicateVector`] or [`AlwaysTrue`].
pub trait Predicates: Sealed {
    /// The predicate at `index`.
    fn get(&self, index: usize) -> bool;

    /// Whether no predicate is set.
    fn is_zero(&self) -> bool;
}

/// Predicates that are all true. It takes no space and no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AlwaysTrue;

impl Sealed for AlwaysTrue {}

impl Predicates for AlwaysTrue {
    #[inline]
    fn get(&self, _: usize) -> bool {
        true
    }

    #[inline]
    fn is_zero(&self) -> bool {
        false
    }
}

/// Packed predicates. Past its end, a vector reads as false; `&` and `|` keep the packing of the left side.
///
/// ```
/// # use warploom_layout::{PredicatePacking, PredicateVector};
/// let mut inside = PredicateVector::new(PredicatePacking::new(12, 4, 2)?, false);
/// inside.set(4, true)?;
/// assert_eq!((inside.words(), inside.to_string().as_str()), (&[0x400][..], "000010000000"));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone)]
pub struct PredicateVector {
    packing: PredicatePacking,
    words: SmallVec<[u32; 4]>,
}

impl PredicateVector {
    /// A vector with every predicate `value`.
    pub fn new(packing: PredicatePacking, value: bool) -> Self {
        let mut vector = Self { packing, words: smallvec![0; packing.words()] };
        vector.fill(value);
        vector
    }

    /// Where the predicates lie.
    pub fn packing(&self) -> PredicatePacking {
        self.packing
    }

    /// The storage. As in CUTLASS, [`fill`](Self::fill) writes the bits between predicates too.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// The predicate at `index`.
    pub fn get(&self, index: usize) -> bool {
        self.cursor(index).get()
    }

    /// Writes the predicate at `index`.
    pub fn set(&mut self, index: usize, value: bool) -> Result<()> {
        self.cursor_mut(index).set(value)
    }

    /// Writes every predicate.
    pub fn fill(&mut self, value: bool) {
        self.words.fill(if value { u32::MAX } else { 0 });
    }

    /// Makes every predicate false.
    pub fn clear(&mut self) {
        self.fill(false);
    }

    /// Makes every predicate true.
    pub fn enable(&mut self) {
        self.fill(true);
    }

    /// Whether no predicate is set.
    pub fn is_zero(&self) -> bool {
        self.words.iter().enumerate().all(|(word, bits)| bits & self.packing.word_mask(word) == 0)
    }

    /// The predicates, from either end.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = bool> + DoubleEndedIterator + Clone {
        (0..self.packing.count).map(|index| self.get(index))
    }

    /// A cursor on each predicate, which can write it.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = PredicateCursor<'_, ReadWrite>> + DoubleEndedIterator {
        let indices = 0..self.packing.count;
        let first = self.cursor_mut(0);
        indices.map(move |index| first + index)
    }

    /// A cursor at `index` that can seek.
    pub fn cursor(&self, index: usize) -> PredicateCursor<'_, ReadOnly> {
        PredicateCursor::new(&self.words, self.packing, index)
    }

    /// A cursor at `index` that can seek and write.
    pub fn cursor_mut(&mut self, index: usize) -> PredicateCursor<'_, ReadWrite> {
        PredicateCursor::new(cells(&mut self.words), self.packing, index)
    }

    fn combine(&mut self, other: &Self, operation: fn(u32, u32) -> u32) {
        let mut repacked = other.words.clone();
        if other.packing != self.packing {
            repacked = smallvec![0; self.words.len()];
            let set = (0..self.packing.count).filter(|&index| other.get(index));
            set.filter_map(|index| self.packing.locate(index)).for_each(|(word, bit)| repacked[word] |= 1 << bit);
        }
        self.words.iter_mut().zip(repacked).for_each(|(word, other)| *word = operation(*word, other));
    }
}

impl Sealed for PredicateVector {}

impl Predicates for PredicateVector {
    fn get(&self, index: usize) -> bool {
        self.get(index)
    }

    fn is_zero(&self) -> bool {
        self.is_zero()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $assign_trait:ident $assign:ident;)*) => {$(
        impl $assign_trait<&PredicateVector> for PredicateVector {
            fn $assign(&mut self, other: &Self) {
                self.combine(other, u32::$method);
            }
        }

        impl $trait for &PredicateVector {
            type Output = PredicateVector;

            fn $method(self, other: Self) -> PredicateVector {
                let mut result = self.clone();
                result.$assign(other);
                result
            }
        }
    )*};
}

operators! {
    BitAnd bitand BitAndAssign bitand_assign;
    BitOr bitor BitOrAssign bitor_assign;
}

/// Vectors are equal when their predicates are, however they are packed.
impl PartialEq for PredicateVector {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for PredicateVector {}

/// A digit for each predicate, the first on the left.
impl fmt::Display for PredicateVector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|set| f.write_str(if set { "1" } else { "0" }))
    }
}

impl fmt::Debug for PredicateVector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
