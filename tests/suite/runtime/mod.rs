//! Devices, tensors, arguments, launches and tuning, through the public API.

mod arguments;
mod graphs;
mod launches;
mod profiles;
mod serving;
mod streams;
mod tuning;
mod tuning_on_gpu;
mod views;
mod warm_up;

use warploom::prelude::*;
use warploom::zeroed_scratch;

fn device() -> Device {
    Device::from_env().unwrap()
}

fn gpu() -> Device {
    Device::cuda(0).unwrap()
}

fn counting(len: usize) -> Vec<f32> {
    (0..len).map(|i| i as f32).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: warploom::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// This thread's element, of `len` in blocks of `block_size`.
#[device]
fn element(len: Val<usize>, block_size: usize) -> Val<usize> {
    grid(len.div_ceil(block_size)) * block_size + threads(block_size).thread()
}

#[kernel]
fn axpy(a: Val<f32>, x: In<f32>, y: InOut<f32>, block_size: usize) {
    require(x.dim(0) == y.dim(0), "`x` and `y` must be equally long");
    let i = element(x.dim(0), block_size);
    if i < x.dim(0) {
        y[i] += a * x[i];
    }
}

/// Counts `x`'s elements through scratch, so it is right only if that starts as zeros.
#[kernel]
fn count_in_scratch(x: In<f32>, count: Out<u32>) {
    let (block, counters) = (threads(32), zeroed_scratch::<u32>(x.dim(0) + 1));
    for _ in (block.thread()..x.dim(0)).step_by(32) {
        counters.atomic(x.dim(0)).fetch_add(1u32);
    }
    block.sync();
    if block.thread() == 0 {
        count[0] = counters[x.dim(0)];
    }
}
