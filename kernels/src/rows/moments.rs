//! The mean and the variance of some elements, for values of any magnitude.
//!
//! The elements are scaled by a power of two, so that their squares neither overflow nor vanish. Their mean is kept as
//! a base and an offset, so that what they have in common cancels exactly, and a constant row has no variance.

use warploom::DType;
use warploom::prelude::*;

/// Sums of squares in this range need no scale. All of a row's together cannot overflow.
const PLAIN_SQUARES: [f64; 2] = [1.0 / (1u64 << 40) as f64, (1u128 << 68) as f64];
/// A scale brings the largest element to this power of two.
const SCALED_EXPONENT: u64 = 32;
/// The terms of a sum that are added one after another.
const CHAIN: usize = 8;

/// Which normalisation [`normalize_rows`](super::normalize_rows) does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Norm {
    /// Divides by the root of the mean square.
    Rms,
    /// Subtracts the mean and divides by the standard deviation.
    Layer,
}

/// Of some elements times a scale: that scale, their number, their mean's base and offset, and their squared distances
/// from it. [`Norm::Rms`] takes the mean to be zero.
pub(super) type Moments<C> = [Val<C>; 5];

/// How moments are found and joined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Measure {
    pub(super) norm: Norm,
    /// Whether tiny elements are scaled up, as they must be under an epsilon below [`least_plain_epsilon`].
    pub(super) grows: bool,
}

/// Beside an epsilon of this size, the squares of `T` that vanish do not matter.
fn least_plain_epsilon<T: Element>() -> f32 {
    if T::DTYPE == DType::F64 { f32::from_bits(1) } else { f32::MIN_POSITIVE * (1 << 26) as f32 }
}

pub(super) fn least_normal<C: Real>() -> C {
    C::from_raw(1 << fraction_bits::<C>())
}

fn fraction_bits<C: Real>() -> u32 {
    C::from_f32(1.0).to_raw().trailing_zeros()
}

/// The exponent field of 1.
fn bias<C: Real>() -> u64 {
    C::from_f32(1.0).to_raw() >> fraction_bits::<C>()
}

/// Both in one pass, in chains of `chain` fused steps.
fn sum_and_squares<C: Real>(values: impl IntoIterator<Item = Val<C>>, chain: usize) -> [Val<C>; 2] {
    let mut chains: Vec<[Val<C>; 2]> = Vec::new();
    for (n, x) in values.into_iter().enumerate() {
        match chains.last_mut().filter(|_| n % chain != 0) {
            Some([sum, squares]) => (*sum, *squares) = (*sum + x, x.mul_add(x, *squares)),
            None => chains.push([x, x * x]),
        }
    }
    [0, 1].map(|which| Fragment::from_values(chains.iter().map(|chain| chain[which])).reduce_all(|a, b| a + b))
}

/// `1 / count`. A true division has a branch, across which the row's elements would spill from their registers.
#[device]
pub(super) fn share_of_each<C: Real>(count: Val<C>) -> Val<C> {
    let count = count.max(C::from_f32(1.0));
    if C::DTYPE == DType::F64 { count.recip() } else { count.recip_approx() }
}

impl Measure {
    pub(super) fn new<T: Element>(norm: Norm, epsilon: f32) -> Self {
        Measure { norm, grows: epsilon < least_plain_epsilon::<T>() }
    }
}

#[device]
impl Measure {
    pub(super) fn require_epsilon<T: Element>(self, epsilon: Val<f32>) {
        require(epsilon >= 0.0, "epsilon must be zero or more");
        require(
            (epsilon >= least_plain_epsilon::<T>()) | self.grows,
            "this kernel was specialised for a larger epsilon",
        );
    }

    /// The power of two that brings `magnitude` to [`SCALED_EXPONENT`], or as near as it may. It rounds nothing.
    pub(super) fn scale_for<C: Real>(self, magnitude: Val<C>) -> Val<C> {
        // The square of the greatest, times an epsilon that needs it, is still finite.
        let greatest = if self.grows { host!(2 * bias::<C>() - 17) } else { bias::<C>() };
        let [greatest, mirror] = [greatest, 2 * bias::<C>() + SCALED_EXPONENT].map(C::Bits::from_raw).map(Val::from);
        ((mirror - (magnitude.to_bits() >> fraction_bits::<C>())).min(greatest) << fraction_bits::<C>()).bitcast()
    }

