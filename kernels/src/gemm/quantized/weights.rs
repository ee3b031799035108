//! On the host: a matrix of 4-bit weights, packed for the tensor cores.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Float, Result, ViewMut, e2m1, u4};

use super::convert::{RUN, check_zero_points, gathered_columns, pack_blocks, round_groups, unpack_blocks};
use super::format::widened_zero;
use super::packing::{BLOCK, STORED_BLOCK};
use super::{PackedWeightsArgs, WeightFormat};
use crate::elementwise;

const MAX_GROUP_SIZE: usize = 1 << 30;

/// A K by N matrix of 4-bit weights, to multiply activations of type `T`: `f16` or `bf16`.
///
/// Each column is cut into groups of `group_size` weights, a power of two from 16 on, which share a scale. The last
/// group may be short. The order of the codes is the same on every architecture.
pub struct QuantizedWeights<T> {
    shape: [usize; 2],
    format: WeightFormat,
    group_size: usize,
    /// Their blocks follow each other along N.
    experts: usize,
    /// If the rows are stored in another order: which row each stored one is, and where each row is stored.
    pub(super) order: Option<[Buffer<u32>; 2]>,
    codes: Buffer<u4>,
    /// Groups by N, padded to whole blocks, like the zero points.
    scales: Buffer<T>,
    zeros: Option<Buffer<T>>,
}

impl<T: Real + Float> QuantizedWeights<T> {
    /// Rounds `weights`, of K by N with any strides, to the nearest codes. Each group's scale spans its weights and zero.
    /// With a mode of experts in front, the result is their [stack](QuantizedWeights::stack). A weight that is not finite in `T` fails the next synchronisation.
    pub fn quantize<S: Float>(
        device: &Device,
        weights: &DeviceTensor<S>,
        format: WeightFormat,
        group_size: usize,
    ) -> Result<Self> {
        if let &[experts, _, _] = weights.shape() {
            let one = |expert| Self::quantize(device, &weights.select(0, expert)?, format, group_size);
            return Self::stack(device, &(0..experts).map(one).collect::<Result<Vec<_>>>()?);
        }
        let mut this = Self::allocate(Some(device), 1, weights.shape(), format, group_size)?;
        let [k, n] = this.shape;
        let mut codes = device.uninit((n, k.next_multiple_of(RUN)))?;
        let mut scales = this.scales.view_mut().transposed();
        let mut zeros = this.zeros.as_mut().map(|zeros| zeros.view_mut().transposed());
        round_groups(&weights.transposed(), &mut codes, &mut scales, zeros.as_deref_mut(), format, group_size)
            .launch(device)?;
        pack_blocks(&codes, &mut this.codes).launch(device)?;
        Ok(this)
    }

    /// Packs weights that are already in [`WeightFormat::Int4`]: codes of K by N, and a row of scales and of zero points
    /// for each group. A zero point times its scale that overflows `T` fails the next synchronisation.
    pub fn from_int4(
        device: &Device,
        codes: &DeviceTensor<u4>,
        scales: &DeviceTensor<T>,
        zeros: &DeviceTensor<u4>,
        group_size: usize,
    ) -> Result<Self> {
        let mut this = Self::from_codes(device, codes, scales, WeightFormat::Int4, group_size)?;
        let n = this.shape[1];
        if let Some(padded) = &mut this.zeros {
            elementwise(device, [zeros], &mut *place_of("zero points", zeros.shape(), padded, n)?, |[x]| {
                widened_zero(x)
            })?;
            check_zero_points(zeros, scales).launch(device)?;
        }
        Ok(this)
    }

    /// Packs weights that are already in [`WeightFormat::E2m1`]: codes of K by N, and a row of scales for each group.
    pub fn from_e2m1(
        device: &Device,
        codes: &DeviceTensor<e2m1>,
        scales: &DeviceTensor<T>,
        group_size: usize,
    ) -> Result<Self> {
        Self::from_codes(device, &codes.recast::<u4>()?, scales, WeightFormat::E2m1, group_size)
    }

    /// Weights with no memory, which are enough to specialise a kernel.
    pub fn stand_in((k, n): (usize, usize), format: WeightFormat, group_size: usize) -> Result<Self> {
        Self::allocate(None, 1, &[k, n], format, group_size)
    }

    /// Copies the weights of some experts into one, for a [grouped](super::QuantizedGemm::grouped) product. They must have one
    /// shape, format and group size, and rows that are not reordered.
    pub fn stack(device: &Device, experts: &[Self]) -> Result<Self> {
        let first = experts.first().ok_or_else(|| Error::argument("a stack needs at least one expert"))?;
        let kind = |it: &Self| (it.shape, it.format, it.group_size, it.experts, it.order.is_some());
        if let Some(odd) = experts.iter().find(|it| kind(it) != (first.shape, first.format, first.group_size, 1, false))
        {
            return Err(Error::argument(format!("{odd:?} cannot be stacked as an expert beside {first:?}")));
        }
        let mut this = Self::allocate(Some(device), experts.len(), &first.shape, first.format, first.group_size)?;
        let (blocks, columns) = (first.codes.shape()[0], first.scales.shape()[1]);
        for (number, expert) in experts.iter().enumerate() {
            let mut codes = this.codes.view_mut().narrow(0, number * blocks, blocks)?.recast::<u32>()?;
            elementwise(device, [&*expert.codes.recast::<u32>()?], &mut codes, |[x]| x)?;
            for (own, all) in
                [(&expert.scales, &mut this.scales)].into_iter().chain(expert.zeros.iter().zip(&mut this.zeros))
            {
                elementwise(device, [&**own], &mut all.view_mut().narrow(1, number * columns, columns)?, |[x]| x)?;
            }
        }
        Ok(this)
    }

