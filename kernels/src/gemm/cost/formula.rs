//! The nanoseconds that a GEMM takes, by the terms of its family. They only have to rank configs.

use warploom::cost::{Step, Terms, p_norm};

use super::workload::{Waves, Workload};
use crate::GemmConfig;
use crate::gemm::config::WARPGROUP_ROWS;
use crate::gemm::repack::{ALIGN_BYTES, LINE_BYTES};

const SECTOR_BYTES: usize = 32;
const MAX_TILE_SIDE: f32 = 256.0;
const MAX_UNSPILLED_ACC_REGISTERS: usize = 96;
const MAX_THIN_SIZE: usize = 16;

fn when(condition: bool, cost: f32) -> f32 {
    if condition { cost } else { 0.0 }
}

/// The fraction of rows with this alignment that straddle two lines.
fn straddlers(align_bytes: usize) -> f32 {
    1.0 - align_bytes as f32 / LINE_BYTES as f32
}

pub(super) fn time(terms: &Terms, work: &Workload, config: GemmConfig) -> f32 {
    let waves = work.waves(config);
    Run { terms, work, config, splits: waves.max_splits().min(config.splits), waves }.time()
}

struct Run<'a> {
    terms: &'a Terms,
    work: &'a Workload,
    config: GemmConfig,
    waves: Waves,
    /// Of each tile of the last wave.
    splits: usize,
}

