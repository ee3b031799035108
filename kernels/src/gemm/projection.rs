//! A model's linear layer with the small kernels on either side of it.

use std::fmt;

use warploom::prelude::*;
use warploom::{DType, Error, Float, Result, View, ViewMut};

use super::{Epilogue, Gemm, QuantizedGemm, QuantizedWeights, gemv};
use crate::elementwise;
use crate::rope::{RopeCacheArgs, rope_append_rows};
use crate::rows::{Norm, normalize};

/// The K by N weights of a [`Projection`]. A view and 4-bit weights each convert into it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ProjectionWeights<'a, T: Element> {
    /// One token is fastest with contiguous columns, as the transpose of a checkpoint's matrix has.
    Dense(View<'a, T>),
    /// Multiplied by [`QuantizedGemm`].
    Quantized(&'a QuantizedWeights<T>),
}

impl<'a, T: Element> From<View<'a, T>> for ProjectionWeights<'a, T> {
    fn from(weights: View<'a, T>) -> Self {
        ProjectionWeights::Dense(weights)
    }
}

impl<'a, T: Element> From<&'a QuantizedWeights<T>> for ProjectionWeights<'a, T> {
    fn from(weights: &'a QuantizedWeights<T>) -> Self {
        ProjectionWeights::Quantized(weights)
    }
}

/// `y = rope_append(epilogue(rms_norm(x) * weights))`, with a row for each token, and each step but the product optional.
///
/// It runs the kernels of [`rms_norm`](crate::rms_norm), [`Gemm`] or [`QuantizedGemm`], and [`rope_append`](crate::rope_append).
/// For one token and dense weights the last two are one kernel. `x` may be wider than the weights, as a residual stream in f32
/// is, and is rounded to their type after the norm.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::Projection;
///
/// let device = Device::from_env()?;
/// let (x, norm) = (device.upload(&[3.0f32; 64], (1, 64))?, device.upload(&[0.5; 64], 64)?);
/// let (weights, mut y) = (device.upload(&[bf16::ONE; 8 * 64], (8, 64))?, device.zeros::<f32>((1, 8))?);
/// Projection::new(&x, weights.transposed(), &mut y).rms_norm(&norm, 1e-9).launch(&device)?;
/// assert!(device.download(&y)?.iter().all(|y| (y - 32.0).abs() < 1e-4));
/// # Ok::<(), warploom::Error>(())
/// ```
#[must_use = "a projection runs only when it is launched: add `.launch(&device)`"]
pub struct Projection<'a, X: Element, T: Element, D: Element, const N: usize = 0> {
    x: View<'a, X>,
    weights: ProjectionWeights<'a, T>,
    y: ViewMut<'a, D>,
    norm: Option<(&'a DeviceTensor<X>, f32)>,
    epilogue: Epilogue<'a, D, N>,
    rope: Option<RopeCacheArgs<'a, D>>,
}

impl<'a, X: Element, T: Real + Float, D: Element> Projection<'a, X, T, D> {
    /// The plain product of `x`, which is M by K.
    pub fn new(
        x: &'a DeviceTensor<X>,
        weights: impl Into<ProjectionWeights<'a, T>>,
        y: &'a mut DeviceTensor<D>,
    ) -> Self {
        Projection {
            x: x.view(),
            weights: weights.into(),
            y: y.view_mut(),
            norm: None,
            epilogue: Epilogue::default(),
            rope: None,
        }
    }
}

impl<'a, X: Element, T: Real + Float, D: Element, const N: usize> Projection<'a, X, T, D, N> {
    /// Multiplies the [`rms_norm`](crate::rms_norm) of each row.
    pub fn rms_norm(self, weight: &'a DeviceTensor<X>, epsilon: f32) -> Self {
        let epilogue = self.epilogue.refusing(self.norm.is_some(), "`rms_norm` is given twice");
        Projection { norm: Some((weight, epsilon)), epilogue, ..self }
    }

