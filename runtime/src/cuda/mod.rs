//! The CUDA driver: contexts, streams, memory, modules and launches.
//!
//! A [`Gpu`] is what all users of one context share, and a [`Stream`] is one stream of it. Every function here that
//! calls the driver expects the context to be current, which [`Stream`]'s methods see to.

mod allocation;
mod block;
mod capture;
mod failure_tracker;
mod failure_words;
mod gpu;
mod graph;
mod launch;
mod module;
mod order;
mod pinned_buffer;
mod pool;
mod replay;
mod scratch;
mod stopwatch;
mod stream;
mod stream_identity;
mod tensor_map;
mod transfer;

pub(crate) use allocation::Allocation;
pub(crate) use gpu::Gpu;
pub(crate) use module::{Module, crowded_as};
pub(crate) use replay::Instantiation;
pub(crate) use stopwatch::Stopwatch;
pub(crate) use stream::Stream;
