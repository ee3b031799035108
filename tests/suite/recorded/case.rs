//! One run of one instruction on seeded input.

use warploom::DType;
use warploom::prelude::*;

use super::{banks, conversion, copy, matrix};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Matrix(matrix::Instruction),
    Copy(copy::Instruction),
    Conversion(conversion::Instruction),
    Banks(banks::Instruction),
}

impl Instruction {
    fn emit(&self) {
        match self {
            Instruction::Matrix(instruction) => instruction.emit(),
            Instruction::Copy(instruction) => instruction.emit(),
            Instruction::Conversion(instruction) => instruction.emit(),
            Instruction::Banks(instruction) => instruction.emit(),
        }
    }
}

#[kernel]
fn probe(_input: In<u32>, _output: InOut<u32>, instruction: Instruction) {
    instruction.emit();
}

/// How an output is compared with the recording.
#[derive(Clone, Copy)]
pub enum Agreement {
    Bits,
    /// Sums of `f32`s that need no rounding; only the sign of a zero is free.
    ExactSums,
    /// Equal rows of these types, with two words to a value. All NaNs are alike.
    Values(&'static [DType]),
    /// `f32`s, within this distance.
    Within(f32),
}

pub struct Case {
    pub name: String,
    pub instruction: Instruction,
    pub input: Vec<u32>,
    /// What the output holds before the run.
    pub output: Vec<u32>,
    pub agreement: Agreement,
}

impl Case {
    pub fn run(&self, device: &Device) -> warploom::Result<Vec<u32>> {
        let input = device.upload(&self.input, self.input.len())?;
        let mut output = device.upload(&self.output, self.output.len())?;
        probe(&input, &mut output, self.instruction.clone()).launch(device)?;
        device.download(&output)
    }
}

/// Words that depend only on `seed`.
pub fn noise(seed: &str, words: usize) -> Vec<u32> {
    let mut bytes = vec![0; words * 4];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Words packed with elements of `ty`, each `value` of one byte of noise.
pub fn elements(seed: &str, words: usize, ty: DType, value: impl Fn(u8) -> f64) -> Vec<u32> {
    let pack = |random: u32| {
        let parts = (0..32).step_by(ty.bits() as usize);
        parts.fold(0, |word, shift| word | (ty.encode(value((random >> shift) as u8)) as u32) << shift)
    };
    noise(seed, words).into_iter().map(pack).collect()
}
