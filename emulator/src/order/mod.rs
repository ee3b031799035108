//! Happens-before: what each thread knows to have happened.
//!
//! Every access carries a [`Stamp`]: an agent, some of its lanes, and the agent's time. An agent is a warp, a queue of
//! its asynchronous work, or an mbarrier, whose time counts its phases. A [`Clock`] holds the latest time known of
//! each, and travels through barriers and atomics. Two accesses are ordered if the later one's clock covers the earlier
//! one's stamp, so the verdict does not depend on which warp the emulator happened to run first.
//!
//! Asynchronous work takes effect when it is issued, under a stamp that only its wait makes known. Any access that
//! could tell this from a later effect is unordered with it, and is reported.

mod agents;
mod clock;
mod knowledge;
mod stamp;

pub use agents::{Agent, Agents, Work};
pub use clock::{Clock, Fact};
pub use knowledge::{Groups, LaneClocks};
pub use stamp::{Act, Stamp};
