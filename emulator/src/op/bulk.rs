//! Bulk copies: runs of bytes, and the boxes of TMA.

use std::ops::Range;

use warploom_codegen::ir::{Address, BulkGlobal, TensorMapId, ValueId};

use super::atomic::add_into;
use super::descriptor::swizzled;
use crate::machine::{Place, Turn};
use crate::order::{Act, Work};
use crate::{Finding, FindingKind, lanes};

/// A copy, with its shared side still unswizzled.
struct Transfer {
    global: Place,
    bytes: u64,
    swizzle_bytes: u64,
    shared_align: u64,
    /// The parts that are inside the tensor: their bytes in the box, and where each starts in global memory.
    runs: Vec<(Range<u64>, u64)>,
}

impl Turn<'_, '_> {
    fn transfer(&self, global: &BulkGlobal, is_store: bool, lane: usize) -> Result<Transfer, Finding> {
        let transfer = match global {
            BulkGlobal::Tensor { map, coordinates } => self.box_transfer(*map, coordinates, is_store, lane)?,
            BulkGlobal::Bytes { address, bytes } => {
                let bytes = self.value(*bytes)[lane];
                if !bytes.is_multiple_of(16) {
                    let cause = format!("a bulk copy of {bytes} bytes");
                    return Err(self.fault(FindingKind::Misaligned, lane, cause).help("copy a multiple of 16 bytes"));
                }
                let runs = Vec::from_iter((bytes > 0).then(|| (0..bytes, self.position(address, lane))));
                Transfer { global: self.place(address, lane)?, bytes, swizzle_bytes: 16, shared_align: 16, runs }
            }
        };
        for (part, from) in &transfer.runs {
            self.check_range(transfer.global, *from, part.end - part.start, 16, lane).map_err(|finding| {
                match (global, finding.kind()) {
                    (BulkGlobal::Tensor { .. }, FindingKind::OutOfRange) if is_store => finding
                        .help("a TMA store clips at 16 bytes, not at the element: store this edge with a masked copy"),
                    _ => finding,
                }
            })?;
        }
        Ok(transfer)
    }

    pub(super) fn check_prefetch(&self, global: &BulkGlobal, lane: usize) -> Result<(), Finding> {
        self.transfer(global, false, lane).map(drop)
    }

    fn box_transfer(
        &self,
        id: TensorMapId,
        coordinates: &[ValueId],
        is_store: bool,
        lane: usize,
    ) -> Result<Transfer, Finding> {
        let (map, values) = (&self.kernel[id], &self.device.tensor_maps[id.index()]);
        let box_origin: Vec<_> = coordinates.iter().map(|&at| i64::from(self.value(at)[lane] as i32)).collect();
        let size = i64::from(map.ty.bits() / 8);
        let (left, row_bytes) = (box_origin[0] * size, i64::from(map.box_extents[0]) * size);
        let name = self.kernel[map.buffer].name;
        if left % 16 != 0 {
            let cause = format!("a TMA box of `{name}` starts at element {} of its innermost mode", box_origin[0]);
            return Err(self.fault(FindingKind::Misaligned, lane, cause).help("start boxes at multiples of 16 bytes"));
        }
        if is_store && box_origin.iter().any(|&at| at < 0) {
            let cause = format!("a TMA store to `{name}` starts at {box_origin:?}, innermost first");
            return Err(self
                .fault(FindingKind::OutOfRange, lane, cause)
                .help("only a load may start at a negative coordinate"));
        }
        if map.swizzle_bytes != 0 && row_bytes != map.swizzle_bytes.into() {
            let cause =
                format!("a TMA box of `{name}` has rows of {row_bytes} bytes under a swizzle of {}", map.swizzle_bytes);
            return Err(self.fault(FindingKind::Unsupported, lane, cause).help("make the rows as wide as the swizzle"));
        }
        let width = values.extents[0] * size as u64;
        let width = if is_store { width.next_multiple_of(16) } else { width } as i64;
        let (from, to) = (left.max(0), (left + row_bytes).min(width));
        let rows: i64 = map.box_extents[1..].iter().map(|&extent| i64::from(extent)).product();
        let start = self.device.buffers[map.buffer.index()].view.offset_bytes.wrapping_add(values.offset_bytes);
        let run = |row: i64| {
            let (mut rest, mut position) = (row, start.wrapping_add(from as u64));
            for (mode, &origin) in box_origin.iter().enumerate().skip(1) {
                let extent = i64::from(map.box_extents[mode]);
                let at = u64::try_from(origin + rest % extent).ok().filter(|&at| at < values.extents[mode])?;
                position = position.wrapping_add(at.wrapping_mul(values.stride_bytes[mode - 1]));
                rest /= extent;
            }
            let row_start = row * row_bytes - left;
            (from < to).then(|| ((row_start + from) as u64..(row_start + to) as u64, position))
        };
        Ok(Transfer {
            global: Place::Global(map.buffer),
            bytes: (rows * row_bytes) as u64,
            swizzle_bytes: map.swizzle_bytes.max(16).into(),
            shared_align: 128,
            runs: (0..rows).filter_map(run).collect(),
        })
    }

