//! How long specialising takes: tracing, simplifying and printing, without NVRTC. `--nocapture` shows the times.

use std::time::{Duration, Instant};

use warploom::prelude::*;
use warploom_kernels::GemmConfig;
use warploom_kernels::raw::{FusionArgs, hopper_gemm};

/// The least of several runs, which is the one that other processes disturbed least.
fn shortest(runs: usize, mut source: impl FnMut() -> warploom::Result<String>) -> Duration {
    let timed = |_| {
        let start = Instant::now();
        source().unwrap();
        start.elapsed()
    };
    (0..runs).map(timed).min().unwrap()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn timed_alone_the_hopper_gemm_takes_under_five_milliseconds() {
    let (a, mut d) = (Buffer::<f16>::stand_in((4096, 4096)).unwrap(), Buffer::<f16>::stand_in((4096, 4096)).unwrap());
    let time = shortest(20, || {
        hopper_gemm(&a, &a.transposed(), &mut d, FusionArgs::default(), GemmConfig::default()).source(Arch::Sm90)
    });
    println!("GEMM: {time:.2?}");
    assert!(time < Duration::from_millis(5), "{time:?}");
}

#[kernel]
fn unrolled(x: In<f32>, y: Out<f32>, iterations: usize) {
    let mut sums = [0.0; 4];
    for j in 0..iterations {
        let value = x[j];
        if value < 0.0 {
            continue;
        }
        sums[j % 4] += if value > 1.0 { value * x[j + 1] } else { 1.0 };
        y[j] = sums[j % 4];
        if sums[0] > 1e6 {
            break;
        }
    }
}

#[test]
fn time_grows_linearly_with_the_unrolled_length() {
    let (x, mut y) = (Buffer::stand_in(8).unwrap(), Buffer::stand_in(8).unwrap());
    let iterations = if cfg!(debug_assertions) { 200 } else { 2000 };
    let [short, long] = [iterations, 10 * iterations]
        .map(|iterations| shortest(5, || unrolled(&x, &mut y, iterations).source(Arch::Sm90)));
    println!("{iterations} iterations: {short:.2?}; ten times as many: {long:.2?}");
    // Quadratic growth would give 100. The slack is for caches and a busy machine.
    assert!(long < 30 * short, "{short:?}, then {long:?}");
}
