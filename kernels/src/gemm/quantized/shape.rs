//! All that the choice of a config depends on.

use super::WeightFormat;
use crate::GemmConfig;
use crate::gemm::cost::{Family, Workload};
use crate::gemm::repack::LINE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) sizes: [usize; 3],
    pub(super) types: Types,
    pub(super) is_grouped: bool,
}

/// What decides the shared memory that a config takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Types {
    format: WeightFormat,
    group_size: usize,
    pub(super) result_bytes: usize,
}

impl Types {
    pub(super) fn new<D>(format: WeightFormat, group_size: usize) -> Self {
        Types { format, group_size, result_bytes: size_of::<D>() }
    }

    /// Of a group's scale, and its zero point if it has one.
    fn group_bytes(self) -> usize {
        if self.format == WeightFormat::Int4 { 4 } else { 2 }
    }

    pub(super) fn stage_bytes(self, config: GemmConfig) -> usize {
        let [rows, tokens, depth] = config.tile;
        rows * (depth / 2 + depth.div_ceil(self.group_size) * self.group_bytes()) + tokens * depth * 2
    }
}

impl Shape {
    /// A grouped product counts as one of a few more rows than an expert has on average, by the weights of all that have any.
    pub(super) fn of_groups([m, n, k]: [usize; 3], experts: usize, types: Types) -> Self {
        let busy = experts.min(m).max(1);
        Shape { sizes: [(3 * m / 2).div_ceil(busy).min(m), n * busy, k], types, is_grouped: true }
    }

    /// The weights are the kernel's A.
    pub(super) fn workload(&self, sm_count: usize) -> Workload {
        let ([m, n, k], types) = (self.sizes, self.types);
        Workload {
            family: Family::FourBit,
            sm_count,
            sizes: [n, m, k],
            batches: 1,
            is_grouped: false,
            operand_bytes: [0.5 + types.group_bytes() as f32 / types.group_size as f32, 2.0],
            result_bytes: types.result_bytes,
            line_align_bytes: [LINE_BYTES; 3],
            has_heavy_epilogue: false,
            may_defer_stores: false,
        }
    }
}
