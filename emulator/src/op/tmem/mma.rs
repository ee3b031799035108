//! `tcgen05.mma`, decoded from its instruction descriptor. Row `m` of the result is lane `m` of tensor memory.

use warploom_codegen::ir::{DType, TmemKind, TmemMma};

use crate::machine::Turn;
use crate::memory::tmem::{LANES, Region, Use};
use crate::op::descriptor::Descriptor;
use crate::op::product::{Decoder, accumulate, multiply};
use crate::op::wgmma::Operand;
use crate::order::{Act, Stamp, Work};
use crate::{Finding, FindingKind};

/// The words of one row of A.
const ROW_WORDS: usize = 8;

/// A dense product of 128 rows into 32-bit accumulators, with nothing negated or saturated.
struct Instruction {
    /// Of A and B.
    types: [DType; 2],
    is_transposed: [bool; 2],
    n: usize,
}

impl Instruction {
    fn decode(kind: TmemKind, bits: u32) -> Option<Self> {
        let field = |lowest: u32, width: u32| (bits >> lowest & ((1 << width) - 1)) as usize;
        let (acc_type, types): (_, &[_]) = match kind {
            TmemKind::Tf32 => (1, &[None, None, Some(DType::TF32)]),
            TmemKind::F16 => (1, &[Some(DType::F16), Some(DType::BF16)]),
            TmemKind::F8 => (1, &[Some(DType::E4M3), Some(DType::E5M2)]),
            TmemKind::I8 => (2, &[Some(DType::U8), Some(DType::I8)]),
        };
        let types = [(*types.get(field(7, 3))?)?, (*types.get(field(10, 3))?)?];
        let (is_transposed, n, m) = ([field(15, 1) == 1, field(16, 1) == 1], field(17, 6) << 3, field(24, 5) << 4);
        let others = [field(0, 4), field(6, 1), field(13, 2), field(23, 1), field(29, 3)];
        let is_known = others == [0; 5] && field(4, 2) == acc_type && m == LANES && (8..=256).contains(&n);
        let can_read = kind == TmemKind::F16 || is_transposed == [false; 2];
        (is_known && can_read).then_some(Instruction { types, is_transposed, n })
    }
}

impl Turn<'_, '_> {
    pub(super) fn tmem_mma(&mut self, mma: &TmemMma, lane: usize) -> Result<(), Finding> {
        let Some(Instruction { types, is_transposed, n }) = Instruction::decode(mma.kind, mma.instruction) else {
            let cause = format!("a tcgen05.mma has the instruction descriptor {:#010x}", mma.instruction);
            let help =
                "the emulator runs dense products of 128 rows into 32-bit accumulators, and transposes 16-bit operands";
            return Err(self.fault(FindingKind::Unsupported, lane, cause).help(help));
        };
        let (stamp, decoders) =
            (self.queued_stamp(Work::TmemProducts, Act::TmemProduct, lane), types.map(Decoder::new));
        let (k, clocks) = (4 * ROW_WORDS / decoders[0].bytes, [self.warp().clocks.joined(1 << lane)]);
        let (mut a, mut b) = (vec![0.0; LANES * k], vec![[0.0; 8]; n / 8 * k]);
        let in_shared = |turn: &Self, index: usize| {
            let descriptor = turn.tmem_descriptor(turn.value([mma.a, mma.b][index])[lane], lane)?;
            Ok::<_, Finding>(Operand { descriptor, decoder: decoders[index], is_k_major: !is_transposed[index], k })
        };
        self.read_operand(&in_shared(self, 1)?, 0..n, stamp, &clocks, |row, at, value| {
            b[row / 8 * k + at][row % 8] = value
        })?;
        if self.kernel[mma.a].ty == DType::U64 {
            self.read_operand(&in_shared(self, 0)?, 0..LANES, stamp, &clocks, |row, at, value| {
                a[row * k + at] = value
            })?;
        } else {
            let region = self.all_lanes(self.value(mma.a)[lane], ROW_WORDS, stamp)?;
            self.use_tmem(&region, Use { stamp, accumulator: None }, true, false)?;
            for (index, elements) in a.chunks_mut(k / ROW_WORDS).enumerate() {
                let word = *self.block().tmem.word(index / ROW_WORDS, region.columns.start + index % ROW_WORDS);
                decoders[0].unpack(&word.to_le_bytes(), |at, value| elements[at] = value);
            }
        }

        let (address, accumulates) = (self.value(mma.accumulator)[lane], self.value(mma.accumulate)[lane] != 0);
        let region = self.all_lanes(address, n, stamp)?;
        self.use_tmem(&region, Use { stamp, accumulator: Some((address, n)) }, accumulates, true)?;
        let memory = &mut self.block().tmem;
        for (a, top) in a.chunks(16 * k).zip((0..).step_by(16)) {
            for (b, left) in b.chunks(k).zip(region.columns.clone().step_by(8)) {
                // `multiply` lists a block of 16 by 8 as the registers of an `mma.sync` would hold it.
                for (register, product) in multiply(a, b).iter().enumerate() {
                    let place = |thread| (top + thread / 4 + register / 2 * 8, left + thread % 4 * 2 + register % 2);
                    let old = |(lane, column)| if accumulates { u64::from(*memory.word(lane, column)) } else { 0 };
                    let mut acc = std::array::from_fn(place).map(old);
                    accumulate(&mut acc, product, types[0].is_integer());
                    for ((lane, column), sum) in (0..).map(place).zip(acc) {
                        *memory.word(lane, column) = sum as u32;
                    }
                }
            }
        }
        Ok(())
    }

    fn all_lanes(&self, address: u64, columns: usize, stamp: Stamp) -> Result<Region, Finding> {
        let region = Region::at(address, LANES, columns);
        if region.lanes.start == 0 {
            return Ok(region);
        }
        let cause = format!("a product of {LANES} rows starts at lane {} of tensor memory", region.lanes.start);
        Err(self.fault(FindingKind::OutOfRange, crate::lanes::first(stamp.lanes), cause).help("start it at lane 0"))
    }

    /// Its fields are those of a wgmma's, but for a version in bits 46 to 48 and more modes in bits 52 to 61.
    fn tmem_descriptor(&self, bits: u64, lane: usize) -> Result<Descriptor, Finding> {
        if bits >> 46 & 0xFFFF == 1 {
            return Ok(Descriptor::decode(bits));
        }
        let cause = format!("a tcgen05.mma has the matrix descriptor {bits:#018x}");
        let help = "bits 46 to 48 must be 1; the emulator has no base offsets, absolute strides or 32-byte atoms";
        Err(self.fault(FindingKind::Unsupported, lane, cause).help(help))
    }
}
