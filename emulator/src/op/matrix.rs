//! The matrix instructions of one warp: `ldmatrix`, `stmatrix`, `mma.sync` and `mma.sp`.

use warploom_codegen::ir::{Address, MatrixOp, Mma, ValueId};

use super::product::{Decoder, a_fragment_corner, accumulate, multiply};
use crate::lanes::{self, ALL, Lanes};
use crate::machine::{Flow, Place, Turn};
use crate::order::Act;
use crate::{Finding, FindingKind};

/// The lane that holds an element of an 8×8 matrix in memory, and the element's shift in that lane's register.
fn holder(row: usize, column: usize, transpose: bool) -> (usize, usize) {
    let (row, column) = if transpose { (column, row) } else { (row, column) };
    (row * 4 + column / 2, column % 2 * 16)
}

impl Turn<'_, '_> {
    pub(super) fn matrix_op(&mut self, op: &MatrixOp) -> Result<Flow, Finding> {
        if !self.is_converged()? {
            return Ok(Flow::Blocked);
        }
        if self.lanes != ALL {
            let cause = "a matrix instruction runs in a warp of under 32 threads";
            return Err(self.fault(FindingKind::Divergence, 0, cause).help("launch whole warps of 32 threads"));
        }
        match op {
            MatrixOp::Load { results, row, transpose } => self.load_matrices(results, row, *transpose)?,
            MatrixOp::Store { values, row, transpose } => self.store_matrices(values, row, *transpose)?,
            MatrixOp::Mma(mma) => self.mma(mma)?,
            MatrixOp::Wgmma(wgmma) => return self.with_warpgroup(|turn| turn.wgmma(wgmma)),
            MatrixOp::WgmmaFence => self.warp_mut().wgmmas.fences += 1,
            MatrixOp::WgmmaCommit => self.warp_mut().wgmmas.committed += 1,
            MatrixOp::WgmmaCover(_) => {}
            MatrixOp::WgmmaWait { pending } => self.wgmma_wait(*pending),
        }
        Ok(Flow::Passed)
    }

    /// Checks the rows of some matrices. The warp moves them as one, after its earlier accesses and before its later.
    fn reach_rows(
        &mut self,
        matrices: usize,
        row: &Address,
        act: Act,
        name: &'static str,
    ) -> Result<(Place, Lanes), Finding> {
        let (mask, place, positions) = (ALL >> (32 - 8 * matrices), self.place(row, 0)?, self.positions(row));
        self.count(row.memory, &positions, mask, 16, name);
        self.warp_mut().synchronise();
        let clock = self.warp().clocks.joined(ALL);
        for lane in lanes::each(mask) {
            self.reach(place, positions[lane], 16, self.stamp(act, 1 << lane), &clock)?;
        }
        drop(clock);
        self.warp_mut().synchronise();
        Ok((place, positions))
    }

    fn load_matrices(&mut self, results: &[ValueId], row: &Address, transpose: bool) -> Result<(), Finding> {
        let (place, positions) = self.reach_rows(results.len(), row, Act::Load, "ldmatrix")?;
        for (&result, rows) in results.iter().zip(positions.chunks(8)) {
            let mut register = [0; 32];
            for (row, &at) in rows.iter().enumerate() {
                for (column, &element) in self.bytes(place, at, 16).as_chunks().0.iter().enumerate() {
                    let (lane, shift) = holder(row, column, transpose);
                    register[lane] |= u64::from(u16::from_le_bytes(element)) << shift;
                }
            }
            self.set(result, &register);
        }
        Ok(())
    }

    fn store_matrices(&mut self, values: &[ValueId], row: &Address, transpose: bool) -> Result<(), Finding> {
        let (place, positions) = self.reach_rows(values.len(), row, Act::Store, "stmatrix")?;
        for (&value, rows) in values.iter().zip(positions.chunks(8)) {
            let register = *self.value(value);
            for (row, &at) in rows.iter().enumerate() {
                for (column, element) in self.bytes(place, at, 16).as_chunks_mut().0.iter_mut().enumerate() {
                    let (lane, shift) = holder(row, column, transpose);
                    *element = ((register[lane] >> shift) as u16).to_le_bytes();
                }
            }
        }
        Ok(())
    }

    /// Spreads compressed rows to where their metadata says. Four bits place two of four elements, or one of two `tf32`.
    pub(super) fn expand(
        &self,
        kept: &[f32],
        bytes: usize,
        metadata: &Lanes,
        selector: usize,
    ) -> Result<Vec<f32>, Finding> {
        let (mut dense, per_group) = (vec![0.0; 2 * kept.len()], if bytes == 4 { 1 } else { 2 });
        let groups_per_row = kept.len() / 16 / per_group;
        for (index, values) in kept.chunks(per_group).enumerate() {
            let (row, group) = (index / groups_per_row, index % groups_per_row);
            let (in_quad, nibble) = match bytes {
                1 => (group / 8 * 2 + row / 8, group % 8),
                _ => (selector % 2 * 2 + group / 4, row / 8 * 4 + group % 4),
            };
            let lane = row % 8 * 4 + in_quad;
            let code = metadata[lane] as usize >> (4 * nibble) & 15;
            let places = [code & 3, code >> 2];
            if places[0] >= places[1] || (bytes == 4 && !matches!(code, 0b0100 | 0b1110)) {
                let cause = format!("sparsity metadata {code:#06b} in bits {} to {}", 4 * nibble, 4 * nibble + 3);
                return Err(self
                    .fault(FindingKind::InvalidValue, lane, cause)
                    .help("name two different places, the lower first"));
            }
            for (&value, place) in values.iter().zip(places) {
                dense[index * 2 * per_group + place * per_group / 2] = value;
            }
        }
        Ok(dense)
    }

    fn mma(&mut self, mma: &Mma) -> Result<(), Finding> {
        let (a_decoder, b_decoder, k) = (Decoder::new(mma.a_type), Decoder::new(mma.b_type), mma.k as usize);
        let (mut a, mut b, per_register) = ([0.0; 16 * 32], [[0.0; 8]; 32], 4 / a_decoder.bytes);
        let stored_k = if mma.sparsity.is_some() { k / 2 } else { k };
        for (index, &register) in mma.a.iter().enumerate() {
            for (lane, &bits) in self.value(register).iter().enumerate() {
                let (row, first) = a_fragment_corner(lane, index, per_register);
                a_decoder.unpack(&(bits as u32).to_le_bytes(), |at, value| a[row * stored_k + first + at] = value);
            }
        }
        if let Some((metadata, selector)) = mma.sparsity {
            let dense = self.expand(&a[..16 * stored_k], a_decoder.bytes, self.value(metadata), selector as usize)?;
            a[..dense.len()].copy_from_slice(&dense);
        }
        for (index, &register) in mma.b.iter().enumerate() {
            for (lane, &bits) in self.value(register).iter().enumerate() {
                let first = (index * 4 + lane % 4) * per_register;
                b_decoder.unpack(&(bits as u32).to_le_bytes(), |at, value| b[first + at][lane / 4] = value);
            }
        }
        for ((product, &c), &d) in multiply(&a, &b[..k]).iter().zip(&mma.c).zip(&mma.d) {
            let mut acc = *self.value(c);
            accumulate(&mut acc, product, mma.a_type.is_integer());
            self.set(d, &acc);
        }
        Ok(())
    }
}