    pub(super) fn bulk_load(
        &mut self,
        shared: &Address,
        global: &BulkGlobal,
        barrier: &Address,
        multicast: Option<ValueId>,
        lane: usize,
    ) -> Result<(), Finding> {
        let transfer = self.transfer(global, false, lane)?;
        let (Place::Shared { piece, rank }, at) = (self.place(shared, lane)?, self.position(shared, lane)) else {
            return Ok(());
        };
        if transfer.bytes > 0 {
            self.check_range(Place::Shared { piece, rank }, at, transfer.bytes, transfer.shared_align, lane)?;
        }
        let ranks = multicast.map_or(1 << rank, |mask| self.value(mask)[lane] as u32);
        if ranks == 0 {
            let cause = "a multicast names no block";
            return Err(self
                .fault(FindingKind::InvalidValue, lane, cause)
                .help("set the bit of each rank that gets the data"));
        }
        self.check_rank(ranks.ilog2().into(), lane)?;
        let clock = [self.warp().clocks.joined(1 << lane)];
        let watcher = if ranks >> self.rank & 1 == 1 { self.rank } else { lanes::first(ranks) };
        let read = self.phase_stamp(self.find_barrier(barrier, lane, Some(watcher))?, Act::BulkLoadRead, lane);
        let mut data = vec![0; transfer.bytes as usize];
        for (part, from) in transfer.runs {
            let length = part.end - part.start;
            self.record(transfer.global, from..from + length, read, &clock)?;
            data[part.start as usize..part.end as usize].copy_from_slice(self.bytes(transfer.global, from, length));
        }
        let issued = self.warp_mut().release(1 << lane).without_writes();
        for rank in lanes::each(ranks) {
            let (target, id) = (Place::Shared { piece, rank }, self.find_barrier(barrier, lane, Some(rank))?);
            let write = self.phase_stamp(id, Act::BulkLoadWrite, lane);
            self.visit(rank, write)?;
            self.record(target, at..at + transfer.bytes, write, &clock)?;
            for (chunk, offset) in data.chunks(16).zip((at..).step_by(16)) {
                self.bytes(target, swizzled(offset, transfer.swizzle_bytes), 16).copy_from_slice(chunk);
            }
            self.end_copy(id, lane, transfer.bytes, &issued)?;
        }
        Ok(())
    }

    pub(super) fn bulk_store(
        &mut self,
        global: &BulkGlobal,
        shared: &Address,
        add: bool,
        lane: usize,
    ) -> Result<(), Finding> {
        let transfer = self.transfer(global, true, lane)?;
        let (source, at) = (self.place(shared, lane)?, self.position(shared, lane));
        if transfer.bytes > 0 {
            self.check_range(source, at, transfer.bytes, transfer.shared_align, lane)?;
        }
        let clock = [self.warp().clocks.joined(1 << lane)];
        let read = self.queued_stamp(Work::BulkStores, Act::BulkStoreRead, lane);
        let write = self.queued_stamp(Work::BulkStores, if add { Act::BulkAdd } else { Act::BulkStoreWrite }, lane);
        self.visit(self.rank, read)?;
        for (part, to) in transfer.runs {
            self.record(transfer.global, to..to + part.end - part.start, write, &clock)?;
            for (offset, to) in part.step_by(16).zip((to..).step_by(16)) {
                let (from, mut chunk) = (swizzled(at + offset, transfer.swizzle_bytes), [0; 16]);
                self.record(source, from..from + 16, read, &clock)?;
                chunk.copy_from_slice(self.bytes(source, from, 16));
                match global {
                    BulkGlobal::Tensor { map, .. } if add => {
                        add_into(self.kernel[*map].ty, self.bytes(transfer.global, to, 16), &chunk)
                    }
                    _ => self.bytes(transfer.global, to, 16).copy_from_slice(&chunk),
                }
            }
        }
        Ok(())
    }
}
