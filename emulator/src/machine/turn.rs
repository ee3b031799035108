//! Runs one warp until it must wait: control flow here, and each family of instructions in `op`.

use warploom_codegen::ir::{self, Def, SiteId, ValueId};

use super::{Cluster, Device, Warp, cluster::Block};
use crate::lanes::{self, ALL, Lanes, Mask};
use crate::order::{Act, Agent, Stamp};
use crate::program::{Program, Step};
use crate::{Finding, FindingKind};

/// Whether the lanes pass an instruction, or must try it again later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Passed,
    Blocked,
}

/// Some lanes of a warp at one step, with the machine around them.
pub struct Turn<'t, 'a> {
    pub program: &'a Program<'a>,
    pub kernel: &'a ir::Kernel,
    pub device: &'t mut Device<'a>,
    pub cluster: &'t mut Cluster,
    /// The warp's index in the cluster, and its block's.
    pub index: usize,
    pub rank: usize,
    pub pc: usize,
    pub lanes: Mask,
}

impl<'t, 'a> Turn<'t, 'a> {
    pub fn new(program: &'a Program<'a>, device: &'t mut Device<'a>, cluster: &'t mut Cluster, index: usize) -> Self {
        let rank = index / program.agents.warps_per_block;
        Turn { program, kernel: program.kernel, device, cluster, index, rank, pc: 0, lanes: 0 }
    }

    /// Runs the hindmost lanes, or with `run_ahead` all lanes, until they wait. Gives whether any moved.
    pub fn take(mut self, run_ahead: bool) -> Result<bool, Finding> {
        let (mut waiting, mut moved) = (0, false);
        loop {
            let warp = self.warp_mut();
            let Some(next) = warp.strands.iter().position(|strand| strand.lanes & !waiting != 0) else { break };
            if next > 0 && !run_ahead {
                break;
            }
            warp.scattered = warp.strands.len() > 1 && (warp.scattered || next > 0);
            let strand = warp.strands.remove(next);
            let reconvergence = warp.strands.get(next).map_or(usize::MAX, |ahead| ahead.pc);
            (self.pc, self.lanes) = (strand.pc, strand.lanes);
            let flow = self.run_strand(reconvergence, &mut moved)?;
            let (pc, lanes) = (self.pc, self.lanes);
            waiting &= !strand.lanes;
            if lanes != 0 {
                self.warp_mut().place(pc, lanes);
                waiting |= if flow == Flow::Blocked { lanes } else { 0 };
            }
        }
        Ok(moved)
    }

    /// Runs the current lanes until they wait, part, exit, or reach or pass the lanes at step `reconvergence`.
    fn run_strand(&mut self, reconvergence: usize, moved: &mut bool) -> Result<Flow, Finding> {
        while self.pc < reconvergence {
            let (jumping, target) = match self.program.steps[self.pc].0 {
                Step::Let(value, arithmetic) => {
                    if let Def::Pure(_, operands) = &self.kernel[value].def {
                        let result = arithmetic.apply(operands.len(), |at| self.value(operands[at]), self.lanes);
                        self.set(value, &result);
                    }
                    (0, 0)
                }
                Step::Op(op) => match self.run_op(op)? {
                    Flow::Passed => (0, 0),
                    Flow::Blocked => return Ok(Flow::Blocked),
                },
                Step::Jump(target) | Step::Repeat(target) => (self.lanes, target),
                Step::Unless { condition, target } => (self.lanes & !self.truth(condition), target),
                Step::Enter { index, start, end, exit } => {
                    self.set(index, &{ *self.value(start) });
                    (self.lanes & !self.below(index, end), exit)
                }
                Step::Next { index, step, end, body } => {
                    let (now, step, width) = (self.value(index), self.value(step), self.kernel[index].ty.bits());
                    let next = std::array::from_fn(|lane| now[lane].wrapping_add(step[lane]) & !0 >> (64 - width));
                    self.set(index, &next);
                    (self.lanes & self.below(index, end), body)
                }
                Step::Exit => {
                    *moved = true;
                    return self.exit().map(|()| Flow::Passed);
                }
            };
            *moved = true;
            if jumping == 0 {
                self.pc += 1;
                continue;
            }
            let flow = if target <= self.pc { self.iterate()? } else { Flow::Passed };
            let (after, staying) = (self.pc + 1, self.lanes & !jumping);
            (self.pc, self.lanes) = (target, jumping);
            if staying != 0 {
                self.warp_mut().place(after, staying);
            }
            if flow == Flow::Blocked || !self.warp().strands.is_empty() {
                return Ok(flow);
            }
        }
        Ok(Flow::Passed)
    }

