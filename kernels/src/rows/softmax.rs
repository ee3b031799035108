//! Softmax with a running maximum, so that the row is summed in one pass.

use std::f32::consts::LOG2_E;

use warploom::prelude::*;

use super::row::{Row, RowConfig};

/// `exp(x - top)`. The difference comes first, since `x * LOG2_E` could overflow.
#[device]
fn weight(x: Val<f32>, top: Val<f32>) -> Val<f32> {
    ((x - top) * LOG2_E).exp2_approx()
}

/// The kernel of [`softmax`](super::softmax).
#[kernel]
pub fn softmax_rows<T: Element>(x: In<T>, y: Out<T>, config: RowConfig) {
    require(
        T::DTYPE.is_float() && T::DTYPE.bits() >= 16,
        format!("softmax takes floats of 16 bits or more, not {}", T::DTYPE),
    );
    let row = Row::new(&x, &y, f32::NEG_INFINITY, config);
    // A finite start keeps −∞ from being subtracted from itself.
    let mut top = f32::MIN;
    let mut sum = 0.0f32;
    row.read(|_, values| {
        let new_top = values.reduce_all(Val::max).max(top);
        sum = sum * weight(top, new_top) + values.map(|x| weight(x, new_top)).reduce_all(|a, b| a + b);
        top = new_top;
    });
    let block_top = row.reduce(top, Val::max);
    let block_sum = row.reduce(sum * weight(top, block_top), |a, b| a + b);
    let [row_top, total] = row.join([block_top, block_sum], |[our_top, ours], [their_top, theirs]| {
        let top = our_top.max(their_top);
        [top, ours * weight(our_top, top) + theirs * weight(their_top, top)]
    });
    let scale = if total == 0.0 { 0.0 } else { total.recip() };
    row.write(|_, values| values.map(|x| weight(x, row_top) * scale));
}
