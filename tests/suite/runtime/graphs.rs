//! Graphs, on the emulator as on a GPU.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use warploom::cudarc::driver::sys;
use warploom::prelude::*;
use warploom::{Error, Result, wait_for_previous_kernel};

use super::{assert_refused, axpy, count_in_scratch, counting, device, element, gpu};

#[test]
fn cold_kernels_scratch_and_buffers_of_other_streams_can_be_captured() -> Result<()> {
    let (device, other) = (device(), device());
    let (mut x, unrelated) = (other.upload(&counting(8), 8)?, device.zeros::<u8>(8)?);
    let (mut y, mut count) = (device.zeros(8)?, device.zeros(1)?);
    let graph = device.capture(|| {
        drop(unrelated);
        assert_refused(device.download(&x), "captured");
        assert_refused(device.write(&mut y, &[0.0; 8]), "cannot capture an upload");
        let mut doubled = device.zeros(8)?;
        axpy(2.0, &x, &mut doubled, 224).launch(&device)?;
        axpy(1.0, &doubled, &mut y, 224).launch(&device)?;
        count_in_scratch(&x, &mut count).launch(&device)
    })?;
    graph.replay().unwrap();
    device.write(&mut x, &[100.0; 8])?;
    // The stream's own scratch grows, which must leave the graph's alone.
    count_in_scratch(&device.zeros(1 << 13)?, &mut count).launch(&device)?;
    graph.replay().unwrap();
    assert_eq!((device.download(&y)?[7], device.download(&count)?[0]), (214.0, 8));
    drop(graph);
    device.synchronize()
}

#[test]
fn tuning_for_the_first_time_leaves_a_capture_valid() -> Result<()> {
    let device = device();
    let (x, mut y) = (device.upload(&counting(8), 8)?, device.zeros(8)?);
    let graph = device.capture(|| {
        let work = |device: &Device, size| axpy(1.0, &x, &mut y, size).launch(device);
        assert_eq!(device.autotune("captured", 8, [2000, 288, 320], work)?, 288);
        Ok(())
    })?;
    graph.replay().unwrap();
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
fn dependent_launches_chain_and_a_replay_reports_its_failed_check() -> Result<()> {
    let device = device();
    let (x, mut index, mut y) = (device.upload(&counting(4), 4)?, device.upload(&[3], 1)?, device.zeros(1000)?);
    let mut chain = || (0..50).try_for_each(|_| gather_early(&x, &index, &mut y).launch(&device));
    chain()?;
    let graph = device.capture(chain)?;
    graph.replay().unwrap();
    assert_eq!(device.download(&y)?, [300.0; 1000]);

    device.write(&mut index, &[4])?;
    graph.replay().unwrap();
    device.stream().iter().for_each(|stream| stream.synchronize().unwrap());
    assert!(matches!(device.check(), Err(Error::Check(_))));
    device.check()
}

#[test]
fn a_graph_keeps_the_memory_of_dropped_buffers() -> Result<()> {
    let device = device();
    // The larger is more than a pool keeps, so freeing it would unmap it.
    for len in [1024, if device.is_emulator() { 4096 } else { 300 << 20 }] {
        let (x, mut middle, mut y) = (device.upload(&counting(8), 8)?, device.zeros(len)?, device.zeros(8)?);
        let graph = device.capture(|| {
            axpy(1.0, &x, &mut middle.view_mut().narrow(0, len - 8, 8)?, 32).launch(&device)?;
            axpy(1.0, &middle.narrow(0, len - 8, 8)?, &mut y, 32).launch(&device)
        })?;
        drop((x, middle));
        device.synchronize()?;
        let others = [device.upload(&[1.0f32; 8], 8)?, device.upload(&[1.0; 1024], 1024)?];
        (0..2).for_each(|_| graph.replay().unwrap());
        assert_eq!(device.download(&y)?[7], 21.0);
        assert_eq!([device.download(&others[0])?, device.download(&others[1])?].concat(), [1.0; 1032]);
    }
    Ok(())
}

#[test]
fn a_buffer_made_in_a_capture_outlives_the_graph() -> Result<()> {
    let device = device();
    let (x, mut result) = (device.upload(&counting(8), 8)?, None);
    let graph = device.capture(|| {
        let y = result.insert(device.zeros(8)?);
        (0..3).try_for_each(|_| {
            let mut temporary = device.zeros(8)?;
            axpy(1.0, &x, &mut temporary, 32).launch(&device)?;
            axpy(1.0, &temporary, y, 32).launch(&device)
        })
    })?;
    (0..2).for_each(|_| graph.replay().unwrap());
    drop(graph);
    device.synchronize()?;
    let _others = [device.zeros::<f32>(8)?, device.zeros(64)?];
    assert_eq!(device.download(&result.unwrap())?[7], 21.0);
    Ok(())
}

#[test]
fn another_stream_takes_turns_with_replays_and_hears_of_their_failures() -> Result<()> {
    let (device, other) = (device(), device());
    let (x, mut index, mut y) = (device.upload(&counting(4), 4)?, device.zeros(1)?, device.zeros(1000)?);
    let graph = device.capture(|| (0..200).try_for_each(|_| gather_early(&x, &index, &mut y).launch(&device)))?;
    for (at, sum) in [(1, 200.0), (3, 800.0)] {
        other.write(&mut index, &[at])?;
        graph.replay().unwrap();
        assert_eq!(other.download(&y)?, [sum; 1000]);
    }
    other.write(&mut index, &[4])?;
    graph.replay().unwrap();
    assert!(matches!(other.download(&y), Err(Error::Check(_))));
    assert!(device.synchronize().is_err());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_of_the_callers_keeps_its_buffers_too() -> Result<()> {
    let device = gpu();
    let (x, mut y, stream) = (device.upload(&counting(8), 8)?, device.zeros(8)?, device.stream().unwrap());
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    axpy(1.0, &x, &mut y, 96).launch(&device)?;
    drop(x);
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
    let _other = device.upload(&[-1.0f32; 8], 8)?;
    graph.launch().unwrap();
    assert_eq!(device.download(&y)?, counting(8));
    Ok(())
}

#[test]
fn a_capture_that_fails_or_panics_runs_nothing_and_leaves_the_device_usable() -> Result<()> {
    let device = device();
    let (x, mut y, mut short) = (device.upload(&counting(8), 8)?, device.zeros(8)?, device.zeros(7)?);
    let refused =
        device.capture(|| axpy(1.0, &x, &mut y, 32).launch(&device).and(axpy(1.0, &x, &mut short, 32).launch(&device)));
    assert!(matches!(refused, Err(Error::Requirement(_))));
    let panics = || {
        device.capture(|| axpy(1.0, &x, &mut y, 32).launch(&device).map(|()| std::panic::resume_unwind(Box::new(()))))
    };
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    device.capture(|| Ok(()))?.replay()?;
    assert_eq!(device.download(&y)?, [0.0; 8]);
    Ok(())
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_leaves_the_capture_valid() -> Result<()> {
    let (device, other) = (device(), device());
    let (x, mut y) = (device.upload(&counting(8), 8)?, device.zeros(8)?);
    let earlier = device.capture(|| axpy(100.0, &x, &mut y, 32).launch(&device))?;
    let graph = device.capture(|| {
        assert_refused(device.capture(|| Ok(())), "inside another");
        assert_refused(earlier.replay(), "cannot be replayed");
        assert_refused(device.synchronize(), "captured");
        assert_refused(device.upload(&[0u8], 1), "cannot capture an upload");
        assert_refused(axpy(1.0, &x, &mut y, 32).launch(&other), "the device that captures");
        axpy(1.0, &x, &mut y, 32).launch(&device)
    })?;
    assert_refused(device.autotune("replays", 0, [0], |_, _| graph.replay()), "cannot replay a graph");
    assert_eq!(y.revision(), None);
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| graph.replay().unwrap())));
    assert_eq!(device.download(&y)?[7], 28.0);
    Ok(())
}

