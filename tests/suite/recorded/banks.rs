//! Patterns of access to shared memory by one warp, for Nsight Compute and the emulator to count.

use warploom::__private::ir::{MatrixOp, Op};
use warploom::__private::trace;
use warploom::DType;

use super::case::{self, Agreement, Case, noise};
use super::raw::{self, RawGroup, SHARED, ids};

const SHARED_BYTES: u32 = 8192;

/// One access of this many words a lane, at the addresses that the input holds after the memory's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Load(usize),
    Store(usize),
    LoadMatrices,
}

impl Instruction {
    pub fn emit(self) {
        let group = RawGroup::new(32, SHARED_BYTES);
        let byte = group.own_word(SHARED_BYTES, 0);
        if let Instruction::Store(words) = self {
            raw::store(SHARED, byte, &vec![group.thread.node(); words]);
        } else {
            group.fill(SHARED_BYTES);
        }
        group.sync();
        group.output(&match self {
            Instruction::Load(words) | Instruction::Store(words) => raw::load_vector(SHARED, byte, words, DType::U32),
            Instruction::LoadMatrices => {
                let results = raw::results(4, DType::U32);
                trace::emit(Op::Matrix(MatrixOp::Load {
                    results: ids(&results),
                    row: raw::at(SHARED, byte),
                    transpose: false,
                }));
                results
            }
        });
    }

    /// What the advice calls the access under study.
    pub fn access(self) -> &'static str {
        match self {
            Instruction::Load(_) => "shared load",
            Instruction::Store(_) => "shared store",
            Instruction::LoadMatrices => "ldmatrix",
        }
    }
}

pub fn cases() -> Vec<(Instruction, Case)> {
    use Instruction::{Load, LoadMatrices, Store};
    type ByteOfLane = fn(u32) -> u32;
    let patterns: [(&str, Instruction, ByteOfLane); 22] = [
        ("a row", Load(1), |lane| lane * 4),
        ("every other word", Load(1), |lane| lane * 8),
        ("a column", Load(1), |lane| lane * 128),
        ("a padded column", Load(1), |lane| lane * 132),
        ("one word", Load(1), |_| 64),
        ("four words of a bank", Load(1), |lane| lane / 8 * 128),
        ("squares", Load(1), |lane| lane * lane * 4),
        ("a row", Load(2), |lane| lane * 8),
        ("every other pair", Load(2), |lane| lane * 16),
        ("neighbours alike", Load(2), |lane| lane / 2 * 8),
        ("half warps alike", Load(2), |lane| lane % 16 * 8),
        ("a row", Load(4), |lane| lane * 16),
        ("a column", Load(4), |lane| lane * 128),
        ("one vector", Load(4), |_| 64),
        ("quads alike in a column", Load(4), |lane| lane / 4 * 128),
        ("quarter warps alike", Load(4), |lane| lane % 8 * 16),
        ("a column", Store(1), |lane| lane * 128),
        ("an accumulator's pairs", Store(2), |lane| lane / 4 * 256 + lane % 4 * 8),
        ("rows of 64 bytes", Store(4), |lane| lane * 64),
        ("rows of 128 bytes", LoadMatrices, |lane| lane % 16 * 128 + lane / 16 * 16),
        ("rows of 64 bytes", LoadMatrices, |lane| lane % 16 * 64 + lane / 16 * 16),
        ("swizzled rows", LoadMatrices, |lane| lane % 16 * 128 + ((lane / 16) ^ (lane % 8)) * 16),
    ];
    let case = |(pattern, instruction, byte): (&str, Instruction, ByteOfLane)| {
        let (name, mut input) = (format!("{instruction:?} of {pattern}"), noise(pattern, SHARED_BYTES as usize / 4));
        input.extend((0..32).map(byte));
        let probe = case::Instruction::Banks(instruction);
        (instruction, Case { name, instruction: probe, input, output: vec![0; 128], agreement: Agreement::Bits })
    };
    patterns.map(case).into()
}
