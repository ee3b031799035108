//! The role that loads ahead. It replays the scalar code that decides which views are loaded, and fills the rings.

use warploom_codegen::lang::{instr, wait_for_previous_kernel};
use warploom_codegen::trace::{self, Replay};

use super::Context;
use super::fetch::Fetch;
use super::runs::fetch_runs;
use super::walk::Walk;
use crate::Group;
use crate::program::plan::{Batch, Loader};

pub(super) struct Producer<'a> {
    walk: Walk<'a>,
    group: &'a Group,
}

impl Producer<'_> {
    pub(super) fn run(context: Context, group: &Group) {
        let (Context { plan, rings, .. }, replay) = (context, Replay::default());
        let this = Producer { walk: Walk::new(context, &replay), group };
        wait_for_previous_kernel();
        let takes_part = if plan.staging.takes_warpgroup() { true.into() } else { group.elect() };
        trace::when(takes_part.node(), || {
            this.walk.program(|body| {
                this.walk.slice(body, &plan.dependence, &mut |position| {
                    let started = plan.batches.binary_search_by_key(&position, Batch::start);
                    started.into_iter().for_each(|batch| this.fill(&plan.batches[batch]));
                });
            });
            // The tensor cores' own arrivals could outlive the block.
            if context.tensor_memory.is_some() {
                rings.all.iter().for_each(|ring| ring.pipeline.drain());
            }
        });
        if plan.staging.has_copies() {
            instr::cp_async_commit();
            instr::cp_async_wait(0);
        }
    }

    fn fill(&self, batch: &Batch) {
        let Context { outline, plan, schedule, rings, .. } = self.walk.context;
        let Some(ring) = batch.ring.map(|ring| &rings.all[ring]) else { return };
        ring.pipeline.produce(|stage| {
            for (&load, stages) in batch.loads.iter().zip(&ring.stages) {
                let _site = trace::enter_site(outline.places[load].statement.site);
                let fetch = || Fetch::new(outline, load, self.walk.replay, self.group);
                match plan.staging.loads[&load].loader {
                    Loader::Copy => stage.copy_with(stages, |stage| fetch().copy(self.group, stage, 0, 1)),
                    Loader::Runs(runs) => {
                        fetch_runs((outline, load, self.walk.replay), runs, (self.group, stage), stages)
                    }
                    Loader::Multicast => stage.load_for(schedule.cluster.column(), &fetch().view, stages),
                    Loader::Tma if plan.staging.takes_warpgroup() => {
                        let source = fetch().view;
                        trace::when(self.group.elect().node(), || stage.load(&source, stages))
                    }
                    Loader::Tma => stage.load(&fetch().view, stages),
                }
            }
        });
    }
}
