//! The cases that the GEMM kernels leave out: operands that they cannot read, and products with no terms.

use warploom::prelude::*;
use warploom::{DType, Result, View, wait_for_previous_kernel};

use super::batch::sizes;
use super::{Fusion, TileOrigin};

pub(super) const ALIGN_BYTES: usize = 16;
/// A line of the cache, on which padded rows start. It is also a step along K, which fills the widest swizzle.
pub(crate) const LINE_BYTES: usize = 128;

/// Matrices of rows along K that the tensor cores can be fed from: the caller's own, or a padded copy of them.
pub(crate) struct Packed<'a, T: Element> {
    original: View<'a, T>,
    /// Row-major, and whether it holds the transpose.
    padded: Option<(Buffer<T>, bool)>,
}

impl<'a, T: Element> Packed<'a, T> {
    /// `original` has K as its last mode. See [`stays_transposed`].
    pub(super) fn new(device: &Device, original: View<'a, T>, stays_transposed: bool) -> Result<Self> {
        let is_k_major = original.strides().last() == Some(&1);
        let repeats = original.strides().contains(&0);
        if original.row_align_bytes() >= ALIGN_BYTES && (is_k_major || stays_transposed) && !repeats {
            return Ok(Packed { original, padded: None });
        }
        let source = if stays_transposed { original.transposed() } else { original };
        Ok(Packed { original, padded: Some((padded_rows(device, &source)?, stays_transposed)) })
    }

    /// For a kernel that takes either major.
    pub(crate) fn in_own_major(device: &Device, original: View<'a, T>) -> Result<Self> {
        Self::new(device, original, stays_transposed(&original))
    }

    pub(crate) fn view(&self) -> Result<View<'_, T>> {
        let Some((padded, is_transposed)) = &self.padded else { return Ok(self.original) };
        let (last, shape) = (padded.rank() - 1, self.original.shape());
        let rows = padded.narrow(last, 0, shape[last - usize::from(*is_transposed)])?;
        Ok(if *is_transposed { rows.transposed() } else { rows })
    }
}

/// Whether the kernel gets this operand, whose last mode is K, contiguous along the mode before. The tensor cores
/// transpose only 16-bit operands, and f32 does not go through them.
pub(super) fn stays_transposed<T: Element>(operand: &DeviceTensor<T>) -> bool {
    operand.strides().iter().rev().position(|&stride| stride == 1) == Some(1)
        && (T::DTYPE.bits() == 16 || T::DTYPE == DType::F32)
}

/// A row-major copy of `source`, with zeros after each row.
pub(crate) fn padded_rows<T: Element>(device: &Device, source: &DeviceTensor<T>) -> Result<Buffer<T>> {
    let mut shape = source.shape().to_vec();
    shape[source.rank() - 1] = source.shape()[source.rank() - 1].next_multiple_of(LINE_BYTES / size_of::<T>());
    let mut padded = device.uninit(&shape[..])?;
    copy_padded(source, &mut padded).launch(device)?;
    Ok(padded)
}

/// The origin of this block's tile of `shape`, in a grid that covers `[batches, rows, columns]`.
#[device]
fn tile_grid([batches, rows, columns]: [Val<usize>; 3], shape: [usize; 2]) -> TileOrigin {
    let (column, row, batch) = grid((columns.div_ceil(shape[1]), rows.div_ceil(shape[0]), batches));
    TileOrigin { batch, row: row * shape[0], column: column * shape[1] }
}

/// Fills `padded` with `x` and, past its edge, zeros. It is scheduled by hand for the reason that the transpose is.
#[kernel]
fn copy_padded<T: Element>(x: In<T>, padded: Out<T>) {
    let transposes = x.contiguous_mode() == Some(x.rank() - 2);
    let shape = if transposes { [64, 64] } else { [16, 256] };
    let (block, origin) = (threads(256), tile_grid(sizes(&padded), shape));
    let (source, destination) = (origin.tile(&x, shape), origin.tile(&padded, shape));
    wait_for_previous_kernel();
    if transposes {
        let staged = smem::<T>(Layout::row_major(shape).swizzled_for::<T>());
        block.copy(&source, &staged);
        block.sync();
        block.copy(&staged, &destination);
    } else {
        block.copy(&source, &destination);
    }
}

/// `d = fusion(0)`.
#[kernel(tiles)]
pub(super) fn empty_product<D: Element, const N: usize>(d: InOut<D>, fusion: Fusion<D, N>) {
    let shape = [32, 64];
    let origin = tile_grid(fusion.product_extents(sizes(&d)), shape);
    let result = fusion.apply(&zeros(shape), origin, &d);
    store(fusion.result_origin(origin).tile(&d, result.shape()), result);
}
