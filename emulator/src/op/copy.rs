//! `cp.async` and `st.async`, and the groups in which `cp.async` and bulk stores are waited for.

use warploom_codegen::ir::{Address, BulkGlobal, CopyOp, ValueId};

use crate::lanes::{self, Mask};
use crate::machine::Turn;
use crate::order::{Act, Fact, Stamp, Work};
use crate::{Finding, FindingKind};

impl Turn<'_, '_> {
    pub(super) fn copy_op(&mut self, op: &CopyOp) -> Result<(), Finding> {
        let mask = self.warp().widened(self.lanes);
        match *op {
            CopyOp::Async { ref shared, ref global, bytes, source_bytes, .. } => {
                self.copy_async(shared, global, bytes.into(), source_bytes)?
            }
            CopyOp::AsyncCommit => {
                let time = self.warp_mut().tick();
                self.warp_mut().copies.commit(mask, time);
            }
            CopyOp::AsyncWait { pending } => {
                let ended = self.warp_mut().copies.wait(mask, pending);
                self.learn_ends(Work::Copies, &ended, &[Fact::Done, Fact::Visible]);
            }
            CopyOp::AsyncArrive { ref barrier, counts } => {
                self.arrive_after_copies(barrier, self.program.agents.queue(Work::Copies, self.index), counts)?
            }
            CopyOp::StoreAsync { ref values, ref shared, ref barrier } => {
                lanes::each(self.lanes).try_for_each(|lane| self.store_async(values, shared, barrier, lane))?;
            }
            CopyOp::BulkLoad { ref shared, ref global, ref barrier, multicast, .. } => {
                lanes::each(self.lanes)
                    .try_for_each(|lane| self.bulk_load(shared, global, barrier, multicast, lane))?;
            }
            CopyOp::BulkStore { ref global, ref shared, add, .. } => {
                lanes::each(self.lanes).try_for_each(|lane| self.bulk_store(global, shared, add, lane))?;
            }
            CopyOp::BulkCommit => {
                let (time, warp) = (self.warp_mut().tick(), self.warp_mut());
                warp.bulk_reads.commit(mask, time);
                warp.bulk_writes.commit(mask, time);
            }
            CopyOp::BulkWait { pending, reads_only } => {
                let ended = self.warp_mut().bulk_reads.wait(mask, pending);
                self.learn_ends(Work::BulkStores, &ended, &[Fact::Done]);
                if !reads_only {
                    let ended = self.warp_mut().bulk_writes.wait(mask, pending);
                    self.learn_ends(Work::BulkStores, &ended, &[Fact::Visible]);
                }
            }
            CopyOp::BulkPrefetch(ref global @ BulkGlobal::Bytes { .. }) => {
                lanes::each(mask).try_for_each(|lane| self.check_prefetch(global, lane))?
            }
            CopyOp::BulkPrefetch(_) | CopyOp::PrefetchTensorMap(_) => {}
        }
        Ok(())
    }

    fn learn_ends(&mut self, work: Work, ended: &[(Mask, u32)], facts: &[Fact]) {
        if let Some(queue) = self.program.agents.queue(work, self.index) {
            for &(lanes, time) in ended {
                self.warp_mut().clocks.update(lanes, |clock| clock.learn(queue, lanes, time, facts));
            }
        }
    }

    /// The stamp of work that a lane adds to a queue.
    pub(super) fn queued_stamp(&self, work: Work, act: Act, lane: usize) -> Stamp {
        let stamp = self.stamp(act, 1 << lane);
        Stamp { agent: self.program.agents.queue(work, self.index).unwrap_or(stamp.agent), ..stamp }
    }

    /// Like a bulk load, it ends with the barrier's phase, and publishes no other write.
    fn store_async(
        &mut self,
        values: &[ValueId],
        shared: &Address,
        barrier: &Address,
        lane: usize,
    ) -> Result<(), Finding> {
        let (target, at, id) =
            (self.place(shared, lane)?, self.position(shared, lane), self.find_barrier(barrier, lane, None)?);
        let data = Vec::from_iter(values.iter().flat_map(|&value| (self.value(value)[lane] as u32).to_le_bytes()));
        let (bytes, stamp) = (data.len() as u64, self.phase_stamp(id, Act::AsyncStore, lane));
        self.reach(target, at, bytes, stamp, &self.warp().clocks.joined(1 << lane))?;
        self.bytes(target, at, bytes).copy_from_slice(&data);
        let issued = self.warp_mut().release(1 << lane).without_writes();
        self.end_copy(id, lane, bytes, &issued)
    }

    fn copy_async(
        &mut self,
        shared: &Address,
        global: &Address,
        bytes: u64,
        source_bytes: Option<ValueId>,
    ) -> Result<(), Finding> {
        let (targets, sources) = (self.positions(shared), self.positions(global));
        let lengths = source_bytes.map_or([bytes; 32], |lengths| *self.value(lengths));
        self.count(shared.memory, &targets, self.lanes, bytes, "cp.async to shared");
        self.count(
            global.memory,
            &sources,
            self.lanes & lanes::those(|lane| lengths[lane] > 0),
            bytes,
            "cp.async from global",
        );
        for (group, clock) in self.warp().clocks.clone().among(self.lanes) {
            for lane in lanes::each(group) {
                let (mut data, from, length) = ([0; 16], sources[lane], lengths[lane]);
                if length > bytes {
                    let cause = format!("a cp.async of {bytes} bytes is told to read {length}");
                    return Err(self
                        .fault(FindingKind::InvalidValue, lane, cause)
                        .help("read no more than the copy's size"));
                }
                if length > 0 {
                    let (source, stamp) =
                        (self.place(global, lane)?, self.queued_stamp(Work::Copies, Act::CopyRead, lane));
                    self.check_range(source, from, length, bytes, lane)?;
                    self.record(source, from..from + length, stamp, std::slice::from_ref(clock))?;
                    data[..length as usize].copy_from_slice(self.bytes(source, from, length));
                }
                let target = self.place(shared, lane)?;
                self.reach(target, targets[lane], bytes, self.queued_stamp(Work::Copies, Act::CopyWrite, lane), clock)?;
                self.bytes(target, targets[lane], bytes).copy_from_slice(&data[..bytes as usize]);
            }
        }
        Ok(())
    }
}
