//! The cases that the GEMM kernel leaves out: operands that TMA cannot read, and products with no terms.

use warploom::Result;
use warploom::prelude::*;

const ALIGN_BYTES: usize = 16;
const TILE: (usize, usize) = (16, 256);

/// A matrix with aligned rows or columns: the caller's own, or a padded copy of it.
pub(super) struct Aligned<'a, T: Element> {
    original: &'a DeviceTensor<T>,
    /// Row-major; of the transpose if that is how the original is stored.
    padded: Option<Buffer<T>>,
}

impl<'a, T: Element> Aligned<'a, T> {
    pub(super) fn new(device: &Device, original: &'a DeviceTensor<T>) -> Result<Self> {
        if original.row_align_bytes() >= ALIGN_BYTES {
            return Ok(Aligned { original, padded: None });
        }
        let source = as_rows(original, original.view());
        let (rows, columns) = (source.shape()[0], source.shape()[1]);
        let mut padded = device.uninit((rows, columns.next_multiple_of(8 * ALIGN_BYTES)))?;
        copy_padded(&source, &mut padded).launch(device)?;
        Ok(Aligned { original, padded: Some(padded) })
    }

    pub(super) fn view(&self) -> Result<View<'_, T>> {
        let Some(padded) = &self.padded else { return Ok(self.original.view()) };
        let columns = as_rows(self.original, self.original.view()).shape()[1];
        Ok(as_rows(self.original, padded.narrow(1, 0, columns)?))
    }
}

/// `view`, transposed if `original` is column-major.
fn as_rows<'a, T: Element>(original: &DeviceTensor<T>, view: View<'a, T>) -> View<'a, T> {
    if original.strides()[0] < original.strides()[1] { view.transposed() } else { view }
}

/// Fills `padded` with `x` and, past its edge, zeros.
#[kernel]
fn copy_padded<T: Element>(x: In<T>, padded: Out<T>) {
    let (j, i) = grid((padded.dim(1).div_ceil(TILE.1), padded.dim(0).div_ceil(TILE.0)));
    threads(256).copy(&x.tile(TILE, (i, j)), &padded.tile(TILE, (i, j)));
}

#[kernel]
pub(super) fn zero<T: Element>(d: Out<T>) {
    let (j, i) = grid((d.dim(1).div_ceil(TILE.1), d.dim(0).div_ceil(TILE.0)));
    threads(256).fill(&d.tile(TILE, (i, j)), T::default());
}
