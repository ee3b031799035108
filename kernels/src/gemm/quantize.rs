//! Rounding activations to 8 bits, with the scales that a [`Gemm`](super::Gemm) takes.

use warploom::prelude::*;
use warploom::{DType, Error, Result};

use super::block_scales::SCALE_BLOCK;
use crate::modes::require_one_shape;

const TILE_ELEMENTS: usize = 4096;

/// Rounds the matrix `x` to `codes` of e4m3, e5m2 or i8, such that it is about `codes * scales`.
///
/// `scales` is a vector of M for [`Scales::Rows`](super::Scales::Rows), or M by ⌈K / 128⌉ for
/// [`Scales::RowBlocks`](super::Scales::RowBlocks). Each takes the largest magnitude that it serves to the type's greatest value. One that
/// serves a NaN or ∞ is infinite, so that the products are NaN.
pub fn quantize_rows<T: Real, Q: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    codes: &mut DeviceTensor<Q>,
    scales: &mut DeviceTensor<f32>,
) -> Result<()> {
    require_one_shape(("x", x.shape()), &[("codes", codes.shape())])?;
    match (x.shape(), scales.shape()) {
        (&[m, k], &[rows]) if rows == m => {
            let columns = k.clamp(SCALE_BLOCK, TILE_ELEMENTS).next_power_of_two();
            quantize_tiles(x, codes, scales, columns).launch(device)
        }
        (&[m, k], &[rows, blocks]) if [rows, blocks] == [m, k.div_ceil(SCALE_BLOCK)] => {
            quantize_tiles(x, codes, scales, SCALE_BLOCK).launch(device)
        }
        (x, scales) => Err(Error::argument(format!(
            "`x` must be M×K, and `scales` M or M×⌈K / {SCALE_BLOCK}⌉, not {x:?} and {scales:?}"
        ))),
    }
}

#[kernel(tiles)]
fn quantize_tiles<T: Real, Q: Element>(x: In<T>, codes: Out<Q>, #[unaligned] scales: Out<f32>, columns: usize) {
    let greatest: f32 = host!(match Q::DTYPE {
        DType::E4M3 => 448.0,
        DType::E5M2 => 57344.0,
        _ => 127.0,
    });
    require(matches!(Q::DTYPE, DType::E4M3 | DType::E5M2 | DType::I8), "the codes must be e4m3, e5m2 or i8");
    let (shape @ (rows, _), one) = ((TILE_ELEMENTS / columns, columns), Val::from(1usize));
    let (spans, chunks) = if scales.rank() == 2 { (scales.dim(1), one) } else { (one, x.dim(1).div_ceil(columns)) };
    let (span, i) = grid((spans, x.dim(0).div_ceil(rows)));
    let read = |chunk: Val<usize>| load(x.tile(shape, (i, span + chunk))).cast::<f32>();

    let mut largest = zeros::<f32>(shape);
    for chunk in 0..chunks {
        largest = largest.max(read(chunk).map(|x| x.is_nan().select(f32::INFINITY, x.abs())));
    }
    let scale = (largest.max_along(1) / greatest).max(f32::MIN_POSITIVE);
    for chunk in 0..chunks {
        let scaled = read(chunk) / &scale;
        store(
            codes.tile(shape, (i, span + chunk)),
            if Q::DTYPE.is_integer() { scaled.round_ties_even() } else { scaled },
        );
    }
    let scales = if scales.rank() == 2 { scales.slice((.., span)) } else { scales };
    store(scales.tile(rows, i), scale.squeeze(1));
}
