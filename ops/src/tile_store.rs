//! Writing tiles to global memory through shared memory: with TMA, so that the threads need not wait for the writes,
//! or else in whole rows, so that they are coalesced.

use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::untyped_smem;
use warploom_codegen::lang::{Shared, Tensor, Val, Writable, instr, require, rolled};
use warploom_layout::{DType, Gmem, Major, SwizzledLayout};
use warploom_macros::device;

use crate::operand::swizzled_layout;
use crate::register_tile::{Grain, RegisterTile, TvLayout, Write};
use crate::{Group, Tile};

const PART_ROW_BITS: usize = 1024;
/// What a thread copies at once. The addresses of more would crowd out the accumulators.
const SLAB_VECTORS: usize = 8;

/// Stores a group's accumulators, one tile after another, to a destination of any alignment.
pub struct TileStore<T> {
    group: Group,
    /// The thread that issues TMA stores, if the destination takes them.
    is_leader: Option<Val<bool>>,
    /// Of shape `(rows, columns, parts, buffers)`. Of two buffers, one is filled while TMA reads the other.
    buffers: Option<Shared<T>>,
    rounds: usize,
    write: Write,
}

/// The shared memory of a [`TileStore`].
#[derive(Clone, PartialEq)]
pub(crate) struct Buffers {
    ty: DType,
    /// What goes out at once: the rows of one instruction, as wide as the widest swizzle.
    pub(crate) part: [usize; 2],
    pub(crate) layout: SwizzledLayout,
    rounds: usize,
    write: Write,
}

impl Buffers {
    /// For tiles of `shape`, unless their parts are too small to be worth it.
    pub(crate) fn new(threads: usize, ty: DType, major: Major, shape: (usize, usize)) -> Option<Self> {
        Self::at_most(2, threads, ty, major, shape)
    }

    fn at_most(count: usize, threads: usize, ty: DType, major: Major, (rows, columns): (usize, usize)) -> Option<Self> {
        let widest = PART_ROW_BITS / ty.bits() as usize;
        let width = (1..=widest).rev().find(|width| width.is_power_of_two() && columns.is_multiple_of(*width))?;
        let part = [rows.min(threads / 2).max(1), width];
        let parts = rows / part[0] * (columns / width);
        let together = (widest / width).min(parts).max(1);
        let rounds = parts.div_ceil(together);
        let layout = swizzled_layout(ty, major, &[part[0], width, together, rounds.min(count)])?;
        Some(Buffers { ty, part, layout, rounds, write: Write::Overwrite })
    }

    /// For whole tiles of `shape`, which TMA adds to their destination.
    pub(crate) fn for_adds(ty: DType, major: Major, shape: [usize; 2]) -> Option<Self> {
        let layout = swizzled_layout(ty, major, &[shape[0], shape[1], 1, 1])?;
        Some(Buffers { ty, part: shape, layout, rounds: 1, write: Write::AddAtomically })
    }
}

/// A rolled loop, or no loop for one iteration.
#[device]
fn repeat(count: usize, body: impl Fn(Val<usize>)) {
    if count == 1 {
        return body(0.into());
    }
    for iteration in rolled(0..count) {
        body(iteration);
    }
}

#[device]
impl<T> TileStore<T> {
    /// A store of tiles of `shape` to views of `destination`, with up to two buffers of 8 KiB for each warpgroup.
    pub fn new<A: Writable>(group: &Group, destination: &Tensor<T, Gmem, A>, shape: (usize, usize)) -> Self {
        Self::with_buffers(2, group, destination, shape)
    }

    /// [`TileStore::new`] with up to `count` buffers, 1 or 2. With one, each round waits until TMA has read the one before.
    pub fn with_buffers<A: Writable>(
        count: usize,
        group: &Group,
        destination: &Tensor<T, Gmem, A>,
        shape: (usize, usize),
    ) -> Self {
        require(count == 1 || count == 2, "a store has 1 or 2 buffers");
        let major = destination.contiguous_mode().map(|mode| if mode == 0 { Major::Mn } else { Major::K });
        let Some(buffers) =
            major.and_then(|major| Buffers::at_most(count, group.size(), destination.dtype(), major, shape))
        else {
            return TileStore {
                group: group.clone(),
                is_leader: None,
                buffers: None,
                rounds: 1,
                write: Write::Overwrite,
            };
        };
        let store = TileStore::through(group, &buffers, destination.can_tma_store());
        if let (Some(_), Some(shared)) = (store.is_leader, &store.buffers)
            && group.elect()
        {
            instr::tma_prepare_store(&shared.slice((.., .., 0, 0)), &destination.tile(buffers.part, (0, 0)));
        }
        store
    }

