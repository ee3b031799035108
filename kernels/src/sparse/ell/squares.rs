//! A warp's stored values, fetched ahead of their use.

use warploom::layout::{Major, Operand};
use warploom::prelude::*;
use warploom::{CopyRing, Stage, operand_layout};

pub(super) const SLOTS: usize = 2;
pub(super) const MAX_STORED: usize = 1 << 31;

/// A slot holds one square or, since a copy costs by the rows that it touches, several side by side.
pub(super) struct Squares<T> {
    warp: Group,
    rows: In<T>,
    staged: Shared<T>,
    ring: CopyRing,
    /// The next slot's worth of the rows that the ring would give.
    expected: Var<u32>,
    /// The slot that it gave last.
    open: Var<u32>,
}

#[device]
fn fetch<T: Element>(warp: &Group, rows: &In<T>, number: Val<u32>, slot: &Shared<T>) {
    let [side, width] = slot.shape();
    // The remainder keeps the address in 32 bits.
    warp.copy_async(&rows.tile((side, width), (0, number as usize % (MAX_STORED / width))), slot);
}

#[device]
impl<T: Element> Squares<T> {
    pub(super) fn new(warp: &Group, rows: In<T>, side: usize, together: usize) -> Self {
        let staged = warp.smem::<T>(operand_layout::<T>(Major::K, &[side, side * together, SLOTS]));
        let copy = |turn: Val<usize>, stage: Stage| fetch(warp, &rows, turn as u32, &stage.of(&staged));
        let ring = host!(if together == 1 {
            CopyRing::start_full(warp, SLOTS, copy)
        } else {
            CopyRing::start(warp, SLOTS, copy)
        });
        Squares { warp: warp.clone(), rows, staged, ring, expected: Var::new(0u32), open: Var::new(0u32) }
    }

    /// Takes the square `number` into registers. The numbers rise.
    pub(super) fn take(&self, number: Val<u32>) -> Tile<T> {
        let [side, width, _] = self.staged.shape();
        let (together, load) = (width / side, |square: Shared<T>| self.warp.load_operand(Operand::A, &square));
        let wanted = number / together as u32;
        let copy =
            |ahead: Val<u32>, stage: Stage| fetch(&self.warp, &self.rows, wanted + ahead, &stage.of(&self.staged));
        let turn_to_wanted = || {
            // Only padding makes a walk skip squares.
            if wanted != self.expected.get() {
                self.ring.restart(|turn, stage| copy(turn as u32, stage));
            }
            self.expected.set(wanted + 1);
        };
        if together == 1 {
            turn_to_wanted();
            return self.ring.take(|stage| load(stage.of(&self.staged)), |stage| copy((SLOTS as u32).into(), stage));
        }
        if wanted >= self.expected.get() {
            turn_to_wanted();
            self.open.set(self.ring.next(|free| copy((SLOTS as u32 - 1).into(), free)).index() as u32);
        }
        load(
            self.staged
                .slice((.., .., self.open.get() % SLOTS as u32))
                .tile((side, side), (0, number % together as u32)),
        )
    }

    pub(super) fn finish(self) {
        self.ring.finish();
    }
}
