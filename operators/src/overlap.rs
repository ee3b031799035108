//! Refuses a written tensor that shares memory with itself or with another, but not ones that only interleave.

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::foreign::Foreign;

/// The question is a knapsack problem. Views that slicing makes take a few steps, and what takes more is refused.
const MOST_STEPS: usize = 100_000;

/// The tensors come with their names, and with whether they are written.
pub fn ensure_disjoint<'a>(tensors: impl Iterator<Item = (&'a str, &'a Foreign, bool)> + Clone) -> Result<()> {
    for (at, (name, written, _)) in tensors.clone().enumerate().filter(|(_, (.., is_written))| *is_written) {
        if !is_nested(written) {
            let Foreign { shape, strides, .. } = written;
            let cause =
                format!("`{name}` is written, but may overlap itself, with shape {shape:?} and strides {strides:?}");
            return Err(Error::Value(cause));
        }
        let mut others = tensors.clone().enumerate().filter(|&(other, _)| other != at);
        if let Some((_, (other, ..))) = others.find(|(_, (_, other, _))| may_overlap(written, other)) {
            return Err(Error::Value(format!("`{name}` is written, but overlaps `{other}`; pass a copy of one")));
        }
    }
    Ok(())
}

/// Whether each stride steps over all that the smaller ones reach.
fn is_nested(tensor: &Foreign) -> bool {
    let mut modes: SmallVec<[_; 8]> = tensor.modes().filter(|&(extent, _)| extent > 1).collect();
    modes.sort_unstable_by_key(|&(_, stride)| stride);
    let reach = |reach, &(extent, stride): &(usize, usize)| (stride >= reach).then(|| reach + (extent - 1) * stride);
    tensor.is_empty() || modes.iter().try_fold(tensor.element_bytes(), reach).is_some()
}

/// Walking forwards from the first byte of `a` and backwards from the last of `b` meets just if they share a byte.
fn may_overlap(a: &Foreign, b: &Foreign) -> bool {
    let end = |tensor: &Foreign| tensor.address + tensor.span_bytes() as u64;
    if a.is_empty() || b.is_empty() || end(a) <= b.address || end(b) <= a.address {
        return false;
    }
    let bytes = [a, b].map(|tensor| (tensor.element_bytes(), 1));
    let mut modes: Vec<_> = a.modes().chain(b.modes()).chain(bytes).filter(|&(_, stride)| stride > 0).collect();
    modes.sort_unstable_by_key(|&(_, stride)| std::cmp::Reverse(stride));
    let alike = modes.chunk_by(|one, other| one.1 == other.1);
    let terms: Vec<_> = alike.map(|run| (run.iter().map(|(extent, _)| extent - 1).sum(), run[0].1)).collect();
    may_sum_to((end(b) - 1 - a.address) as usize, &terms, &mut { MOST_STEPS })
}

/// Each term is the most times that a stride may be taken, and that stride. The longest come first.
fn may_sum_to(total: usize, terms: &[(usize, usize)], steps: &mut usize) -> bool {
    let Some((&(most, stride), rest)) = terms.split_first() else { return total == 0 };
    let reach: usize = rest.iter().map(|(most, stride)| most * stride).sum();
    (total.saturating_sub(reach).div_ceil(stride)..=most.min(total / stride)).any(|times| {
        *steps = steps.saturating_sub(1);
        *steps == 0 || may_sum_to(total - times * stride, rest, steps)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use warploom::DType;

    use super::*;
    use crate::foreign::Place;

    fn tensor(address: u64, dtype: DType, shape: &[usize], strides: &[usize]) -> Foreign {
        Foreign::new(Place::Host, address, dtype, shape.into(), strides.into())
    }

    #[test]
    fn overlap_agrees_with_listing_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = || {
            let (dtype, rank) = ([DType::U8, DType::F16, DType::F32][random.usize(..3)], random.usize(..4));
            let [shape, strides] = [5, 12].map(|limit| Vec::from_iter((0..rank).map(|_| random.usize(..limit))));
            tensor(random.u64(..24) * u64::from(dtype.bits() / 8), dtype, &shape, &strides)
        };
        let bytes = |it: &Foreign| -> Vec<_> {
            it.offsets()
                .flat_map(|at| (0..it.element_bytes()).map(move |byte| it.address as usize + at + byte))
                .collect()
        };
        let mut overlaps = 0;
        for _ in 0..20_000 {
            let (a, b) = (any(), any());
            let of_a: HashSet<_> = bytes(&a).into_iter().collect();
            let shares = bytes(&b).iter().any(|byte| of_a.contains(byte));
            assert_eq!(may_overlap(&a, &b), shares, "{a:?} and {b:?}");
            assert!(!is_nested(&a) || of_a.len() == bytes(&a).len(), "{a:?}");
            overlaps += usize::from(shares);
        }
        assert!(overlaps > 1000);
    }

    #[test]
    fn large_interleaved_views_are_told_apart() {
        let part =
            |first: u64, heads| tensor(first * 2, DType::BF16, &[8, 1 << 20, heads, 128], &[6144 << 20, 6144, 128, 1]);
        assert!(!may_overlap(&part(0, 32), &part(4096, 8)));
        assert!(may_overlap(&part(0, 32), &part(4095, 8)));
        let every_other = |first: u64| tensor(first * 4, DType::F32, &[1 << 20, 2048], &[4096, 2]);
        assert!(!may_overlap(&every_other(0), &every_other(1)));
    }
}
