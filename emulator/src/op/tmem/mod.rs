//! Blackwell's tensor memory, from the PTX ISA's "TensorCore 5th Generation Family Instructions".

mod lifetime;
mod mma;
mod order;

use warploom_codegen::ir::{Register, TmemOp, TmemShape, ValueId};

use crate::lanes::{self, ALL};
use crate::machine::{Flow, Turn};
use crate::memory::tmem::{LANES_IN_CELL, Region, Use};
use crate::order::{Act, Stamp, Work};
use crate::{Finding, FindingKind};

/// The lane and the column, counted from the instruction's address, of a thread's register.
fn place_of(shape: TmemShape, thread: usize, register: usize) -> (usize, usize) {
    if shape.lanes == 32 {
        return (thread, register);
    }
    // Four threads share a lane and the one eight below it, each taking `run` words of both in every repeat.
    let run = shape.bits as usize / 128;
    let (in_run, half, repeat) = (register % run, register / run % 2, register / run / 2);
    (thread / 4 + 8 * half, (repeat * 4 + thread % 4) * run + in_run)
}

impl Turn<'_, '_> {
    pub(super) fn tmem_op(&mut self, op: &TmemOp) -> Result<Flow, Finding> {
        if is_for_a_warp(op) {
            if !self.is_converged()? {
                return Ok(Flow::Blocked);
            }
            if self.lanes != ALL {
                let cause = "tensor memory is used by a warp of under 32 threads";
                return Err(self.fault(FindingKind::Divergence, 0, cause).help("launch whole warps of 32 threads"));
            }
        }
        match *op {
            TmemOp::Allocate { ref slot, columns } => return self.allocate_tmem(slot, columns as usize),
            TmemOp::Release { address, columns } => self.release_tmem(self.same_address(address)?, columns as usize)?,
            TmemOp::StopAllocating => self.block().tmem.closed = Some(self.site_id()),
            TmemOp::Mma(ref mma) => lanes::each(self.lanes).try_for_each(|lane| self.tmem_mma(mma, lane))?,
            TmemOp::Commit { ref barrier, multicast } => {
                lanes::each(self.lanes).try_for_each(|lane| self.arrive_after_products(barrier, multicast, lane))?;
            }
            TmemOp::Load { ref registers, shape, address } => self.load_tmem(registers, shape, address)?,
            TmemOp::Store { ref values, shape, address } => self.store_tmem(values, shape, address)?,
            TmemOp::WaitForLoads => self.wait_for_tmem(Work::TmemLoads),
            TmemOp::WaitForStores => self.wait_for_tmem(Work::TmemStores),
            TmemOp::FenceBeforeSync => self.fence_before_sync(),
            TmemOp::FenceAfterSync => self.fence_after_sync(),
        }
        Ok(Flow::Passed)
    }

    fn same_address(&self, address: ValueId) -> Result<u64, Finding> {
        let addresses = self.value(address);
        match addresses.iter().position(|&other| other != addresses[0]) {
            None => Ok(addresses[0]),
            Some(lane) => Err(self
                .fault(FindingKind::Divergence, lane, "the threads of a warp name different tensor memory")
                .help("give all of them the warp's whole tile")),
        }
    }

    /// Checks and records a warp's load or store of `registers` in each thread.
    fn reach_tmem(
        &mut self,
        shape: TmemShape,
        address: ValueId,
        registers: usize,
        act: Act,
    ) -> Result<Region, Finding> {
        let lanes = shape.lanes as usize;
        let region = Region::at(self.same_address(address)?, lanes, registers * 32 / lanes);
        let warp = self.index % self.program.agents.warps_per_block;
        let own = warp % 4 * 32..warp % 4 * 32 + 32;
        if region.lanes.start < own.start || region.lanes.end > own.end {
            let cause = format!("warp {warp} reaches lanes {:?} of tensor memory, and has only {own:?}", region.lanes);
            let help = "a warp's number in the block, modulo 4, tells which quarter of the lanes is its own";
            return Err(self.fault(FindingKind::OutOfRange, 0, cause).help(help));
        }
        if !region.lanes.start.is_multiple_of(LANES_IN_CELL) {
            let cause = format!("an access to tensor memory starts at lane {}", region.lanes.start);
            return Err(self.fault(FindingKind::Misaligned, 0, cause).help("start at a multiple of 16 lanes"));
        }
        let is_store = act == Act::TmemStore;
        let work = if is_store { Work::TmemStores } else { Work::TmemLoads };
        let access = Use { stamp: Stamp { lanes: ALL, ..self.queued_stamp(work, act, 0) }, accumulator: None };
        self.use_tmem(&region, access, !is_store, is_store)?;
        Ok(region)
    }

    fn load_tmem(&mut self, registers: &[Register], shape: TmemShape, address: ValueId) -> Result<(), Finding> {
        let region = self.reach_tmem(shape, address, registers.len(), Act::TmemLoad)?;
        for (number, &register) in registers.iter().enumerate() {
            let (index, memory) = (self.program.register(register), &mut self.block().tmem);
            let bits = std::array::from_fn(|thread| {
                let (lane, column) = place_of(shape, thread, number);
                u64::from(*memory.word(region.lanes.start + lane, region.columns.start + column))
            });
            self.warp_mut().registers[index] = bits;
            self.warp_mut().register_states[index].written = ALL;
        }
        Ok(())
    }

    fn store_tmem(&mut self, values: &[ValueId], shape: TmemShape, address: ValueId) -> Result<(), Finding> {
        let region = self.reach_tmem(shape, address, values.len(), Act::TmemStore)?;
        for (number, &value) in values.iter().enumerate() {
            for (thread, bits) in { *self.value(value) }.into_iter().enumerate() {
                let (lane, column) = place_of(shape, thread, number);
                *self.block().tmem.word(region.lanes.start + lane, region.columns.start + column) = bits as u32;
            }
        }
        Ok(())
    }
}

/// Whether the instruction is `.sync.aligned`.
fn is_for_a_warp(op: &TmemOp) -> bool {
    !matches!(op, TmemOp::Mma(_) | TmemOp::Commit { .. } | TmemOp::FenceBeforeSync | TmemOp::FenceAfterSync)
}
