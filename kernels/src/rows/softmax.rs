//! Softmax with a running maximum, so that the row is summed in one pass.

use warploom::prelude::*;
use warploom::{DType, target};

use super::row::{Row, RowConfig};

/// `exp(x - top)`.
#[device]
pub(super) fn weight<C: Real>(x: Val<C>, top: Val<C>) -> Val<C> {
    if C::DTYPE == DType::F64 { (x - top).exp() } else { (x - top).exp_approx() }
}

/// The greatest of some elements, and the sum of their weights beside it.
pub(super) type Weights<C> = [Val<C>; 2];

/// Those of the row's threads in this block.
#[device]
pub(super) fn joined_in_block<T: Element, C: Real>(row: &Row<T>, [top, sum]: Weights<C>) -> Weights<C> {
    let block_top = row.reduce(top, Val::max);
    let block_sum = row.reduce(sum * weight(top, block_top), |a, b| a + b);
    [block_top, block_sum]
}

/// Those of two sets together.
#[device]
pub(super) fn joined<C: Real>([our_top, ours]: Weights<C>, [their_top, theirs]: Weights<C>) -> Weights<C> {
    let top = our_top.max(their_top);
    [top, ours * weight(our_top, top) + theirs * weight(their_top, top)]
}

/// The kernel of [`softmax`](super::softmax).
#[kernel]
pub fn softmax_rows<T: Element>(x: In<T>, y: Out<T>, config: RowConfig) {
    require(
        T::DTYPE.is_float() && T::DTYPE.bits() >= 16,
        format!("softmax takes floats of 16 bits or more, not {}", T::DTYPE),
    );
    let row = Row::new(&x, Some(&y), f32::NEG_INFINITY, config);
    if target().has(Feature::Clusters) {
        row.limit_registers(896);
    }
    // A finite start keeps −∞ from being subtracted from itself.
    if T::DTYPE == DType::F64 { softmax_from(&row, f64::MIN) } else { softmax_from(&row, f32::MIN) }
}

/// Computes in the type of `least`.
#[device]
fn softmax_from<T: Element, C: Real>(row: &Row<T>, least: C) {
    let zero = Val::from(C::default());
    let mut top = Val::from(least);
    let mut sum = zero;
    row.read(|_, values: Fragment<C>| {
        let new_top = values.reduce_all(Val::max).max(top);
        sum = sum * weight(top, new_top) + values.map(|x| weight(x, new_top)).reduce_all(|a, b| a + b);
        top = new_top;
    });
    let [row_top, total] = row.join(joined_in_block(row, [top, sum]), joined);
    let scale = if total == zero { zero } else { total.recip() };
    row.write(|_, values: Fragment<C>| values.map(|x| weight(x, row_top) * scale));
}
