//! Attention: forward and backward over whole sequences, and decoding from a paged cache.

mod backward;
mod batch;
mod cache;
mod call;
mod config;
mod decode;
mod dropout;
mod hopper;
mod mask;
pub mod masks;
mod merge;
mod repair;
mod run;
mod schedule;
mod score;
mod scorer;
pub mod scores;
mod softmax;
mod steps;
mod tiled;

pub use backward::AttentionGradients;
pub use cache::{KvCache, PagedCacheArgs};
pub use call::{Attention, attention};
pub use config::AttentionConfig;
pub use decode::{DecodeConfig, PagedAttention};
pub use hopper::hopper_attention;
pub use mask::{BlockMask, MaskFn};
pub use merge::merge_attention;
pub use score::{Score, ScoreArgs, ScoreFn, ScorePlace};
