//! Writing tiles to global memory through shared memory: with TMA, so that the threads need not wait for the writes,
//! or else in whole rows, so that they are coalesced.

use warploom_codegen::lang::{Shared, Tensor, Val, Writable, instr};
use warploom_layout::{Element, Gmem, Major};
use warploom_macros::device;

use crate::tile::Spread;
use crate::{Group, Tile, operand_layout};

const PART_ROW_BITS: usize = 1024;
const VECTOR_BITS: usize = 128;

/// Stores a group's accumulators, one tile after another, to a destination of any alignment.
pub struct TileStore<T> {
    group: Group,
    /// The thread that issues TMA stores, if the destination takes them.
    is_leader: Option<Val<bool>>,
    /// Of shape `(rows, columns, parts, buffers)`: one buffer is filled while TMA reads the other.
    buffers: Option<Shared<T>>,
    rounds: usize,
}

/// The shape of the parts in which a tile goes out: the rows of one instruction, as wide as the widest swizzle.
fn part_shape<T: Element>(group: &Group, (rows, columns): (usize, usize)) -> [usize; 2] {
    let widest = PART_ROW_BITS / T::DTYPE.bits() as usize;
    let width = (1..=widest).rev().find(|width| width.is_power_of_two() && columns.is_multiple_of(*width));
    [rows.min(group.size() / 2), width.unwrap_or(columns)]
}

#[device]
impl<T: Element> TileStore<T> {
    /// A store of tiles of `shape` to views of `destination`, with up to two buffers of 8 KiB for each warpgroup.
    pub fn new<A: Writable>(group: &Group, destination: &Tensor<T, Gmem, A>, shape: (usize, usize)) -> Self {
        let (part, bits) = (part_shape::<T>(group, shape), T::DTYPE.bits() as usize);
        let major = match destination.contiguous_mode() {
            Some(0) if part[0] * bits >= VECTOR_BITS => Major::Mn,
            Some(1) if part[1] * bits >= VECTOR_BITS => Major::K,
            _ => return TileStore { group: group.clone(), is_leader: None, buffers: None, rounds: 1 },
        };
        let parts = shape.0 / part[0] * (shape.1 / part[1]);
        let together = (PART_ROW_BITS / bits / part[1]).min(parts);
        let rounds = parts.div_ceil(together);
        let buffers = group.smem(operand_layout::<T>(major, &[part[0], part[1], together, rounds.min(2)]));
        let is_leader = destination.can_tma_store().then(|| group.elect());
        if is_leader.is_some() && group.elect() {
            instr::tma_prepare_store(&buffers.slice((.., .., 0, 0)), &destination.tile(part, (0, 0)));
        }
        TileStore { group: group.clone(), is_leader, buffers: Some(buffers), rounds }
    }

    /// Starts writing `tile`, cast to the destination's type, to the elements of `destination` that are not masked.
    pub fn store<U: Element, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>) {
        for round in 0..self.rounds {
            self.store_round(tile, destination, round);
        }
    }

    /// How many calls of [`TileStore::store_round`] make one [`TileStore::store`].
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// One buffer's worth of [`TileStore::store`], so that other work can come between. A tile's rounds go in order.
    pub fn store_round<U: Element, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>, round: usize) {
        let Some(buffers) = &self.buffers else {
            return tile.cast::<T>().store(destination);
        };
        let ([rows, columns], [part_rows, part_columns, together, count]) = (tile.shape(), buffers.shape());
        let (shape, across) = ([part_rows, part_columns], columns / part_columns);
        let place =
            |part: usize| ([part / across, part % across], buffers.slice((.., .., part % together, round % count)));
        let parts: Vec<_> = (0..rows / part_rows * across).skip(round * together).take(together).map(place).collect();
        let is_issuer = self.is_leader.filter(|_| destination.can_tma_store());
        // The last tile may have ended on this buffer.
        let is_in_turn = is_issuer.is_some() && (round > 0 || self.rounds.is_multiple_of(count));
        self.wait_for_reads(if is_in_turn { count as u32 - 1 } else { 0 });
        self.group.sync();
        parts.iter().for_each(|(coord, buffer)| tile.part(shape, *coord).cast::<T>().store(buffer));
        if let Some(is_issuer) = is_issuer {
            instr::proxy_fence();
            self.group.sync();
            if is_issuer {
                parts.iter().for_each(|(coord, buffer)| instr::tma_store(buffer, &destination.tile(shape, *coord)));
                instr::bulk_commit();
            }
        } else {
            self.group.sync();
            parts.iter().for_each(|(coord, buffer)| self.copy_out(buffer, &destination.tile(shape, *coord)));
        }
    }

    /// Neighbouring threads write neighbouring vectors, however narrow the destination's alignment makes those.
    fn copy_out<A: Writable>(&self, buffer: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
        let mode = destination.contiguous_mode().unwrap_or(0);
        let spread = Spread::coalesced(&buffer.extents(), self.group.size(), mode, destination.vector_len(mode));
        Tile::load_as(&self.group, spread, buffer, T::default().into()).store(destination);
    }

    fn wait_for_reads(&self, pending: u32) {
        if self.is_leader.unwrap_or(false.into()) {
            instr::bulk_wait_for_reads(pending);
        }
    }

    /// Waits until TMA has read the last tile. Call it before the threads end.
    pub fn finish(self) {
        self.wait_for_reads(0);
    }
}
