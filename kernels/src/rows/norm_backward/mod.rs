//! The gradients of RMSNorm and LayerNorm.
//!
//! Persistent blocks take the rows in turn, and each keeps its own sums for the weight and the bias. A second kernel
//! adds those up in order, so every run gives the same bits. Rows too long for a block are measured by a kernel before.

mod program;
mod row_sums;
mod totals;

use warploom::prelude::*;
use warploom::{Call, DType, Kernel, Result};

use super::forward::require_row_long;
use super::moments::Measure;
use super::{Norm, RowTile};
use crate::modes::{MergedModes, require_one_shape, rows_of};
use program::{norm_gradients, resident_blocks};
use row_sums::{STORED, measure_long_rows};
use totals::add_up_partial_sums;

/// The gradients of [`rms_norm`](super::rms_norm)'s `x` and `weight`, from `dy`, that of its result.
///
/// For [`add_rms_norm`](super::add_rms_norm), `x` is its `sum`. `dsum`, the gradient of that, is added to `dx`, which is
/// then the gradient of both addends. `dweight` is overwritten.
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub fn rms_norm_backward<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    epsilon: f32,
    dy: &DeviceTensor<T>,
    dsum: Option<&DeviceTensor<T>>,
    dx: &mut DeviceTensor<T>,
    dweight: &mut DeviceTensor<T>,
) -> Result<()> {
    Backward { norm: Norm::Rms, x, weight, epsilon, dy, dsum, dx, dweight, dbias: None }.launch(device)
}

/// [`rms_norm_backward`] for [`layer_norm`](super::layer_norm) and [`add_layer_norm`](super::add_layer_norm).
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub fn layer_norm_backward<T: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    weight: &DeviceTensor<T>,
    epsilon: f32,
    dy: &DeviceTensor<T>,
    dsum: Option<&DeviceTensor<T>>,
    dx: &mut DeviceTensor<T>,
    dweight: &mut DeviceTensor<T>,
    dbias: Option<&mut DeviceTensor<T>>,
) -> Result<()> {
    Backward { norm: Norm::Layer, x, weight, epsilon, dy, dsum, dx, dweight, dbias }.launch(device)
}

/// The main kernel of [`rms_norm_backward`] and [`layer_norm_backward`], for rows that fit in a [`RowTile`].
///
/// `partial_sums` is `(1 or 2, blocks, row length)`, and gets each block's share of the weight's gradient and then of
/// the bias's. Its type is the one that the kernel computes in.
pub fn norm_backward_rows<'a, T: Real, C: Real>(
    [x, weight, dy]: [&'a DeviceTensor<T>; 3],
    epsilon: f32,
    dsum: Option<&'a DeviceTensor<T>>,
    dx: &'a mut DeviceTensor<T>,
    partial_sums: &'a mut DeviceTensor<C>,
    norm: Norm,
) -> Call<impl Kernel> {
    let (tile, has_bias) = (RowTile::for_length::<T>(weight.len()), partial_sums.shape().first() == Some(&2));
    let measure = Measure::new::<T>(norm, epsilon);
    norm_gradients(x, weight, epsilon, dy, dsum, None, dx, partial_sums, (measure, tile, has_bias))
}

struct Backward<'a, T> {
    norm: Norm,
    x: &'a DeviceTensor<T>,
    weight: &'a DeviceTensor<T>,
    epsilon: f32,
    dy: &'a DeviceTensor<T>,
    dsum: Option<&'a DeviceTensor<T>>,
    dx: &'a mut DeviceTensor<T>,
    dweight: &'a mut DeviceTensor<T>,
    dbias: Option<&'a mut DeviceTensor<T>>,
}

impl<T: Real> Backward<'_, T> {
    fn launch(self, device: &Device) -> Result<()> {
        if T::DTYPE == DType::F64 { self.launch_in::<f64>(device) } else { self.launch_in::<f32>(device) }
    }

    fn launch_in<C: Real>(self, device: &Device) -> Result<()> {
        let Backward { norm, x, weight, epsilon, dy, dsum, dx, dweight, dbias } = self;
        let others = [("dy", dy.shape()), ("dsum", dsum.unwrap_or(x).shape()), ("dx", dx.shape())];
        require_one_shape(("x", x.shape()), &others)?;
        let (leading, len) = rows_of(x.shape())?;
        require_row_long("weight", weight.shape(), len)?;
        require_row_long("dweight", dweight.shape(), len)?;
        require_row_long("dbias", dbias.as_deref().unwrap_or(weight).shape(), len)?;
        if len == 0 {
            return Ok(());
        }
        let modes = MergedModes::new(leading, &[dx.strides(), x.strides(), dy.strides(), dsum.unwrap_or(x).strides()]);
        let (x, dy, mut dx) = (modes.view(x)?, modes.view(dy)?, modes.view_mut(dx)?);
        let dsum = dsum.map(|dsum| modes.view(dsum)).transpose()?;
        let (measure, tile) = (Measure::new::<T>(norm, epsilon), RowTile::for_length::<T>(len));

        let (&rows, outer) = modes.extents().split_last().unwrap_or((&1, &[]));
        let tiles = outer.iter().product::<usize>() * rows.div_ceil(tile.rows);
        let resident = device.sm_count() * resident_blocks::<T>(tile);
        let blocks = (resident / len.div_ceil(tile.columns)).min(tiles).max(1);
        let mut partial_sums = device.uninit::<C>((1 + usize::from(dbias.is_some()), blocks, len))?;
        let mut row_sums = (!tile.is_whole).then(|| device.uninit::<C>((tiles, STORED, tile.rows))).transpose()?;
        if let Some(row_sums) = &mut row_sums {
            measure_long_rows(&x, &dy, weight, row_sums, measure, tile).launch(device)?;
        }
        let (dsum, row_sums, form) = (dsum.as_deref(), row_sums.as_deref(), (measure, tile, dbias.is_some()));
        norm_gradients(&x, weight, epsilon, &dy, dsum, row_sums, &mut dx, &mut partial_sums, form).launch(device)?;
        add_up_partial_sums(&partial_sums, dweight, dbias).launch(device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_for_long_rows_compile_with_no_spill() -> Result<()> {
        let (matrix, vector) = (|| Buffer::<bf16>::stand_in((8, 16384)), || Buffer::<bf16>::stand_in(16384));
        let (x, weight, mut dx, mut dweight) = (matrix()?, vector()?, matrix()?, vector()?);
        let (mut stored, mut sums) = (Buffer::<f32>::stand_in((8, STORED, 1))?, Buffer::stand_in((1, 8, 16384))?);
        let (measure, tile) = (Measure::new::<bf16>(Norm::Layer, 1e-5), RowTile::for_length::<bf16>(16384));
        let first = measure_long_rows(&x, &x, &weight, &mut stored, measure, tile).report(Arch::Sm90)?;
        let main =
            norm_gradients(&x, &weight, 1e-5, &x, None, Some(&stored), &mut dx, &mut sums, (measure, tile, false))
                .report(Arch::Sm90)?;
        for report in [first, main, add_up_partial_sums(&sums, &mut dweight, None).report(Arch::Sm90)?] {
            assert!(!report.spills() && report.warnings.is_empty(), "{report}");
        }
        Ok(())
    }
}
