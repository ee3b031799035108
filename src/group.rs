//! The explicit level: what warps, blocks and clusters do together, with pipelines, roles and schedulers of your own.
//!
//! ```
//! use warploom::prelude::*;
//!
//! #[kernel]
//! fn running_sums(x: InOut<u32>) {
//!     let block = threads(64);
//!     x[block.thread()] = block.scan(x[block.thread()], |a, b| a + b);
//! }
//!
//! let device = Device::from_env()?;
//! let mut x = device.upload(&[2; 64], 64)?;
//! running_sums(&mut x).launch(&device)?;
//! assert_eq!(device.download(&x)?[63], 128);
//! # Ok::<(), warploom::Error>(())
//! ```

pub use warploom_ops::{
    Cluster, CopyRing, EllRow, EllWalk, Group, GroupScheduler, GroupTile, MmaOperand, MulticastGroup, PartialSums,
    PendingReduce, PersistentGrid, Pipeline, PredicatedTiles, ProducerStage, RegisterBudget, Relay, Roles, Split,
    Stage, TileScheduler, TileStore, Turns, Work, WorkScheduler, for_each_split, operand_layout, operand_stages,
    start_tmem_gemm, threads,
};
