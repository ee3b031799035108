//! Launches while a CUDA graph is captured.

use warploom::cudarc::driver::{CudaGraph, sys};
use warploom::prelude::*;
use warploom::{Error, Result, wait_for_previous_kernel};

use super::{assert_refused, axpy, count_in_scratch, counting, element, gpu};

fn capture(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    let stream = device.stream().unwrap();
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    let outcome = work();
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    outcome.map(|()| graph.unwrap().unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn cold_kernels_scratch_and_buffers_of_other_streams_can_be_captured() -> Result<()> {
    let (device, other) = (gpu(), gpu());
    let (mut x, unrelated) = (other.upload(&counting(8), 8)?, device.zeros::<u8>(8)?);
    let (mut y, mut count) = (device.zeros(8)?, device.zeros(1)?);
    let graph = capture(&device, || {
        drop(unrelated);
        assert_refused(device.download(&x), "captured");
        assert_refused(device.write(&mut y, &[0.0; 8]), "cannot capture an upload");
        let mut doubled = device.zeros(8)?;
        axpy(2.0, &x, &mut doubled, 224).launch(&device)?;
        axpy(1.0, &doubled, &mut y, 224).launch(&device)?;
        count_in_scratch(&x, &mut count).launch(&device)
    })?;
    graph.launch().unwrap();
    device.write(&mut x, &[100.0; 8])?;
    // The stream's own scratch grows, which must leave the graph's alone.
    count_in_scratch(&device.zeros(1 << 16)?, &mut count).launch(&device)?;
    graph.launch().unwrap();
    assert_eq!((device.download(&y)?[7], device.download(&count)?[0]), (214.0, 8));
    drop(graph);
    device.synchronize()
}

#[test]
#[ignore = "needs a GPU"]
fn tuning_for_the_first_time_leaves_a_capture_valid() -> Result<()> {
    let device = gpu();
    let (x, mut y) = (device.upload(&counting(8), 8)?, device.zeros(8)?);
    let graph = capture(&device, || {
        let work = |device: &Device, size| axpy(1.0, &x, &mut y, size).launch(device);
        assert_eq!(device.autotune("captured", 8, [2000, 288, 320], work)?, 288);
        Ok(())
    })?;
    graph.launch().unwrap();
    assert_eq!(device.download(&y)?, counting(8));
    Ok(())
}

#[kernel]
fn gather_early(x: In<f32>, index: In<usize>, y: InOut<f32>) {
    let i = element(y.dim(0), 64);
    wait_for_previous_kernel();
    if i < y.dim(0) {
        y[i] += x[index[0]];
    }
}

#[test]
#[ignore = "needs a GPU"]
fn dependent_launches_chain_and_a_replay_reports_its_failed_check() -> Result<()> {
    let device = gpu();
    let (x, mut index, mut y) = (device.upload(&counting(4), 4)?, device.upload(&[3], 1)?, device.zeros(1000)?);
    let mut chain = || (0..50).try_for_each(|_| gather_early(&x, &index, &mut y).launch(&device));
    chain()?;
    let graph = capture(&device, chain)?;
    graph.launch().unwrap();
    assert_eq!(device.download(&y)?, [300.0; 1000]);

    device.write(&mut index, &[4])?;
    graph.launch().unwrap();
    device.stream().unwrap().synchronize().unwrap();
    assert!(matches!(device.check(), Err(Error::Check(_))));
    device.check()
}
