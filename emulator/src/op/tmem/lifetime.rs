//! Allocating and releasing tensor memory. Nothing may be used outside its allocation, or outlive the block.

use warploom_codegen::ir::Address;

use crate::lanes::{self, ALL};
use crate::machine::{Flow, Turn};
use crate::memory::tmem::{Allocation, COLUMNS, Cell, LANES, Region};
use crate::memory::write_bits;
use crate::order::{Act, Fact};
use crate::{Finding, FindingKind};

const RELEASE_LAST: &str = "wait for every load, store and product, and pass a barrier, before one warp releases it";

impl Turn<'_, '_> {
    pub(super) fn allocate_tmem(&mut self, slot: &Address, columns: usize) -> Result<Flow, Finding> {
        if !columns.is_power_of_two() || !(32..=COLUMNS).contains(&columns) {
            let cause = format!("{columns} columns of tensor memory cannot be allocated");
            return Err(self.fault(FindingKind::InvalidValue, 0, cause).help("take a power of two from 32 to 512"));
        }
        let memory = &self.cluster.blocks[self.rank].tmem;
        if let Some(closed) = memory.closed {
            return Err(self
                .fault(FindingKind::TmemLifetime, 0, "tensor memory is allocated after a promise not to")
                .at(&self.kernel[closed], "promised here")
                .help("make that promise after the block's last allocation"));
        }
        if let Some(smaller) = memory.latest.as_ref().filter(|latest| latest.columns.len() < columns) {
            return Err(self
                .fault(FindingKind::TmemLifetime, 0, "an allocation of tensor memory is larger than the one before")
                .at(&self.kernel[smaller.site], format!("{} columns were allocated here", smaller.columns.len()))
                .help("allocate the largest first"));
        }
        let site = self.site_id();
        let Some(first) = self.block().tmem.allocate(columns, site) else { return Ok(Flow::Blocked) };
        let (place, at) = (self.place(slot, 0)?, self.position(slot, 0));
        self.reach(place, at, 4, self.stamp(Act::Store, 1), &self.warp().clocks.joined(ALL))?;
        write_bits(self.bytes(place, at, 4), first as u64);
        self.warp_mut().synchronise();
        Ok(Flow::Passed)
    }

    pub(super) fn release_tmem(&mut self, address: u64, columns: usize) -> Result<(), Finding> {
        let (region, memory) = (Region::at(address, LANES, columns), &self.cluster.blocks[self.rank].tmem);
        let is_it = |allocation: &Allocation| region.lanes.start == 0 && allocation.columns == region.columns;
        let Some(index) = memory.live.iter().position(is_it) else {
            let help = "have one warp release each allocation, once and whole";
            return Err(self.not_allocated(&region, "released, and are no allocation").help(help));
        };
        let clock = self.warp().clocks.joined(ALL);
        for cell in region.cells().map(|at| memory.cell(at)) {
            let mut stamps = cell.write.iter().chain(&cell.reads).map(|access| &access.stamp);
            if let Some(stamp) = stamps.find(|stamp| clock.unknown(self.cluster.index, stamp, Fact::Done) != 0) {
                return Err(Finding::new(FindingKind::TmemLifetime, "tensor memory is released while still in use")
                    .at(&self.kernel[stamp.site], format!("{} {}", stamp.act.phrase(), self.author(stamp)))
                    .at(self.site(), format!("released by {}, while that may still be in flight", self.thread(0)))
                    .help(RELEASE_LAST));
            }
        }
        let (site, memory) = (self.site_id(), &mut self.block().tmem);
        region.cells().for_each(|at| *memory.cell_mut(at) = Cell::default());
        memory.live.remove(index);
        memory.released.retain(|earlier| earlier.columns != region.columns);
        memory.released.push(Allocation { columns: region.columns, site });
        self.device.changes += 1;
        Ok(())
    }

    pub(super) fn check_allocated(&self, region: &Region) -> Result<(), Finding> {
        let live = &self.cluster.blocks[self.rank].tmem.live;
        match live.iter().any(|it| it.columns.start <= region.columns.start && region.columns.end <= it.columns.end) {
            true => Ok(()),
            false => Err(self.not_allocated(region, "used, and are in no allocation").help(RELEASE_LAST)),
        }
    }

    fn not_allocated(&self, region: &Region, fate: &str) -> Finding {
        let cause = format!("columns {:?} of tensor memory are {fate}", region.columns);
        let released = self.cluster.blocks[self.rank].tmem.released.iter();
        released
            .filter(|earlier| earlier.columns.contains(&region.columns.start))
            .fold(self.fault(FindingKind::TmemLifetime, lanes::first(self.lanes), cause), |finding, earlier| {
                finding.at(&self.kernel[earlier.site], "released here")
            })
    }

    /// For a block whose last thread exits.
    pub fn check_tmem_released(&self) -> Result<(), Finding> {
        let Some(kept) = self.cluster.blocks[self.rank].tmem.live.first() else { return Ok(()) };
        let cause = format!("block {} exits with tensor memory allocated", self.block_index(self.rank));
        Err(Finding::new(FindingKind::TmemLifetime, cause)
            .at(&self.kernel[kept.site], format!("{} columns were allocated here", kept.columns.len()))
            .help("release it on every path, also where there is nothing to multiply; `with_tmem` does"))
    }
}
