//! The fragments of copy instructions, counted in bits so that they suit any element type.

use super::mma::thread_values;
use crate::{
    error::{Result, ensure, error},
    layout,
    layout::Layout,
};

/// One copy instruction: which thread reads, and which writes, each bit that it moves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CopyAtom {
    source: Layout,
    destination: Layout,
    loads_registers: bool,
    tmem_addresses: Option<Layout>,
}

impl CopyAtom {
    /// One thread moves `bits` contiguous bits.
    pub fn vector(bits: usize) -> Result<Self> {
        ensure!(bits > 0, Invalid, "a copy cannot move 0 bits");
        let bits = Layout::new((1, bits), (0, 1))?;
        Ok(Self { source: bits.clone(), destination: bits, loads_registers: false, tmem_addresses: None })
    }

    /// `ldmatrix` of 1, 2 or 4 matrices of 8 by 8 16-bit elements.
    pub fn ldmatrix(matrices: usize, transposed: bool) -> Result<Self> {
        let source = match matrices {
            1 | 2 => layout!(((8 * matrices, 4 / matrices), 128):((128, 0), 1)),
            4 => layout!((32, 128):(128, 1)),
            _ => return Err(error!(Invalid, "ldmatrix and stmatrix move 1, 2 or 4 matrices, not {matrices}")),
        };
        let destination = if transposed {
            thread_values(layout!((4, 8):(256, 16)), &[(16, 1), (2, 128), (matrices, 1024)])
        } else {
            thread_values(layout!(32:32), &[(32, 1), (matrices, 1024)])
        };
        Ok(Self { source, destination, loads_registers: true, tmem_addresses: None })
    }

    /// `stmatrix`: the reverse of [`CopyAtom::ldmatrix`].
    pub fn stmatrix(matrices: usize, transposed: bool) -> Result<Self> {
        Self::ldmatrix(matrices, transposed).map(Self::reversed)
    }

    /// `tcgen05.ld` of the shape `lanes` by `bits`, `repeats` times along the columns. The shapes
    /// are 32x32b, 16x32b (PTX's 16x32bx2), 16x64b, 16x128b and 16x256b.
    pub fn tmem_load(lanes: usize, bits: usize, repeats: usize) -> Result<Self> {
        let known = matches!((lanes, bits), (32, 32) | (16, 32 | 64 | 128 | 256));
        ensure!(known, Invalid, "tensor memory has no copy of shape {lanes}x{bits}b");
        let most = 8192 / bits.max(64);
        ensure!(
            repeats.is_power_of_two() && repeats <= most,
            Invalid,
            "{lanes}x{bits}b repeats a power of two times up to {most}, not {repeats}"
        );
        let row = repeats * if lanes == 16 { bits.max(64) } else { bits };
        let destination = match (lanes, bits) {
            (32, _) => layout!((32, row):(row, 1)),
            (_, 32) => layout!(((16, 2), row / 2):((row, row / 2), 1)),
            (_, 64) => thread_values(layout!((2, 2, 8):(8 * row, 32, row)), &[(32, 1), (repeats, 64)]),
            _ => thread_values(layout!((4, 8):(bits / 4, row)), &[(bits / 4, 1), (2, 8 * row), (repeats, bits)]),
        };
        let tmem_addresses = Some(layout!((row, lanes):(1, 1 << 21)));
        Ok(Self { source: layout!((32, row * lanes):(0, 1)), destination, loads_registers: true, tmem_addresses })
    }

    /// `tcgen05.st`: the reverse of [`CopyAtom::tmem_load`].
    pub fn tmem_store(lanes: usize, bits: usize, repeats: usize) -> Result<Self> {
        Self::tmem_load(lanes, bits, repeats).map(Self::reversed)
    }

    fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, loads_registers: false, ..self }
    }

    /// `(thread, bit)` to the number of the bit that the thread reads or names the address of.
    pub fn source(&self) -> &Layout {
        &self.source
    }

    /// `(thread, bit)` to the number of the bit that the thread writes or names the address of.
    pub fn destination(&self) -> &Layout {
        &self.destination
    }

    /// The side that is in registers, where each bit has one owner.
    pub fn registers(&self) -> &Layout {
        if self.loads_registers { &self.destination } else { &self.source }
    }

    /// For tensor memory, the number of a bit to its bit address, with lanes 2^21 apart.
    pub fn tmem_addresses(&self) -> Option<&Layout> {
        self.tmem_addresses.as_ref()
    }
}
