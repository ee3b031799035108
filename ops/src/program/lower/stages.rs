//! The stages of loads, as the warps that compute see them: waited for at the first use, and given back after the last.

use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::{Untyped, untyped_smem};
use warploom_codegen::lang::{Shared, instr};
use warploom_codegen::trace;

use super::consumer::Consumer;
use super::fetch::Fetch;
use crate::group::{WARP, WARPGROUP, last_mode_at};
use crate::program::outline::{Outline, Position};
use crate::program::plan::{self, Loader, Plan, view_of};
use crate::register_tile::Multiplier;
use crate::{Cluster, Pipeline};

const TMA_ALIGN_BYTES: usize = 128;

pub(super) struct Rings {
    pub(super) all: Vec<Ring>,
}

pub(super) struct Ring {
    pub(super) pipeline: Pipeline,
    /// For each load of a batch.
    pub(super) stages: Vec<Shared<Untyped>>,
}

/// Shared memory for `count` stages of a load, under its tensor's name.
pub(super) fn allocate(outline: &Outline, plan: &Plan, load: Position, count: usize) -> Shared<Untyped> {
    let (_site, staged) = (trace::enter_site(outline.places[load].statement.site), &plan.staging.loads[&load]);
    // A tensor smaller than TMA's alignment is not aligned to it.
    let is_tiny = staged.loader != Loader::Copy && staged.bytes() < TMA_ALIGN_BYTES;
    let stages = untyped_smem(staged.ty, staged.layout(if is_tiny { count.max(2) } else { count }));
    tensor_name(outline, load).into_iter().for_each(|name| stages.name(name));
    stages
}

fn tensor_name(outline: &Outline, load: Position) -> Option<&'static str> {
    view_of(outline, load)?.buffers()[0].map(trace::buffer_name)
}

impl Rings {
    pub(super) fn new(outline: &Outline, plan: &Plan, cluster: &Cluster) -> Self {
        let has = |loads: &[Position], loader| loads.iter().any(|load| plan.staging.loads[load].loader == loader);
        // The stages come first, since barriers between them would cost alignment.
        let stages_of = |ring| allocate_all(outline, plan, ring);
        let stages: Vec<_> = plan.rings.iter().map(stages_of).collect();
        let with_pipeline = |(ring, stages): (&plan::Ring, _)| {
            let cluster =
                if has(&ring.model, Loader::Multicast) { cluster.clone() } else { Cluster::of_one(&cluster.block) };
            let producers = if plan.staging.takes_warpgroup() { WARPGROUP } else { 1 };
            let pipeline = Pipeline::across(&cluster, plan.stages_of(ring), producers, plan.warps * WARP);
            let first_tensor = ring.model.iter().find_map(|&load| tensor_name(outline, load));
            first_tensor.filter(|_| plan.rings.len() > 1).into_iter().for_each(|name| pipeline.name(name));
            Ring { pipeline, stages }
        };
        Rings { all: plan.rings.iter().zip(stages).map(with_pipeline).collect() }
    }
}

fn allocate_all(outline: &Outline, plan: &Plan, ring: &plan::Ring) -> Vec<Shared<Untyped>> {
    ring.model.iter().map(|&load| allocate(outline, plan, load, plan.stages_of(ring))).collect()
}

impl Consumer<'_> {
    /// With no role to do that, starts the copies of the batch that this load completes.
    pub(super) fn start_batch(&mut self, load: Position) {
        let (outline, plan) = (self.outline, self.plan);
        let Some(batch) = plan.batches.iter().find(|batch| batch.ring.is_none() && batch.start() == load) else {
            return;
        };
        for &load in &batch.loads {
            let stage = last_mode_at(&allocate(outline, plan, load, 1), 0.into());
            Fetch::new(outline, load, self.walk.replay, self.group).copy(self.group, &stage, 0, 1);
            self.stages.insert(load, stage);
        }
        instr::cp_async_commit();
        self.allocations.push((load, trace::shared_top()));
    }

    /// After a barrier, lets later allocations have the memory of a batch or a multistage loop, once those above it are gone too.
    pub(super) fn free(&mut self, owner: Position) {
        self.allocations.retain(|&(other, _)| other != owner);
        trace::free_shared_from(self.allocations.last().map_or(self.shared_base, |&(_, end)| end));
    }

    pub(super) fn await_batches(&mut self, first_use: Position) {
        let (plan, rings) = (self.plan, self.walk.context.rings);
        for batch in plan.batches.iter().filter(|batch| batch.first_use == first_use) {
            let Some(ring) = batch.ring.map(|ring| &rings.all[ring]) else {
                instr::cp_async_wait(0);
                self.group.sync();
                continue;
            };
            // The producer may be waiting for that stage before it gets to this one.
            self.retire_if(|product| product.releases.iter().any(|&held| plan.stages_of(&plan.rings[held]) == 1));
            let stage = ring.pipeline.wait();
            if let Some(postponed) = self.postponed.as_mut().filter(|postponed| batch.loads == [postponed.overlap.load])
            {
                postponed.awaited = Some(stage);
            }
            self.stages.extend(batch.loads.iter().zip(&ring.stages).map(|(&load, stages)| (load, stage.of(stages))));
            let is_copied = batch.loads.iter().any(|load| plan.staging.loads[load].loader == Loader::Copy);
            if is_copied
                && plan
                    .products
                    .values()
                    .any(|product| product.multiplier != Multiplier::MmaSync && product.multiplier != Multiplier::Fma)
            {
                instr::proxy_fence();
            }
        }
    }

    pub(super) fn release_batches(&mut self, last_use: Position) {
        let (plan, rings) = (self.plan, self.walk.context.rings);
        for batch in plan.batches.iter().filter(|batch| batch.last_use == last_use) {
            let Some(ring) = batch.ring else {
                self.group.sync();
                self.free(batch.start());
                continue;
            };
            if plan.releases_own_stages(self.outline, last_use) {
                let pipeline = &rings.all[ring].pipeline;
                trace::when(self.group.warp().elect().node(), || pipeline.release_after_products());
                continue;
            }
            match &mut self.in_flight {
                _ if plan.overlaps.iter().any(|overlap| overlap.last == last_use) => {}
                Some(product) if batch.loads.iter().any(|load| product.loads.contains(load)) => {
                    product.releases.push(ring)
                }
                _ => {
                    // A ring's stages go back in order.
                    self.retire_if(|product| product.releases.contains(&ring));
                    rings.all[ring].pipeline.release();
                }
            }
        }
    }
}
