//! Fair timing on a card that throttles: graph replays over rotating inputs, the runners taking turns after equal pauses.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::driver::result::memcpy_dtod_async;
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use warploom::{Buffer, Device};

use crate::choices::Config;

const ROUNDS: usize = 7;
const PIECE_BYTES: usize = 128 << 20;
/// A pause lets the card cool, so that no runner pays for the power that the one before it drew.
const PAUSE_PER_TURN: f64 = 10.0;
const PAUSE_SECONDS: (f64, f64) = (0.002, 0.05);

pub fn stream(gpu: &Device) -> Result<&Arc<CudaStream>> {
    gpu.stream().context("timing needs a GPU")
}

/// How many sets of inputs, of `bytes` each, to rotate through so that none is still in L2 when its turn comes.
pub fn rotation(gpu: &Device, bytes: usize) -> Result<usize> {
    let l2_bytes = stream(gpu)?.context().attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
    // Eight calls hide the start of a replay, and gigabytes of input hide it with fewer. Inputs so small that 1024
    // sets fit in L2 measure only latency.
    let fewest = ((4 << 30) / bytes.max(1)).clamp(1, 8);
    Ok((2 * l2_bytes).div_ceil(bytes.max(1)).clamp(fewest, 1024))
}

/// One contestant's calls, captured so that the host's time does not count.
pub struct Runner {
    graph: CudaGraph,
    stream: Arc<CudaStream>,
    calls: usize,
}

impl Runner {
    /// Captures `call(0)` to `call(calls - 1)`. Whatever the calls use must outlive the runner.
    pub fn capture(gpu: &Device, calls: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<Self> {
        // A first call may load code or allocate.
        call(0)?;
        gpu.synchronize()?;
        let stream = stream(gpu)?.clone();
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let outcome = (0..calls).try_for_each(call);
        let graph = stream.end_capture(CUgraphInstantiate_flags(0));
        outcome?;
        Ok(Self { graph: graph?.context("nothing was captured")?, stream, calls })
    }

    pub fn replay(&self) -> Result<()> {
        Ok(self.graph.launch()?)
    }

    /// The launch that was captured, if there was just one. Its parameters live as long as the runner.
    pub fn only_kernel(&self) -> Result<sys::CUDA_KERNEL_NODE_PARAMS> {
        let (mut nodes, mut count) = ([std::ptr::null_mut(); 2], 2);
        // SAFETY: the graph is alive, there is room for `count` nodes, and zeros are valid parameters to overwrite.
        unsafe {
            sys::cuGraphGetNodes(self.graph.cu_graph(), nodes.as_mut_ptr(), &mut count).result()?;
            ensure!(count == 1, "the capture is not one launch");
            let mut launch = std::mem::zeroed();
            sys::cuGraphKernelNodeGetParams_v2(nodes[0], &mut launch).result()?;
            Ok(launch)
        }
    }

    /// Microseconds per call, in a replay that follows another at once.
    fn lap(&self) -> Result<f64> {
        let timed = Some(CUevent_flags::CU_EVENT_DEFAULT);
        let (start, end) = (self.stream.context().new_event(timed)?, self.stream.context().new_event(timed)?);
        self.replay()?;
        start.record(&self.stream)?;
        self.replay()?;
        end.record(&self.stream)?;
        end.synchronize()?;
        Ok(f64::from(start.elapsed_ms(&end)?) * 1e3 / self.calls as f64)
    }
}

/// Copies that read and write so many bytes in all, as the peers of a kernel that memory bounds.
pub struct Copies {
    pub runners: [Runner; 2],
    _sets: Vec<[Buffer<u8>; 2]>,
}

impl Copies {
    pub fn new(gpu: &Device, bytes: usize) -> Result<Self> {
        let half = bytes.div_ceil(2);
        let sets = (0..rotation(gpu, bytes)?).map(|_| Ok([gpu.zeros(half)?, gpu.uninit(half)?]));
        let sets = sets.collect::<Result<Vec<[Buffer<u8>; 2]>>>()?;
        let copy_in = |piece_bytes: usize| {
            Runner::capture(gpu, sets.len(), |set| {
                let [from, to] = sets[set].each_ref().map(|buffer| buffer.address().unwrap_or(0));
                (0..half).step_by(piece_bytes).try_for_each(|start| {
                    let (bytes, start) = (piece_bytes.min(half - start), start as u64);
                    // SAFETY: both buffers hold `half` bytes, and outlive the runner.
                    Ok(unsafe { memcpy_dtod_async(to + start, from + start, bytes, stream(gpu)?.cu_stream()) }?)
                })
            })
        };
        // The driver copies a long range another way than a short one, and either may be the faster.
        Ok(Copies { runners: [copy_in(half)?, copy_in(PIECE_BYTES)?], _sets: sets })
    }
}

/// `enter` of each config, but for those of several that cannot be built. A wrong result is never skipped.
pub fn buildable<E>(configs: &[Config], mut enter: impl FnMut(Config) -> Result<E>) -> Result<Vec<(Config, E)>> {
    let mut entered = Vec::new();
    for &config in configs {
        match enter(config) {
            Ok(entry) => entered.push((config, entry)),
            Err(error) if configs.len() > 1 && error.is::<warploom::Error>() => {
                remark!("skipping {}: {error}", config.label().unwrap_or_default());
            }
            Err(error) => return Err(error),
        }
    }
    ensure!(!entered.is_empty(), "none of the configs can be built");
    Ok(entered)
}

/// One pause for all, in proportion to the longest turn.
fn pause_for<'a>(runners: impl IntoIterator<Item = &'a Runner>) -> Result<Duration> {
    let mut longest = 0f64;
    for runner in runners {
        longest = longest.max(2e-6 * runner.lap()? * runner.calls as f64);
    }
    Ok(Duration::from_secs_f64((PAUSE_PER_TURN * longest).clamp(PAUSE_SECONDS.0, PAUSE_SECONDS.1)))
}

