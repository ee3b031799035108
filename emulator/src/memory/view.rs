//! Which bytes of an allocation belong to a tensor argument, and at what coordinate.

use std::ops::Range;

use warploom_codegen::ir::DType;

use crate::View;

/// The set of a view's elements.
pub struct Elements {
    pub view: View,
    bits: u64,
    /// The length of each run of adjacent elements.
    run: u64,
    /// The strides and extents that place the runs, largest stride first.
    outer: Vec<(u64, u64)>,
}

impl Elements {
    pub fn new(view: View, ty: DType) -> Self {
        let mut modes: Vec<_> = view.strides.iter().copied().zip(view.extents.iter().copied()).collect();
        modes.retain(|&(stride, extent)| stride > 0 && extent > 1);
        modes.sort_unstable();
        let (mut run, mut span, mut outer) = (1, 1, Vec::new());
        for (stride, extent) in modes {
            let overlaps = stride < span;
            span += stride * (extent - 1);
            if overlaps || (stride == run && outer.is_empty()) {
                // Modes that interleave are taken to fill their whole span.
                outer.clear();
                run = span;
            } else {
                outer.insert(0, (stride, extent));
            }
        }
        Elements { run: if view.extents.contains(&0) { 0 } else { run }, bits: ty.bits().into(), outer, view }
    }

    /// How many elements follow without a gap from this one on; zero if it is not in the view.
    #[inline]
    fn run_from(&self, mut element: u64) -> u64 {
        for &(stride, extent) in &self.outer {
            element -= (element / stride).min(extent - 1) * stride;
        }
        self.run.saturating_sub(element)
    }

    /// The first of these bytes, counted from the view's start, that is not the view's.
    ///
    /// Sub-byte elements are reached through whole words, so there one element in the view is enough.
    #[inline]
    pub fn first_outside(&self, bytes: Range<u64>) -> Option<u64> {
        if bytes.end >> 56 != 0 {
            return Some(bytes.start);
        }
        if self.bits < 8 {
            let mut elements = bytes.start * 8 / self.bits..(bytes.end * 8).div_ceil(self.bits);
            return (!elements.any(|element| self.run_from(element) > 0)).then_some(bytes.start);
        }
        let (shift, mut at) = (self.bits.ilog2() - 3, bytes.start);
        while at < bytes.end {
            match self.run_from(at >> shift) {
                0 => return Some(at),
                run => at = ((at >> shift) + run) << shift,
            }
        }
        None
    }

    /// The coordinate of the element at this byte, such as `(3,17)`, which may lie outside the extents.
    pub fn coordinate_at(&self, byte: u64) -> String {
        let View { extents, strides, .. } = &self.view;
        if (byte as i64) < 0 {
            return (i128::from(byte as i64) * 8 / i128::from(self.bits)).to_string();
        }
        let mut modes: Vec<_> = (0..strides.len()).filter(|&mode| strides[mode] > 0).collect();
        modes.sort_by_key(|&mode| std::cmp::Reverse((strides[mode], extents[mode])));
        let (mut rest, mut coordinate) = (byte.saturating_mul(8) / self.bits, vec![0; strides.len()]);
        for mode in modes {
            (coordinate[mode], rest) = (rest / strides[mode], rest % strides[mode]);
        }
        if rest == 0 { tuple(&coordinate) } else { format!("{} + {rest}", tuple(&coordinate)) }
    }

    pub fn shape(&self) -> String {
        tuple(&self.view.extents)
    }
}

fn tuple(numbers: &[u64]) -> String {
    let text = numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
    if numbers.len() == 1 { text } else { format!("({text})") }
}
