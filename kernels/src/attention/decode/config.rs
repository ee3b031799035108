//! The tiles of decode attention.

use warploom::tile::Hints;
use warploom::{Arch, Feature};

use crate::attention::config::padded;

/// That of latent attention's keys.
const MAX_HEAD_SIZE: usize = 576;
/// The columns of the narrowest product.
const MIN_QUERIES: usize = 8;
const MAX_QUERIES: usize = 32;
/// Of a step's keys and values, unless its products would then be too short.
const MAX_STEP_BYTES: usize = 64 << 10;
/// So few leave room for a second block on an SM, and each hides the other's latencies.
const WARPS: usize = 4;
/// Any more warps on an SM would only make more parts to merge.
const MAX_WARPS_PER_SM: usize = 12;
/// With more sequences and KV heads than this for each SM, the time at the end of each counts, which a second block hides.
const CROWDED_HEADS_PER_SM: usize = 4;

/// Whether an SM has so little shared memory that small blocks, with one stage each, keep the most loads in flight.
fn is_cramped(arch: Arch) -> bool {
    arch.has(Feature::AsyncCopy) && !arch.has(Feature::Tma) && arch.shared_bytes_per_sm() < 2 * MAX_STEP_BYTES
}

pub(super) fn max_blocks_per_sm(arch: Arch) -> usize {
    MAX_WARPS_PER_SM / if is_cramped(arch) { WARPS / 2 } else { WARPS }
}

/// Choices for a [`PagedAttention`](super::PagedAttention), in place of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DecodeConfig {
    keys: Option<usize>,
    warps: Option<usize>,
    stages: Option<usize>,
}

/// What the first kernel is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Plan {
    /// The head sizes of the keys and of the values, padded.
    pub(super) widths: [usize; 2],
    /// Whether the values are the first columns of the keys.
    pub(super) is_latent: bool,
    /// Of one step.
    pub(super) keys: usize,
    /// A block's queries are so many heads of each of so many tokens.
    pub(super) queries: [usize; 2],
    pub(super) hints: Hints,
    /// What the registers must allow where the planner sets no bound.
    pub(super) blocks_per_sm: usize,
}

impl DecodeConfig {
    /// Each step takes this many keys, a multiple of 16 up to 256.
    pub fn with_keys(self, keys: usize) -> Self {
        DecodeConfig { keys: Some(keys), ..self }
    }

    /// This many warps of each block compute.
    pub fn with_warps(self, warps: usize) -> Self {
        DecodeConfig { warps: Some(warps), ..self }
    }

    /// Each ring of loads has this many stages.
    pub fn with_stages(self, stages: usize) -> Self {
        DecodeConfig { stages: Some(stages), ..self }
    }

    /// For a cache of elements of `bytes`, whose every head serves `group` heads of each of `tokens` queries. It has about
    /// `heads_per_sm` sequences and KV heads for each SM.
    pub(super) fn plan(
        self,
        arch: Arch,
        sizes: [usize; 2],
        is_latent: bool,
        bytes: usize,
        [group, tokens, heads_per_sm]: [usize; 3],
    ) -> Plan {
        let widths @ [width, value_width] = sizes.map(|size| padded(size, MAX_HEAD_SIZE));
        let has_wgmma = arch.has(Feature::Wgmma);
        let key_bytes = (width + if is_latent { 0 } else { value_width }) * bytes;
        let most = if has_wgmma || width <= 256 { MAX_QUERIES } else { MAX_QUERIES / 2 };
        let queries = match tokens {
            ..=1 => [group.clamp(1, most).next_multiple_of(MIN_QUERIES), 1],
            _ => {
                let heads = group.clamp(1, most).next_power_of_two();
                [heads, (heads * tokens.min(most).next_power_of_two()).clamp(MIN_QUERIES, most) / heads]
            }
        };
        let is_small = is_cramped(arch) && width <= 128 && queries[0] * queries[1] <= MAX_QUERIES / 2;
        let (least_keys, most_keys) = match () {
            _ if has_wgmma => (64, if bytes > 1 && heads_per_sm >= CROWDED_HEADS_PER_SM { 64 } else { 128 }),
            _ => (16, if is_small { 32 } else { 64 }),
        };
        let fitting = MAX_STEP_BYTES.min(arch.max_shared_bytes() / 3) / key_bytes;
        let keys = self.keys.unwrap_or(1 << fitting.clamp(least_keys, most_keys).ilog2());
        // Widening bytes takes a second warpgroup, which needs rows of its own in both products.
        let is_wide = bytes == 1 && has_wgmma && [keys, value_width].iter().all(|rows| rows.is_multiple_of(128));
        let warps = self.warps.unwrap_or(if is_wide {
            2 * WARPS
        } else if is_small {
            WARPS / 2
        } else {
            WARPS
        });
        let hints = self.stages.or(is_small.then_some(1)).into_iter().fold(Hints::new().warps(warps), Hints::stages);
        let blocks_per_sm = if width <= 128 { (MAX_WARPS_PER_SM / warps.max(1)).max(1) } else { 1 };
        Plan { widths, is_latent, keys, queries, hints, blocks_per_sm }
    }
}
