//! What holds for every framework, and candle if its feature is on. `python/tests` has PyTorch's.

mod calls;
#[cfg(feature = "candle")]
mod candle;
mod mistakes;
mod samples;
