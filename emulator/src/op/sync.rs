//! The barriers of blocks, warpgroups and clusters.

use warploom_codegen::ir::{Op, SyncOp, TmemOp, ValueId};

use crate::lanes::{self, ALL};
use crate::machine::{Flow, Rendezvous, Turn};
use crate::order::Agent;
use crate::{Finding, FindingKind};

impl Rendezvous {
    /// Adds an arrival, and gives whether it ends the round.
    fn arrive(&mut self, arrival: (usize, u32, warploom_codegen::ir::SiteId), pc: usize, size: usize) -> bool {
        if self.arrived.is_empty() {
            (self.pc, self.size) = (pc, size);
        }
        self.arrived.push(arrival);
        let ends = self.arrived.len() == size;
        if ends {
            std::mem::swap(&mut self.arrived, &mut self.previous);
            self.arrived.clear();
            self.released = std::mem::take(&mut self.gathered);
            self.outcome = std::mem::take(&mut self.any);
            self.round += 1;
        }
        ends
    }
}

impl Turn<'_, '_> {
    pub(super) fn sync_op(&mut self, op: &SyncOp) -> Result<Flow, Finding> {
        match *op {
            SyncOp::Block => return self.barrier(None, true, None),
            SyncOp::Named { id, threads, wait } => return self.barrier(Some((id, threads)), wait, None),
            SyncOp::Vote { named, predicate, result } => return self.barrier(named, true, Some([predicate, result])),
            SyncOp::ClusterArrive { release } => return self.cluster_arrive(release),
            SyncOp::ClusterWait => return self.cluster_wait(),
            SyncOp::MbarrierInit { ref barrier, arrivals } => self.mbarrier_init(barrier, arrivals)?,
            SyncOp::MbarrierInitFence => self.mbarrier_init_fence(),
            SyncOp::MbarrierArrive { ref barrier, expect_bytes, scope } => {
                self.mbarrier_signal(barrier, expect_bytes, Some(scope))?
            }
            SyncOp::MbarrierExpect { ref barrier, bytes } => self.mbarrier_signal(barrier, Some(bytes), None)?,
            SyncOp::MbarrierWait { ref barrier, parity, scope } => return self.mbarrier_wait(barrier, parity, scope),
            SyncOp::SetRegisters { count, increase } => return self.set_registers(count, increase),
            SyncOp::WaitForPreviousKernel => self.warp_mut().is_early = false,
            SyncOp::ReleaseNextKernel | SyncOp::Sleep { .. } => {}
        }
        Ok(Flow::Passed)
    }

    fn arrival(&self) -> (usize, u32, warploom_codegen::ir::SiteId) {
        (self.index, self.warp().time, self.site_id())
    }

    fn first_thread_of(&self, warp: usize) -> String {
        self.program.agents.thread_name(self.cluster.index, warp, 0)
    }

    /// The number of the `named` barrier, or else the block's, and the warps that it counts.
    fn barrier_of(&self, named: Option<(ValueId, u32)>) -> Result<(usize, usize), Finding> {
        let Some((id, threads)) = named else { return Ok((0, self.program.agents.warps_per_block)) };
        let (lane, ids) = (lanes::first(self.lanes), self.value(id));
        if let Some(odd) = lanes::each(self.lanes).find(|&at| ids[at] != ids[lane] || !(1..16).contains(&ids[at])) {
            let cause = format!("{} is not a barrier that this thread may use", ids[odd]);
            let help = "use one number from 1 to 15 in the whole warp";
            return Err(self.fault(FindingKind::InvalidValue, odd, cause).help(help));
        }
        Ok((ids[lane] as usize, threads.div_ceil(32) as usize))
    }

