//! Releasing a pipeline's stages through another warp.

use warploom_codegen::lang::instr::{self, Mbarriers};
use warploom_macros::device;

use crate::group::WARP;
use crate::pipeline::Cursor;
use crate::{Group, Pipeline, Stage};

/// Lets one idle warp, as a [`Pipeline`]'s only consumer, release its stages for the warps that read them. It then pays for
/// the proxy fence, which would hold up each of them.
pub struct Relay {
    block: Group,
    read: Mbarriers,
    passing: Cursor,
}

#[device]
impl Relay {
    /// For `readers` threads, in whole warps. Every thread of the block must call this.
    pub fn new(block: &Group, stages: usize, readers: usize) -> Self {
        let read = Mbarriers::new(stages);
        if block.thread() == 0 {
            read.init_for_block(readers / WARP);
        }
        block.sync();
        Relay { block: block.clone(), read, passing: Cursor::new(stages, 0, ["relay_stage", "relay_parity"]) }
    }

    /// What each reader calls in place of [`Pipeline::release`].
    pub fn release(&self, stage: Stage) {
        instr::sync_warp();
        if self.block.warp().elect() {
            self.read.at(stage.index()).arrive();
        }
    }

    /// Waits until the readers have released the next stage, and releases it in `pipeline`.
    pub fn pass_on(&self, pipeline: &Pipeline) {
        let (stage, parity) = self.passing.advance();
        self.read.at(stage.index()).wait(parity);
        pipeline.release();
    }
}
