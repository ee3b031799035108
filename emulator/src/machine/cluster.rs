//! A running cluster: its blocks, their shared memory and their barriers.

use warploom_codegen::ir::SiteId;

use super::{Device, Warp};
use crate::memory::tmem::TensorMemory;
use crate::memory::{Shadow, Space};
use crate::order::{Clock, Stamp};
use crate::program::Program;

/// The shared address at which a block's memory starts: the system keeps the first kibibyte.
pub const SHARED_BASE: u64 = 1024;

/// A place where warps wait for each other, round after round.
#[derive(Clone, Default)]
pub struct Rendezvous {
    pub round: u64,
    /// The step and the size that the round's first warp came with.
    pub pc: usize,
    pub size: usize,
    /// The warps of this round and of the last, each with the time and the site of its arrival.
    pub arrived: Vec<(usize, u32, SiteId)>,
    pub previous: Vec<(usize, u32, SiteId)>,
    pub gathered: Clock,
    /// What the last round gathered.
    pub released: Clock,
    /// Whether any thread has voted yes in this round, and in the last.
    pub any: bool,
    pub outcome: bool,
}

#[derive(Clone, Default)]
pub struct Mbarrier {
    pub init: Option<Stamp>,
    /// Whether the thread that initialised it has since run the fence for that.
    pub init_fenced: bool,
    pub arrivals: u32,
    /// Its time as an agent: the phases that are over. `first_phase` is that time at its initialisation.
    pub phases: u32,
    pub first_phase: u32,
    /// The current phase so far.
    pub arrived: u32,
    pub expected_bytes: u64,
    pub copied_bytes: u64,
    /// The last arrival, and the last announcement of bytes with the phase's total after it.
    pub last_arrival: Option<Stamp>,
    pub last_expect: Option<(Stamp, u64)>,
    /// Each warp's wait for the last phase, with the group of wgmmas that it commits next.
    pub waits: Vec<(Stamp, u32)>,
    /// What a wait at block scope and one at cluster scope will learn, and what they learn of the last phase.
    pub gathered: [Clock; 2],
    pub released: [Clock; 2],
}

/// The latest access of its kind by some lanes.
pub struct Visit {
    pub stamp: Stamp,
    /// For a signal, the phase that it counts in: whoever has seen that end knows that the signal has landed.
    pub phase: Option<Stamp>,
}

pub struct Block {
    pub shared: Space<Vec<u8>>,
    pub tmem: TensorMemory,
    pub mbarriers: Vec<Mbarrier>,
    pub barriers: [Rendezvous; 16],
    pub warpgroups: Vec<Rendezvous>,
    /// The registers that each thread of each warpgroup holds, and those per thread that none holds.
    pub register_counts: Vec<u32>,
    pub spare_registers: u32,
    /// Accesses to its memory that must be over before it exits: other blocks', and bulk copies.
    pub visitors: Vec<Visit>,
    /// All that its threads knew when they exited.
    pub parting: Clock,
    pub live_warps: usize,
    pub exit: Option<SiteId>,
}

pub struct Cluster {
    pub index: u32,
    pub warps: Vec<Warp>,
    pub blocks: Vec<Block>,
    pub barrier: Rendezvous,
    /// Whether a warp was spinning when it last ran.
    pub spins: bool,
}

impl Cluster {
    pub fn new(program: &Program, device: &Device, index: u32, ended_warps: &mut Vec<Warp>) -> Self {
        let (launch, per_block) = (&program.kernel.launch, program.agents.warps_per_block);
        let (bytes, warpgroups) = (launch.shared_bytes as usize, per_block.div_ceil(4));
        let registers = 65536 / (launch.threads * launch.min_blocks_per_sm.unwrap_or(1).max(1)) / 8 * 8;
        let block = |_| Block {
            shared: Space::new(vec![0; bytes], Some(Shadow::new(bytes, false))),
            tmem: TensorMemory::default(),
            mbarriers: vec![Mbarrier::default(); program.barrier_starts[program.kernel.shared.len()]],
            barriers: Default::default(),
            warpgroups: vec![Rendezvous::default(); warpgroups],
            register_counts: vec![registers.min(256); warpgroups],
            spare_registers: 0,
            visitors: Vec::new(),
            parting: Clock::default(),
            live_warps: per_block,
            exit: None,
        };
        let warp = |warp| Warp::new(program, device, index, warp, ended_warps.pop());
        Cluster {
            index,
            warps: (0..per_block * launch.cluster as usize).map(warp).collect(),
            blocks: (0..launch.cluster).map(block).collect(),
            barrier: Rendezvous::default(),
            spins: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.blocks.iter().all(|block| block.exit.is_some())
    }
}
