//! A position in a predicate vector.

use std::{
    fmt,
    ops::{Add, Sub},
};

use super::{Access, PredicatePacking, ReadOnly, ReadWrite, access::Slots};
use crate::error::{Result, error};

/// A position in a [`PredicateVector`](crate::PredicateVector) that moves both ways, with `+` and
/// `-` too. Moves wrap around `usize`; off either end it reads false and cannot write.
#[derive(Clone, Copy)]
pub struct PredicateCursor<'a, A: Access = ReadOnly> {
    words: Slots<'a, u32, A>,
    packing: PredicatePacking,
    position: usize,
}

impl<'a, A: Access> PredicateCursor<'a, A> {
    pub(super) fn new(words: Slots<'a, u32, A>, packing: PredicatePacking, position: usize) -> Self {
        Self { words, packing, position }
    }

    /// The index of the predicate.
    pub fn position(self) -> usize {
        self.position
    }

    /// The predicate.
    pub fn get(self) -> bool {
        self.packing.locate(self.position).is_some_and(|(word, bit)| A::read(&self.words[word]) >> bit & 1 == 1)
    }

    /// Moves to `index`.
    pub fn seek(&mut self, index: usize) {
        self.position = index;
    }

    /// Moves one forward, and returns the cursor as it was.
    pub fn advance(&mut self) -> Self {
        std::mem::replace(self, *self + 1)
    }

    /// Moves one back, and returns the cursor as it was.
    pub fn retreat(&mut self) -> Self {
        std::mem::replace(self, *self - 1)
    }
}

impl PredicateCursor<'_, ReadWrite> {
    /// Writes the predicate.
    pub fn set(self, value: bool) -> Result<()> {
        let missing = || error!(OutOfRange, "there is no predicate {} among {}", self.position, self.packing.count());
        let (word, bit) = self.packing.locate(self.position).ok_or_else(missing)?;
        self.words[word].update(|bits| bits & !(1 << bit) | u32::from(value) << bit);
        Ok(())
    }
}

impl<A: Access> Add<usize> for PredicateCursor<'_, A> {
    type Output = Self;

    fn add(self, steps: usize) -> Self {
        Self { position: self.position.wrapping_add(steps), ..self }
    }
}

impl<A: Access> Sub<usize> for PredicateCursor<'_, A> {
    type Output = Self;

    fn sub(self, steps: usize) -> Self {
        Self { position: self.position.wrapping_sub(steps), ..self }
    }
}

impl<A: Access> fmt::Debug for PredicateCursor<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "predicate {} is {}", self.position, self.get())
    }
}
