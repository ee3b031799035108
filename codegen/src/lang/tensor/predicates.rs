//! Predicate vectors in a kernel, packed as `PredicateVector` packs them on the host.
//!
//! Tiles mask themselves, so these are for a mask that a kernel keeps or combines on its own.

use std::ops::{BitAnd, BitOr};

use warploom_layout::{AlwaysTrue, Element, PredicatePacking};

use super::{Coordinate, Fragment, Readable, Tensor, Writable, integer};
use crate::lang::stage::Named;
use crate::lang::view::{View, check_below};
use crate::lang::{IntoVal, Val, require};
use crate::trace::{self, or_fail};

/// One thread's predicates, in as few registers as their packing needs. It changes through `&self`.
pub struct Mask {
    packing: PredicatePacking,
    words: Fragment<u32>,
}

mod sealed {
    pub trait Guard {
        /// The predicates of `count` vectors.
        fn predicates(&self, count: usize) -> Vec<super::Val<bool>>;
    }
}

/// What can guard [`Tensor::copy_if`]: a [`Mask`], or `AlwaysTrue`, which leaves no trace in the kernel.
pub trait Guard: sealed::Guard {}

impl Guard for Mask {}
impl Guard for AlwaysTrue {}

impl sealed::Guard for Mask {
    fn predicates(&self, count: usize) -> Vec<Val<bool>> {
        let has = self.packing.count();
        require(has == count, format_args!("{has} predicates cannot guard {count} vectors"));
        self.iter().collect()
    }
}

impl sealed::Guard for AlwaysTrue {
    fn predicates(&self, count: usize) -> Vec<Val<bool>> {
        vec![true.into(); count]
    }
}

impl Mask {
    /// A mask with every predicate `value`.
    #[track_caller]
    pub fn new(packing: PredicatePacking, value: impl IntoVal<Element = bool>) -> Self {
        let mask = Mask { packing, words: super::registers(packing.words()) };
        mask.fill(value);
        mask
    }

    /// The storage.
    pub fn words(&self) -> &Fragment<u32> {
        &self.words
    }

    /// The word of a predicate, masked if there is none, and its bit there.
    #[track_caller]
    fn locate(&self, index: impl Coordinate) -> (Fragment<u32>, Val<u32>) {
        let index = integer(index);
        let exists = check_below(index, self.packing.count().into(), || "the mask".to_owned());
        let (word, bit) = or_fail(self.packing.locate_generic(&index));
        (self.words.tile(1, word.val()).masked(exists), 1u32 << bit.val())
    }

    /// The predicate at `index`.
    #[track_caller]
    pub fn get(&self, index: impl Coordinate) -> Val<bool> {
        let _call = trace::enter();
        let (word, bit) = self.locate(index);
        (word.get(0) & bit).ne(0)
    }

    /// Writes the predicate at `index`.
    #[track_caller]
    pub fn set(&self, index: impl Coordinate, value: impl IntoVal<Element = bool>) {
        let _call = trace::enter();
        let (word, bit) = self.locate(index);
        word.set(0, word.get(0) & !bit | value.into_val().select(bit, 0u32));
    }

    /// Writes every predicate.
    #[track_caller]
    pub fn fill(&self, value: impl IntoVal<Element = bool>) {
        self.words.fill(value.into_val().select(u32::MAX, 0u32));
    }

    /// Whether no predicate is set.
    #[track_caller]
    pub fn is_zero(&self) -> Val<bool> {
        let used = self.words.values().into_iter().enumerate().map(|(n, word)| word & self.packing.word_mask(n));
        used.fold(Val::from(0), BitOr::bitor).eq(0)
    }

    /// The predicates, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Val<bool>> + DoubleEndedIterator {
        (0..self.packing.count()).map(|index| self.get(index))
    }

    #[track_caller]
    fn combine(&self, other: &Mask, operator: fn(Val<u32>, Val<u32>) -> Val<u32>) -> Mask {
        require(self.packing == other.packing, "masks must be packed alike to be combined");
        Mask { packing: self.packing, words: self.words.zip(&other.words, operator) }
    }
}

impl BitAnd for &Mask {
    type Output = Mask;

    #[track_caller]
    fn bitand(self, other: Self) -> Mask {
        self.combine(other, BitAnd::bitand)
    }
}

impl BitOr for &Mask {
    type Output = Mask;

    #[track_caller]
    fn bitor(self, other: Self) -> Mask {
        self.combine(other, BitOr::bitor)
    }
}

impl Named for Mask {
    fn name(&self, name: &'static str) {
        self.words.name(name);
    }
}

impl<T, S, A> Tensor<T, S, A> {
    /// The view in which every element is masked unless `condition` holds.
    #[track_caller]
    pub fn masked(&self, condition: impl IntoVal<Element = bool>) -> Self {
        Tensor::new(View { valid: self.view.valid & condition.into_val(), ..self.view.clone() })
    }

    /// The runs along the first mode.
    #[track_caller]
    fn vectors(&self) -> Vec<Self> {
        let len = self.extents().first().copied().unwrap_or(1);
        let count = self.view.len() / len.max(1);
        let vectors = self.reshape((len, count));
        (0..count).map(|number| vectors.slice((.., number))).collect()
    }

    /// For each run along the first mode, whether it starts inside the view's edges.
    #[track_caller]
    pub fn mask(&self) -> Mask {
        let _call = trace::enter();
        let vectors = self.vectors();
        let mask = Mask::new(or_fail(PredicatePacking::dense(vectors.len())), false);
        vectors.iter().enumerate().for_each(|(number, vector)| mask.set(number, vector.contains(0)));
        mask
    }
}

impl<T: Element, S, A: Readable> Tensor<T, S, A> {
    /// Copies to `destination` the runs along the first mode whose predicate is set, and leaves its others alone.
    #[track_caller]
    pub fn copy_if<D, B: Writable>(&self, guard: &impl Guard, destination: &Tensor<T, D, B>) {
        let _call = trace::enter();
        self.view.require_same_shape(&destination.view);
        let (sources, destinations) = (self.vectors(), destination.vectors());
        let predicates = guard.predicates(sources.len());
        let loaded: Vec<_> = sources.iter().zip(&predicates).map(|(source, &on)| source.masked(on).load()).collect();
        for ((destination, values), on) in destinations.iter().zip(loaded).zip(predicates) {
            destination.masked(on).store(&values);
        }
    }
}
