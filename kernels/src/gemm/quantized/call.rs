//! The call that users reach for.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Float, Result, View, ViewMut};

use super::convert::gathered_columns;
use super::shape::{Shape, Types};
use super::{PackedWeightsArgs, QuantizedWeights, grouped_quantized_gemm, quantized_gemm};
use crate::gemm::choice::Choice;
use crate::gemm::cost::Candidate;
use crate::gemm::repack::{Packed, empty_product};
use crate::{Epilogue, GemmConfig};

/// `d = epilogue(a * weights)`, for `a` of M by K and 4-bit `weights` of K by N, summed in f32.
///
/// The result is that of a [`Gemm`](crate::Gemm) with the [dequantised](QuantizedWeights::dequantize) weights, but for
/// the order of the sums. `a` and `d` may have any sizes and strides.
#[must_use = "a GEMM runs only when it is launched: add `.launch(&device)`"]
pub struct QuantizedGemm<'a, T, D, const N: usize = 0> {
    a: View<'a, T>,
    weights: &'a QuantizedWeights<T>,
    d: ViewMut<'a, D>,
    epilogue: Epilogue<'a, D, N>,
    counts: Option<&'a DeviceTensor<u32>>,
    choice: Choice,
}

impl<'a, T: Real + Float, D: Element> QuantizedGemm<'a, T, D> {
    /// The plain product, with a config chosen at once from the shapes.
    pub fn new(a: &'a DeviceTensor<T>, weights: &'a QuantizedWeights<T>, d: &'a mut DeviceTensor<D>) -> Self {
        QuantizedGemm {
            a: a.view(),
            weights,
            d: d.view_mut(),
            epilogue: Epilogue::default(),
            counts: None,
            choice: Choice::default(),
        }
    }
}

impl<'a, T: Real + Float, D: Element, const N: usize> QuantizedGemm<'a, T, D, N> {
    /// Passes the product through `epilogue`. A second epilogue is refused at the launch.
    pub fn epilogue<const M: usize>(self, epilogue: Epilogue<'a, D, M>) -> QuantizedGemm<'a, T, D, M> {
        let QuantizedGemm { a, weights, d, epilogue: earlier, counts, choice } = self;
        QuantizedGemm { a, weights, d, epilogue: epilogue.replacing(&earlier), counts, choice }
    }

    /// As [`Gemm::grouped`](crate::Gemm::grouped), for [stacked](QuantizedWeights::stack) weights.
    pub fn grouped(self, counts: &'a DeviceTensor<u32>) -> Self {
        let epilogue = self.epilogue.refusing(self.counts.is_some(), "`grouped` is given twice");
        QuantizedGemm { epilogue, counts: Some(counts), ..self }
    }

    /// Uses a config of the caller's choice. The operands are always swapped, so its tile is N by M by K, and a cluster
    /// shares the activations.
    pub fn config(self, config: GemmConfig) -> Self {
        QuantizedGemm { choice: Choice::Fixed(config), ..self }
    }

    /// Uses the fastest config for these shapes, which the first call finds with [`Device::autotune`].
    pub fn tuned(self) -> Self {
        QuantizedGemm { choice: Choice::Tuned, ..self }
    }

    /// The configs that [`QuantizedGemm::tuned`] would time. The first is the one that is used without tuning.
    pub fn candidates(self, device: &Device) -> Result<Vec<GemmConfig>> {
        let shape = self.shape()?;
        Ok(if shape.sizes.contains(&0) { Vec::new() } else { shape.favourites(device).to_vec() })
    }

    /// Every config that the [cost model](crate::cost) ranks, its favourite first.
    pub fn all_candidates(self, device: &Device) -> Result<Vec<Candidate>> {
        let shape = self.shape()?;
        Ok(if shape.sizes.contains(&0) { Vec::new() } else { shape.candidates(device) })
    }

    /// Queues the product on the device's stream.
    pub fn launch(mut self, device: &Device) -> Result<()> {
        let (shape, product) = (self.shape()?, [self.weights.experts(), self.d.shape()[0], self.weights.shape().1]);
        let epilogue = self.epilogue.fitted_to_product(&product[usize::from(self.counts.is_none())..])?;
        match (shape.sizes, self.counts) {
            ([0, _, _] | [_, 0, _], _) => return Ok(()),
            ([_, _, 0], None) => return empty_product(&mut self.d, epilogue.args()).launch(device),
            _ => {}
        }
        let reordered = self.weights.order().map(|order| gathered_columns(device, &self.a, order)).transpose()?;
        let a = reordered.as_ref().map_or(self.a, |a| a.view());
        // A group can start at any row, which along a contiguous mode would not be aligned.
        let packed =
            if self.counts.is_some() { Packed::new(device, a, false)? } else { Packed::in_own_major(device, a)? };
        let a = packed.view()?;
        let mut launch = |device: &Device, config: GemmConfig| {
            let (d, fusion) = (&mut *self.d, epilogue.args());
            let weights = PackedWeightsArgs { is_reordered: false, ..self.weights.args() };
            match self.counts {
                Some(counts) => grouped_quantized_gemm(&a, weights, counts, d, fusion, config).launch(device),
                None => quantized_gemm(&a, weights, d, fusion, config).launch(device),
            }
        };
        match self.choice {
            Choice::Fixed(config) => launch(device, config),
            Choice::Modelled => launch(device, shape.favourites(device).first().copied().unwrap_or_default()),
            Choice::Tuned => device.autotune("quantized_gemm", shape, &shape.favourites(device)[..], launch).map(drop),
        }
    }

    fn shape(&self) -> Result<Shape> {
        let (a, (k, n), d) = (self.a.shape(), self.weights.shape(), self.d.shape());
        let (experts, joined) = (self.weights.experts(), self.epilogue.joined_columns());
        let m = match (a, d) {
            (&[m, inner], &[rows, columns]) if [rows, columns * joined, inner] == [m, n, k] => m,
            _ => {
                let gating = if joined > 1 { ", where a gate halves N" } else { "" };
                return Err(Error::argument(format!("{a:?} times [{k}, {n}] is no matrix of shape {d:?}{gating}")));
            }
        };
        let types = Types::new::<D>(self.weights.format(), self.weights.group_size());
        match self.counts.map(|counts| counts.shape()) {
            None if experts == 1 => Ok(Shape { sizes: [m, n, k], types, is_grouped: false }),
            Some(counts) if counts == [experts] => Ok(Shape::of_groups([m, n, k], experts, types)),
            _ => Err(Error::argument(format!("the weights of {experts} experts need `grouped` with as many counts"))),
        }
    }
}

impl<T: Element, D: Element, const N: usize> fmt::Debug for QuantizedGemm<'_, T, D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuantizedGemm").field("a", &self.a).field("d", &self.d).finish_non_exhaustive()
    }
}