/// Each runner's median microseconds per call.
pub fn race(runners: &[&Runner]) -> Result<Vec<f64>> {
    let pause = pause_for(runners.iter().copied())?;
    take_turns(runners.len(), ROUNDS, |runner| {
        sleep(pause);
        runners[runner].lap()
    })
}

/// [`race`] against a peer that times its own laps. Returns the peer's time too.
pub fn race_with(runners: &[&Runner], mut peer_lap: impl FnMut() -> Result<f64>) -> Result<(Vec<f64>, f64)> {
    let pause = pause_for(runners.iter().copied())?;
    let mut times = take_turns(runners.len() + 1, ROUNDS, |contestant| {
        sleep(pause);
        runners.get(contestant).map_or_else(&mut peer_lap, |runner| runner.lap())
    })?;
    let peer_us = times.remove(runners.len());
    Ok((times, peer_us))
}

/// The fastest of a library's algorithms, by a shorter race.
pub fn fastest(mut runners: Vec<Runner>) -> Result<Option<Runner>> {
    let pause = pause_for(runners.first())? / 4;
    let times = take_turns(runners.len(), 3, |runner| {
        sleep(pause);
        runners[runner].lap()
    })?;
    Ok((0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).map(|winner| runners.swap_remove(winner)))
}

/// The median of each contestant's samples. Each round starts with another, so that none always follows the same one.
pub fn take_turns(contestants: usize, rounds: usize, mut sample: impl FnMut(usize) -> Result<f64>) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); contestants];
    for round in 0..rounds {
        for contestant in (0..contestants).map(|turn| (round + turn) % contestants) {
            samples[contestant].push(sample(contestant)?);
        }
    }
    Ok(samples.iter_mut().map(|samples| *samples.select_nth_unstable_by(rounds / 2, f64::total_cmp).1).collect())
}
