//! Writing tiles to global memory through shared memory and TMA, so that the threads need not wait for the writes.

use warploom_codegen::lang::{Shared, Tensor, Val, Writable, instr};
use warploom_layout::{Element, Gmem, Major};
use warploom_macros::device;

use crate::{Group, Tile, operand_layout};

const PART_ROW_BITS: usize = 1024;

/// Stores a group's accumulators, one tile after another. A destination that TMA cannot store to, because its rows
/// are not aligned, is written straight from the registers.
pub struct TileStore<T> {
    group: Group,
    is_leader: Val<bool>,
    /// Of shape `(rows, columns, buffers)`: one part is filled while TMA reads the others.
    buffers: Option<Shared<T>>,
}

/// The shape of the parts in which a tile goes out: the rows of one instruction, as wide as the widest swizzle.
fn part_shape<T: Element>(group: &Group, (rows, columns): (usize, usize)) -> [usize; 2] {
    let widest = PART_ROW_BITS / T::DTYPE.bits() as usize;
    let width = (1..=widest).rev().find(|width| width.is_power_of_two() && columns.is_multiple_of(*width));
    [rows.min(group.size() / 2), width.unwrap_or(columns)]
}

#[device]
impl<T: Element> TileStore<T> {
    /// A store of tiles of `shape` to views of `destination`, with two buffers of 8 KiB for each warpgroup.
    pub fn new<A>(group: &Group, destination: &Tensor<T, Gmem, A>, shape: (usize, usize)) -> Self {
        let major = if destination.contiguous_mode() == Some(0) { Major::Mn } else { Major::K };
        let [rows, columns] = part_shape::<T>(group, shape);
        let buffers = destination.can_tma_store().then(|| group.smem(operand_layout::<T>(major, &[rows, columns, 2])));
        TileStore { group: group.clone(), is_leader: group.elect(), buffers }
    }

    /// Starts writing `tile`, cast to the destination's type, to the elements of `destination` that are not masked.
    pub fn store<U: Element, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>) {
        let Some(buffers) = &self.buffers else {
            return tile.cast::<T>().store(destination);
        };
        let ([rows, columns], [part_rows, part_columns, count]) = (tile.shape(), buffers.shape());
        let (shape, across) = ([part_rows, part_columns], columns / part_columns);
        let parts = rows / part_rows * across;
        for part in 0..parts {
            let (coord, buffer) = ([part / across, part % across], buffers.slice((.., .., part % count)));
            if self.is_leader {
                // The last tile may have ended on this buffer.
                let is_in_turn = part > 0 || parts.is_multiple_of(count);
                instr::bulk_wait_for_reads(if is_in_turn { count as u32 - 1 } else { 0 });
            }
            self.group.sync();
            tile.part(shape, coord).cast::<T>().store(&buffer);
            instr::proxy_fence();
            self.group.sync();
            if self.is_leader {
                instr::tma_store(&buffer, &destination.tile(shape, coord));
                instr::bulk_commit();
            }
        }
    }

    /// Waits until TMA has read the last tile. Call it before the threads end.
    pub fn finish(self) {
        if self.buffers.is_some() && self.is_leader {
            instr::bulk_wait_for_reads(0);
        }
    }
}
