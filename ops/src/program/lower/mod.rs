//! Lowering a planned program to the explicit level: its launch, and the code of each role.

mod buffers;
mod cluster_rows;
mod consumer;
mod fetch;
mod hazards;
mod memory;
mod multistage;
mod overlap;
mod producer;
mod products;
mod runs;
mod schedule;
mod stages;
mod tensor_memory;
mod values;
mod walk;

use cluster_rows::ClusterBlock;
use consumer::Consumer;
use producer::Producer;
use schedule::Schedule;
use stages::Rings;
use warploom_codegen::lang::{TmemTensor, blocks_per_sm, wait_for_previous_kernel};
use warploom_codegen::trace;

use super::outline::Outline;
use super::plan::Plan;
use crate::group::{WARP, WARPGROUP};
use crate::roles::REGISTERS_PER_SM;
use crate::{Group, threads};

/// What all roles share.
#[derive(Clone, Copy)]
struct Context<'a> {
    outline: &'a Outline<'a>,
    plan: &'a Plan,
    schedule: &'a Schedule,
    rings: &'a Rings,
    cluster_block: Option<&'a ClusterBlock>,
    tensor_memory: Option<&'a TmemTensor<f32>>,
}

pub(super) fn kernel(outline: &Outline, plan: &Plan) {
    let block = threads(plan.warps * WARP + if plan.rings.is_empty() { 0 } else { WARPGROUP });
    if plan.blocks_per_sm > 1 || plan.needs_all_registers() {
        blocks_per_sm(plan.blocks_per_sm);
    }
    describe(outline, plan);
    let cluster_block = (plan.blocks_per_row > 1).then(|| ClusterBlock::new(outline, plan, &block));
    let schedule = Schedule::new(outline, plan, &block);
    let rings = Rings::new(outline, plan, &schedule.cluster);
    let context = Context {
        outline,
        plan,
        schedule: &schedule,
        rings: &rings,
        cluster_block: cluster_block.as_ref(),
        tensor_memory: None,
    };
    match tensor_memory::columns(outline, plan) {
        Some(columns) => {
            block.with_tmem(columns, |all| run_roles(Context { tensor_memory: Some(all), ..context }, &block))
        }
        None => run_roles(context, &block),
    }
    schedule.cluster.leave();
}

fn run_roles(context: Context, block: &Group) {
    let plan = context.plan;
    if plan.rings.is_empty() {
        wait_for_previous_kernel();
        return Consumer::run(context, context.cluster_block.map_or(block, |cluster_block| &cluster_block.group));
    }
    block.roles(|roles| {
        roles.loader(plan.loader_registers, |group| Producer::run(context, &group));
        roles.rest(|group| {
            wait_for_previous_kernel();
            Consumer::run(context, &group);
        });
    });
}

fn describe(outline: &Outline, plan: &Plan) {
    let loaders = match () {
        _ if plan.blocks_per_row > 1 => {
            &format!(" in each of {} blocks, which hold the tiles together", plan.blocks_per_row)
        }
        _ if plan.rings.is_empty() => "",
        _ if plan.staging.takes_warpgroup() => ", and 4 more load ahead",
        _ => ", and one more thread loads ahead",
    };
    let warps = if plan.warps == 1 { "1 warp computes".to_owned() } else { format!("{} warps compute", plan.warps) };
    trace::note(format!("{warps}{loaders}"), false, false);
    let (held, registers) = (
        plan.tv_layouts.registers_kept(outline),
        REGISTERS_PER_SM / (plan.warps * WARP).next_multiple_of(WARPGROUP).max(256),
    );
    if 8 * held > 7 * registers {
        let text = format!(
            "each thread keeps tiles of {held} registers at once, of about {registers}; if `report` shows spills, use smaller tiles"
        );
        trace::note(text, false, true);
    }
}
