//! RMSNorm and LayerNorm. Each thread keeps the moments of its elements, and the row's threads then join them.

use warploom::DType;
use warploom::prelude::*;

use super::columns::Columns;
use super::moments::{Measure, Moments, Norm, least_normal, share_of_each};
use super::row::{Row, RowConfig};
use crate::modes::require_same_shape;

#[kernel]
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub(super) fn normalize_rows<T: Element, Y: Element>(
    x: In<T>,
    residual: Option<In<T>>,
    weight: In<T>,
    bias: Option<In<T>>,
    epsilon: Val<f32>,
    sum: Option<Out<T>>,
    y: Out<Y>,
    measure: Measure,
    config: RowConfig,
) {
    require(T::DTYPE.is_float(), format!("a norm takes floats, not {}", T::DTYPE));
    let row = Row::new(&x, &y, 0.0, config);
    let row = host!(residual.iter().zip(&sum).fold(row, |row, (residual, sum)| {
        require_same_shape(&x, residual);
        require_same_shape(&x, sum);
        row.plus(residual, sum)
    }));
    let vectors = 1 + usize::from(bias.is_some());
    let weight = Columns::fetch(&row, &weight, vectors);
    let bias = bias.as_ref().map(|bias| Columns::fetch(&row, bias, vectors));
    if residual.is_none() {
        row.limit_registers(Some(measure.norm), bias.is_some());
    }
    measure.require_epsilon::<T>(epsilon);
    match T::DTYPE {
        DType::F64 => normalize::<T, Y, f64>(&row, (&weight, bias.as_ref()), epsilon as f64, measure),
        _ => normalize::<T, Y, f32>(&row, (&weight, bias.as_ref()), epsilon, measure),
    }
}

/// Computes in `C`.
#[device]
fn normalize<T: Element, Y: Element, C: Real>(
    row: &Row<T, Y>,
    (weight, bias): (&Columns<T, Y>, Option<&Columns<T, Y>>),
    epsilon: Val<C>,
    measure: Measure,
) {
    let mut mine = measure.empty::<C>();
    row.read(|part, values: Fragment<C>| {
        mine = measure.joined(mine, measure.of::<T, C>(&values, row.count(part) as C, || row.exists(part)));
    });
    let of_block = joined_in_block(row, mine, measure);
    let [scale, _, base, offset, squares] = row.join(of_block, |ours, theirs| measure.joined(ours, theirs));
    let variance = squares / row.len() as C;
    // A scaled epsilon can vanish, and a constant row must still give zeros.
    let factor = (variance + epsilon * scale * scale).max(least_normal::<C>()).sqrt().recip();
    let factor = variance.is_nan().select(variance, factor);
    [weight].into_iter().chain(bias).for_each(Columns::wait);
    row.write(|part, values: Fragment<C>| {
        let of_part = |vector: &Columns<T, Y>| vector.load(part).cast::<C>();
        let normalized = |x: Val<C>| match measure.norm {
            Norm::Rms if measure.grows => x * scale * factor,
            Norm::Rms => x * (scale * factor),
            Norm::Layer => x.mul_add(scale, -base).mul_add(factor, -offset * factor),
        };
        let scaled = values.zip(&of_part(weight), |x, weight| normalized(x) * weight);
        bias.into_iter().fold(scaled, |scaled, bias| scaled.zip(&of_part(bias), |x, bias| x + bias))
    });
}

/// The moments of the row's threads in this block. The mean of the first, which has the most elements, is their base.
#[device]
fn joined_in_block<T: Element, Y: Element, C: Real>(row: &Row<T, Y>, mine: Moments<C>, measure: Measure) -> Moments<C> {
    let ([own_scale, count, own_base, own_offset, squares], zero) = (mine, Val::from(C::default()));
    let scale = row.reduce(own_scale, Val::min);
    let (ratio, total) = (measure.ratio_of(scale, own_scale), |x: Val<C>| row.reduce(x, |a, b| a + b));
    if measure.norm == Norm::Rms {
        return [scale, zero, zero, zero, total(squares * ratio * ratio)];
    }
    let base = total((row.thread() == 0).select((own_base + own_offset) * ratio, zero));
    let (all, from_base) = (row.len_in_block() as C, (own_base * ratio - base) + own_offset * ratio);
    let offset = total(count * from_base) * share_of_each(all);
    let distance = from_base - offset;
    [scale, all, base, offset, total(squares * ratio * ratio + count * distance * distance)]
}
