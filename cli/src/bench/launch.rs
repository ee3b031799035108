//! `launch/warm`: the host's time for an ordinary launch, against the bare driver call that it ends in.
//! `launch/tile-warm` is the same for a tile program. Both have three arguments. `launch/gemm` is a whole call of `gemm`,
//! with its choice of config and its tensor maps, against `cublasGemmEx`.

use std::ptr::null_mut;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{CudaGraph, sys};
use warploom::prelude::*;
use warploom_kernels::gemm;

use super::case::Case;
use super::peers::cublas::Cublas;
use super::race::{stream, take_turns};
use super::results::Measurement;
use crate::choices::Config;

const ELEMENTS: usize = 256;
/// Fewer than the driver's queue holds, so that the host never waits for the GPU.
const LAUNCHES: usize = 400;
const ROUNDS: usize = 101;

const GEMM_SIDE: usize = 256;
/// Each call has other tensors than the one before, as in a model.
const GEMM_SETS: usize = 64;

struct GemmCall;

struct Warm {
    is_tile_program: bool,
}

pub fn parse(text: &str) -> Result<Box<dyn Case>> {
    match text {
        "warm" | "tile-warm" => Ok(Box::new(Warm { is_tile_program: text == "tile-warm" })),
        "gemm" => Ok(Box::new(GemmCall)),
        _ => bail!("the cases are launch/warm, launch/tile-warm and launch/gemm"),
    }
}

#[kernel]
fn axpy(a: Val<f32>, x: In<f32>, y: InOut<f32>, block_size: usize) {
    let i = grid(y.dim(0).div_ceil(block_size)) * block_size + threads(block_size).thread();
    if i < y.dim(0) {
        y[i] += a * x[i];
    }
}

#[kernel(tiles)]
fn tile_axpy(a: Val<f32>, x: In<f32>, y: InOut<f32>, len: usize) {
    for i in tiles_of(&y, len) {
        store(y.tile(len, i), load(y.tile(len, i)) + a * load(x.tile(len, i)));
    }
}

impl Case for Warm {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        let (x, mut y) = (gpu.upload(&[0.5; ELEMENTS], ELEMENTS)?, gpu.zeros(ELEMENTS)?);
        let mut ours = || match self.is_tile_program {
            true => Ok(tile_axpy(2.0, &x, &mut y, 128).launch(gpu)?),
            false => Ok(axpy(2.0, &x, &mut y, 128).launch(gpu)?),
        };

        // A captured launch tells the function, shape and parameters that the driver was given.
        ours()?;
        let (_graph, node) = captured_launch(gpu, &mut ours)?;
        let stream = stream(gpu)?.cu_stream();
        let mut bare = || {
            let sys::CUDA_KERNEL_NODE_PARAMS { func, gridDimX, blockDimX, sharedMemBytes, kernelParams, .. } = node;
            // SAFETY: this repeats the captured launch, whose graph and buffers are alive.
            let status = unsafe {
                sys::cuLaunchKernel(
                    func,
                    gridDimX,
                    1,
                    1,
                    blockDimX,
                    1,
                    1,
                    sharedMemBytes,
                    stream,
                    kernelParams,
                    null_mut(),
                )
            };
            Ok(status.result()?)
        };
        let times = take_turns(2, ROUNDS, |contestant| match contestant {
            0 => host_us(gpu, &mut ours),
            _ => host_us(gpu, &mut bare),
        })?;

        // Each launch adds exactly 1, and there was one more to load the kernel.
        let expected = (2 * ROUNDS * LAUNCHES + 1) as f32;
        let error = gpu.download(&y)?.iter().map(|&sum| f64::from((sum - expected).abs() / expected)).sum();
        ensure!(error == 0.0, "the launches did not add up to {expected}");
        Ok(vec![Measurement {
            peer: "cuLaunchKernel",
            ours_us: times[0],
            peer_us: times[1],
            error,
            ..Default::default()
        }])
    }
}

impl Case for GemmCall {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        let (shape, cublas) = ((GEMM_SIDE, GEMM_SIDE), Cublas::new(gpu)?);
        let ones = || gpu.upload(&vec![bf16::ONE; GEMM_SIDE * GEMM_SIDE], shape);
        let set = |_| Ok((ones()?, ones()?, [gpu.zeros::<bf16>(shape)?, gpu.zeros(shape)?]));
        let (mut sets, mut calls) = ((0..GEMM_SETS).map(set).collect::<Result<Vec<_>>>()?, 0);
        let times = take_turns(2, ROUNDS, |contestant| {
            host_us(gpu, &mut || {
                calls += 1;
                let (a, b, results) = &mut sets[calls % GEMM_SETS];
                match contestant {
                    0 => Ok(gemm(gpu, a, &b.transposed(), &mut results[0])?),
                    _ => cublas.gemm(a, &b.transposed(), &mut results[1]),
                }
            })
        })?;
        for result in sets.iter().flat_map(|(_, _, results)| results) {
            ensure!(gpu.download(result)?.iter().all(|sum| sum.to_f32() == GEMM_SIDE as f32), "a product is wrong");
        }
        Ok(vec![Measurement { peer: "cublasGemmEx", ours_us: times[0], peer_us: times[1], ..Default::default() }])
    }
}

/// The one launch that `launch` makes. Its parameters live as long as the graph.
fn captured_launch(
    gpu: &Device,
    launch: impl FnOnce() -> Result<()>,
) -> Result<(CudaGraph, sys::CUDA_KERNEL_NODE_PARAMS)> {
    gpu.synchronize()?;
    stream(gpu)?.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let (outcome, graph) = (launch(), stream(gpu)?.end_capture(sys::CUgraphInstantiate_flags(0)));
    let graph = outcome.and(graph.map_err(Into::into))?.context("nothing was captured")?;
    let (mut nodes, mut count) = ([null_mut(); 2], 2);
    // SAFETY: the graph is alive, there is room for `count` nodes, and zeros are valid parameters to overwrite.
    unsafe {
        sys::cuGraphGetNodes(graph.cu_graph(), nodes.as_mut_ptr(), &mut count).result()?;
        ensure!(count == 1, "the capture is not one launch");
        let mut node = std::mem::zeroed();
        sys::cuGraphKernelNodeGetParams_v2(nodes[0], &mut node).result()?;
        Ok((graph, node))
    }
}

fn host_us(gpu: &Device, launch: &mut impl FnMut() -> Result<()>) -> Result<f64> {
    gpu.synchronize()?;
    let start = Instant::now();
    (0..LAUNCHES).try_for_each(|_| launch())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / LAUNCHES as f64)
}
