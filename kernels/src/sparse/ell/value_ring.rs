//! A warp's stored values, fetched ahead of their use.

use warploom::group::{CopyRing, Stage, operand_layout};
use warploom::layout::{Major, Operand};
use warploom::prelude::*;

pub(super) const SLOTS: usize = 2;
pub(super) const MAX_STORED: usize = 1 << 31;

pub(super) struct ValueRing<T> {
    warp: Group,
    rows: In<T>,
    staged: Shared<T>,
    ring: CopyRing,
    /// The square that the ring would give next.
    expected: Var<u32>,
}

#[device]
fn fetch<T: Element>(warp: &Group, rows: &In<T>, number: Val<u32>, slot: &Shared<T>) {
    let [side, _] = slot.shape();
    // The remainder keeps the address in 32 bits.
    warp.copy_async(&rows.tile((side, side), (0, number as usize % (MAX_STORED / side))), slot);
}

#[device]
impl<T: Element> ValueRing<T> {
    pub(super) fn new(warp: &Group, rows: In<T>, side: usize) -> Self {
        let staged = warp.smem::<T>(operand_layout::<T>(Major::K, &[side, side, SLOTS]));
        let ring = CopyRing::start_full(warp, SLOTS, |iteration, stage| {
            fetch(warp, &rows, iteration as u32, &stage.of(&staged))
        });
        ValueRing { warp: warp.clone(), rows, staged, ring, expected: Var::new(0u32) }
    }

    /// Takes the square `number` into registers. The numbers rise.
    pub(super) fn take(&self, number: Val<u32>) -> Tile<T> {
        let copy =
            |ahead: Val<u32>, stage: Stage| fetch(&self.warp, &self.rows, number + ahead, &stage.of(&self.staged));
        // Only padding makes a walk skip squares.
        if number != self.expected.get() {
            self.ring.restart(|iteration, stage| copy(iteration as u32, stage));
        }
        self.expected.set(number + 1);
        let load = |stage: Stage| self.warp.load_operand(Operand::A, &stage.of(&self.staged));
        self.ring.take(load, |stage| copy((SLOTS as u32).into(), stage))
    }

    pub(super) fn finish(self) {
        self.ring.finish();
    }
}
