//! The bytes of a strided tensor, as few blocks of rows.

use super::RawTensor;

/// Evenly spaced runs of bytes, counted from a tensor's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pitched {
    pub start: usize,
    pub width: usize,
    pub rows: usize,
    pub pitch: usize,
}

impl Pitched {
    /// The driver takes no longer pitch.
    const MAX_PITCH: usize = i32::MAX as usize;

    pub fn dense(bytes: usize) -> Self {
        Pitched { start: 0, width: bytes, rows: 1, pitch: bytes }
    }

    /// Covers a tensor that is not empty. One whose runs share bytes or overlap is covered whole, gaps and all.
    pub fn of(tensor: &RawTensor) -> impl Iterator<Item = Pitched> {
        let (geometry, bits) = (&tensor.geometry, tensor.dtype.bits() as usize);
        let modes = geometry.strides().iter().zip(geometry.shape()).map(|(stride, &extent)| (stride * bits, extent));
        let mut modes: Vec<_> = modes.filter(|&(_, extent)| extent > 1).collect();
        modes.sort_unstable_by(|a, b| b.cmp(a));
        let mut width = bits;
        while let Some((_, extent)) = modes.pop_if(|(stride, _)| *stride == width) {
            width *= extent;
        }
        let mut block = Pitched::dense(width / 8);
        if !geometry.is_nested() || modes.iter().map(|mode| mode.0).chain([width]).any(|it| !it.is_multiple_of(8)) {
            (block, modes) = (Pitched::dense(tensor.span_bytes()), Vec::new());
        } else if let Some((stride, extent)) = modes.pop_if(|(stride, _)| *stride / 8 <= Self::MAX_PITCH) {
            (block.pitch, block.rows) = (stride / 8, extent);
            while let Some((_, extent)) = modes.pop_if(|(stride, _)| *stride / 8 == block.pitch * block.rows) {
                block.rows *= extent;
            }
        }
        (0..modes.iter().map(|mode| mode.1).product()).map(move |mut index: usize| {
            let mut start = 0;
            for (stride, extent) in &modes {
                (start, index) = (start + index % extent * stride / 8, index / extent);
            }
            Pitched { start, ..block }
        })
    }

    pub fn ranges(self, address: u64) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.rows)
            .map(move |row| address as usize + self.start + row * self.pitch)
            .map(move |at| at..at + self.width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Buffer, DeviceTensor};

    #[test]
    fn blocks_cover_the_elements_and_no_gap() {
        let whole = Buffer::stand_in(1000).unwrap();
        for (shape, strides, blocks) in [
            ([2, 3, 4], [12, 4, 1], 1),
            ([4, 3, 2], [1, 5, 15], 1),
            ([2, 3, 4], [50, 5, 1], 2),
            ([2, 3, 4], [100, 11, 2], 6),
            ([1, 1, 1], [0, 7, 3], 1),
        ] {
            let view: &DeviceTensor<u16> = &whole.strided(0, shape, strides).unwrap();
            let mut wanted = Vec::new();
            view.raw.geometry.for_each_offset(|offset| wanted.extend([2 * offset, 2 * offset + 1]));
            let mut covered: Vec<_> = Pitched::of(&view.raw).flat_map(|rows| rows.ranges(0)).flatten().collect();
            wanted.sort_unstable();
            covered.sort_unstable();
            assert_eq!((covered, Pitched::of(&view.raw).count()), (wanted, blocks), "{shape:?}:{strides:?}");
        }
    }
}