    /// A `vote` is a predicate and its result.
    fn barrier(
        &mut self,
        named: Option<(ValueId, u32)>,
        wait: bool,
        vote: Option<[ValueId; 2]>,
    ) -> Result<Flow, Finding> {
        let (id, warps) = self.barrier_of(named)?;
        if self.warp().awaited_round.is_none() {
            if !self.is_converged()? {
                return Ok(Flow::Blocked);
            }
            self.check_arrival(id, warps)?;
            let (arrival, pc) = (self.arrival(), self.pc);
            let says_yes = vote.is_some_and(|[predicate, _]| self.truth(predicate) & self.lanes != 0);
            let (warp, rendezvous) =
                (&mut self.cluster.warps[self.index], &mut self.cluster.blocks[self.rank].barriers[id]);
            warp.awaited_round = wait.then_some(rendezvous.round);
            warp.release_into(warp.present, &mut rendezvous.gathered);
            rendezvous.any |= says_yes;
            rendezvous.arrive(arrival, pc, warps);
        }
        let (warp, rendezvous) = (&mut self.cluster.warps[self.index], &self.cluster.blocks[self.rank].barriers[id]);
        match warp.awaited_round {
            Some(round) if round == rendezvous.round => return Ok(Flow::Blocked),
            Some(_) => warp.clocks.set(ALL, rendezvous.released.clone()),
            None => {}
        }
        warp.awaited_round = None;
        if let Some([_, result]) = vote {
            self.set(result, &[self.cluster.blocks[self.rank].barriers[id].outcome.into(); 32]);
        }
        Ok(Flow::Passed)
    }

    fn check_arrival(&self, id: usize, warps: usize) -> Result<(), Finding> {
        let rendezvous = &self.cluster.blocks[self.rank].barriers[id];
        let pair = |kind, cause: String, &(warp, _, site): &(usize, u32, _), other: &str, own: &str| {
            Finding::new(kind, cause)
                .at(&self.kernel[site], format!("{} {other}", self.first_thread_of(warp)))
                .at(self.site(), format!("{} {own}", self.thread(0)))
        };
        if let Some(first) = rendezvous.arrived.first() {
            if id == 0 && rendezvous.pc != self.pc {
                let cause = "the threads of a block wait at different barriers".into();
                return Err(pair(FindingKind::Divergence, cause, first, "is here", "is here")
                    .help("every thread must reach the same `block.sync()`: move it out of the branch"));
            }
            if rendezvous.size != warps {
                let (theirs, ours) =
                    (format!("counts {} threads", rendezvous.size * 32), format!("counts {}", warps * 32));
                let cause = format!("threads disagree on the size of barrier {id}");
                return Err(pair(FindingKind::BarrierCount, cause, first, &theirs, &ours)
                    .help("give one count to all who use the barrier, and each group a barrier of its own"));
            }
        }
        if id == 0 {
            return Ok(());
        }
        let clock = self.warp().clocks.joined(ALL);
        let unknown = |&&(warp, time, _): &&(usize, u32, _)| warp != self.index && clock.reached(warp as Agent) < time;
        let repeated = rendezvous.arrived.iter().find(|arrival| arrival.0 == self.index);
        match repeated.or_else(|| rendezvous.previous.iter().find(unknown)) {
            None => Ok(()),
            Some(other) => {
                let cause = format!("two rounds of barrier {id} can mix");
                Err(pair(
                    FindingKind::BarrierCount,
                    cause,
                    other,
                    "arrives for one round",
                    "may arrive for the next before that one ends",
                )
                .help("count every thread that uses the barrier, and give each group a barrier of its own"))
            }
        }
    }

    fn cluster_arrive(&mut self, release: bool) -> Result<Flow, Finding> {
        if !self.is_converged()? {
            return Ok(Flow::Blocked);
        }
        if self.warp().cluster_round.is_some() {
            let cause = "a thread arrives twice at the cluster's barrier";
            return Err(self.fault(FindingKind::BarrierCount, 0, cause).help("wait after each arrival"));
        }
        let (arrival, size) = (self.arrival(), self.cluster.warps.len());
        let (warp, rendezvous) = (&mut self.cluster.warps[self.index], &mut self.cluster.barrier);
        let clock = warp.release(warp.present);
        rendezvous.gathered.join(&if release { clock } else { clock.without_writes() });
        warp.cluster_round = Some(rendezvous.round);
        rendezvous.arrive(arrival, self.pc, size);
        Ok(Flow::Passed)
    }

    fn cluster_wait(&mut self) -> Result<Flow, Finding> {
        let Some(round) = self.warp().cluster_round else {
            let cause = "a thread waits at the cluster's barrier without having arrived";
            return Err(self.fault(FindingKind::Deadlock, lanes::first(self.lanes), cause).help("arrive first"));
        };
        if !self.is_converged()? || round == self.cluster.barrier.round {
            return Ok(Flow::Blocked);
        }
        let warp = &mut self.cluster.warps[self.index];
        warp.acquire(warp.present, &self.cluster.barrier.released);
        warp.cluster_round = None;
        Ok(Flow::Passed)
    }

