//! The tiles of the backward pass.

use warploom::tile::Hints;
use warploom::{Arch, Feature};

use crate::attention::ScoreArgs;
use crate::attention::config::{MAX_HEAD_SIZE, padded};

/// The accumulators of keys and values that a block's registers hold.
const MAX_ACC_ELEMENTS: usize = 128 * 256;
/// The accumulators of queries that L2 keeps from one kernel to the next.
const CACHED_ACC_ELEMENTS: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct BackwardConfig {
    /// The head sizes of the keys and of the values, padded.
    pub(super) widths: [usize; 2],
    /// What `key_gradients` takes at a step, and what it keeps.
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) hints: Hints,
    /// The queries that `query_gradients` keeps, and the keys that it takes at a step.
    pub(super) by_queries: [usize; 2],
    /// Whether `key_gradients` also sums the queries' gradients. With few keys in a block, the additions cost more than
    /// two products.
    pub(super) sums_queries: bool,
}

impl BackwardConfig {
    pub(super) fn new<const N: usize>(sizes: [usize; 2], arch: Arch, score: &ScoreArgs<N>) -> Self {
        let widths = sizes.map(|size| padded(size, MAX_HEAD_SIZE).next_power_of_two());
        // Where two warpgroups share the keys, each takes half of every head.
        let widths = if widths.contains(&MAX_HEAD_SIZE) { widths.map(|width| width.max(128)) } else { widths };
        let both = widths[0] + widths[1];
        if arch.has(Feature::Wgmma) {
            // A changed score needs registers of its own.
            let (queries, keys, by_queries) = match both {
                ..=128 => (if score.is_changed() { 64 } else { 128 }, 128, [128, 128]),
                129..=256 => (64, 128, [128, if score.is_changed() { 64 } else { 128 }]),
                _ => (64, 64, [128, 32]),
            };
            return BackwardConfig {
                widths,
                queries,
                keys,
                hints: Hints::new().warps(8),
                by_queries,
                sums_queries: keys >= 128,
            };
        }
        let stages = if arch.has(Feature::AsyncCopy) { 2 } else { 1 };
        let fits = |&(queries, keys): &(usize, usize)| {
            keys * both <= MAX_ACC_ELEMENTS
                && 2 * (keys + stages * queries) * both + 3 * queries * keys < arch.max_shared_bytes()
        };
        // The code for these targets keeps fewer values in uniform registers.
        let most_queries = if arch.has(Feature::TensorMemory) { 32 } else { 64 };
        let (queries, keys) = [(most_queries, 128), (32, 64), (16, 64)].into_iter().find(fits).unwrap_or((16, 32));
        let hints =
            Hints::new().stages(stages).warps(if keys >= 128 || keys * both >= MAX_ACC_ELEMENTS { 8 } else { 4 });
        BackwardConfig { widths, queries, keys, hints, by_queries: [keys, queries], sums_queries: true }
    }

    /// Whether two more products take less time than to zero and round `acc_elements` of the queries' gradients, for queries that see
    /// `keys` on average.
    pub(super) fn prefers_products(&self, arch: Arch, acc_elements: usize, keys: usize) -> bool {
        arch.has(Feature::Wgmma) && acc_elements > CACHED_ACC_ELEMENTS && keys <= 4 * self.widths[0]
    }

    /// With the caller's choices.
    pub(super) fn with(self, tile: Option<[usize; 2]>, stages: Option<usize>) -> Self {
        let [queries, keys] = tile.unwrap_or([self.queries, self.keys]);
        let hints = stages.map_or(self.hints, |stages| self.hints.stages(stages));
        BackwardConfig { queries: queries.max(1), keys, hints, ..self }
    }
}