    /// Writes the values that a product uses to `weights`, of K by N after any mode of experts.
    pub fn dequantize(&self, device: &Device, weights: &mut DeviceTensor<T>) -> Result<()> {
        let [k, n] = self.shape;
        if weights.shape() != [self.experts, k, n] && (weights.shape() != self.shape || self.experts > 1) {
            return Err(Error::argument(format!("{self:?} do not fill a tensor of shape {:?}", weights.shape())));
        }
        let mut weights = weights.view_mut().reshape((self.experts, k, n))?.transposed();
        unpack_blocks(self.args(), &mut weights).launch(device)?;
        let Some([_, places]) = &self.order else { return Ok(()) };
        let restored = gathered_columns(device, &weights.view().select(0, 0)?, places)?;
        elementwise(device, [&*restored], &mut weights, |[x]| x)
    }

    fn from_codes(
        device: &Device,
        codes: &DeviceTensor<u4>,
        scales: &DeviceTensor<T>,
        format: WeightFormat,
        group_size: usize,
    ) -> Result<Self> {
        let mut this = Self::allocate(Some(device), 1, codes.shape(), format, group_size)?;
        elementwise(
            device,
            [scales],
            &mut *place_of("scales", scales.shape(), &mut this.scales, this.shape[1])?,
            |[x]| x,
        )?;
        pack_blocks(&codes.transposed(), &mut this.codes).launch(device)?;
        Ok(this)
    }

    fn allocate(
        device: Option<&Device>,
        experts: usize,
        shape: &[usize],
        format: WeightFormat,
        group_size: usize,
    ) -> Result<Self> {
        fn zeroed<U: Element>(device: Option<&Device>, shape: &[usize]) -> Result<Buffer<U>> {
            device.map_or_else(|| Buffer::stand_in(shape), |device| device.zeros(shape))
        }
        let refuse = |cause: String| Err(Error::argument(cause));
        let &[k, n] = shape else { return refuse(format!("weights are a matrix of K by N, not of shape {shape:?}")) };
        if T::DTYPE.bits() != 16 {
            return refuse(format!("4-bit weights multiply f16 or bf16, not {}", T::DTYPE));
        }
        if !group_size.is_power_of_two() || !(RUN..=MAX_GROUP_SIZE).contains(&group_size) {
            return refuse(format!("a group's size is a power of two from {RUN} to 2³⁰, not {group_size}"));
        }
        let blocks = n.div_ceil(BLOCK).saturating_mul(experts);
        let codes = zeroed(device, &[blocks, k.div_ceil(BLOCK), STORED_BLOCK[0], STORED_BLOCK[1]])?;
        let groups = || zeroed(device, &[k.div_ceil(group_size), blocks.saturating_mul(BLOCK)]);
        let zeros = (format == WeightFormat::Int4).then(groups).transpose()?;
        Ok(QuantizedWeights {
            shape: [k, n],
            format,
            group_size,
            experts,
            order: None,
            codes,
            scales: groups()?,
            zeros,
        })
    }
}

impl<T: Element> QuantizedWeights<T> {
    /// `(k, n)`.
    pub fn shape(&self) -> (usize, usize) {
        self.shape.into()
    }

    /// How many matrices are [stacked](QuantizedWeights::stack) in it.
    pub fn experts(&self) -> usize {
        self.experts
    }

    /// Which column of the activations goes with each stored row, if they are reordered.
    pub(super) fn order(&self) -> Option<&DeviceTensor<u32>> {
        self.order.as_ref().map(|[order, _]| &**order)
    }

    /// What the codes stand for.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// How many weights of a column share a scale.
    pub fn group_size(&self) -> usize {
        self.group_size
    }

    /// The argument for a kernel's [`PackedWeights`](super::PackedWeights).
    pub fn args(&self) -> PackedWeightsArgs<'_, T> {
        let QuantizedWeights { shape: [k, n], format, group_size, .. } = *self;
        let (codes, scales, zeros) = (&*self.codes, &*self.scales, self.zeros.as_deref());
        PackedWeightsArgs { codes, scales, zeros, k, n, format, group_size, is_reordered: self.order.is_some() }
    }
}

impl<T> fmt::Debug for QuantizedWeights<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} weights of shape {:?} in groups of {}", self.format, self.shape, self.group_size)?;
        if self.experts > 1 {
            write!(f, " for {} experts", self.experts)?;
        }
        f.write_str(if self.order.is_some() { " with reordered rows" } else { "" })
    }
}

/// The first `n` columns of `padded`, which values of the shape `given` must fill.
fn place_of<'a, T: Element>(
    name: &str,
    given: &[usize],
    padded: &'a mut Buffer<T>,
    n: usize,
) -> Result<ViewMut<'a, T>> {
    let needed = [padded.shape()[0], n];
    if given != needed {
        return Err(Error::argument(format!("the {name} have the shape {given:?}, and need {needed:?}: groups by N")));
    }
    padded.view_mut().narrow(1, 0, n)
}
