//! Softmax with a running maximum, so that the row is summed in one pass.

use warploom::prelude::*;
use warploom::{DType, target};

use super::row::{Row, RowConfig};

/// `exp(x - row_max)`.
#[device]
pub(super) fn weight<C: Real>(x: Val<C>, row_max: Val<C>) -> Val<C> {
    if C::DTYPE == DType::F64 { (x - row_max).exp() } else { (x - row_max).exp_approx() }
}

/// The greatest of some elements, and the sum of their weights beside it.
type Weights<C> = [Val<C>; 2];

/// Those of the row's threads in this block.
#[device]
fn joined_in_block<T: Element, C: Real>(row: &Row<T>, [row_max, sum]: Weights<C>) -> Weights<C> {
    let block_max = row.reduce(row_max, Val::max);
    let block_sum = row.reduce(sum * weight(row_max, block_max), |a, b| a + b);
    [block_max, block_sum]
}

/// Those of two sets together.
#[device]
fn joined<C: Real>([our_max, ours]: Weights<C>, [their_max, theirs]: Weights<C>) -> Weights<C> {
    let row_max = our_max.max(their_max);
    [row_max, ours * weight(our_max, row_max) + theirs * weight(their_max, row_max)]
}

/// The kernel of [`softmax`](super::softmax).
#[kernel]
pub fn softmax_rows<T: Element>(x: In<T>, y: Out<T>, config: RowConfig) {
    require(
        T::DTYPE.is_float() && T::DTYPE.bits() >= 16,
        format!("softmax takes floats of 16 bits or more, not {}", T::DTYPE),
    );
    let row = Row::new(&x, &y, f32::NEG_INFINITY, config);
    if target().has(Feature::Clusters) {
        row.limit_registers(None, false);
    }
    // A finite start keeps −∞ from being subtracted from itself.
    if T::DTYPE == DType::F64 { softmax_from(&row, f64::MIN) } else { softmax_from(&row, f32::MIN) }
}

/// Computes in the type of `least`.
#[device]
fn softmax_from<T: Element, C: Real>(row: &Row<T>, least: C) {
    let zero = Val::from(C::default());
    let mut row_max = Val::from(least);
    let mut sum = zero;
    row.read(|_, values: Fragment<C>| {
        let new_max = values.reduce_all(Val::max).max(row_max);
        sum = sum * weight(row_max, new_max) + values.map(|x| weight(x, new_max)).reduce_all(|a, b| a + b);
        row_max = new_max;
    });
    let [joined_max, total] = row.join(joined_in_block(row, [row_max, sum]), joined);
    let scale = if total == zero { zero } else { total.recip() };
    row.write(|_, values: Fragment<C>| values.map(|x| weight(x, joined_max) * scale));
}