    fn warpgroup(&self) -> usize {
        self.index % self.program.agents.warps_per_block / 4
    }

    /// Waits for the four warps of the warpgroup; the last to come runs `act` for them all. It orders no accesses.
    pub(super) fn with_warpgroup(
        &mut self,
        act: impl FnOnce(&mut Self) -> Result<(), Finding>,
    ) -> Result<Flow, Finding> {
        let (group, arrival, pc) = (self.warpgroup(), self.arrival(), self.pc);
        if self.warp().awaited_round.is_none() {
            if self.kernel.launch.threads as usize / 128 <= group {
                let cause = "an operation of a warpgroup runs in a part of the block that has under 128 threads";
                return Err(self
                    .fault(FindingKind::Divergence, 0, cause)
                    .help("launch whole warpgroups of 128 threads"));
            }
            if !self.is_converged()? {
                return Ok(Flow::Blocked);
            }
            let rendezvous = &self.cluster.blocks[self.rank].warpgroups[group];
            if let Some(&(other, _, site)) = rendezvous.arrived.first().filter(|_| rendezvous.pc != pc) {
                return Err(Finding::new(FindingKind::Divergence, "the warps of a warpgroup run different operations")
                    .at(&self.kernel[site], format!("{} is here", self.first_thread_of(other)))
                    .at(self.site(), format!("{} is here", self.thread(0)))
                    .help("all 128 threads must take the same path"));
            }
            self.warp_mut().awaited_round = Some(rendezvous.round);
            if self.block().warpgroups[group].arrive(arrival, pc, 4) {
                act(self)?;
            }
        }
        if self.warp().awaited_round == Some(self.cluster.blocks[self.rank].warpgroups[group].round) {
            return Ok(Flow::Blocked);
        }
        self.warp_mut().awaited_round = None;
        Ok(Flow::Passed)
    }

    /// A warpgroup that asks for registers waits until others have given up that many.
    fn set_registers(&mut self, count: u32, increase: bool) -> Result<Flow, Finding> {
        let group = self.warpgroup();
        let block = self.block();
        if increase && count > block.register_counts[group] + block.spare_registers {
            return Ok(Flow::Blocked);
        }
        self.with_warpgroup(|turn| {
            let block = turn.block();
            if increase == (count > block.register_counts[group]) {
                block.spare_registers = block.spare_registers + block.register_counts[group] - count;
                block.register_counts[group] = count;
            }
            Ok(())
        })
    }

    /// What blocked lanes wait for, or a finding that explains why it never comes.
    pub fn awaited(&self, op: &Op) -> Result<String, Finding> {
        let block = &self.cluster.blocks[self.rank];
        let tally = |what: &str, rendezvous: &Rendezvous| {
            format!("{what}, which {} of {} warps have reached", rendezvous.arrived.len(), rendezvous.size)
        };
        Ok(match *op {
            Op::Sync(SyncOp::MbarrierWait { ref barrier, parity, .. }) => return self.awaited_phase(barrier, parity),
            _ if self.lanes != self.warp().present => "the rest of the warp".into(),
            Op::Sync(SyncOp::Block | SyncOp::Vote { named: None, .. }) => {
                tally("the block's barrier", &block.barriers[0])
            }
            Op::Sync(SyncOp::Named { id, .. } | SyncOp::Vote { named: Some((id, _)), .. }) => {
                let id = self.value(id)[0] as usize;
                tally(&format!("barrier {id}"), &block.barriers[id])
            }
            Op::Sync(SyncOp::ClusterWait) => tally("the cluster's barrier", &self.cluster.barrier),
            Op::Sync(SyncOp::SetRegisters { count, .. }) if self.warp().awaited_round.is_none() => {
                let available = block.register_counts[self.warpgroup()] + block.spare_registers;
                format!("{count} registers a thread, of which there are {available}")
            }
            Op::Tmem(TmemOp::Allocate { columns, .. }) => format!("{columns} free columns of tensor memory"),
            _ => "the rest of the warpgroup".into(),
        })
    }
}
