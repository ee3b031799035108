//! The way of every access to memory: find its bytes, check range, alignment and order, and count its cost.

use std::ops::Range;

use warploom_codegen::ir::{Address, BufferId, Memory, SharedId};

use super::Turn;
use crate::advice::Traffic;
use crate::lanes::{self, Lanes, Mask};
use crate::memory::{Actor, Released, traffic};
use crate::order::{Act, Clock, Stamp};
use crate::{Finding, FindingKind, LineAdvice};

/// A tensor's memory. Positions in it count bytes from the start of its allocation, or of the block's shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Global(BufferId),
    Shared { piece: SharedId, rank: usize },
}

impl Turn<'_, '_> {
    fn start_of(&self, memory: Memory) -> u64 {
        match memory {
            Memory::Global(buffer) => self.device.buffers[buffer.index()].view.offset_bytes,
            Memory::Shared(piece) => self.kernel[piece].offset_bytes.into(),
        }
    }

    /// Each lane's position for an address, unchecked.
    pub fn positions(&self, address: &Address) -> Lanes {
        let start = self.start_of(address.memory).wrapping_add(address.displacement_bytes);
        self.value(address.offset).map(|offset| offset.wrapping_mul(address.unit_bytes.into()).wrapping_add(start))
    }

    pub fn position(&self, address: &Address, lane: usize) -> u64 {
        self.positions(address)[lane]
    }

    #[inline]
    pub fn place(&self, address: &Address, lane: usize) -> Result<Place, Finding> {
        let piece = match address.memory {
            Memory::Global(buffer) => return Ok(Place::Global(buffer)),
            Memory::Shared(piece) => piece,
        };
        let rank = address.block_rank.map_or(self.rank as u64, |rank| self.value(rank)[lane]);
        Ok(Place::Shared { piece, rank: self.check_rank(rank, lane)? })
    }

    pub fn check_rank(&self, rank: u64, lane: usize) -> Result<usize, Finding> {
        let blocks = self.cluster.blocks.len();
        if rank < blocks as u64 {
            return Ok(rank as usize);
        }
        let cause = format!("there is no block of rank {rank} in a cluster of {blocks}");
        Err(self.fault(FindingKind::OutOfRange, lane, cause).help("keep ranks below the cluster's size"))
    }

    /// Checks that `bytes` at a position are the tensor's and are aligned to `align`, a power of two.
    #[inline]
    pub fn check_range(&self, place: Place, at: u64, bytes: u64, align: u64, lane: usize) -> Result<(), Finding> {
        let outside = match place {
            Place::Global(buffer) => {
                let elements = &self.device.buffers[buffer.index()];
                let (start, space) = (elements.view.offset_bytes, &self.device.allocations[elements.view.allocation]);
                let from = at.wrapping_sub(start);
                // A word that holds sub-byte elements may begin before the first of them.
                let early =
                    if self.kernel[buffer].ty.bits() < 8 && at < start { (start - at).min(bytes - 1) } else { 0 };
                let outside = elements
                    .first_outside(from.wrapping_add(early)..from.wrapping_add(early).saturating_add(bytes - early));
                let past_the_end = at.saturating_add(bytes) > space.bytes.len() as u64;
                outside.map(|byte| byte.wrapping_add(start)).or(past_the_end.then_some(at))
            }
            Place::Shared { piece, .. } => {
                let start = u64::from(self.kernel[piece].offset_bytes);
                let end = start + u64::from(self.kernel[piece].bytes);
                (at < start || at >= end).then_some(at).or_else(|| (at + bytes > end).then_some(end))
            }
        };
        match outside {
            None if at & (align - 1) == 0 => Ok(()),
            None => Err(self.misaligned(place, at, align, lane)),
            Some(byte) => Err(self.out_of_range(place, byte, lane)),
        }
    }

    /// Records an access that is in range, and checks it against those before.
    #[inline]
    pub fn record(&mut self, place: Place, range: Range<u64>, stamp: Stamp, clocks: &[Clock]) -> Result<(), Finding> {
        let (shadow, is_shared) = match place {
            Place::Shared { rank, .. } => (&mut self.cluster.blocks[rank].shared.shadow, true),
            Place::Global(buffer) if self.warp().is_early && !self.device.buffers[buffer.index()].view.is_settled => {
                return Err(self.too_early(place, range.start, &stamp));
            }
            Place::Global(buffer) => {
                self.device.changes += u64::from(stamp.act.writes() && stamp.act.atomic_scope().is_none());
                (&mut self.device.allocations[self.device.buffers[buffer.index()].view.allocation].shadow, false)
            }
        };
        let Some(shadow) = shadow else { return Ok(()) };
        let (fenced_far, warps_per_block) =
            (&self.cluster.warps[self.index].fenced_far, self.program.agents.warps_per_block as u16);
        match shadow.access(&Actor { stamp, clocks, fenced_far, is_shared, warps_per_block }, range) {
            Ok(None) => {}
            Ok(Some(byte)) => self.note_unwritten(place, byte, &stamp),
            Err(conflict) => return Err(self.conflict(place, &conflict, &stamp)),
        }
        Ok(())
    }

    /// Checks and records one lane's access of `bytes`, aligned to their number.
    #[inline]
    pub fn reach(&mut self, place: Place, at: u64, bytes: u64, mut stamp: Stamp, clock: &Clock) -> Result<(), Finding> {
        let lane = lanes::first(stamp.lanes);
        self.check_range(place, at, bytes, bytes, lane)?;
        if let Place::Shared { rank, .. } = place
            && rank != self.rank
        {
            self.check_started(rank, lane)?;
            stamp.act = if stamp.act == Act::Load { Act::RemoteLoad } else { stamp.act };
            self.visit(rank, stamp)?;
        }
        self.record(place, at..at + bytes, stamp, std::slice::from_ref(clock))
    }

    #[inline]
    pub fn bytes(&mut self, place: Place, at: u64, bytes: u64) -> &mut [u8] {
        let all = match place {
            Place::Shared { rank, .. } => &mut self.cluster.blocks[rank].shared.bytes[..],
            Place::Global(buffer) => self.device.allocations[self.device.buffers[buffer.index()].view.allocation].bytes,
        };
        &mut all[at as usize..(at + bytes) as usize]
    }

    pub fn released(&mut self, place: Place) -> &mut rustc_hash::FxHashMap<u64, Released> {
        match place {
            Place::Shared { rank, .. } => &mut self.cluster.blocks[rank].shared.released,
            Place::Global(buffer) => {
                &mut self.device.allocations[self.device.buffers[buffer.index()].view.allocation].released
            }
        }
    }

    /// Adds one request to the advice.
    pub fn count(&mut self, memory: Memory, at: &Lanes, mask: Mask, bytes: u64, access: &'static str) {
        if mask == 0 {
            return;
        }
        let (is_global, cost) = match memory {
            Memory::Global(_) => (true, traffic::global(at, mask, bytes)),
            Memory::Shared(_) => (false, traffic::shared(at, mask, bytes, access == "shared load")),
        };
        let (site, tensor) = (self.site(), self.tensor_name(memory));
        let line = self.device.traffic[self.pc][usize::from(is_global)].get_or_insert_with(|| LineAdvice {
            site: site.clone(),
            access,
            tensor,
            vector_bytes: bytes as u32,
            traffic: Traffic::default(),
        });
        line.traffic += cost;
    }
}
