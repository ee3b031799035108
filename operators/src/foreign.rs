//! A framework's tensor, as an address and a layout.

use std::fmt;

use smallvec::SmallVec;
use warploom::DType;

pub type Numbers = SmallVec<[usize; 8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Gpu(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Host => f.write_str("the CPU"),
            Place::Gpu(ordinal) => write!(f, "GPU {ordinal}"),
        }
    }
}

/// Its elements are whole bytes, and its strides count them.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub place: Place,
    pub address: u64,
    pub dtype: DType,
    pub shape: Numbers,
    pub strides: Numbers,
}

impl Foreign {
    /// Frameworks leave any stride on a mode with one position, or in an empty tensor. Such strides become those of a
    /// `Buffer`, so that they cost no alignment and no specialisation.
    pub fn new(place: Place, address: u64, dtype: DType, shape: Numbers, mut strides: Numbers) -> Self {
        let (is_empty, mut dense) = (shape.contains(&0), 1);
        for (&extent, stride) in shape.iter().zip(&mut strides).rev() {
            if is_empty || extent == 1 {
                *stride = dense;
            }
            dense = extent.saturating_mul(*stride);
        }
        Foreign { place, address, dtype, shape, strides }
    }

    pub fn element_bytes(&self) -> usize {
        self.dtype.bits() as usize / 8
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Each mode's extent and its stride in bytes.
    pub fn modes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shape.iter().zip(&self.strides).map(|(&extent, stride)| (extent, stride * self.element_bytes()))
    }

    /// From the first element to the end of the last.
    pub fn span_bytes(&self) -> usize {
        match self.is_empty() {
            true => 0,
            false => self.element_bytes() + self.modes().map(|(extent, stride)| (extent - 1) * stride).sum::<usize>(),
        }
    }

    /// The offset of each element, in bytes.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.iter().product()).map(|index: usize| {
            self.modes()
                .fold((0, index), |(offset, rest), (extent, stride)| (offset + rest % extent * stride, rest / extent))
                .0
        })
    }
}