impl Run<'_> {
    fn time(&self) -> f32 {
        let Run { terms, work, waves, splits, .. } = self;
        let wave = |steps: usize, clusters| self.step(self.blocks_per_sm(clusters)).map(|time| time * steps as f32);
        let full = wave(waves.steps, waves.resident);
        let last = if waves.last > 0 { wave(waves.steps.div_ceil(*splits), waves.last * splits) } else { [0.0; 2] };
        let [stepping, requests] = [0, 1].map(|it| waves.full as f32 * full[it] + last[it]);
        let (working, memory) = (stepping + self.stores(full[0]), self.memory());

        let [m, n, k] = self.matrix_sizes();
        let contention = (terms.contention + terms.contention_of_result * m * n / ((m + n) * k + m * n)) * requests;
        let memory = work.batches as f32 * memory;
        let together = p_norm(&[working, memory], terms.memory_norm) + terms.memory_unhidden * working.min(memory);
        self.start() + together + contention + when(*splits > 1, self.reduction())
    }

    /// On average, while so many clusters run.
    fn blocks_per_sm(&self, clusters: usize) -> f32 {
        (clusters * self.config.cluster()) as f32 / self.work.sm_count as f32
    }

    fn tile_elements(&self) -> f32 {
        (self.config.tile[0] * self.config.tile[1]) as f32
    }

    /// Of one batch, or of an average group.
    fn matrix_sizes(&self) -> [f32; 3] {
        let [m, n, k] = self.work.sizes.map(|size| size as f32);
        [if self.work.is_grouped { m / self.work.batches as f32 } else { m }, n, k]
    }

    /// Over several waves blocks drift apart, and ask for the same lines at different times. The few rows of a thin product
    /// are always wanted.
    fn merges_requests(&self) -> bool {
        let has_few_rows = self.work.sizes[0].min(self.work.sizes[1]) <= WARPGROUP_ROWS;
        self.config.cluster() == 1 && (has_few_rows || !self.waves.are_several())
    }

    /// One step of every block on an SM, and its requests to L2 alone.
    fn step(&self, blocks_per_sm: f32) -> [f32; 2] {
        let (Run { terms, work, config, .. }, [m, n, k]) = (self, self.config.tile.map(|size| size as f32));
        let (mut delivered, mut requested, mut useful) = (0.0, 0.0, 1.0);
        for (mode, merged_row) in [terms.merged_row_of_a, terms.merged_row_of_b].into_iter().enumerate() {
            let (size, align_bytes) = (work.sizes[mode], work.line_align_bytes[mode]);
            let inside = size as f32 / size.next_multiple_of(config.tile[mode] * config.cluster[mode]) as f32;
            let row = 1.0
                + terms.straddling_row * straddlers(align_bytes)
                + when(align_bytes < SECTOR_BYTES, terms.row_inside_sector);
            let rows = config.tile[mode] as f32 * (inside * row + (1.0 - inside) * terms.row_of_zeros);
            let lines = rows * k * work.operand_bytes[mode] / LINE_BYTES as f32;
            let share = match config.cluster[1 - mode] {
                _ if align_bytes == LINE_BYTES && self.merges_requests() => merged_row,
                sharers => 1.0 / sharers as f32,
            };
            (delivered, requested, useful) = (delivered + lines, requested + lines * share, useful * inside);
        }
        let (blocks, busy) = (blocks_per_sm.ceil().min(config.blocks_per_sm as f32), blocks_per_sm.min(1.0));
        // Up to half the card, each block has a pair of SMs to itself.
        let sharers = if blocks_per_sm > 0.5 { 2.0 } else { 1.0 };
        let warpgroups = blocks * m / WARPGROUP_ROWS as f32;
        let step = Step {
            products: terms.products(warpgroups, n, k * work.operand_bytes[1])
                * (1.0 + terms.throttling * busy * useful),
            loading: blocks * (delivered * terms.line_delivery).max(sharers * requested * terms.pair_request),
            requests: blocks_per_sm * requested * terms.line_request,
        };
        [terms.step_time(step, config.stages), step.requests]
    }

    fn write_weight(&self) -> f32 {
        1.0 + self.terms.straddling_store * straddlers(self.work.line_align_bytes[2])
    }

    /// What the ends of a block's tiles add, where a main loop of this time may hide them.
    fn stores(&self, main_loop: f32) -> f32 {
        let Run { terms, work, config, waves, .. } = self;
        let part_bytes = (1 << (config.tile[1] * work.result_bytes).trailing_zeros()).min(LINE_BYTES);
        // Each part of a tile is a copy of its own.
        let narrowness = (LINE_BYTES / part_bytes - 1) as f32 / (LINE_BYTES / ALIGN_BYTES - 1) as f32;
        let awkward = match config.is_swapped {
            true => terms.transposed_store + terms.narrow_transposed_store * narrowness,
            false => terms.narrow_store * narrowness,
        };
        let plain = self.tile_elements() * terms.store;
        let store = plain * work.result_bytes as f32 / 2.0 * (1.0 + awkward) * self.write_weight();
        let epilogue = when(work.has_heavy_epilogue, plain * terms.heavy_epilogue);
        let whole = store + epilogue;
        let (between, end) = if config.is_ping_pong {
            (
                (whole * terms.ping_pong_store + terms.tile - main_loop / 2.0).max(0.0),
                whole * terms.ping_pong_last_store,
            )
        } else if work.may_defer_stores && config.can_defer(work.result_bytes) {
            // Where K is too long to bother deferring, either is a small part of the time.
            ((store * terms.deferred_store).max(store - main_loop / 2.0) + epilogue + terms.tile, whole)
        } else {
            (whole + terms.tile, whole)
        };
        (waves.count() - 1) as f32 * between + end + terms.tile
    }

    /// Of one batch or group.
    fn memory(&self) -> f32 {
        let (Run { terms, work, config, .. }, [m, n, k]) = (self, self.matrix_sizes());
        let run = config.tile[usize::from(!config.is_swapped)] as f32;
        let write_weight = self.write_weight()
            + terms.scattered_writes * (1.0 - run / MAX_TILE_SIDE)
            + when(config.is_swapped, terms.transposed_writes);
        let read = (m * work.operand_bytes[0] + n * work.operand_bytes[1]) * k;
        (read + m * n * work.result_bytes as f32 * write_weight) * terms.memory_byte
    }

    fn reduction(&self) -> f32 {
        let Run { terms, config, waves, splits, .. } = self;
        let per_element = terms.reduction_per_element
            + (splits - 1) as f32 * terms.reduction_per_share
            + self.blocks_per_sm(waves.last * splits) * terms.reduction_per_wave
            + when(config.acc_registers() > MAX_UNSPILLED_ACC_REGISTERS, terms.reduction_with_spills);
        terms.reduction + self.tile_elements() * per_element
    }

    fn start(&self) -> f32 {
        let Run { terms, work, config, waves, splits } = self;
        let (is_cluster, is_thin) = (config.cluster() > 1, work.sizes[0].min(work.sizes[1]) <= MAX_THIN_SIZE);
        let has_whole_lines = work.line_align_bytes[..2] == [LINE_BYTES; 2];
        let blocks = self.blocks_per_sm(waves.full * waves.resident + waves.last * splits);
        let late = terms.late_start + when(is_cluster, terms.late_cluster_start) + when(is_thin, terms.late_thin_start);
        terms.launch
            + when(is_cluster, terms.cluster_start + when(has_whole_lines, terms.cluster_start_on_whole_lines))
            + when(2.0 * blocks > config.blocks_per_sm as f32, late)
    }
}
