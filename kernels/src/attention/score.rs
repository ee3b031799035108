//! What a caller says of scores: the scale, the cap, the functions, which keys a query sees, sinks and dropout.

#![allow(clippy::type_complexity, reason = "behind an alias, the functions would make `ScoreArgs` invariant")]

use warploom::prelude::*;

use crate::chain::{self, MAX_EARLIER_OPERANDS, MAX_FUNCTIONS};

/// Positions, their differences and a window added to either all fit an `i32`.
pub(super) const MAX_LENGTH: usize = 1 << 29;
pub(super) const MAX_MASK_TENSORS: usize = 4;
/// A capped score is exact to about 2⁻²² of the cap.
const MAX_CAP: f32 = 1024.0;

/// Changes a scaled score, given where it is and the tensors passed to [`ScoreArgs::function`]. −∞ hides the key.
pub type ScoreFn<const N: usize> = fn(Val<f32>, ScorePlace, &[In<f32>; N]) -> Val<f32>;

/// Which query and key a score belongs to. Both exist.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ScorePlace {
    /// The sequence.
    pub batch: Val<usize>,
    /// The query's head.
    pub head: Val<usize>,
    /// The query's number.
    pub query: Val<usize>,
    /// The key's number.
    pub key: Val<usize>,
    /// How far the key lies before the query. The last query is level with the last key.
    pub distance: Val<i32>,
}

/// Which keys a query sees and how it scores them, as a kernel's parameter. Callers build a [`ScoreArgs`], whose `N`
/// counts the tensors of the last function.
#[derive(Argument)]
pub struct Score<const N: usize> {
    pub(super) scale: Option<Val<f32>>,
    pub(super) is_causal: bool,
    pub(super) window: Option<Val<i32>>,
    pub(super) cap: Option<Val<f32>>,
    pub(super) sinks: Option<In<f32>>,
    /// The probability and the seed.
    pub(super) dropout: Option<(Val<f32>, Val<u64>)>,
    /// A `BlockMask`'s function, what calls it, its tensors, and the sizes that it was made for.
    pub(super) mask: Option<(
        fn(),
        unsafe fn(fn(), ScorePlace, &[In<i32>]) -> Val<bool>,
        [Option<In<i32>>; MAX_MASK_TENSORS],
        [Val<usize>; 4],
    )>,
    /// Its lists, for each block of queries and for each block of keys.
    pub(super) block_lists: Option<[In<u32>; 2]>,
    functions: [Option<(fn(), unsafe fn(fn(), Val<f32>, ScorePlace, &[In<f32>]) -> Val<f32>, usize)>; MAX_FUNCTIONS],
    earlier_tensors: [Option<In<f32>>; MAX_EARLIER_OPERANDS],
    tensors: [In<f32>; N],
    /// What was wrong with the calls that built it.
    mistake: Option<&'static str>,
}

impl<const N: usize> Clone for ScoreArgs<'_, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<const N: usize> Copy for ScoreArgs<'_, N> {}

impl ScoreArgs<'_, 0> {
    /// Each query sees every key.
    pub fn full() -> Self {
        ScoreArgs {
            scale: None,
            is_causal: false,
            window: None,
            cap: None,
            sinks: None,
            dropout: None,
            mask: None,
            block_lists: None,
            functions: [None; MAX_FUNCTIONS],
            earlier_tensors: [None; MAX_EARLIER_OPERANDS],
            tensors: [],
            mistake: None,
        }
    }

    /// Each query sees the keys up to its own position. The last query is level with the last key.
    pub fn causal() -> Self {
        ScoreArgs { is_causal: true, ..Self::full() }
    }
}

impl<'a, const N: usize> ScoreArgs<'a, N> {
    /// Multiplies the products by `scale`, which must be positive, in place of `1 / sqrt(head size)`. A second scale is
    /// refused at the launch.
    pub fn scale(self, scale: f32) -> Self {
        ScoreArgs { scale: Some(scale), ..self.unless_given(self.scale, "`scale` is given twice") }
    }

    /// Turns each scaled score into `cap * tanh(score / cap)`, before any function. The cap is positive and at most 1,024.
    pub fn softcap(self, cap: f32) -> Self {
        ScoreArgs { cap: Some(cap), ..self.unless_given(self.cap, "`softcap` is given twice") }
    }

    /// Gives each query one more score, which takes its share of the weight and has no value. `sinks` has one for each query
    /// head. It is not scaled, capped or passed through a function.
    pub fn sinks(self, sinks: &'a DeviceTensor<f32>) -> Self {
        ScoreArgs { sinks: Some(sinks), ..self.unless_given(self.sinks, "`sinks` is given twice") }
    }

    /// Zeroes each weight with this probability, below 1, and divides the others by the chance of being kept. Which ones
    /// depends on the seed and on their [`ScorePlace`] alone, so the backward pass must be given the same seed.
    pub fn dropout(self, probability: f32, seed: u64) -> Self {
        let dropout = (probability != 0.0).then_some((probability, seed)).or(self.dropout);
        ScoreArgs { dropout, ..self.unless_given(self.dropout, "`dropout` is given twice") }
    }

    /// Whether anything but the scale and the range of keys changes a weight.
    pub(super) fn is_changed(&self) -> bool {
        self.cap.is_some() || self.dropout.is_some() || self.mask.is_some() || self.functions[0].is_some()
    }

