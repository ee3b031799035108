//! What groups of threads do together in a Warploom kernel: copies, matrix products, reductions, pipelines and tile
//! schedulers. All of it is written in the kernel language.
//!
//! Use it through the `warploom` crate.

#![warn(missing_debug_implementations)]

mod cluster;
mod collective;
mod copy;
mod copy_ring;
pub mod cost;
mod ell;
mod gemm;
mod group;
mod operand;
mod pipeline;
mod predicated;
mod program;
mod record;
mod register_tile;
mod relay;
mod roles;
mod scheduler;
mod sparse_gemm;
mod tile;
mod tile_store;
mod tmem;
mod turns;

pub use cluster::{Cluster, MulticastGroup, PendingReduce};
pub use copy_ring::CopyRing;
pub use ell::{EllRow, EllWalk};
pub use gemm::MmaOperand;
pub use group::{Group, threads};
pub use operand::{operand_layout, operand_stages};
pub use pipeline::{Pipeline, ProducerStage, Stage};
pub use predicated::PredicatedTiles;
#[doc(hidden)]
pub use program::tile_program;
pub use program::{GroupTiles, Tiles, tiles_of, tiles_of_groups};
pub use relay::Relay;
pub use roles::{RegisterBudget, Roles};
pub use scheduler::{
    GroupScheduler, GroupTile, PartialSums, PersistentGrid, Split, TileScheduler, Work, WorkScheduler, for_each_split,
};
pub use tile::{
    Tile, TileOperand, TileTuple, arange, atomic_add, atomic_max, atomic_min, dot, dot_i32, full, gather, gather_or,
    load, load_or, random_bits, random_normal, random_uniform, scatter, scatter_add, store, zeros,
};
pub use tile_store::TileStore;
pub use tmem::start_tmem_gemm;
pub use turns::Turns;
use warploom_codegen::trace;

warploom_codegen::debug_by_name! {
    PendingReduce, Cluster, CopyRing, PersistentGrid, EllRow<I>, EllWalk<I>, ProducerStage, GroupScheduler, GroupTile, PartialSums, Split, Pipeline, PredicatedTiles<T>, Relay, Roles,
    Stage, MulticastGroup, TileScheduler, TileStore<T>, Turns, Work, WorkScheduler,
}

/// What `#[device]` does for a function that is better written as plain Rust: mistakes land on the caller's line.
#[track_caller]
fn enter() -> trace::Call {
    trace::enter_library(file!())
}
