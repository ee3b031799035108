//! Runs a plan's steps on the arguments of one launch.

use smallvec::SmallVec;
use warploom_codegen::ir;

use super::{Plan, Scratch, Step};
use crate::error::ensure;
use crate::tensor::RawTensor;
use crate::{Error, Result};

/// The result of each step. Real plans fit on the stack.
pub(crate) type Values = SmallVec<[u64; 256]>;

/// What a plan may ask of the device.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub sm_count: u32,
    pub resident_clusters: u32,
}

const MAX_BLOCKS: u64 = i32::MAX as u64;
const MAX_SCRATCH_ELEMENTS: u64 = 1 << 48;

impl Plan {
    /// Fills `values`, and refuses arguments that the kernel cannot be launched on.
    pub(crate) fn evaluate(
        &self,
        tensors: &[&RawTensor],
        scalars: &[u64],
        machine: Machine,
        values: &mut Values,
    ) -> Result<()> {
        // Pushing each would cost as much as computing it.
        values.resize(self.steps.len(), 0);
        let values = &mut values[..];
        for (slot, step) in self.steps.iter().enumerate() {
            values[slot] = match *step {
                Step::Constant(bits) => bits,
                Step::Scalar(nth) => scalars[nth],
                Step::Extent { tensor, mode } => tensors[tensor].geometry.shape()[mode] as u64,
                Step::Stride { tensor, mode } => tensors[tensor].geometry.strides()[mode] as u64,
                Step::SmCount => machine.sm_count.into(),
                Step::ResidentClusters => machine.resident_clusters.into(),
                Step::Apply { op, dtype, operand_dtype, ref operands } => match operands[..] {
                    [a, b] => ir::eval(op, dtype, operand_dtype, &[values[a], values[b]]),
                    _ => {
                        let bits: SmallVec<[u64; 8]> = operands.iter().map(|&slot| values[slot]).collect();
                        ir::eval(op, dtype, operand_dtype, &bits)
                    }
                },
            };
        }
        if let Some(broken) = self.requirements.iter().find(|requirement| values[requirement.holds] == 0) {
            return Err(Error::Requirement(self.failures[broken.failure].clone()));
        }
        let (name, blocks) = (&self.name, values[self.blocks]);
        ensure!(blocks <= MAX_BLOCKS, "kernel `{name}` asks for {blocks} blocks; a grid holds at most {MAX_BLOCKS}");
        for elements in self.scratch.iter().map(|scratch| values[scratch.elements]) {
            ensure!(elements < MAX_SCRATCH_ELEMENTS, "kernel `{name}` asks for {elements} elements of scratch");
        }
        Ok(())
    }

    /// The size of the block that holds every piece of scratch, one after another.
    pub(crate) fn scratch_bytes(&self, values: &[u64]) -> usize {
        self.scratch.iter().map(|scratch| scratch.bytes(values)).sum()
    }
}

impl Scratch {
    /// Rounded up so that the next piece is aligned.
    pub(crate) fn bytes(&self, values: &[u64]) -> usize {
        (values[self.elements] as usize * self.dtype.bits() as usize).div_ceil(8).next_multiple_of(256)
    }
}
