//! A block's shared memory goes when its last thread exits, so whatever can reach that memory must be over by then.

use super::{Turn, Visit};
use crate::order::{Act, Fact, Stamp};
use crate::{Finding, FindingKind, lanes};

const OUTLIVE: &str = "end every block with `Cluster::leave`; arrivals and writes from other blocks need \
                       `Cluster::sync` instead, or a wait for their mbarrier's last phase";

impl Turn<'_, '_> {
    pub fn exit(&mut self) -> Result<(), Finding> {
        let (lanes, site) = (std::mem::take(&mut self.lanes), self.site_id());
        let (warp, block) = (&mut self.cluster.warps[self.index], &mut self.cluster.blocks[self.rank]);
        warp.clocks.among(lanes).for_each(|(_, clock)| block.parting.join_near(clock));
        warp.live &= !lanes;
        block.live_warps -= usize::from(warp.live == 0);
        if block.live_warps > 0 {
            return Ok(());
        }
        block.exit = Some(site);
        self.check_tmem_released()?;
        let block = &self.cluster.blocks[self.rank];
        let unknown = |stamp: &Stamp, fact| block.parting.unknown(self.cluster.index, stamp, fact);
        for Visit { stamp, phase } in &block.visitors {
            if phase.is_some_and(|phase| unknown(&phase, Fact::Done) == 0) {
                continue;
            }
            // An arrival travels like a write: a relaxed barrier may overtake it.
            let fact = if stamp.act == Act::Signal { Fact::Visible } else { stamp.act.awaited_fact() };
            let lanes = unknown(stamp, fact);
            if lanes != 0 {
                return Err(self.outlived(self.rank, &Stamp { lanes, ..*stamp }));
            }
        }
        Ok(())
    }

    /// Notes an access to a block's memory that may still be under way when that block's threads exit.
    pub fn visit(&mut self, rank: usize, stamp: Stamp) -> Result<(), Finding> {
        self.note_visit(rank, Visit { stamp, phase: None })
    }

    /// [`Turn::visit`] for an access that the end of a phase may also vouch for.
    pub fn note_visit(&mut self, rank: usize, visit: Visit) -> Result<(), Finding> {
        if self.cluster.blocks[rank].exit.is_some() {
            return Err(self.outlived(rank, &visit.stamp));
        }
        let kind = |Visit { stamp, phase }: &Visit| {
            (stamp.agent, stamp.lanes, stamp.act.writes(), phase.map(|phase| phase.agent))
        };
        let visitors = &mut self.cluster.blocks[rank].visitors;
        match visitors.iter_mut().find(|known| kind(known) == kind(&visit)) {
            Some(known) => *known = visit,
            None => visitors.push(visit),
        }
        Ok(())
    }

    /// Checks that a lane knows another block of its cluster to have started.
    pub fn check_started(&self, rank: usize, lane: usize) -> Result<(), Finding> {
        let per_block = self.program.agents.warps_per_block;
        let clock = self.warp().clocks.joined(1 << lane);
        if (rank * per_block..(rank + 1) * per_block).any(|warp| clock.reached(warp as u32) > 0) {
            return Ok(());
        }
        let cause = format!("block {} may not have started when its shared memory is reached", self.block_index(rank));
        Err(self.fault(FindingKind::BlockExited, lane, cause).help("pass a cluster barrier first"))
    }

    pub fn block_index(&self, rank: usize) -> usize {
        self.cluster.index as usize * self.cluster.blocks.len() + rank
    }

    fn outlived(&self, rank: usize, visitor: &Stamp) -> Finding {
        let is_own = usize::from(visitor.warp) / self.program.agents.warps_per_block == rank;
        let (kind, help) = match visitor.act {
            Act::BulkStoreRead => (FindingKind::AsyncHazard, "commit the store and wait for its group before the end"),
            Act::TmemCommit => (FindingKind::BlockExited, "wait for the last phase of the mbarrier before the end"),
            _ if is_own => (FindingKind::AsyncHazard, "wait on the load's mbarrier before the end"),
            _ => (FindingKind::BlockExited, OUTLIVE),
        };
        let thread = self.program.agents.thread_name(visitor.cluster, visitor.warp.into(), lanes::first(visitor.lanes));
        let block = self.block_index(rank);
        let finding = Finding::new(kind, format!("block {block} may exit while its shared memory is still in use"))
            .at(&self.kernel[visitor.site], format!("{} {thread}", visitor.act.phrase()));
        let exit = self.cluster.blocks[rank].exit.unwrap_or(self.site_id());
        finding.at(&self.kernel[exit], format!("block {block} ends after this")).help(help)
    }
}
