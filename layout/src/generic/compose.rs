//! Composition, with a proof that the result is right.
//!
//! The outer layout reads an index as digits, one for each of its leaves. Each leaf of the inner
//! layout is followed through those digits on its own, as CuTe does. That gives the composition
//! only if the inner leaves, added up, never carry from one digit into the next, so the room left
//! in each digit is tracked too. What this cannot prove goes to the search for constants.

use super::{Layout, Leaf, Mode, leaf::Named, reshape::push_merging, search, tree::Short};
use crate::error::{Result, error};

/// The outer layout as a function on all integers: bounded digits, then one without a bound.
pub(super) struct Digits<I> {
    pub bounded: Short<Mode<I>>,
    pub last_stride: I,
}

/// What the inner leaves take of one digit.
#[derive(Clone)]
struct Load {
    /// The sum of the greatest values of the leaves that end inside the digit.
    partial: i64,
    /// What `partial` has to stay below.
    room: i64,
    /// Whether a leaf runs through the digit to its end.
    filled: bool,
}

impl<I: Leaf> Digits<I> {
    pub fn of(layout: &Layout<I>) -> Result<Self> {
        let leaves = layout.leaves();
        let mut bounded = Layout::merged(leaves.iter().copied())?;
        // Unlike `coalesce`, keep a last leaf of extent 1: it decides the values past the size.
        if let Some(last) = leaves.last().filter(|last| last.extent.is(1)) {
            push_merging(&mut bounded, last)?;
        }
        let last_stride = bounded.pop().map_or(I::constant(0), |last| last.stride);
        Ok(Self { bounded, last_stride })
    }

    /// No law fixes the stride of a leaf of extent 0 or 1; this is the one that CuTe gives it.
    pub fn idle_stride(&self, stride: &I) -> I {
        let scaled = stride.known().and_then(|stride| {
            let rest = self
                .bounded
                .iter()
                .try_fold(stride.checked_abs()?, |rest, digit| rest.over_ceil(&digit.extent.known()?).ok())?;
            I::constant(rest * stride.signum()).times(&self.last_stride).ok()
        });
        scaled.unwrap_or(I::constant(0))
    }

    /// The image of one inner leaf, or `Err(digit)` for the digit that it does not divide evenly.
    fn follow(&self, mut extent: I, mut step: I, sign: &I, loads: &mut [Load]) -> Result<Result<Layout<I>, usize>> {
        let mut pieces = Short::new();
        for (position, (digit, load)) in self.bounded.iter().zip(loads).enumerate() {
            if digit.extent.divides(&step) {
                step = if step.same_as(&digit.extent) { I::constant(1) } else { step.over(&digit.extent)? };
                continue;
            }
            let reach = (extent.range().1 - 1).saturating_mul(step.range().1);
            let span = extent.known().zip(step.known()).and_then(|(extent, step)| extent.checked_mul(step));
            let whole_span = || span.filter(|&span| I::constant(span).divides(&digit.extent));
            let stride = step.times(sign)?.times(&digit.stride)?;
            if let Some(room) = Some(digit.extent.range().0).filter(|&room| reach < room).or_else(whole_span) {
                load.partial = load.partial.saturating_add(reach);
                load.room = if load.filled { load.room } else { load.room.max(room) };
                pieces.push(Mode { extent, stride });
                return Ok(Ok(Layout::from_leaves(pieces)));
            }
            if load.filled || step.range().0 < 1 || !step.divides(&digit.extent) {
                return Ok(Err(position));
            }
            let count = digit.extent.over(&step)?;
            if !count.divides(&extent) {
                return Ok(Err(position));
            }
            (load.filled, load.room) = (true, step.range().0);
            let finished = extent.same_as(&count);
            pieces.push(Mode { extent: count.clone(), stride });
            if finished {
                return Ok(Ok(Layout::from_leaves(pieces)));
            }
            (extent, step) = (extent.over(&count)?, I::constant(1));
        }
        pieces.push(Mode { extent, stride: step.times(sign)?.times(&self.last_stride)? });
        Ok(Ok(Layout::from_leaves(pieces)))
    }

    /// The composition, or `Err` with the fact that would prove it.
    fn prove(&self, inner: &Layout<I>) -> Result<Layout<I>, Unproven<I>> {
        let mut loads: Short<_> = self.bounded.iter().map(|_| Load { partial: 0, room: 1, filled: false }).collect();
        let mut common_sign = None;
        let result = inner.graft(&mut |mode| {
            if mode.stride.is(0) {
                return Ok(Layout::Leaf(mode.clone()));
            }
            if mode.extent.range().1 <= 1 {
                return Ok(Layout::strided(mode.extent.clone(), self.idle_stride(&mode.stride)));
            }
            let (step, sign) = mode.stride.magnitude_and_sign()?;
            if *common_sign.get_or_insert(sign.is(1)) != sign.is(1) {
                return Err(Unproven::MixedSigns);
            }
            self.follow(mode.extent.clone(), step, &sign, &mut loads)?
                .map_err(|digit| Unproven::Uneven(mode.clone(), digit))
        })?;
        loads.iter().position(|load| load.partial >= load.room).map_or(Ok(result), |digit| Err(Unproven::Carry(digit)))
    }
}

enum Unproven<I> {
    Uneven(Mode<I>, usize),
    Carry(usize),
    MixedSigns,
    Failed(crate::Error),
}

impl<I> From<crate::Error> for Unproven<I> {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

impl<I: Leaf> Layout<I> {
    /// The layout `r` with `r(i) == self(inner(i))` for every coordinate of `inner`.
    pub fn compose(&self, inner: &Self) -> Result<Self> {
        self.compose_digits(inner).map_err(|error| error.context(format_args!("cannot compose {self} with {inner}")))
    }

    fn compose_digits(&self, inner: &Self) -> Result<Self> {
        let digits = Digits::of(self)?;
        if digits.bounded.is_empty() {
            let scale = |mode: &Mode<I>| {
                Ok(Mode { extent: mode.extent.clone(), stride: mode.stride.times(&digits.last_stride)? })
            };
            return inner.try_map_leaves(scale);
        }
        let unproven = match digits.prove(inner) {
            Ok(result) => return Ok(result),
            Err(unproven) => unproven,
        };
        let extents: Option<Vec<_>> = digits.bounded.iter().map(|digit| digit.extent.known()).collect();
        if let Some((extents, inner)) = extents.zip(inner.to_constant()) {
            return search::compose(&digits, &extents, &inner);
        }
        let extent_of = |digit: usize| Named(&digits.bounded[digit].extent);
        Err(match unproven {
            Unproven::Uneven(mode, digit) => error!(
                MissingFact,
                "the leaf {} is not known to lie inside the extent {}, or to divide it evenly",
                Self::Leaf(mode),
                extent_of(digit)
            ),
            Unproven::Carry(digit) => {
                error!(MissingFact, "the leaves are not known to add up to less than the extent {}", extent_of(digit))
            }
            Unproven::MixedSigns => error!(MissingFact, "strides of both signs need constant extents"),
            Unproven::Failed(error) => error,
        })
    }
}
