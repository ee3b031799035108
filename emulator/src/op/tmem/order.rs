//! What orders two accesses to tensor memory.
//!
//! The earlier one must be complete, which its wait or its commit's mbarrier tells. If it is another warp's, that warp
//! must have fenced it before synchronising; a commit does so by itself. And the later one sees only what its thread
//! knew at its last fence after a synchronisation. Products into one accumulator need the fences and not the wait.

use crate::lanes::{self, ALL};
use crate::machine::Turn;
use crate::memory::tmem::{Region, Use};
use crate::order::{Act, Fact, LaneClocks, Stamp, Work};
use crate::{Finding, FindingKind};

impl Turn<'_, '_> {
    pub(super) fn wait_for_tmem(&mut self, work: Work) {
        let Some(queue) = self.program.agents.queue(work, self.index) else { return };
        let warp = self.warp_mut();
        let time = warp.tick();
        warp.tmem.completed[usize::from(work == Work::TmemStores)] = time;
        for clocks in [&mut warp.clocks, &mut warp.tmem.fenced] {
            clocks.update(ALL, |clock| clock.learn(queue, ALL, time, &[Fact::Done]));
        }
    }

    pub(super) fn fence_before_sync(&mut self) {
        let (lanes, [loads, stores]) = (self.warp().widened(self.lanes), self.warp().tmem.completed);
        let issued = self.warp_mut().tick();
        for (work, time) in [(Work::TmemLoads, loads), (Work::TmemStores, stores), (Work::TmemProducts, issued)] {
            if let Some(queue) = self.program.agents.queue(work, self.index) {
                self.warp_mut().clocks.update(lanes, |clock| clock.learn(queue, lanes, time, &[Fact::HANDED_OVER]));
            }
        }
    }

    pub(super) fn fence_after_sync(&mut self) {
        let (lanes, warp) = (self.warp().widened(self.lanes), self.warp_mut());
        warp.clocks.among(lanes).for_each(|(lanes, clock)| warp.tmem.fenced.set(lanes, clock.clone()));
    }

    /// Checks an access against the allocations and the accesses before it, and records it.
    pub(super) fn use_tmem(&mut self, region: &Region, access: Use, reads: bool, writes: bool) -> Result<(), Finding> {
        self.check_allocated(region)?;
        let mut passed = None;
        for at in region.cells() {
            let cell = self.cluster.blocks[self.rank].tmem.cell(at);
            for earlier in cell.write.iter().chain(cell.reads.iter().filter(|_| writes)) {
                if passed.replace(*earlier) != Some(*earlier) {
                    self.check_follows(earlier, &access, at)?;
                }
            }
            if reads && cell.write.is_none() && self.device.unwritten_read.is_none() {
                let cause = format!("nothing wrote {}", cell_name(at));
                let help = "store to it first, or start with a product that does not accumulate; with no steps along \
                            K there is no such product";
                let finding = self.fault(FindingKind::Unwritten, lanes::first(access.stamp.lanes), cause).help(help);
                self.device.unwritten_read = Some(finding);
            }
            let cell = self.block().tmem.cell_mut(at);
            let is_superseded = |read: &Stamp| (read.agent, read.lanes) == (access.stamp.agent, access.stamp.lanes);
            cell.reads.retain(|read| !writes && !is_superseded(&read.stamp));
            if writes { cell.write = Some(access) } else { cell.reads.push(access) }
        }
        Ok(())
    }

    fn check_follows(&self, earlier: &Use, later: &Use, at: (usize, usize)) -> Result<(), Finding> {
        let (first, second, warp) = (&earlier.stamp, &later.stamp, self.warp());
        let is_pipelined = earlier.accumulator.is_some() && earlier.accumulator == later.accumulator;
        let is_own = first.warp == second.warp && first.lanes & second.lanes == second.lanes;
        let knows = |clocks: &LaneClocks, fact: Fact| {
            let is_needed = if fact == Fact::Done { !is_pipelined } else { !is_own };
            !is_needed || clocks.among(second.lanes).all(|(_, clock)| clock.unknown(first.cluster, first, fact) == 0)
        };
        let (gap, help) = if !knows(&warp.clocks, Fact::Done) {
            let help = match first.act {
                Act::TmemLoad => "wait for the load first; another warp then needs fences and a barrier too",
                Act::TmemStore => "wait for the store first; another warp then needs fences and a barrier too",
                _ => "commit the product to an mbarrier, and wait for that",
            };
            ("while that may still be in flight", help)
        } else if !knows(&warp.clocks, Fact::HANDED_OVER) {
            (
                "with no fence before the synchronisation",
                "call `tmem_fence_before_sync` after the first, then synchronise",
            )
        } else if !(knows(&warp.tmem.fenced, Fact::Done) && knows(&warp.tmem.fenced, Fact::HANDED_OVER)) {
            ("with no fence after the synchronisation", "call `tmem_fence_after_sync` after the barrier or the wait")
        } else {
            return Ok(());
        };
        Err(Finding::new(FindingKind::AsyncHazard, format!("asynchronous hazard on {}", cell_name(at)))
            .at(&self.kernel[first.site], format!("{} {}", first.act.phrase(), self.author(first)))
            .at(self.site(), format!("{} {}, {gap}", second.act.phrase(), self.author(second)))
            .help(help))
    }
}

fn cell_name((lane, column): (usize, usize)) -> String {
    format!("tensor memory, lane {lane} of column {column}")
}
