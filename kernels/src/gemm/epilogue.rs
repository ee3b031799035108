//! On the host: what a GEMM does with its product before it stores it.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Result, View};

use super::EpilogueFn;
use super::fusion::{BlockScalesArgs, BroadcastArgs, FusionArgs};
use super::scales::Scaling;

/// `function(alpha * product + beta * c, operands)`, computed in f32 and rounded once. The default changes nothing.
///
/// `c` and the operands broadcast to the result's shape as in NumPy: a bias is a vector of N.
#[derive(Clone, Copy)]
#[must_use]
pub struct Epilogue<'a, D, const N: usize = 0> {
    alpha: f32,
    beta: f32,
    c: Option<View<'a, D>>,
    function: Option<EpilogueFn<N>>,
    operands: [View<'a, D>; N],
    pub(super) scales: [Scaling<'a>; 2],
    pub(super) promotes: bool,
}

impl<D, const N: usize> fmt::Debug for Epilogue<'_, D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epilogue").field("alpha", &self.alpha).field("beta", &self.beta).finish_non_exhaustive()
    }
}

impl<D: Element> Default for Epilogue<'_, D> {
    fn default() -> Self {
        let scales = [Scaling::None; 2];
        Epilogue { alpha: 1.0, beta: 0.0, c: None, function: None, operands: [], scales, promotes: false }
    }
}

impl<'a, D: Element, const N: usize> Epilogue<'a, D, N> {
    /// Multiplies the product by `alpha`.
    pub fn alpha(self, alpha: f32) -> Self {
        Epilogue { alpha, ..self }
    }

    /// Adds `beta * c`. With `beta` zero, `c` is not read.
    pub fn plus(self, beta: f32, c: &'a DeviceTensor<D>) -> Self {
        Epilogue { beta, c: Some(c.view()), ..self }
    }

    /// Adds `beta` times what the result held before, in place of any `c`. With `beta` zero, that is not read.
    pub fn accumulate(self, beta: f32) -> Self {
        Epilogue { beta, c: None, ..self }
    }

    /// Ends with a `#[device]` function of each value and of the operands' elements at its place, such as those of
    /// [`epilogues`](super::epilogues). It also runs on the zeros past the edges of a tile, so it should assert nothing.
    pub fn function<const M: usize>(
        self,
        function: EpilogueFn<M>,
        operands: [&'a DeviceTensor<D>; M],
    ) -> Epilogue<'a, D, M> {
        let Epilogue { alpha, beta, c, scales, promotes, .. } = self;
        Epilogue {
            alpha,
            beta,
            c,
            function: Some(function),
            operands: operands.map(DeviceTensor::view),
            scales,
            promotes,
        }
    }

    /// The epilogue for a result of `shape`, with its tensors broadcast to that.
    pub fn fitted(&self, shape: &[usize]) -> Result<Epilogue<'_, D, N>> {
        let mut fitted: Epilogue<'_, D, N> = *self;
        fitted.c = self.c.as_ref().map(|c| broadcast("C", c, shape)).transpose()?;
        for (fitted, operand) in fitted.operands.iter_mut().zip(&self.operands) {
            *fitted = broadcast("an operand of the epilogue", operand, shape)?;
        }
        Ok(fitted)
    }

    /// A [fitted](Epilogue::fitted) epilogue, for the transpose of the result.
    pub fn transposed(self) -> Self {
        let (c, operands) = (self.c.map(View::transposed), self.operands.map(View::transposed));
        Epilogue { c, operands, scales: [self.scales[1].transposed(), self.scales[0].transposed()], ..self }
    }

    /// A [fitted](Epilogue::fitted) epilogue, as the argument for a kernel's [`Fusion`](super::Fusion).
    pub fn args(&self) -> FusionArgs<'_, D, N> {
        let reads_c = self.beta != 0.0;
        FusionArgs {
            scales: self.scales.each_ref().map(|scales| match scales {
                Scaling::Result(values) => Some(broadcast_args(values)),
                _ => None,
            }),
            block_scales: self.scales.each_ref().map(|scales| match scales {
                Scaling::Blocks(values, rows) => Some(BlockScalesArgs { values, rows: *rows }),
                _ => None,
            }),
            promotes: self.promotes,
            alpha: Some(self.alpha).filter(|&alpha| alpha != 1.0),
            beta: reads_c.then_some(self.beta),
            c: self.c.as_ref().filter(|_| reads_c).map(|c| broadcast_args(c)),
            function: self.function,
            operands: self.operands.each_ref().map(|operand| broadcast_args(operand)),
        }
    }

    /// Whether it does enough work for the choice of a config to notice.
    pub(super) fn is_heavy(&self) -> bool {
        self.function.is_some() || self.beta != 0.0
    }
}

fn broadcast<'a, T: Element>(name: &str, tensor: &'a DeviceTensor<T>, shape: &[usize]) -> Result<View<'a, T>> {
    let given = tensor.shape();
    let refusal = |_| Error::argument(format!("{name} has the shape {given:?}, which does not broadcast to {shape:?}"));
    tensor.broadcast(shape).map_err(refusal)
}

fn broadcast_args<T: Element>(values: &DeviceTensor<T>) -> BroadcastArgs<'_, T> {
    let mut varies = values.strides().iter().rev().map(|&stride| stride != 0);
    let (across, down) = (varies.next().unwrap_or(false), varies.next().unwrap_or(false));
    BroadcastArgs { values, varies: [down, across] }
}
