//! Joining the results of attention over two sets of keys.

use warploom::prelude::*;
use warploom::{Error, Result};

use super::call::as_rows;
use super::softmax::merge_lse;

const ROWS: usize = 16;
const COLUMNS: usize = 128;

/// Makes `out` and `lse` the results of attention over their own keys and those of `part` together, as ring and cascade
/// attention need.
///
/// The results are `(batch, heads, length, head size)` or `(tokens, heads, head size)`, and each log-sum-exp has that shape
/// less the head size. A row whose log-sum-exp is −∞ has seen no key, and counts for nothing whatever it holds. An `out`
/// in f32 can gather many parts with one rounding.
pub fn merge_attention<T: Element, U: Element>(
    device: &Device,
    (out, lse): (&mut DeviceTensor<T>, &mut DeviceTensor<f32>),
    (part, part_lse): (&DeviceTensor<U>, &DeviceTensor<f32>),
) -> Result<()> {
    let (shape, shapes) = (out.shape().to_vec(), [part.shape(), lse.shape(), part_lse.shape()]);
    let rows = &shape[..shape.len().saturating_sub(1)];
    if !(3..=4).contains(&shape.len()) || shapes != [&shape, rows, rows] {
        let cause = format!(
            "results of {shape:?} and {:?} cannot be merged by log-sum-exps of {:?} and {:?}",
            shapes[0], shapes[1], shapes[2]
        );
        return Err(Error::argument(cause));
    }
    let (wide, narrow) = (as_rows(rows, shape[rows.len()]), as_rows(rows, 1));
    let (mut out, mut lse) = (out.view_mut().reshape(wide)?, lse.view_mut().reshape(narrow)?);
    merge_rows(&mut out, &mut lse, &part.reshape(wide)?, &part_lse.reshape(narrow)?).launch(device)
}

#[kernel(tiles)]
fn merge_rows<T: Element, U: Element>(out: InOut<T>, lse: InOut<f32>, part: In<U>, part_lse: In<f32>) {
    require(T::DTYPE.is_float() && U::DTYPE.is_float(), "the results of attention are floats");
    let (tile, j, i) = grid((out.dim(2).div_ceil(ROWS), out.dim(1), out.dim(0)));
    let (out, part) = (out.slice((i, j, .., ..)), part.slice((i, j, .., ..)));
    let lse = lse.slice((i, j, .., ..)).tile((ROWS, 1), (tile, 0));
    let (own, other) = (load(&lse), load(part_lse.slice((i, j, .., ..)).tile((ROWS, 1), (tile, 0))));
    let shares = [0, 1].map(|which: usize| own.zip(&other, |own, other| merge_lse([own, other]).0[which]));
    for column in 0..out.dim(1).div_ceil(COLUMNS) {
        let term = |result: Tile<f32>, lse: &Tile<f32>, share| lse.eq(f32::NEG_INFINITY).select(0.0f32, result * share);
        let (out, part) = (out.tile((ROWS, COLUMNS), (tile, column)), part.tile((ROWS, COLUMNS), (tile, column)));
        store(&out, term(load(&out).cast(), &own, &shares[0]) + term(load(part).cast(), &other, &shares[1]));
    }
    store(lse, own.zip(&other, |own, other| merge_lse([own, other]).1));
}
