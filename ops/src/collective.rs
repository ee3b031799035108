//! Reductions and scans of one value from each thread of a group.

use warploom_codegen::lang::{Fragment, Val, instr, require};
use warploom_layout::{Element, Layout};
use warploom_macros::device;

use crate::group::WARP;
use crate::{Group, Tile};

#[device]
impl Group {
    /// Every thread's `value`, combined in a fixed order; each thread gets the result. `combine` must be associative
    /// and commutative.
    pub fn reduce<T: Element>(&self, value: Val<T>, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Val<T> {
        let one_each = Layout::col_major((self.size(), 1));
        let all = Tile::from_fragment(self, [self.size()], &one_each, &Fragment::from_values([value]));
        all.reduce(0, combine).fragment().get(0)
    }

    /// The values of threads 0 to this one, combined in order. `combine` must be associative.
    pub fn scan<T: Element>(&self, value: Val<T>, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Val<T> {
        require(self.size().is_multiple_of(WARP), "a scan needs whole warps");
        let (lane, warps) = (self.lane(), self.size() / WARP);
        let in_warp = (0..WARP.ilog2()).map(|step| 1usize << step).fold(value, |prefix, distance| {
            lane.ge(distance).select(combine(instr::shuffle_up(prefix, distance), prefix), prefix)
        });
        if warps == 1 {
            return in_warp;
        }
        let (totals, warp) = (self.smem::<T>(Layout::col_major(warps)), self.thread() / WARP);
        if lane == WARP - 1 {
            totals[warp] = in_warp;
        }
        self.sync();
        let earlier = totals.load().values().into_iter().enumerate().rev();
        let result = earlier.fold(in_warp, |later, (other, total)| warp.gt(other).select(combine(total, later), later));
        // The next use of `totals` must not overtake these reads.
        self.sync();
        result
    }
}
