//! On the host: what a GEMM does with its product before it stores it.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Result};

use super::block_scales::BlockScalesArgs;
use super::broadcast::{BroadcastArgs, Modes};
use super::fusion::{Functions, FusionArgs, NO_GATE, OperandArgs, link};
use super::scales::Scaling;
use super::{EpilogueFn, GateFn};
use crate::chain::{self, MAX_EARLIER_OPERANDS, MAX_FUNCTIONS};

/// `functions(alpha * product + beta * c)`, computed in f32 and rounded once. The default changes nothing.
///
/// The functions come last, in the order in which they were given; `N` counts the operands of the last. Any other part
/// that is given twice is refused at the launch. `c` and the operands broadcast to the result's shape as in NumPy: a
/// bias is a vector with an element for each column.
#[derive(Clone, Copy)]
#[must_use]
pub struct Epilogue<'a, D, const N: usize = 0> {
    parts: Parts<'a, D>,
    operands: [Operand<'a, D>; N],
    pub(super) scales: [Scaling<'a>; 2],
    pub(super) promotes: bool,
}

/// What another function leaves in place.
#[derive(Clone, Copy)]
struct Parts<'a, D> {
    alpha: Option<f32>,
    c: Option<(f32, &'a DeviceTensor<D>)>,
    old_factor: Option<f32>,
    functions: Functions,
    earlier_operands: [Option<Operand<'a, D>>; MAX_EARLIER_OPERANDS],
    gate: Option<GateFn>,
    /// The batches, rows and columns of the product that the tensors were given for, once that is known.
    extents: Option<[usize; 3]>,
    is_transposed: bool,
    mistake: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Operand<'a, D> {
    LikeResult(&'a DeviceTensor<D>),
    F32(&'a DeviceTensor<f32>),
}

impl<D, const N: usize> fmt::Debug for Epilogue<'_, D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let beta = self.parts.c.map(|(beta, _)| beta).or(self.parts.old_factor);
        f.debug_struct("Epilogue").field("alpha", &self.parts.alpha).field("beta", &beta).finish_non_exhaustive()
    }
}

impl<D: Element> Default for Epilogue<'_, D> {
    fn default() -> Self {
        let parts = Parts {
            alpha: None,
            c: None,
            old_factor: None,
            functions: [None; MAX_FUNCTIONS],
            earlier_operands: [None; MAX_EARLIER_OPERANDS],
            gate: None,
            extents: None,
            is_transposed: false,
            mistake: None,
        };
        Epilogue { parts, operands: [], scales: [Scaling::None; 2], promotes: false }
    }
}

impl<'a, D: Element, const N: usize> Epilogue<'a, D, N> {
    /// Multiplies the product by `alpha`.
    pub fn alpha(mut self, alpha: f32) -> Self {
        let is_second = self.parts.alpha.replace(alpha).is_some();
        self.refusing(is_second, "`alpha` is given twice")
    }

    /// Adds `beta * c`. With `beta` zero, `c` is not read.
    pub fn plus(mut self, beta: f32, c: &'a DeviceTensor<D>) -> Self {
        let is_second = self.parts.c.replace((beta, c)).is_some();
        self.refusing(is_second, "`plus` is given twice; add further tensors with `function`")
    }

    /// Adds `beta` times what the result held before. With `beta` zero, that is not read.
    pub fn accumulate(mut self, beta: f32) -> Self {
        let is_second = self.parts.old_factor.replace(beta).is_some();
        self.refusing(is_second, "`accumulate` is given twice")
    }

    /// Then applies a `#[device]` function of each value and of the operands' elements at its place, such as those of
    /// [`epilogues`](super::epilogues). It also runs on the zeros past the edges of a tile, so it should assert nothing.
    pub fn function<const M: usize>(
        self,
        function: EpilogueFn<M>,
        operands: [&'a DeviceTensor<D>; M],
    ) -> Epilogue<'a, D, M> {
        self.then(function, operands.map(Operand::LikeResult))
    }

    /// [`Epilogue::function`] with operands of f32, whatever the result's type.
    pub fn function_f32<const M: usize>(
        self,
        function: EpilogueFn<M>,
        operands: [&'a DeviceTensor<f32>; M],
    ) -> Epilogue<'a, D, M> {
        self.then(function, operands.map(Operand::F32))
    }

    /// Ends by joining each two columns into one: column `j` of the result is `gate` of columns `2j` and `2j + 1`. So B has
    /// twice the result's columns, as have the epilogue's tensors. [`epilogues::swiglu`](super::epilogues::swiglu) is such a
    /// function.
    pub fn gated(mut self, gate: GateFn) -> Self {
        let is_second = self.parts.gate.replace(gate).is_some();
        self.refusing(is_second, "`gated` is given twice")
    }

    fn then<const M: usize>(self, function: EpilogueFn<M>, operands: [Operand<'a, D>; M]) -> Epilogue<'a, D, M> {
        let Epilogue { mut parts, operands: last, scales, promotes } = self;
        let fits =
            chain::append(&mut parts.functions, [link(function)]) && chain::append(&mut parts.earlier_operands, last);
        Epilogue { parts, operands, scales, promotes }
            .refusing(!fits, chain::TOO_LONG)
            .refusing(parts.gate.is_some(), "`gated` must come after the functions")
    }

    /// In place of `earlier`, which must change nothing.
    pub(super) fn replacing<const M: usize>(mut self, earlier: &Epilogue<D, M>) -> Self {
        let is_second = earlier.is_heavy() || earlier.parts.alpha.is_some();
        self.parts.mistake = earlier.parts.mistake.or(self.parts.mistake);
        self.refusing(is_second, "`epilogue` is given twice; chain the calls on one `Epilogue`")
    }

    /// Keeps the first mistake in building a product, for its launch to report.
    pub(super) fn refusing(mut self, is_mistaken: bool, cause: &'static str) -> Self {
        self.parts.mistake = self.parts.mistake.or(is_mistaken.then_some(cause));
        self
    }

    /// The epilogue for a result of `shape`, if it was built rightly and its tensors broadcast to that.
    pub fn fitted(&self, shape: &[usize]) -> Result<Epilogue<'_, D, N>> {
        if self.parts.gate.is_some() { Err(Error::argument(NO_GATE)) } else { self.fitted_to_product(shape) }
    }

    fn accumulates(&self) -> bool {
        self.parts.old_factor.is_some_and(|beta| beta != 0.0)
    }

    /// How many columns of the product make one of the result.
    pub(super) fn joined_columns(&self) -> usize {
        1 + usize::from(self.parts.gate.is_some())
    }

    /// The same for a kernel that takes a gate, and for the shape of its product.
    pub(super) fn fitted_to_product(&self, shape: &[usize]) -> Result<Epilogue<'_, D, N>> {
        if self.parts.gate.is_some() && self.accumulates() {
            return Err(Error::argument("a gated epilogue cannot `accumulate`, since its result has half the columns"));
        }
        let Parts { c, earlier_operands, is_transposed, mistake, .. } = &self.parts;
        mistake.map_or(Ok(()), |cause| Err(Error::argument(cause)))?;
        let mut extents = match *shape {
            [rows, columns] => [1, rows, columns],
            [batches, rows, columns] => [batches, rows, columns],
            _ => return Err(Error::argument(format!("a result of shape {shape:?} is no matrix or batch of matrices"))),
        };
        if *is_transposed {
            extents.swap(1, 2);
        }
        let ensure_fits = |name: &str, given: &[usize]| {
            let shape = &extents[3 - shape.len()..];
            let mut pairs = given.iter().rev().zip(shape.iter().rev());
            let fits = given.len() <= shape.len() && pairs.all(|(given, needed)| given == needed || *given == 1);
            let cause = || format!("{name} has the shape {given:?}, which does not broadcast to {shape:?}");
            fits.then_some(()).ok_or_else(|| Error::argument(cause()))
        };
        c.map_or(Ok(()), |(_, c)| ensure_fits("C", c.shape()))?;
        for operand in earlier_operands.iter().flatten().chain(&self.operands) {
            let given = match operand {
                Operand::LikeResult(values) => values.shape(),
                Operand::F32(values) => values.shape(),
            };
            ensure_fits("an operand of the epilogue", given)?;
        }
        Ok(Epilogue { parts: Parts { extents: Some(extents), ..self.parts }, ..*self })
    }

    /// The epilogue for the transpose of the result.
    pub fn transposed(mut self) -> Self {
        self.parts.is_transposed ^= true;
        Epilogue { scales: [self.scales[1].transposed(), self.scales[0].transposed()], ..self }
    }

    /// The argument for a kernel's [`Fusion`](super::Fusion).
    pub fn args(&self) -> FusionArgs<'_, D, N> {
        let Parts { alpha, c, old_factor, functions, earlier_operands, gate, extents, is_transposed, mistake } =
            &self.parts;
        let modes = |shape: &[usize], strides: &[usize]| Modes::new(shape, strides, *extents, *is_transposed);
        let own =
            |values: &'a DeviceTensor<D>| BroadcastArgs { values, modes: modes(values.shape(), values.strides()) };
        let operand = |operand: &Operand<'a, D>| match *operand {
            Operand::LikeResult(values) => OperandArgs { like_result: Some(own(values)), of_f32: None },
            Operand::F32(values) => {
                let modes = modes(values.shape(), values.strides());
                OperandArgs { like_result: None, of_f32: Some(BroadcastArgs { values, modes }) }
            }
        };
        FusionArgs {
            scales: self.scales.each_ref().map(|scales| match scales {
                Scaling::Result(values) => Some(BroadcastArgs { values, modes: Modes::of_whole(values.strides()) }),
                _ => None,
            }),
            block_scales: self.scales.each_ref().map(|scales| match scales {
                Scaling::Blocks(values, rows) => Some(BlockScalesArgs { values, rows: *rows }),
                _ => None,
            }),
            promotes: self.promotes,
            alpha: alpha.filter(|&alpha| alpha != 1.0),
            beta: c.map(|(beta, _)| beta).filter(|&beta| beta != 0.0),
            c: c.filter(|&(beta, _)| beta != 0.0).map(|(_, c)| own(c)),
            old_factor: old_factor.filter(|&beta| beta != 0.0),
            functions: *functions,
            earlier_operands: earlier_operands.each_ref().map(|slot| slot.as_ref().map(operand)),
            operands: self.operands.each_ref().map(operand),
            gate: gate.map(|gate| (gate, usize::from(!is_transposed))),
            needs_second_tile: self.needs_second_tile(),
            has_settled_weights: None,
            mistake: *mistake,
        }
    }

    /// Whether it does enough work for the choice of a config to notice.
    pub(super) fn is_heavy(&self) -> bool {
        let Parts { c, old_factor, functions, gate, .. } = &self.parts;
        functions[0].is_some()
            || gate.is_some()
            || c.iter().map(|(beta, _)| beta).chain(old_factor).any(|&beta| beta != 0.0)
    }

    /// Whether it takes registers for another tile as large as the accumulator.
    pub(super) fn needs_second_tile(&self) -> bool {
        let Parts { c, earlier_operands, gate, extents, .. } = &self.parts;
        let is_full = |shape, strides| Modes::new(shape, strides, *extents, false).is_full();
        let reads_c = c.is_some_and(|(beta, c)| beta != 0.0 && is_full(c.shape(), c.strides()));
        let reads_operand = earlier_operands.iter().flatten().chain(&self.operands).any(|operand| match operand {
            Operand::LikeResult(values) => is_full(values.shape(), values.strides()),
            Operand::F32(values) => is_full(values.shape(), values.strides()),
        });
        self.promotes || self.accumulates() || gate.is_some() || reads_c || reads_operand
    }
}
