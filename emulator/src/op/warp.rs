//! Shuffles, ballots and the other instructions that take a whole warp.

use warploom_codegen::ir::{Shuffle, WarpOp};

use crate::machine::{Flow, Turn};
use crate::{Finding, FindingKind, lanes};

impl Turn<'_, '_> {
    /// Whether the whole warp is at this step. Lanes that have merely fallen behind are waited for.
    pub(super) fn is_converged(&self) -> Result<bool, Finding> {
        let warp = self.warp();
        match warp.present & !self.lanes {
            0 => Ok(true),
            _ if warp.scattered && warp.live == warp.present => Ok(false),
            missing => {
                let (here, absent) = (self.thread(lanes::first(self.lanes)), lanes::first(missing));
                let fate = if warp.live >> absent & 1 == 0 { "has exited" } else { "takes another path" };
                Err(Finding::new(
                    FindingKind::Divergence,
                    "only part of a warp reaches an operation that needs all of it",
                )
                .at(self.site(), format!("{here} is here, but {} {fate}", self.thread(absent)))
                .help(
                    "move it out of the branch or loop that differs between the threads, and do not return before it",
                ))
            }
        }
    }

    pub(super) fn warp_op(&mut self, op: &WarpOp) -> Result<Flow, Finding> {
        if !self.is_converged()? {
            return Ok(Flow::Blocked);
        }
        match *op {
            WarpOp::Shuffle { mode, result, value, lane: operand } => {
                let (value, operand, mut shuffled) = (self.value(value), self.value(operand), [0; 32]);
                for lane in lanes::each(self.lanes) {
                    let by = operand[lane] as usize % 32;
                    let source = match mode {
                        Shuffle::Index => by,
                        Shuffle::Xor => lane ^ by,
                        Shuffle::Up => lane.checked_sub(by).unwrap_or(lane),
                        Shuffle::Down if lane + by < 32 => lane + by,
                        Shuffle::Down => lane,
                    };
                    if self.lanes >> source & 1 == 0 {
                        let cause = format!("a shuffle reads lane {source}, which this warp does not have");
                        return Err(self
                            .fault(FindingKind::Unwritten, lane, cause)
                            .help("launch whole warps of 32 threads"));
                    }
                    shuffled[lane] = value[source];
                }
                self.set(result, &shuffled);
            }
            WarpOp::Ballot { result, predicate } => {
                self.set(result, &[(self.truth(predicate) & self.lanes).into(); 32])
            }
            WarpOp::Elect { result } => self.set(result, &std::array::from_fn(|lane| u64::from(lane == 0))),
            WarpOp::Sync => self.warp_mut().synchronise(),
        }
        Ok(Flow::Passed)
    }
}
