//! What the cost model knows of a product, and how a config cuts it into waves.

use warploom::cost::Family;

use crate::GemmConfig;

/// A product as its kernel computes it, which may be with the operands swapped. Pairs are for A and B.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    pub family: Family,
    pub sm_count: usize,
    pub sizes: [usize; 3],
    /// Or groups.
    pub batches: usize,
    pub is_grouped: bool,
    /// Of an element, with its part of any scales. B's are also those that an instruction takes.
    pub operand_bytes: [f32; 2],
    pub result_bytes: usize,
    /// Of the pitches of A, B and D, up to a line.
    pub line_align_bytes: [usize; 3],
    pub has_heavy_epilogue: bool,
    pub may_defer_stores: bool,
}

/// The clusters of a product, each with its tiles.
pub(crate) struct Waves {
    /// Those that run at once.
    pub(super) resident: usize,
    pub full: usize,
    /// The clusters of a last wave that is not full.
    pub(super) last: usize,
    pub(super) steps: usize,
}

impl Workload {
    pub fn waves(&self, config: GemmConfig) -> Waves {
        let [rows, columns] = [0, 1].map(|mode| self.sizes[mode].div_ceil(config.tile[mode] * config.cluster[mode]));
        // A group's last tile is half empty on average.
        let rows = if self.is_grouped { rows + self.batches.min(self.sizes[0]) / 2 } else { rows * self.batches };
        // Large clusters leave some of each group of SMs over.
        let reached = if config.cluster() > 2 { self.sm_count * 10 / 11 } else { self.sm_count };
        // The dense kernel's second place on an SM is for the next kernel.
        let places = if self.family == Family::FourBit { config.blocks_per_sm } else { 1 };
        let (tiles, resident) = (rows.saturating_mul(columns), (reached * places / config.cluster()).max(1));
        Waves {
            resident,
            full: tiles / resident,
            last: tiles % resident,
            steps: self.sizes[2].div_ceil(config.tile[2]),
        }
    }
}

impl Waves {
    pub(super) fn count(&self) -> usize {
        self.full + usize::from(self.last > 0)
    }

    /// Whether some cluster has a second tile.
    pub fn are_several(&self) -> bool {
        self.count() > 1
    }

    /// The most shares that there are blocks and steps for, of each tile of the last wave.
    pub fn max_splits(&self) -> usize {
        self.resident.checked_div(self.last).unwrap_or(1).min(self.steps)
    }
}
