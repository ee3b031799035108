//! Checks that a plan read from a file refers only to what it holds.

use warploom_codegen::ir;

use super::{Parameter, Plan, Step};
use crate::Result;
use crate::error::ensure;
use crate::tensor::MAX_RANK;

/// So few that the sum of their sizes cannot overflow.
const MAX_SCRATCH_PIECES: usize = 4096;

impl Plan {
    /// Refuses a plan with an index out of range, an operation that has no value, or a malformed tensor map.
    pub fn validate(&self) -> Result<()> {
        let slot = |&slot: &usize| slot < self.steps.len();
        let buffer = |buffer: usize| buffer < self.tensors.len() + self.scratch.len();
        let step = |(at, step): (usize, &Step)| match *step {
            Step::Constant(_) | Step::SmCount | Step::ResidentClusters => true,
            Step::Scalar(nth) => nth < self.scalars.len(),
            Step::Extent { tensor, mode } | Step::Stride { tensor, mode } => {
                self.tensors.get(tensor).is_some_and(|tensor| mode < tensor.facts.rank.into())
            }
            Step::Apply { op, dtype, operand_dtype, ref operands } => {
                ir::is_defined(op, dtype, operand_dtype, operands.len()) && operands.iter().all(|&operand| operand < at)
            }
        };
        let facts = |facts: ir::TensorFacts| {
            usize::from(facts.rank) <= MAX_RANK && facts.unit_mode.is_none_or(|mode| mode < facts.rank)
        };
        let tensor_maps = self.tensor_maps.iter().all(|map| {
            let rank = map.extents.len();
            (1..=5).contains(&rank)
                && (map.stride_bytes.len(), map.box_extents.len()) == (rank - 1, rank)
                && buffer(map.buffer)
                && map.extents.iter().chain(&map.stride_bytes).chain([&map.offset_bytes]).all(slot)
        });
        let parameters = self.parameters.iter().all(|parameter| match *parameter {
            Parameter::Buffer(index) => buffer(index),
            Parameter::Value { slot: value, bytes } => slot(&value) && matches!(bytes, 1 | 2 | 4 | 8),
            Parameter::TensorMap(index) => index < self.tensor_maps.len(),
            Parameter::FailureWord => true,
        });
        let requirements = self.requirements.iter().all(|it| slot(&it.holds) && it.failure < self.failures.len());
        for (part, is_sound) in [
            ("tensors", self.tensors.iter().all(|tensor| facts(tensor.facts))),
            ("steps", self.steps.iter().enumerate().all(step)),
            ("requirements", requirements),
            ("scratch", self.scratch.len() <= MAX_SCRATCH_PIECES && self.scratch.iter().all(|it| slot(&it.elements))),
            ("tensor_maps", tensor_maps),
            ("parameters", parameters),
            ("blocks", slot(&self.blocks)),
            ("threads", (1..=1024).contains(&self.threads)),
            ("cluster", (1..=16).contains(&self.cluster)),
        ] {
            ensure!(is_sound, "the launch plan of `{}` is damaged in `{part}`", self.name.escape_debug());
        }
        Ok(())
    }
}