    /// Counts a loop iteration. One that only polled memory gives way to the threads that could change it.
    fn iterate(&mut self) -> Result<Flow, Finding> {
        let limit = self.device.options.loop_limit;
        self.warp_mut().iterations += 1;
        if self.warp().iterations > limit {
            return Err(Finding::new(FindingKind::LoopLimit, format!("a warp ran more than {limit} loop iterations"))
                .at(self.site(), format!("{} is still in this loop", self.thread(lanes::first(self.lanes))))
                .help("make the loop end, or raise the limit with `Options::with_loop_limit`"));
        }
        if !matches!(self.program.steps[self.pc].0, Step::Repeat(_)) {
            return Ok(Flow::Passed);
        }
        let warp = self.warp_mut();
        warp.last_poll = warp.polled.take();
        let spins = warp.last_poll.is_some();
        self.cluster.spins |= spins;
        Ok(if spins { Flow::Blocked } else { Flow::Passed })
    }

    fn below(&self, index: ValueId, end: ValueId) -> Mask {
        let ty = self.kernel[index].ty;
        let (index, end, sign) = (self.value(index), self.value(end), u64::from(ty.is_signed()) << (ty.bits() - 1));
        lanes::those(|lane| index[lane] ^ sign < end[lane] ^ sign)
    }

    pub fn warp(&self) -> &Warp {
        &self.cluster.warps[self.index]
    }

    pub fn warp_mut(&mut self) -> &mut Warp {
        &mut self.cluster.warps[self.index]
    }

    pub fn block(&mut self) -> &mut Block {
        &mut self.cluster.blocks[self.rank]
    }

    #[inline]
    pub fn value(&self, value: ValueId) -> &Lanes {
        &self.warp().values[self.program.slots.of(value)]
    }

    /// The lanes in which a `Bool` is true.
    pub fn truth(&self, value: ValueId) -> Mask {
        let value = self.value(value);
        lanes::those(|lane| value[lane] != 0)
    }

    /// Gives a value its bits in the current lanes.
    #[inline]
    pub fn set(&mut self, value: ValueId, bits: &Lanes) {
        let (slot, lanes, warp) = (self.program.slots.of(value), self.lanes, self.warp_mut());
        lanes::assign(&mut warp.values[slot], bits, if lanes == warp.live { ALL } else { lanes });
    }

    pub fn site_id(&self) -> SiteId {
        self.program.steps[self.pc].1
    }

    pub fn site(&self) -> &'a ir::Site {
        self.program.site(self.pc)
    }

    /// The stamp of what these lanes do now.
    pub fn stamp(&self, act: Act, lanes: Mask) -> Stamp {
        let (cluster, agent, time) = (self.cluster.index, self.index as Agent, self.warp().time);
        Stamp { cluster, agent, time, lanes, site: self.site_id(), warp: self.index as u16, act }
    }

    pub fn thread(&self, lane: usize) -> String {
        self.program.agents.thread_name(self.cluster.index, self.index, lane)
    }

    /// The name of the first thread of a stamp.
    pub fn author(&self, stamp: &Stamp) -> String {
        self.program.agents.thread_name(stamp.cluster, stamp.warp.into(), lanes::first(stamp.lanes))
    }

    /// A finding at this step, in this lane.
    pub fn fault(&self, kind: FindingKind, lane: usize, cause: impl Into<String>) -> Finding {
        Finding::new(kind, cause).at(self.site(), format!("in {}", self.thread(lane)))
    }
}
