//! The emulated GPU: its state, and the order in which its warps run.

mod access;
mod cluster;
mod device;
mod exit;
mod schedule;
mod stuck;
mod turn;
mod warp;
mod wording;

pub use access::Place;
pub use cluster::{Cluster, Mbarrier, Rendezvous, SHARED_BASE, Visit};
pub use device::Device;
pub use schedule::run;
pub use turn::{Flow, Turn};
pub use warp::{Warp, WgmmaUse};