    pub(crate) fn through(group: &Group, plan: &Buffers, uses_tma: bool) -> Self {
        let buffers: Shared<T> = group.own_copy(plan.ty, plan.layout.clone(), untyped_smem).retyped();
        buffers.name("buffers");
        let is_leader = uses_tma.then(|| group.elect());
        TileStore { group: group.clone(), is_leader, buffers: Some(buffers), rounds: plan.rounds, write: plan.write }
    }

    /// [`TileStore::store`] by the threads, where TMA must not be used.
    pub(crate) fn store_without_tma<U, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>) {
        self.wait_for_reads(0);
        TileStore { group: self.group.clone(), is_leader: None, buffers: self.buffers.clone(), ..*self }
            .store(tile, destination);
    }

    /// Starts writing `tile`, cast to the destination's type, to the elements of `destination` that are not masked.
    pub fn store<U, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>) {
        // Without TMA a round is long, and one copy of its code is enough.
        if self.is_leader.is_none() || !destination.can_tma_store() {
            repeat(self.rounds, |round| self.store_round(tile, destination, round));
        } else {
            for round in 0..self.rounds {
                self.store_round(tile, destination, round.into());
            }
        }
    }

    /// How many calls of [`TileStore::store_round`] make one [`TileStore::store`].
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// One buffer's worth of [`TileStore::store`], so that other work can come between. A tile's rounds go in order.
    pub fn store_round<U, A: Writable>(&self, tile: &Tile<U>, destination: &Tensor<T, Gmem, A>, round: Val<usize>) {
        let Some(buffers) = &self.buffers else {
            return tile.held().cast(destination.dtype()).store(destination);
        };
        let ([rows, columns], [part_rows, part_columns, together, count]) = (tile.shape(), buffers.shape());
        let (shape, across) = ([part_rows, part_columns], columns / part_columns);
        let (parts, buffer) = (rows / part_rows * across, |slot: usize| buffers.slice((.., .., slot, round % count)));
        let is_issuer = self.is_leader.filter(|_| destination.can_tma_store());
        // The last tile may have ended on this buffer.
        if is_issuer.is_some() && (self.rounds.is_multiple_of(count) || round > 0) {
            self.wait_for_reads(count as u32 - 1);
        } else {
            self.wait_for_reads(0);
        }
        self.group.sync();
        for number in 0..self.rounds {
            if round == number {
                for part in number * together..parts.min((number + 1) * together) {
                    let values = tile.held().part(shape, [part / across, part % across]).cast(destination.dtype());
                    values.store(&buffer(part % together));
                }
            }
        }
        let send_all = |with_tma: bool| {
            for slot in 0..together {
                let part = round * together + slot;
                if (self.rounds - 1) * together + slot < parts || part < parts {
                    let coord = if across == parts { [0.into(), part] } else { [part / across, part % across] };
                    match (with_tma, self.write) {
                        (true, Write::Overwrite) => instr::tma_store(&buffer(slot), &destination.tile(shape, coord)),
                        (true, _) => instr::tma_reduce_add(&buffer(slot), &destination.tile(shape, coord)),
                        (false, _) => self.copy_out(&buffer(slot), &destination.tile(shape, coord)),
                    }
                }
            }
        };
        if let Some(is_issuer) = is_issuer {
            instr::proxy_fence();
            destination.fence_for_overwrite();
            self.group.sync();
            if is_issuer {
                send_all(true);
                instr::bulk_commit();
            }
        } else {
            self.group.sync();
            send_all(false);
        }
    }

    /// Neighbouring threads write neighbouring vectors, however narrow the destination's alignment makes those.
    fn copy_out<A: Writable>(&self, buffer: &Shared<T>, destination: &Tensor<T, Gmem, A>) {
        let mode = destination.contiguous_mode().unwrap_or(0);
        let (vector, whole) = (destination.vector_len(mode), buffer.shape::<2>());
        let lines = (SLAB_VECTORS * vector * self.group.size() / whole[mode]).next_power_of_two().max(8);
        let lines = if whole[1 - mode].is_multiple_of(lines) { lines } else { whole[1 - mode] };
        let slab = if mode == 0 { [whole[0], lines] } else { [lines, whole[1]] };
        repeat(whole[1 - mode] / lines, |number| {
            let coord = if mode == 0 { [0.into(), number] } else { [number, 0.into()] };
            let tv_layout = TvLayout::coalesced(&slab, self.group.size(), Grain { mode, vector });
            RegisterTile::read(&self.group, &tv_layout, &buffer.tile(slab, coord))
                .store(&destination.tile(slab, coord));
        });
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