#[test]
fn another_threads_work_is_never_captured() -> Result<()> {
    let (device, other) = (device(), device());
    let (x, mut y, mut theirs) = (device.upload(&counting(8), 8)?, device.zeros(8)?, other.zeros(8)?);
    let graph = device.capture(|| {
        axpy(1.0, &x, &mut y, 32).launch(&device)?;
        let beside = || {
            assert_refused(axpy(1.0, &x, &mut theirs, 32).launch(&device), "another thread is capturing");
            assert_refused(device.zeros::<u8>(1), "another thread is capturing");
            // `x` was last written on the stream that is being captured.
            axpy(2.0, &x, &mut theirs, 32).launch(&other)?;
            other.download(&theirs).map(|values| assert_eq!(values[7], 14.0))
        };
        thread::scope(|scope| scope.spawn(beside).join().unwrap())
    })?;
    graph.replay()?;
    assert_eq!([device.download(&y)?[7], other.download(&theirs)?[7]], [7.0, 14.0]);
    Ok(())
}

#[test]
fn a_launch_that_races_with_captures_runs_or_is_refused() -> Result<()> {
    let device = device();
    let (x, mut y) = (device.upload(&[1.0; 8], 8)?, device.zeros(8)?);
    let launched = thread::scope(|scope| {
        let launcher = scope.spawn(|| (0..2000).filter(|_| axpy(1.0, &x, &mut y, 32).launch(&device).is_ok()).count());
        while !launcher.is_finished() {
            device.capture(|| Ok(())).unwrap();
            thread::sleep(std::time::Duration::from_micros(50));
        }
        launcher.join().unwrap()
    });
    assert_eq!(device.download(&y)?, [launched as f32; 8]);
    Ok(())
}

#[test]
fn what_a_graph_writes_is_never_settled() -> warploom::Result<()> {
    let device = device();
    let (x, mut y, mut other) = (device.zeros(4)?, device.zeros(4)?, device.zeros(4)?);
    let graph = device.capture(|| axpy(1.0, &x, &mut y, 32).launch(&device))?;
    (0..2).try_for_each(|_| axpy(1.0, &x, &mut other, 32).launch(&device))?;
    graph.replay()?;
    assert!(device.settled(&y).is_none() && device.settled(&x).is_some());
    Ok(())
}
