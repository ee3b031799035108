//! Numbers the agents of a cluster: its warps, its mbarriers, then the queues of work that the kernel uses.

use warploom_codegen::ir;

pub type Agent = u32;

/// A kind of asynchronous work that is committed and waited for in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Copies,
    BulkStores,
    Wgmmas,
    TmemLoads,
    TmemStores,
    TmemProducts,
}

pub struct Agents {
    pub warps_per_block: usize,
    blocks: usize,
    barriers_per_block: usize,
    queue_starts: [Option<usize>; 6],
}

impl Agents {
    pub fn new(launch: &ir::Launch, barriers_per_block: usize, used: &[Work]) -> Self {
        let (warps_per_block, blocks) = (launch.threads.div_ceil(32) as usize, launch.cluster as usize);
        let mut starts = (blocks * (warps_per_block + barriers_per_block)..).step_by(blocks * warps_per_block);
        let queue_starts =
            [Work::Copies, Work::BulkStores, Work::Wgmmas, Work::TmemLoads, Work::TmemStores, Work::TmemProducts]
                .map(|work| if used.contains(&work) { starts.next() } else { None });
        Agents { warps_per_block, blocks, barriers_per_block, queue_starts }
    }

    pub fn barrier(&self, rank: usize, index: usize) -> Agent {
        (self.blocks * self.warps_per_block + rank * self.barriers_per_block + index) as Agent
    }

    /// The queue of a warp of the cluster, if the kernel has such work. A warpgroup shares its queue of wgmmas.
    pub fn queue(&self, work: Work, warp: usize) -> Option<Agent> {
        let owner = if work == Work::Wgmmas { self.warpgroup_start(warp) } else { warp };
        Some((self.queue_starts[work as usize]? + owner) as Agent)
    }

    pub fn warpgroup_start(&self, warp: usize) -> usize {
        warp - warp % self.warps_per_block % 4
    }

    /// Names one thread, as in `thread 49 of block 0`.
    pub fn thread_name(&self, cluster: u32, warp: usize, lane: usize) -> String {
        let block = cluster as usize * self.blocks + warp / self.warps_per_block;
        format!("thread {} of block {block}", warp % self.warps_per_block * 32 + lane)
    }
}
