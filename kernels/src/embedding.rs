//! Looking up the rows of a table.

use warploom::prelude::*;
use warploom::{Error, Result};

use crate::elementwise;

const TILE_ELEMENTS: usize = 2048;
const MIN_COLUMNS: usize = 32;

/// `out[i] = table[indices[i]]`, for a matrix `table`. `out` has the shape of `indices`, and then the table's width.
///
/// A negative index, or an unsigned type's greatest, gives a row of zeros. Any other that is out of range fails the launch.
pub fn embedding<T: Element, I: Integer>(
    device: &Device,
    table: &DeviceTensor<T>,
    indices: &DeviceTensor<I>,
    out: &mut DeviceTensor<T>,
) -> Result<()> {
    let none = u64::MAX >> (64 - I::DTYPE.bits());
    if !I::DTYPE.is_signed() && table.shape().first().is_some_and(|&rows| rows as u64 > none) {
        return Err(Error::argument(format!(
            "a {} of {none} means no row, and the table has that row; use wider indices",
            I::DTYPE
        )));
    }
    match (table.shape(), out.shape().split_last()) {
        (&[_, width], Some((&columns, leading))) if columns == width && leading == indices.shape() => {
            let (columns, rows) = (width.clamp(MIN_COLUMNS, TILE_ELEMENTS).next_power_of_two(), indices.len());
            let Ok(flat) = indices.reshape(rows) else {
                let mut packed = device.uninit(indices.shape())?;
                elementwise(device, [indices], &mut packed, |[index]| index)?;
                return embedding(device, table, &packed, out);
            };
            if let Ok(mut out) = out.view_mut().reshape((rows, width)) {
                return look_up_rows(table, &flat, &mut out, columns).launch(device);
            }
            let mut packed = device.uninit(out.shape())?;
            embedding(device, table, indices, &mut packed)?;
            elementwise(device, [&packed], out, |[value]| value)
        }
        _ => Err(Error::argument(format!(
            "rows of a table of {:?} for indices of {:?} do not fill a tensor of {:?}",
            table.shape(),
            indices.shape(),
            out.shape()
        ))),
    }
}

#[kernel(tiles)]
fn look_up_rows<T: Element, I: Integer>(table: In<T>, #[unaligned] indices: In<I>, out: Out<T>, columns: usize) {
    let rows = TILE_ELEMENTS / columns;
    let (j, i) = grid((out.dim(1).div_ceil(columns), out.dim(0).div_ceil(rows)));
    let indices = load_or(indices.tile(rows, i), !Val::from(I::default()));
    store(out.tile((rows, columns), (i, j)), gather(table.tile((.., columns), (0, j)), 0, indices));
}
