//! The arithmetic of the tensor cores.
//!
//! Every product of two operands is exact in an `f32`, and so is every sum over one instruction's 8-bit integers. Float
//! products are summed in order of K, rounding to nearest, and then added to the accumulator.

use std::sync::OnceLock;

use warploom_codegen::ir::DType;

/// Turns an operand's bits into its value.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub bytes: usize,
    table: &'static [f32],
}

impl Decoder {
    pub fn new(ty: DType) -> Self {
        static TABLES: [OnceLock<Vec<f32>>; DType::ALL.len()] = [const { OnceLock::new() }; DType::ALL.len()];
        let patterns = if ty.bits() <= 16 { 1 << ty.bits() } else { 0 };
        let table = TABLES[ty as usize].get_or_init(|| (0..patterns).map(|raw| ty.decode(raw) as f32).collect());
        Decoder { bytes: ty.bits() as usize / 8, table }
    }

    /// Gives each element of `packed` with its index.
    #[inline]
    pub fn unpack(self, packed: &[u8], mut element: impl FnMut(usize, f32)) {
        match self.bytes {
            1 => packed.iter().enumerate().for_each(|(index, &raw)| element(index, self.table[usize::from(raw)])),
            2 => packed.as_chunks().0.iter().enumerate().for_each(|(index, &raw)| {
                element(index, self.table[usize::from(u16::from_le_bytes(raw))]);
            }),
            _ => packed.as_chunks().0.iter().enumerate().for_each(|(index, &raw)| {
                element(index, DType::TF32.decode(u32::from_le_bytes(raw).into()) as f32);
            }),
        }
    }
}

/// Where element 0 of register `index` of a lane's A fragment lies among a warp's 16 rows: its row and its K.
pub fn a_fragment_corner(lane: usize, index: usize, per_register: usize) -> (usize, usize) {
    (lane / 4 + index % 2 * 8, (index / 2 * 4 + lane % 4) * per_register)
}

/// The 16×8 product of a warp's A (16×K, row-major) and eight columns of B (K×8), in the order of an accumulator's
/// four registers and their lanes.
#[inline]
pub fn multiply(a: &[f32], b: &[[f32; 8]]) -> [[f32; 32]; 4] {
    let (k, mut product) = (b.len(), [[0.0; 32]; 4]);
    for first_row in (0..16).step_by(4) {
        let rows: [&[f32]; 4] = std::array::from_fn(|row| &a[(first_row + row) * k..][..k]);
        let mut acc = [[0.0f32; 8]; 4];
        for (at, b) in b.iter().enumerate() {
            for (sum, row) in acc.iter_mut().zip(rows) {
                *sum = std::array::from_fn(|column| sum[column] + row[at] * b[column]);
            }
        }
        for (sum, row) in acc.iter().zip(first_row..) {
            for (column, &sum) in sum.iter().enumerate() {
                product[row / 8 * 2 + column % 2][row % 8 * 4 + column / 2] = sum;
            }
        }
    }
    product
}

/// Adds a product to the bits of an accumulator's register, of `I32` or `F32`.
#[inline]
pub fn accumulate(register: &mut [u64; 32], product: &[f32; 32], is_integer: bool) {
    let pairs = register.iter_mut().zip(product);
    match is_integer {
        true => pairs.for_each(|(sum, &term)| *sum = (*sum as u32).wrapping_add_signed(term as i32).into()),
        false => pairs.for_each(|(sum, &term)| *sum = (f32::from_bits(*sum as u32) + term).to_bits().into()),
    }
}
