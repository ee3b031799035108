//! How decode attention uses a multiprocessor.

use warploom::Arch;

use crate::attention::config::padded;

/// The keys of one step, and the queries that one team takes: the sides of an `mma.sync`.
pub(super) const STEP: usize = 16;
/// That of latent attention's keys.
const MAX_HEAD_SIZE: usize = 576;
/// What one warp's registers hold of a head, at most but for the largest.
const WARP_COLUMNS: usize = 128;
const MAX_TEAM: usize = 4;
const WARPS: usize = 8;
const BYTES_IN_FLIGHT: usize = 200 << 10;
/// The warps of a team take the columns of the values in turn, in groups of so many.
pub(super) const VALUE_GROUP: usize = 32;

/// Choices for a [`PagedAttention`](super::PagedAttention), in place of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DecodeConfig {
    warps: Option<usize>,
    stages: Option<usize>,
}

/// What the kernels are specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Plan {
    /// The head sizes of the keys and of the values, padded.
    pub(super) widths: [usize; 2],
    /// Whether the values are read from the keys' stages.
    pub(super) is_latent: bool,
    /// The warps that share the columns of a head, and the teams of them in a block.
    pub(super) team: usize,
    pub(super) teams: usize,
    pub(super) stages: usize,
    /// A team's queries are so many heads of as many tokens as make up a step.
    pub(super) tile_heads: usize,
}

fn team_for(head_size: usize) -> usize {
    head_size.div_ceil(WARP_COLUMNS).clamp(1, MAX_TEAM).next_power_of_two()
}

impl DecodeConfig {
    /// Each multiprocessor has one block of at most this many warps. Heads above 128 need 2 or more, and above 256, 4.
    pub fn with_warps(self, warps: usize) -> Self {
        DecodeConfig { warps: Some(warps), ..self }
    }

    /// Each warp, or each team of them, has shared memory for this many steps of 16 keys.
    pub fn with_stages(self, stages: usize) -> Self {
        DecodeConfig { stages: Some(stages), ..self }
    }

    /// The most teams that a block has.
    pub(super) fn teams(self, head_size: usize) -> usize {
        self.warps.unwrap_or(WARPS) / team_for(head_size)
    }

    /// For a cache of elements of `bytes`, whose every head serves `group` heads of each of `tokens` queries. It keeps most of
    /// the shared memory in flight.
    pub(super) fn plan(
        self,
        arch: Arch,
        sizes: [usize; 2],
        is_latent: bool,
        bytes: usize,
        [group, tokens]: [usize; 2],
    ) -> Plan {
        let (team, most) = (team_for(sizes[0].max(sizes[1])), self.teams(sizes[0].max(sizes[1])));
        let [width, value_width] = sizes.map(|size| padded(size, MAX_HEAD_SIZE));
        let value_width = value_width.next_multiple_of(team * VALUE_GROUP);
        let width = if is_latent { width.max(value_width) } else { width };
        let step_bytes = STEP * (width + if is_latent { 0 } else { value_width }) * bytes;
        // A team's warps exchange their parts of the scores.
        let exchange_bytes = if team > 1 { most * team * STEP * STEP * size_of::<f32>() } else { 0 };
        let steps = arch.max_shared_bytes().saturating_sub(exchange_bytes).min(BYTES_IN_FLIGHT) / step_bytes.max(1);
        let teams =
            if self.warps.is_some() || steps >= 2 * most { most } else { (steps / 2).clamp(1, most.div_ceil(2)) };
        let stages = self.stages.unwrap_or((steps / teams.max(1)).clamp(1, 8));
        let tile_heads = if tokens > 1 { group.clamp(1, STEP).next_power_of_two() } else { STEP };
        Plan { widths: [width, value_width], is_latent, team, teams, stages, tile_heads }
    }
}

impl Plan {
    pub(super) fn tile_tokens(&self) -> usize {
        STEP / self.tile_heads
    }
}