    /// Passes the product through `epilogue`, which may [`accumulate`](Epilogue::accumulate) into a residual stream.
    pub fn epilogue<const M: usize>(self, epilogue: Epilogue<'a, D, M>) -> Projection<'a, X, T, D, M> {
        let Projection { x, weights, y, norm, epilogue: earlier, rope } = self;
        Projection { x, weights, y, norm, epilogue: epilogue.replacing(&earlier), rope }
    }

    /// Ends with [`rope_append`](crate::rope_append) of each row, which has the heads of the queries, then of the keys, then of
    /// the values. It joins the product's kernel only with [interleaved](crate::RopeConfig::interleaved) pairs.
    pub fn rope_append(self, cache: RopeCacheArgs<'a, D>) -> Self {
        let epilogue = self.epilogue.refusing(self.rope.is_some(), "`rope_append` is given twice");
        Projection { rope: Some(cache), epilogue, ..self }
    }

    /// Queues it on the device's stream.
    pub fn launch(self, device: &Device) -> Result<()> {
        let [m, n, k] = self.sizes()?;
        let Projection { x, weights, mut y, norm, epilogue, mut rope } = self;
        let fitted = epilogue.fitted_to_product(&[m, n])?;
        rope.as_ref().map(|rope| rope.heads_in(y.shape()[1])).transpose()?;
        let narrowed = narrowed::<X, T>(device, &x, norm)?;
        let x = narrowed.as_ref().map_or_else(|| x.recast(), |x| Ok(x.view()))?;
        match weights {
            ProjectionWeights::Dense(weights) if weights.strides()[0] == 1 && gemv::serves([m, n, k]) => {
                let joined =
                    rope.take_if(|rope| epilogue.joined_columns() == 1 && rope.config.suits_runs(gemv::COLUMNS));
                gemv::launch(device, (&x, &weights), &mut y, fitted, joined)
            }
            ProjectionWeights::Dense(weights) => Gemm::new(&x, &weights, &mut y).epilogue(epilogue).launch(device),
            ProjectionWeights::Quantized(weights) => {
                QuantizedGemm::new(&x, weights, &mut y).epilogue(epilogue).launch(device)
            }
        }?;
        rope.map_or(Ok(()), |rope| rope_append_rows(device, &mut y, rope))
    }

    /// `[m, n, k]`.
    fn sizes(&self) -> Result<[usize; 3]> {
        if T::DTYPE.bits() != 16 || !matches!(X::DTYPE, DType::F16 | DType::BF16 | DType::F32) {
            let (x, weights) = (X::DTYPE, T::DTYPE);
            return Err(Error::argument(format!(
                "a projection takes f16, bf16 or f32 times f16 or bf16, not {x} times {weights}"
            )));
        }
        let weights = match self.weights {
            ProjectionWeights::Dense(ref weights) => weights.shape(),
            ProjectionWeights::Quantized(weights) => &<[usize; 2]>::from(weights.shape()),
        };
        match (self.x.shape(), weights, self.y.shape()) {
            (&[m, k], &[inner, n], &[rows, columns])
                if [inner, rows, columns * self.epilogue.joined_columns()] == [k, m, n] =>
            {
                Ok([m, n, k])
            }
            (x, _, y) => Err(Error::argument(format!(
                "{x:?} times {weights:?} is no matrix of shape {y:?}, where a gate halves N"
            ))),
        }
    }
}

/// The rows, normalised and in `T`, unless they are that already.
fn narrowed<X: Element, T: Element>(
    device: &Device,
    x: &DeviceTensor<X>,
    norm: Option<(&DeviceTensor<X>, f32)>,
) -> Result<Option<Buffer<T>>> {
    if norm.is_none() && X::DTYPE == T::DTYPE {
        return Ok(None);
    }
    let mut rows = device.uninit(x.shape())?;
    match norm {
        Some((weight, epsilon)) => normalize(device, x, None, (weight, None), epsilon, &mut rows, Norm::Rms),
        None => elementwise(device, [x], &mut rows, |[x]| x.cast()),
    }?;
    Ok(Some(rows))
}

impl<X: Element, T: Element, D: Element, const N: usize> fmt::Debug for Projection<'_, X, T, D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection").field("x", &self.x).field("y", &self.y).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RopeConfig;
    use crate::gemm::FusionArgs;

    #[test]
    fn the_kernel_of_one_token_compiles_with_no_spill() -> Result<()> {
        let (row, mut d) = (Buffer::<bf16>::stand_in((1, 4096))?, Buffer::<bf16>::stand_in((1, 6144))?);
        let (angles, positions, page_table) =
            (&Buffer::stand_in((64, 2, 64))?, &Buffer::stand_in(1)?, &Buffer::stand_in((1, 4))?);
        let (keys, values) = (&mut Buffer::stand_in((4, 16, 8, 128))?, &mut Buffer::stand_in((4, 16, 8, 128))?);
        let (weights, config) = (Buffer::<bf16>::stand_in((6144, 4096))?, RopeConfig::new(128).interleaved());
        let epilogue = Epilogue::default();
        for (&arch, warps) in Arch::ALL.iter().flat_map(|arch| [(arch, 3), (arch, 8)]) {
            let rope = RopeCacheArgs { angles, positions, page_table, keys, values, config };
            let fusion = FusionArgs { has_settled_weights: Some(true), ..epilogue.args() };
            let report = gemv::gemv(&row, &weights.transposed(), &mut d, fusion, Some(rope), warps).report(arch)?;
            assert!(!report.spills() && report.warnings.is_empty(), "{arch}: {report}");
        }
        Ok(())
    }
}
