//! One warp: where its lanes are in the program, their values, and what they know.

use smallvec::{SmallVec, smallvec};
use warploom_codegen::ir::{Def, Input, SiteId};

use super::Device;
use crate::lanes::{ALL, Lanes, Mask};
use crate::order::{Agent, Clock, Fact, Groups, LaneClocks};
use crate::program::Program;

/// Lanes that are at the same step.
#[derive(Clone, Copy)]
pub struct Strand {
    pub pc: usize,
    pub lanes: Mask,
}

#[derive(Clone, Copy, Default)]
pub struct RegisterState {
    pub written: Mask,
    /// How many wgmma fences had passed at its last ordinary access, and where that was.
    pub touched: (u32, Option<SiteId>),
    pub wgmma: Option<WgmmaUse>,
}

/// The last wgmma that used a register.
#[derive(Clone, Copy)]
pub struct WgmmaUse {
    pub group: u32,
    pub site: SiteId,
    /// The N of the wgmma if the register is its accumulator, and not its A.
    pub accumulates: Option<u32>,
}

/// Counts of a warp's wgmma instructions.
#[derive(Default)]
pub struct WgmmaCounts {
    pub fences: u32,
    pub committed: u32,
    pub completed: u32,
}

/// What orders a warp's work on tensor memory.
#[derive(Default)]
pub struct TmemOrder {
    /// The times of its last waits for loads and for stores.
    pub completed: [u32; 2],
    /// What each lane knew at its last fence after a synchronisation, and those waits.
    pub fenced: LaneClocks,
}

#[derive(Default)]
pub struct Warp {
    pub agent: Agent,
    /// In order of their steps.
    pub strands: SmallVec<[Strand; 4]>,
    /// The lanes that the block's size gives it, and those of them that have not exited.
    pub present: Mask,
    pub live: Mask,
    /// Whether lanes have run ahead of waiting ones since all were last together.
    pub scattered: bool,
    /// The last step that looked at an atomic and changed nothing, if the current loop iteration had one.
    pub polled: Option<usize>,
    pub last_poll: Option<usize>,
    pub iterations: u64,
    /// Whether the stream's previous kernel may still be running.
    pub is_early: bool,
    pub values: Vec<Lanes>,
    pub registers: Vec<Lanes>,
    pub register_states: Vec<RegisterState>,
    /// The round of the barrier or warpgroup instruction at which it has arrived and waits.
    pub awaited_round: Option<u64>,
    /// The round of the cluster's barrier at which it has arrived and not yet waited.
    pub cluster_round: Option<u64>,

    pub time: u32,
    pub clocks: LaneClocks,
    /// By scope: what the last release fence covered, and what the next acquire fence will learn.
    pub fenced: [LaneClocks; 3],
    pub observed: [LaneClocks; 3],
    /// What was known of other clusters at the last proxy fence for global memory.
    pub fenced_far: Clock,
    pub copies: Groups,
    /// A bulk group ends twice: when it has read its source, and when it has written.
    pub bulk_reads: Groups,
    pub bulk_writes: Groups,
    pub wgmmas: WgmmaCounts,
    pub tmem: TmemOrder,
}

impl Warp {
    /// Starts warp `index` of a cluster, taking over the storage of one that has ended.
    pub fn new(program: &Program, device: &Device, cluster: u32, index: usize, ended: Option<Warp>) -> Warp {
        let (kernel, per_block) = (program.kernel, program.agents.warps_per_block);
        let register_count = program.register_starts[kernel.registers.len()];
        let (mut values, registers) = ended.map(|warp| (warp.values, warp.registers)).unwrap_or_else(|| {
            let mut values: Vec<_> = program.slots.given.iter().map(|&id| [device.uniform(kernel, id); 32]).collect();
            values.resize(program.slots.count.max(1), [0; 32]);
            (values, vec![[0; 32]; register_count])
        });
        let first_thread = (index % per_block * 32) as u64;
        let block = u64::from(cluster) * u64::from(kernel.launch.cluster) + (index / per_block) as u64;
        for (value, &id) in values.iter_mut().zip(&program.slots.given) {
            match kernel[id].def {
                Def::Input(Input::Thread) => *value = std::array::from_fn(|lane| first_thread + lane as u64),
                Def::Input(Input::Block) => *value = [block; 32],
                _ => {}
            }
        }
        let present = ALL >> (first_thread + 32).saturating_sub(kernel.launch.threads.into());
        Warp {
            agent: index as Agent,
            strands: smallvec![Strand { pc: 0, lanes: present }],
            present,
            live: present,
            values,
            registers,
            register_states: vec![RegisterState::default(); register_count],
            is_early: kernel.launch.starts_early,
            time: 1,
            ..Warp::default()
        }
    }

    /// Puts lanes at a step, and gives all the lanes now there.
    pub fn place(&mut self, pc: usize, lanes: Mask) -> Mask {
        match self.strands.binary_search_by_key(&pc, |strand| strand.pc) {
            Ok(index) => {
                self.strands[index].lanes |= lanes;
                self.strands[index].lanes
            }
            Err(index) => {
                self.strands.insert(index, Strand { pc, lanes });
                lanes
            }
        }
    }

    /// `lanes`, or all 32 if it holds every lane that exists: clocks store a whole warp more cheaply.
    pub fn widened(&self, lanes: Mask) -> Mask {
        if lanes == self.present { ALL } else { lanes }
    }

    /// Ends the current time, and gives it.
    pub fn tick(&mut self) -> u32 {
        self.time += 1;
        self.time - 1
    }

    /// Adds to `clock` all that these lanes have done and know.
    pub fn release_into(&mut self, lanes: Mask, clock: &mut Clock) {
        self.clocks.among(lanes).for_each(|(_, known)| clock.join(known));
        clock.learn(self.agent, self.widened(lanes), self.tick(), &[Fact::Done, Fact::Visible]);
    }

    pub fn release(&mut self, lanes: Mask) -> Clock {
        let mut clock = Clock::default();
        self.release_into(lanes, &mut clock);
        clock
    }

    pub fn acquire(&mut self, lanes: Mask, clock: &Clock) {
        self.clocks.update(self.widened(lanes), |known| known.join(clock));
    }

    /// Orders the lanes' earlier accesses before their later ones.
    pub fn synchronise(&mut self) {
        let joined = self.clocks.joined(ALL);
        self.clocks.set(ALL, joined);
        let (agent, time) = (self.agent, self.tick());
        self.clocks.update(ALL, |clock| clock.learn(agent, ALL, time, &[Fact::Done, Fact::Visible]));
    }
}
