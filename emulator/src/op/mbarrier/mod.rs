//! mbarriers. A phase ends when all its arrivals and all its expected bytes have come.

mod checks;
mod commit;

use warploom_codegen::ir::{Address, Scope, ValueId};

use crate::lanes::{self, ALL, Mask};
use crate::machine::{Flow, Mbarrier, Place, Turn, Visit};
use crate::order::{Act, Agent, Clock, Fact, Stamp};
use crate::{Finding, FindingKind};

/// The most arrivals, and the most bytes, that a phase can count.
const MAX_COUNT: u64 = (1 << 20) - 1;

/// One mbarrier of the cluster.
#[derive(Clone, Copy, PartialEq)]
pub struct BarrierId {
    place: Place,
    at: u64,
    rank: usize,
    index: usize,
}

impl Turn<'_, '_> {
    /// The mbarrier that a lane names, or the one at the same offset in the block of `rank`.
    pub(super) fn find_barrier(
        &self,
        address: &Address,
        lane: usize,
        rank: Option<usize>,
    ) -> Result<BarrierId, Finding> {
        let at = self.position(address, lane);
        match self.place(address, lane)? {
            Place::Shared { piece, rank: named } if self.kernel[piece].holds_barriers => {
                let rank = rank.unwrap_or(named);
                let place = Place::Shared { piece, rank };
                self.check_range(place, at, 8, 8, lane)?;
                let index = (at - u64::from(self.kernel[piece].offset_bytes)) as usize / 8;
                Ok(BarrierId { place, at, rank, index: self.program.barrier_starts[piece.index()] + index })
            }
            place => Err(self.fault(
                FindingKind::InvalidValue,
                lane,
                format!("{} is no mbarrier", self.element_name(place, at)),
            )),
        }
    }

    fn state(&self, id: BarrierId) -> &Mbarrier {
        &self.cluster.blocks[id.rank].mbarriers[id.index]
    }

    fn state_mut(&mut self, id: BarrierId) -> &mut Mbarrier {
        &mut self.cluster.blocks[id.rank].mbarriers[id.index]
    }

    fn agent_of(&self, id: BarrierId) -> Agent {
        self.program.agents.barrier(id.rank, id.index)
    }

    fn barrier_name(&self, id: BarrierId) -> String {
        self.element_name(id.place, id.at)
    }

    /// The lanes of `mask` for which `address` and `operand` are as in the first of them.
    fn alike(&self, mask: Mask, address: &Address, operand: Option<ValueId>) -> Mask {
        let parts = [Some(address.offset), address.block_rank, operand].into_iter().flatten();
        parts
            .map(|id| self.value(id))
            .fold(mask, |alike, value| alike & lanes::those(|lane| value[lane] == value[lanes::first(mask)]))
    }

    pub(super) fn mbarrier_init(&mut self, address: &Address, arrivals: u32) -> Result<(), Finding> {
        for lane in lanes::each(self.lanes) {
            let (id, stamp) = (self.find_barrier(address, lane, None)?, self.stamp(Act::Store, 1 << lane));
            if !(1..=MAX_COUNT).contains(&arrivals.into()) {
                let cause = format!("{} cannot count {arrivals} arrivals", self.barrier_name(id));
                return Err(self
                    .fault(FindingKind::InvalidValue, lane, cause)
                    .help(format!("give it 1 to {MAX_COUNT}")));
            }
            self.reach(id.place, id.at, 8, stamp, &self.warp().clocks.joined(1 << lane))?;
            let phases = self.state(id).phases;
            *self.state_mut(id) =
                Mbarrier { init: Some(stamp), arrivals, phases, first_phase: phases, ..Mbarrier::default() };
        }
        Ok(())
    }

    pub(super) fn mbarrier_init_fence(&mut self) {
        let (agent, lanes) = (self.warp().agent, self.lanes);
        for barrier in &mut self.block().mbarriers {
            barrier.init_fenced |= barrier.init.is_some_and(|init| init.agent == agent && init.lanes & lanes != 0);
        }
    }

    /// Expects bytes, arrives at a scope, or does both.
    pub(super) fn mbarrier_signal(
        &mut self,
        address: &Address,
        bytes: Option<ValueId>,
        arrival: Option<Scope>,
    ) -> Result<(), Finding> {
        let mut rest = self.lanes;
        while rest != 0 {
            let (lane, mask) = (lanes::first(rest), self.alike(rest, address, bytes));
            let id = self.find_barrier(address, lane, None)?;
            // Arrivals beyond the phase's last are for the next one.
            let room = (self.state(id).arrivals - self.state(id).arrived).max(1);
            let mask = lanes::each(mask).take(room as usize).fold(0, |mask, lane| mask | 1 << lane);
            let stamp = self.stamp(Act::Signal, mask);
            if id.rank != self.rank {
                self.note_visit(id.rank, Visit { stamp, phase: Some(self.phase_stamp(id, Act::Signal, lane)) })?;
            }
            self.check_signal(id, mask, false)?;
            if let Some(bytes) = bytes.map(|bytes| self.value(bytes)[lane] * u64::from(mask.count_ones())) {
                let state = self.state_mut(id);
                state.expected_bytes += bytes;
                state.last_expect = Some((stamp, state.expected_bytes));
            }
            if let Some(scope) = arrival {
                let clock = self.warp_mut().release(mask);
                self.arrive(id, stamp, clock, scope)?;
            }
            self.settle(id)?;
            rest &= !mask;
        }
        Ok(())
    }

