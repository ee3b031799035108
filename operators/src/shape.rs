//! The shapes of results. They are data, so that a compiler can evaluate them on symbolic sizes.

use crate::error::Error;

/// Arguments are named by their positions, and a negative mode counts from the end.
pub enum Shape {
    Like(usize),
    Modes(&'static [Modes]),
}

pub enum Modes {
    One(Extent),
    Range { tensor: usize, start: isize, end: Option<isize> },
}

pub enum Extent {
    Constant(usize),
    Scalar(usize),
    Of { tensor: usize, mode: isize },
    Apply(Arithmetic, &'static Extent, &'static Extent),
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// The sizes in one call's arguments, as a framework has them.
pub trait Sizes {
    type Size: Clone;
    type Error: From<Error>;

    fn name(&self, argument: usize) -> &str;
    fn shape(&self, tensor: usize) -> Result<Vec<Self::Size>, Self::Error>;
    fn scalar(&self, argument: usize) -> Result<Self::Size, Self::Error>;
    fn constant(&self, value: usize) -> Result<Self::Size, Self::Error>;
    fn apply(&self, operation: Arithmetic, operands: [Self::Size; 2]) -> Result<Self::Size, Self::Error>;

    fn evaluate(&self, modes: &[Modes]) -> Result<Vec<Self::Size>, Self::Error> {
        let mut shape = Vec::new();
        for entry in modes {
            match *entry {
                Modes::One(ref extent) => shape.push(self.extent(extent)?),
                Modes::Range { tensor, start, end } => {
                    let all = self.shape(tensor)?;
                    let end = end.map_or(Some(all.len()), |end| position(end, all.len()));
                    let run = position(start, all.len()).zip(end).and_then(|(start, end)| all.get(start..end));
                    shape.extend_from_slice(run.ok_or_else(|| too_few_modes(self.name(tensor), all.len()))?);
                }
            }
        }
        Ok(shape)
    }

    fn extent(&self, extent: &Extent) -> Result<Self::Size, Self::Error> {
        match *extent {
            Extent::Constant(value) => self.constant(value),
            Extent::Scalar(argument) => self.scalar(argument),
            Extent::Of { tensor, mode } => {
                let all = self.shape(tensor)?;
                let found = position(mode, all.len()).and_then(|mode| all.get(mode)).cloned();
                Ok(found.ok_or_else(|| too_few_modes(self.name(tensor), all.len()))?)
            }
            Extent::Apply(operation, left, right) => self.apply(operation, [self.extent(left)?, self.extent(right)?]),
        }
    }
}

fn position(mode: isize, rank: usize) -> Option<usize> {
    if mode < 0 { rank.checked_add_signed(mode) } else { Some(mode as usize) }
}

fn too_few_modes(tensor: &str, rank: usize) -> Error {
    Error::Value(format!("`{tensor}` needs more than its {rank} dimensions"))
}
