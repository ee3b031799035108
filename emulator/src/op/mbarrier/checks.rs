//! The rules for using an mbarrier, and the words for breaking them.
//!
//! An mbarrier tells phases apart only by parity. So whoever signals a phase, or waits for it, must already know that
//! the phase before it is over; otherwise another schedule would take the one for the other.

use warploom_codegen::ir::{Address, ValueId};

use super::BarrierId;
use crate::lanes::{self, Mask};
use crate::machine::{Mbarrier, Turn};
use crate::order::{Clock, Fact, Stamp, Work};
use crate::{Finding, FindingKind};

const COUNT_BYTES: &str =
    "expect exactly the bytes that the phase's copies bring to this block, multicast ones included";

impl Turn<'_, '_> {
    pub(super) fn check_initialised(&self, id: BarrierId, mask: Mask) -> Result<(), Finding> {
        let help = "initialise it in one thread, fence, and pass a barrier of all the threads that use it";
        let state = self.state(id);
        let Some(init) = state.init else {
            let cause = format!("{} is used before it is initialised", self.barrier_name(id));
            return Err(self.fault(FindingKind::Unwritten, lanes::first(mask), cause).help(help));
        };
        let others = if init.agent == self.warp().agent { mask & !init.lanes } else { mask };
        let fact = if state.init_fenced { Fact::Done } else { Fact::Visible };
        match self.warp().clocks.among(others).find(|(_, clock)| clock.unknown(self.cluster.index, &init, fact) != 0) {
            None => Ok(()),
            Some((lanes, _)) => Err(Finding::new(FindingKind::Race, format!("data race on {}", self.barrier_name(id)))
                .at(&self.kernel[init.site], format!("initialised by {}", self.author(&init)))
                .at(self.site(), format!("used by {}, with no barrier between", self.thread(lanes::first(lanes))))
                .help(help)),
        }
    }

    /// A lane of `mask` that does not know this many phases to be over.
    pub(super) fn behind(&self, id: BarrierId, mask: Mask, phases: u32) -> Option<usize> {
        let is_behind =
            |clock: &Clock| phases > self.state(id).first_phase && clock.reached(self.agent_of(id)) < phases;
        self.warp().clocks.among(mask).find(|(_, clock)| is_behind(clock)).map(|(lanes, _)| lanes::first(lanes))
    }

    /// Checks that a signal can only fall in the current phase.
    pub(super) fn check_signal(&mut self, id: BarrierId, mask: Mask, is_copy: bool) -> Result<(), Finding> {
        self.check_initialised(id, mask)?;
        let state = self.state(id);
        let Some(lane) = self.behind(id, mask, state.phases) else { return Ok(()) };
        let (name, thread) = (self.barrier_name(id), self.thread(lane));
        let note = |finding: Finding, stamp: Option<Stamp>, what: String| match stamp {
            Some(stamp) => finding.at(&self.kernel[stamp.site], format!("{} {what}", self.author(&stamp))),
            None => finding,
        };
        Err(match state.last_expect {
            Some((expect, bytes)) if is_copy => {
                let finding =
                    Finding::new(FindingKind::BarrierCount, format!("a copy may fall in the wrong phase of {name}"));
                note(finding, Some(expect), format!("expects {bytes} bytes, which other copies have brought"))
                    .at(self.site(), format!("{thread} copies more, not knowing that phase to be over"))
                    .help(format!("{COUNT_BYTES}; refill a stage only after its readers in every block release it"))
            }
            Some((expect, _)) => {
                let cause = format!("a stage may be refilled before its release: two phases of {name} can mix");
                note(Finding::new(FindingKind::AsyncHazard, cause), Some(expect), "announces one phase's copies".into())
                    .at(self.site(), format!("{thread} signals the next, not knowing that phase to be over"))
                    .help("wait for the stage's release first, and have as many threads arrive as the mbarrier counts")
            }
            None => {
                let cause = format!("two phases of {name} can mix; it counts {} arrivals", state.arrivals);
                let finding = note(Finding::new(FindingKind::BarrierCount, cause), state.init, "sets the count".into());
                note(finding, state.last_arrival, "arrives".into())
                    .at(self.site(), format!("{thread} arrives for the next phase, not knowing the last to be over"))
                    .help("have exactly that many threads arrive in each phase")
            }
        })
    }

    /// A phase may end only once the waits for the one before have, or they would miss theirs and wait for ever.
    pub(super) fn check_not_overtaken(&self, id: BarrierId, wait: &Stamp, next_wgmmas: u32) -> Result<(), Finding> {
        let known = &self.state(id).released[0];
        let queue = self.program.agents.queue(Work::Wgmmas, wait.warp.into());
        if known.reached(wait.agent) >= wait.time || queue.is_some_and(|queue| known.reached(queue) >= next_wgmmas) {
            return Ok(());
        }
        Err(Finding::new(FindingKind::Deadlock, format!("a wait on {} can miss its phase", self.barrier_name(id)))
            .at(&self.kernel[wait.site], format!("{} waits for one phase", self.author(wait)))
            .at(
                self.site(),
                format!("{} ends the next, not knowing that wait to be over", self.thread(lanes::first(self.lanes))),
            )
            .help("every warp that waits for a stage must take part in its release, or pass a barrier before it"))
    }

    pub(super) fn wrong_bytes(&self, id: BarrierId, action: &str) -> Finding {
        let Mbarrier { expected_bytes, copied_bytes, last_expect, .. } = *self.state(id);
        let cause =
            format!("{} expects {expected_bytes} bytes, but its copies bring {copied_bytes}", self.barrier_name(id));
        let finding =
            last_expect.iter().fold(Finding::new(FindingKind::BarrierCount, cause), |finding, (expect, _)| {
                finding.at(&self.kernel[expect.site], format!("{} expects the bytes", self.author(expect)))
            });
        finding.at(self.site(), format!("{} {action}", self.thread(lanes::first(self.lanes)))).help(COUNT_BYTES)
    }

    pub(in crate::op) fn awaited_phase(&self, address: &Address, parity: ValueId) -> Result<String, Finding> {
        let lane = lanes::first(self.lanes);
        let id = self.find_barrier(address, lane, None)?;
        let state = self.state(id);
        // Bytes that a blocked neighbour has yet to multicast are a symptom, not the cause.
        let all_started = self.cluster.blocks.iter().all(|block| block.mbarriers[id.index].arrived == state.arrivals);
        if state.arrived == state.arrivals && all_started {
            return Err(self.wrong_bytes(id, "waits for ever"));
        }
        let bytes = match (state.copied_bytes, state.expected_bytes) {
            (0, 0) => String::new(),
            (copied, expected) => format!(" and {copied} of {expected} bytes"),
        };
        let (name, parity) = (self.barrier_name(id), self.value(parity)[lane]);
        Ok(format!("parity {parity} of {name}, which has {} of {} arrivals{bytes}", state.arrived, state.arrivals))
    }
}
