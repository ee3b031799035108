//! All that the choice of a config depends on.

use super::WeightFormat;
use crate::GemmConfig;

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

    pub(super) fn stage_bytes(self, config: GemmConfig) -> usize {
        let ([rows, tokens, depth], per_group) = (config.tile, if self.format == WeightFormat::Int4 { 4 } else { 2 });
        rows * (depth / 2 + depth.div_ceil(self.group_size) * per_group) + tokens * depth * 2
    }
}

impl Shape {
    /// A grouped product counts as one of a few more rows than an expert has on average, by the weights of all that have any.
    pub(super) fn of_groups([m, n, k]: [usize; 3], experts: usize, types: Types) -> Self {
        let busy = experts.min(m).max(1);
        Shape { sizes: [(3 * m / 2).div_ceil(busy).min(m), n * busy, k], types, is_grouped: true }
    }
}
