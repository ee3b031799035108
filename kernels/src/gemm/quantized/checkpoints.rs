//! Weights as GPTQ and AWQ checkpoints store them: eight codes to an i32, each format in an order of its own.

use warploom::prelude::*;
use warploom::{Error, Float, Result, u4};

use super::QuantizedWeights;
use super::convert::{RUN, gathered_columns};
use crate::elementwise;

const CODES_IN_WORD: usize = 8;
/// The column that each nibble of one of AWQ's words belongs to, from the lowest on.
const AWQ_COLUMNS: [u32; CODES_IN_WORD] = [0, 2, 4, 6, 1, 3, 5, 7];
const TOP_BITS: u32 = 0x8888_8888;
const ONES: u32 = 0x1111_1111;

/// One layer of a 4-bit GPTQ checkpoint, under the names of its tensors.
#[derive(Clone, Copy, Debug)]
pub struct GptqTensors<'a, S: Element> {
    /// K / 8 by N.
    pub qweight: &'a DeviceTensor<i32>,
    /// Groups by N / 8.
    pub qzeros: &'a DeviceTensor<i32>,
    /// Groups by N.
    pub scales: &'a DeviceTensor<S>,
    /// The group of each of the K rows, which is out of order after quantising with `desc_act`.
    pub g_idx: Option<&'a DeviceTensor<i32>>,
    /// The config's. Its −1, for one group in a column, is `None`.
    pub group_size: Option<usize>,
    /// Whether the config's `checkpoint_format` is `gptq_v2`. Otherwise each zero point is stored less one.
    pub is_v2: bool,
}

/// One layer of a 4-bit AWQ checkpoint of the version `gemm`, under the names of its tensors.
#[derive(Clone, Copy, Debug)]
pub struct AwqTensors<'a, S: Element> {
    /// K by N / 8.
    pub qweight: &'a DeviceTensor<i32>,
    /// Groups by N / 8.
    pub qzeros: &'a DeviceTensor<i32>,
    /// Groups by N.
    pub scales: &'a DeviceTensor<S>,
    /// The config's. Its −1, for one group in a column, is `None`.
    pub group_size: Option<usize>,
}

impl<T: Real + Float> QuantizedWeights<T> {
    /// Packs a layer of a GPTQ checkpoint. The scales are rounded to `T`.
    ///
    /// If `g_idx` is out of order, the rows are stored group by group, and each product first gathers its activations likewise.
    pub fn from_gptq<S: Real>(device: &Device, tensors: GptqTensors<'_, S>) -> Result<Self> {
        let GptqTensors { qweight, qzeros, scales, g_idx, group_size, is_v2 } = tensors;
        let &[words, n] = qweight.shape() else { return Err(no_matrix(qweight)) };
        let k = words * CODES_IN_WORD;
        let group_size = size_of_groups([k, n], group_size, (scales, qzeros))?;
        let zeros = match is_v2 {
            true => converted(device, qzeros, |[word]| word.cast::<u32>()),
            // No carry passes from one code to the next.
            false => converted(device, qzeros, |[word]| {
                let word = word.cast::<u32>();
                ((word & !TOP_BITS) + ONES) ^ (word & TOP_BITS)
            }),
        }?;
        let by_column = converted(device, &qweight.transposed(), |[word]| word.cast::<u32>())?;
        let order = g_idx.map(|groups| order_by_group(device, groups, k, group_size)).transpose()?.flatten();
        let codes = by_column.recast::<u4>()?;
        let reordered = order.as_ref().map(|[order, _]| gathered_columns(device, &codes, order)).transpose()?;
        let codes = reordered.as_ref().map_or(codes, |codes| codes.view());
        let scales = converted(device, scales, |[scale]| scale.cast::<T>())?;
        let mut this = Self::from_int4(device, &codes.transposed(), &scales, &zeros.recast::<u4>()?, group_size)?;
        this.order = order;
        Ok(this)
    }

    /// Packs a layer of an AWQ checkpoint. The scales are rounded to `T`.
    pub fn from_awq<S: Real>(device: &Device, tensors: AwqTensors<'_, S>) -> Result<Self> {
        let AwqTensors { qweight, qzeros, scales, group_size } = tensors;
        let &[k, words] = qweight.shape() else { return Err(no_matrix(qweight)) };
        let group_size = size_of_groups([k, words * CODES_IN_WORD], group_size, (scales, qzeros))?;
        let in_order = |[word]: [Val<i32>; 1]| {
            let nibbles = (0u32..).step_by(4).map(|at| (word.cast::<u32>() >> at) & 0xFu32);
            nibbles.zip(AWQ_COLUMNS).fold(Val::from(0u32), |word, (nibble, column)| word | (nibble << (4 * column)))
        };
        let (codes, zeros) = (converted(device, qweight, in_order)?, converted(device, qzeros, in_order)?);
        let scales = converted(device, scales, |[scale]| scale.cast::<T>())?;
        Self::from_int4(device, &codes.recast::<u4>()?, &scales, &zeros.recast::<u4>()?, group_size)
    }
}

fn no_matrix(qweight: &DeviceTensor<i32>) -> Error {
    Error::argument(format!("`qweight` must be a matrix, not of shape {:?}", qweight.shape()))
}

/// A row-major copy with `function` of each element.
fn converted<S: Element, U: Element>(
    device: &Device,
    x: &DeviceTensor<S>,
    function: impl Fn([Val<S>; 1]) -> Val<U> + Copy + 'static,
) -> Result<Buffer<U>> {
    let mut y = device.uninit(x.shape())?;
    elementwise(device, [x], &mut y, function)?;
    Ok(y)
}

/// The size that [`QuantizedWeights`] has for a config's `group_size`, if the tensors fit that.
fn size_of_groups<S: Element>(
    [k, n]: [usize; 2],
    group_size: Option<usize>,
    (scales, qzeros): (&DeviceTensor<S>, &DeviceTensor<i32>),
) -> Result<usize> {
    let size = group_size.filter(|&size| size < k).unwrap_or(k.next_power_of_two().max(RUN));
    let groups = k.div_ceil(size.max(1));
    if scales.shape() == [groups, n] && n.is_multiple_of(CODES_IN_WORD) && qzeros.shape() == [groups, n / CODES_IN_WORD]
    {
        return Ok(size);
    }
    Err(Error::argument(format!(
        "4-bit weights of {k} by {n} in {groups} groups need `scales` of groups by N and `qzeros` of groups by N / 8, not \
         {:?} and {:?}",
        scales.shape(),
        qzeros.shape()
    )))
}

/// The rows, group by group, and each row's place among those. There is none if they are in that order already.
fn order_by_group(
    device: &Device,
    g_idx: &DeviceTensor<i32>,
    k: usize,
    size: usize,
) -> Result<Option<[Buffer<u32>; 2]>> {
    let groups = device.download(g_idx)?;
    let mut order: Vec<u32> = (0..groups.len() as u32).collect();
    order.sort_by_key(|&row| groups[row as usize]);
    let mut places = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    let is_even =
        groups.iter().zip(&places).all(|(&group, &place)| usize::try_from(group) == Ok(place as usize / size));
    if g_idx.shape() != [k] || !is_even {
        return Err(Error::argument(format!("`g_idx` must put the {k} rows into groups of {size}, numbered from 0")));
    }
    Ok(if order.is_sorted() { None } else { Some([device.upload(&order, k)?, device.upload(&places, k)?]) })
}