    fn arrive(&mut self, id: BarrierId, stamp: Stamp, clock: Clock, scope: Scope) -> Result<(), Finding> {
        let state = self.state(id);
        if state.arrived == state.arrivals {
            let cause =
                format!("{} gets more than the {} arrivals that it counts", self.barrier_name(id), state.arrivals);
            let help = "have exactly that many threads arrive in each phase";
            return Err(self.fault(FindingKind::BarrierCount, lanes::first(stamp.lanes), cause).help(help));
        }
        let (is_near, state) = (id.rank == self.rank, self.state_mut(id));
        state.arrived += stamp.lanes.count_ones();
        state.last_arrival = Some(stamp);
        // Another block's writes are published only if the arrival and the wait both have cluster scope.
        if !is_near && scope >= Scope::Cluster {
            state.gathered[1].join(&clock);
        }
        state.gathered[0].join(&if is_near { clock } else { clock.without_writes() });
        Ok(())
    }

    /// Makes the phase carry the end of each lane's `cp.async`s, and no other write. If it `counts`, it is an arrival.
    pub(super) fn arrive_after_copies(
        &mut self,
        address: &Address,
        copies: Option<Agent>,
        counts: bool,
    ) -> Result<(), Finding> {
        let time = self.warp_mut().tick();
        for lane in lanes::each(self.lanes) {
            let id = self.find_barrier(address, lane, None)?;
            self.check_signal(id, 1 << lane, false)?;
            let mut clock = self.warp().clocks.joined(1 << lane).without_writes();
            clock.learn(self.warp().agent, 1 << lane, time, &[Fact::Done]);
            if let Some(copies) = copies {
                clock.learn(copies, 1 << lane, time, &[Fact::Done, Fact::Visible]);
            }
            if counts {
                self.arrive(id, self.stamp(Act::Signal, 1 << lane), clock, Scope::Block)?;
                self.settle(id)?;
            } else {
                self.state_mut(id).gathered[0].join(&clock);
            }
        }
        Ok(())
    }

    /// The stamp of a copy that ends with the current phase.
    pub(super) fn phase_stamp(&self, id: BarrierId, act: Act, lane: usize) -> Stamp {
        Stamp { agent: self.agent_of(id), time: self.state(id).phases + 1, ..self.stamp(act, 1 << lane) }
    }

    /// Counts a copy's bytes. Whoever sees the phase end knows that the copy was issued.
    pub(super) fn end_copy(&mut self, id: BarrierId, lane: usize, bytes: u64, issued: &Clock) -> Result<(), Finding> {
        self.check_signal(id, 1 << lane, true)?;
        let state = self.state_mut(id);
        state.copied_bytes += bytes;
        state.gathered[0].join(issued);
        self.settle(id)
    }

    /// Ends the phase if it is complete.
    fn settle(&mut self, id: BarrierId) -> Result<(), Finding> {
        let (agent, state) = (self.agent_of(id), self.state_mut(id));
        let all_arrived = state.arrived == state.arrivals;
        if state.expected_bytes.abs_diff(state.copied_bytes) > MAX_COUNT
            || (all_arrived && state.copied_bytes > state.expected_bytes)
        {
            return Err(self.wrong_bytes(id, "signals it"));
        }
        if all_arrived && state.copied_bytes == state.expected_bytes {
            (state.arrived, state.expected_bytes, state.copied_bytes) = (0, 0, 0);
            state.phases += 1;
            state.gathered[0].learn(agent, ALL, state.phases, &[Fact::Done]);
            state.released = std::mem::take(&mut state.gathered);
            let waits = std::mem::take(&mut state.waits);
            self.device.changes += 1;
            return waits.iter().try_for_each(|(wait, next_wgmmas)| self.check_not_overtaken(id, wait, *next_wgmmas));
        }
        Ok(())
    }

    fn has_ended(&self, id: BarrierId, parity: u64) -> bool {
        u64::from(self.state(id).phases - self.state(id).first_phase) & 1 != parity & 1
    }

    /// Lets the lanes whose phase is over go on; `self.lanes` keeps those that must wait.
    pub(super) fn mbarrier_wait(&mut self, address: &Address, parity: ValueId, scope: Scope) -> Result<Flow, Finding> {
        let (mut rest, mut passed) = (self.lanes, 0);
        while rest != 0 {
            let (lane, mask) = (lanes::first(rest), self.alike(rest, address, Some(parity)));
            rest &= !mask;
            let id = self.find_barrier(address, lane, None)?;
            self.check_initialised(id, mask)?;
            if !self.has_ended(id, self.value(parity)[lane]) {
                continue;
            }
            if let Some(lane) = self.behind(id, mask, self.state(id).phases.saturating_sub(1)) {
                let cause = format!("a wait on {} may end two phases early", self.barrier_name(id));
                let help =
                    "a wait tells phases apart only by parity: wait for each in turn, and flip the parity each time";
                return Err(self.fault(FindingKind::AsyncHazard, lane, cause).help(help));
            }
            let seen = if scope >= Scope::Cluster { 2 } else { 1 };
            for clock in &self.cluster.blocks[id.rank].mbarriers[id.index].released[..seen] {
                self.cluster.warps[self.index].acquire(mask, clock);
            }
            let (wait, next_wgmmas) = (self.stamp(Act::Signal, mask), self.warp().wgmmas.committed + 1);
            self.state_mut(id).waits.retain(|(earlier, _)| earlier.agent != wait.agent);
            self.state_mut(id).waits.push((wait, next_wgmmas));
            passed |= mask;
        }
        if passed == self.lanes {
            return Ok(Flow::Passed);
        }
        if passed != 0 {
            let (pc, waiting) = (self.pc, self.lanes & !passed);
            self.warp_mut().place(pc + 1, passed);
            self.lanes = waiting;
        }
        Ok(Flow::Blocked)
    }
}