    pub(super) fn unless_given<X>(self, earlier: Option<X>, mistake: &'static str) -> Self {
        ScoreArgs { mistake: self.mistake.or(earlier.map(|_| mistake)), ..self }
    }

    /// Hides the keys that are `window` or more positions from the query. Tiles of such keys are never read.
    pub fn window(self, window: usize) -> Self {
        let window = window.min(2 * MAX_LENGTH) as i32;
        ScoreArgs { window: Some(self.window.map_or(window, |earlier| earlier.min(window))), ..self }
    }

    /// Passes each scaled score through `function`, which may read `tensors`, after any functions given before. A key
    /// that one of those hides stays hidden.
    pub fn function<const M: usize>(
        self,
        function: ScoreFn<M>,
        tensors: [&'a DeviceTensor<f32>; M],
    ) -> ScoreArgs<'a, M> {
        let ScoreArgs { scale, is_causal, window, cap, sinks, dropout, mask, block_lists, .. } = self;
        let ScoreArgs { mut functions, mut earlier_tensors, tensors: last, mistake, .. } = self;
        // SAFETY: only `call::<M>` gets the address.
        let address = unsafe { std::mem::transmute::<ScoreFn<M>, fn()>(function) };
        let fits =
            chain::append(&mut functions, [(address, call::<M> as _, M)]) && chain::append(&mut earlier_tensors, last);
        let mistake = mistake.or((!fits).then_some(chain::TOO_LONG));
        ScoreArgs {
            scale,
            is_causal,
            window,
            cap,
            sinks,
            dropout,
            mask,
            block_lists,
            functions,
            earlier_tensors,
            tensors,
            mistake,
        }
    }
}

/// # Safety
///
/// `address` must be that of a `ScoreFn<M>`.
unsafe fn call<const M: usize>(address: fn(), score: Val<f32>, place: ScorePlace, tensors: &[In<f32>]) -> Val<f32> {
    // SAFETY: the caller's promise.
    let function = unsafe { std::mem::transmute::<fn(), ScoreFn<M>>(address) };
    function(score, place, &std::array::from_fn(|n| tensors[n].clone()))
}

#[device]
impl<const N: usize> Score<N> {
    /// Refuses a mistake in building it, and what does not suit so many sequences and query heads.
    pub(super) fn require_valid(&self, sequences: Val<usize>, heads: Val<usize>) {
        require(self.mistake.is_none(), self.mistake.unwrap_or_default());
        // The products' maximum is taken before the scale, which must keep their order.
        if let Some(scale) = self.scale {
            require((scale > 0.0) & (scale < f32::INFINITY), "the scale must be positive and finite");
        }
        if let Some(cap) = self.cap {
            require((cap >= f32::MIN_POSITIVE) & (cap <= MAX_CAP), "the soft cap must be positive and at most 1024");
        }
        if let Some(sinks) = &self.sinks {
            require(sinks.rank() == 1, "the sinks must be a vector");
            require(sinks.dim(0) == heads, "there must be one sink for each query head");
        }
        if let Some((probability, _)) = self.dropout {
            require((probability >= 0.0) & (probability < 1.0), "dropout's probability must be at least 0 and below 1");
        }
        if let Some((.., [batch, mask_heads, ..])) = self.mask {
            require(
                (batch == 1) | (batch == sequences),
                "the mask must be made for 1 sequence, or for all of the batch",
            );
            require(
                (mask_heads == 1) | (mask_heads == heads),
                "the mask must be made for 1 head, or for all query heads",
            );
        }
    }

    pub(super) fn has_functions(&self) -> bool {
        self.functions[0].is_some()
    }

    /// Whether any mask leaves a key to a query, at a place within its own sizes.
    pub(super) fn allows(&self, [batch, head, query, key]: [Val<usize>; 4]) -> Val<bool> {
        let Some((address, call, tensors, sizes)) = &self.mask else { return true.into() };
        // What is past an end stands for the last, so that a function that indexes by them stays in range.
        let [batch, head, query, key] = [(batch, 0), (head, 1), (query, 2), (key, 3)]
            .map(|(at, mode): (Val<usize>, usize)| at.min(sizes[mode].saturating_sub(1)));
        let distance = query as i32 + sizes[3] as i32 - sizes[2] as i32 - key as i32;
        let tensors: Vec<_> = tensors.iter().flatten().cloned().collect();
        // SAFETY: `BlockMask::new` paired them.
        unsafe { call(*address, ScorePlace { batch, head, query, key, distance }, &tensors) }
    }

    /// A scaled score after all the functions.
    pub(super) fn changed(&self, score: Val<f32>, place: ScorePlace) -> Val<f32> {
        let tensors: Vec<_> = self.earlier_tensors.iter().flatten().chain(&self.tensors).cloned().collect();
        let functions = chain::with_operands(&self.functions, &tensors).enumerate();
        functions.fold(score, |score: Val<f32>, (number, (address, call, tensors))| {
            // SAFETY: `ScoreArgs::function` paired them.
            let changed = unsafe { call(address, score, place, tensors) };
            ((score == f32::NEG_INFINITY) & (number > 0)).select(score, changed)
        })
    }
}
