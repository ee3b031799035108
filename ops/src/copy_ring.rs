//! A ring of stages that a group fills with `cp.async` and then reads itself.
//!
//! ```text
//! for the first stages - 1 iterations:   start their copies
//! for each iteration:   wait for its copies;  sync;  start those of the iteration stages - 1 ahead;  compute
//! ```
//!
//! A group that only moves each stage to its registers can refill it at once, and so keep all the stages on their way.

use warploom_codegen::lang::{Val, instr, require, rolled};
use warploom_macros::device;

use crate::group::WARP;
use crate::pipeline::Cursor;
use crate::{Group, Stage};

/// The place of a loop in such a ring. Its data lives in shared tensors whose last mode counts the stages. Unlike a
/// [`Pipeline`](crate::Pipeline) it has no mbarriers, and no threads of its own.
pub struct CopyRing {
    group: Group,
    stages: usize,
    /// How many iterations are staged or on their way between two iterations.
    ahead: usize,
    cursor: Cursor,
}

#[device]
impl CopyRing {
    /// Calls `copy` for each of the first `stages - 1` iterations, with that iteration's number and stage.
    pub fn start(group: &Group, stages: usize, copy: impl Fn(Val<usize>, Stage)) -> Self {
        require(stages > 0, "a ring needs a stage");
        CopyRing::with_iterations_ahead(group, [stages, stages - 1], copy)
    }

    /// [`CopyRing::start`] with an iteration in every stage, for [`CopyRing::take`].
    pub fn start_full(group: &Group, stages: usize, copy: impl Fn(Val<usize>, Stage)) -> Self {
        require(stages > 0, "a ring needs a stage");
        CopyRing::with_iterations_ahead(group, [stages; 2], copy)
    }

    fn with_iterations_ahead(group: &Group, [stages, ahead]: [usize; 2], copy: impl Fn(Val<usize>, Stage)) -> Self {
        copy_first_iterations(ahead, copy);
        CopyRing { group: group.clone(), stages, ahead, cursor: Cursor::new(stages, 0, ["ring_stage", "ring_parity"]) }
    }

    /// Drops the iterations that are staged or on their way, and calls `copy` for others as at the start.
    pub fn restart(&self, copy: impl Fn(Val<usize>, Stage)) {
        self.drain();
        self.cursor.rewind();
        copy_first_iterations(self.ahead, copy);
    }

    /// Waits for this iteration's stage and has `read` load it. `copy` is then given the same stage, for the iteration that is `stages` ahead.
    pub fn take<R>(&self, read: impl FnOnce(Stage) -> R, copy: impl FnOnce(Stage)) -> R {
        require(self.ahead == self.stages, "`take` needs a ring from `start_full`");
        let (stage, _) = self.cursor.advance();
        instr::cp_async_wait(self.stages as u32 - 1);
        self.group.sync();
        let loaded = read(stage);
        self.group.sync();
        copy(stage);
        instr::cp_async_commit();
        loaded
    }

    /// Waits for this iteration's stage and gives it. `copy` is given the free stage, for the iteration that is `stages - 1` ahead.
    pub fn next(&self, copy: impl FnOnce(Stage)) -> Stage {
        require(self.ahead < self.stages, "a ring from `start_full` has no free stage, and goes on by `take`");
        let [current, free] = self.advance();
        // A warp's barrier costs so little that it pays for a second, to have one more stage on its way while it waits.
        let copies_first = self.stages == 1 || self.group.size() == WARP;
        if !copies_first {
            instr::cp_async_wait(self.stages as u32 - 2);
        }
        self.group.sync();
        copy(free);
        instr::cp_async_commit();
        if copies_first {
            instr::cp_async_wait(self.stages as u32 - 1);
            self.group.sync();
        }
        current
    }

    /// This iteration's stage, and that of the iteration before.
    pub(crate) fn advance(&self) -> [Stage; 2] {
        let (current, _) = self.cursor.advance();
        let index = current.index();
        [current, Stage::new((index == 0).select(self.stages - 1, index.max(1) - 1))]
    }

    /// Waits for the copies past the last iteration, and for the group's reads. The memory is then free.
    pub fn finish(self) {
        self.drain();
    }

    fn drain(&self) {
        instr::cp_async_wait(0);
        self.group.sync();
    }
}

#[device]
fn copy_first_iterations(count: usize, copy: impl Fn(Val<usize>, Stage)) {
    if count > 0 {
        for iteration in rolled(0..count) {
            copy(iteration, Stage::new(iteration));
            instr::cp_async_commit();
        }
    }
}
