//! How much variety a tensor holds, judged from a sample.

use std::ops::Range;

use crate::tensor::RawTensor;
use crate::tensor::packing::element_at;
use crate::{Device, Result};

const WINDOWS: usize = 64;
const WINDOW_ELEMENTS: usize = 256;

/// Poorest first. A mistake in reading or combining equal values cannot show in a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variety {
    /// Nothing but zeros, infinities and NaN, or no element at all.
    Blank,
    /// One value, more than once.
    Constant,
    /// Some stretch is mostly one value or not finite, as padding is.
    Patchy,
    Varied,
}

impl Variety {
    /// Reads windows of neighbours in memory, spread evenly from the first element to the last.
    pub fn of(device: &Device, tensor: &RawTensor) -> Result<Self> {
        let len = tensor.geometry.len();
        let (width, windows) = (WINDOW_ELEMENTS.min(len), len.div_ceil(WINDOW_ELEMENTS).min(WINDOWS));
        let (mut is_blank, mut is_constant, mut is_patchy, mut first) = (true, len > 1, false, None);
        for window in 0..windows {
            let start = (len - width) * window / (windows - 1).max(1);
            let values = read(device, tensor, start..start + width)?;
            is_blank &= values.iter().all(|value| *value == 0.0 || !value.is_finite());
            is_constant &= values.iter().all(|value| value == first.get_or_insert(*value));
            let dull = values.windows(2).filter(|pair| pair[0] == pair[1] || !pair[1].is_finite()).count();
            is_patchy |= 2 * dull >= width;
        }
        Ok(match (is_blank, is_constant, is_patchy) {
            (true, ..) => Variety::Blank,
            (_, true, _) => Variety::Constant,
            (.., true) => Variety::Patchy,
            _ => Variety::Varied,
        })
    }
}

/// The elements at these positions, counted with the modes of smaller stride changing faster.
fn read(device: &Device, tensor: &RawTensor, positions: Range<usize>) -> Result<Vec<f64>> {
    let (geometry, bits) = (&tensor.geometry, tensor.dtype.bits() as usize);
    let mut modes: Vec<_> = geometry.strides().iter().copied().zip(geometry.shape().iter().copied()).collect();
    // Repeats come last, where they tell nothing new.
    modes.sort_by_key(|&(stride, _)| stride.wrapping_sub(1));
    let first_bit = |mut position: usize| {
        let mut offset = 0;
        for (stride, extent) in &modes {
            (offset, position) = (offset + position % extent * stride, position / extent);
        }
        offset * bits
    };
    let first_bits: Vec<_> = positions.map(first_bit).collect();
    let start = first_bits.iter().min().map_or(0, |bit| bit / 8);
    let end = first_bits.iter().max().map_or(0, |bit| (bit + bits).div_ceil(8));
    let bytes = device.read_bytes(&tensor.bytes(start..end)?)?;
    Ok(first_bits.iter().map(|bit| tensor.dtype.decode(element_at(&bytes, bit - 8 * start, bits))).collect())
}

#[cfg(test)]
mod tests {
    use warploom_codegen::Arch;

    use super::*;

    #[test]
    fn a_view_is_judged_by_its_own_elements() -> Result<()> {
        let device = Device::emulator(Arch::Sm90);
        let column = |row: usize, column: usize| match column {
            0 => [0.0, f32::NAN, f32::INFINITY][row % 3],
            1 => 3.0,
            2 if row >= 49_800 => 0.0,
            _ => row as f32,
        };
        let values: Vec<_> = (0..200_000).map(|at| column(at / 4, at % 4)).collect();
        let table = device.upload(&values, (50_000, 4))?;
        let variety = |column| Variety::of(&device, &table.select(1, column).unwrap().raw).unwrap();
        assert_eq!([0, 1, 2, 3].map(variety), [Variety::Blank, Variety::Constant, Variety::Patchy, Variety::Varied]);
        let repeated = table.select(1, 3)?.reshape((50_000, 1))?.broadcast((50_000, 1000))?;
        assert_eq!(Variety::of(&device, &repeated.raw)?, Variety::Varied);
        assert_eq!(Variety::of(&device, &table.narrow(0, 0, 0)?.raw)?, Variety::Blank);
        Ok(())
    }
}