    /// `smaller / larger` for two scales, with no division. Only scales that grow can lie so far apart that it is zero.
    pub(super) fn ratio_of<C: Real>(self, smaller: Val<C>, larger: Val<C>) -> Val<C> {
        let raised = smaller.to_bits() + Val::from(C::from_f32(1.0)).to_bits();
        (if self.grows { raised.saturating_sub(larger.to_bits()) } else { raised - larger.to_bits() }).bitcast()
    }

    /// Whether elements with this sum of squares need no scale.
    pub(super) fn is_plain<C: Real>(self, size: Val<C>) -> Val<bool> {
        let [least, most] = PLAIN_SQUARES.map(C::from_f64);
        size.lt(most) & (size.gt(least) | !self.grows)
    }

    /// Of no elements.
    pub(super) fn empty<C: Real>(self) -> Moments<C> {
        let zero = Val::from(C::default());
        [self.scale_for(zero), zero, zero, zero, zero]
    }

    /// Of the first `count` of `values`, which `exists` marks; the others are zero. They came from elements of `T`.
    pub(super) fn of<T: Element, C: Real>(
        self,
        values: &Fragment<C>,
        count: Val<C>,
        exists: impl Fn() -> Fragment<bool>,
    ) -> Moments<C> {
        let (zero, one) = (Val::from(C::default()), Val::from(C::from_f32(1.0)));
        let per_element = share_of_each(count);
        let scaled_by = |scale: Val<C>| -> Moments<C> {
            if self.norm == Norm::Rms {
                return [scale, zero, zero, zero, sum_and_squares(values.map(|x| x * scale).values(), CHAIN)[1]];
            }
            let about = |base: Val<C>| -> Moments<C> {
                let distance = |(x, exists): (Val<C>, Val<bool>)| x.mul_add(scale, exists.select(-base, zero));
                let distances = values.values().into_iter().zip(exists().values()).map(distance);
                // Two sums at once take half as many chains each, or they would spill registers.
                let [sum, squares] = sum_and_squares(distances, 2 * CHAIN);
                [scale, count, base, sum * per_element, sum.mul_add(-sum * per_element, squares)]
            };
            // A base far from the mean costs a few bits of the squares, which only a narrow type can spare.
            let rough = about(values.get(0) * scale);
            if T::DTYPE.bits() <= 16 { rough } else { about(rough[2] + rough[3]) }
        };
        let mut moments = scaled_by(one);
        let size = moments[2].mul_add(moments[2], moments[4]);
        if !self.is_plain(size) {
            moments = scaled_by(self.scale_for(values.map(Val::abs).reduce_all(Val::max)));
        }
        moments
    }

    /// Chan's rule for the moments of two sets together. The larger set's base serves both.
    pub(super) fn joined<C: Real>(self, ours: Moments<C>, theirs: Moments<C>) -> Moments<C> {
        let scale = ours[0].min(theirs[0]);
        let rescaled = |[own_scale, count, base, offset, squares]: Moments<C>| {
            let ratio = self.ratio_of(scale, own_scale);
            [count, base * ratio, offset * ratio, squares * ratio * ratio]
        };
        let [count, base, offset, squares] = rescaled(ours);
        let [more, their_base, their_offset, their_squares] = rescaled(theirs);
        if self.norm == Norm::Rms {
            return [scale, count, base, offset, squares + their_squares];
        }
        let (step, all) = ((their_base - base) + (their_offset - offset), count + more);
        let (keeps_base, smaller_part) = (count >= more, count.min(more) * share_of_each(all));
        let offset = keeps_base.select(offset + step * smaller_part, their_offset - step * smaller_part);
        let between = step * step * count.max(more) * smaller_part;
        [scale, all, keeps_base.select(base, their_base), offset, squares + their_squares + between]
    }
}
