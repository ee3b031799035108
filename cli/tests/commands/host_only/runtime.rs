//! The runtime's bookkeeping of memory, graphs and failed checks, as the driver sees it.

use std::sync::Arc;

use warploom::__private::plan::Parameter;
use warploom::cudarc::driver::{CudaGraph, sys};
use warploom::prelude::*;
use warploom::{Allocator, BorrowedMut, Error, Loan, Result};

use super::{call, with_each};

const MIB: usize = 1 << 20;

fn on_stand_in(has_pools: &[&str], test: impl FnOnce(Device) -> Result<()>) {
    with_each("HAS_POOLS", has_pools, |device, _| test(device));
}

fn used_mib() -> usize {
    call("stand_in_used_bytes", 0) / MIB
}

fn capture(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    let stream = device.stream().unwrap();
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    let outcome = work();
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0));
    outcome.map(|()| graph.unwrap().unwrap())
}

#[kernel]
fn pick(x: In<u8>, at: Val<usize>, y: Out<u8>) {
    y[0] = x[at];
}

fn pick_and_fail(device: &Device, x: &DeviceTensor<u8>, y: &mut DeviceTensor<u8>) -> Result<()> {
    let kernel = pick(x, 9, y).specialize(device.arch())?;
    let word = kernel.plan().parameters.iter().position(|parameter| matches!(parameter, Parameter::FailureWord));
    call("stand_in_fail_next_launch", word.unwrap());
    pick(x, 9, y).launch(device)
}

#[test]
fn memory_lives_as_long_as_its_buffer_or_any_graph_that_uses_it() {
    on_stand_in(&["1", "0"], |device| {
        let (x, mut y, mut kept) = (device.new_stream()?.zeros(MIB)?, device.zeros(2 * MIB)?, device.zeros(4 * MIB)?);
        let first = capture(&device, || pick(&x, 0, &mut y).launch(&device))?;
        let second = capture(&device, || pick(&x, 0, &mut kept).launch(&device))?;
        let used_after = |dropped: Box<dyn Send>| {
            drop(dropped);
            device.synchronize().map(|()| used_mib())
        };
        assert_eq!(used_after(Box::new((x, y)))?, 7);
        drop(first);
        assert_eq!(used_after(Box::new(()))?, 5);
        drop(second);
        assert_eq!((used_after(Box::new(()))?, used_after(Box::new(kept))?), (4, 0));
        Ok(())
    });
}

#[test]
fn a_captures_temporaries_share_memory_and_its_results_outlive_it() {
    on_stand_in(&["1", "0"], |device| {
        let (x, mut result) = (device.zeros(1)?, None);
        let graph = capture(&device, || {
            (0..20).try_for_each(|_| pick(&x, 0, &mut device.uninit(4 * MIB)?).launch(&device))?;
            pick(&x, 0, result.insert(device.zeros(MIB)?)).launch(&device)
        })?;
        assert_eq!(used_mib(), 5);
        drop(graph);
        assert_eq!((device.download(&result.unwrap())?.len(), used_mib()), (MIB, 1));
        assert_eq!(used_mib(), 0);
        Ok(())
    });
}

#[test]
fn dropping_a_buffer_leaves_a_capture_valid() {
    on_stand_in(&["1", "0"], |device| {
        let buffers = [device.zeros::<u8>(MIB)?, device.new_stream()?.zeros(MIB)?];
        let _graph = capture(&device, || {
            drop(buffers);
            Ok(())
        })?;
        device.synchronize()?;
        assert_eq!(used_mib(), 0);
        Ok(())
    });
}

#[test]
fn a_borrowed_slice_is_captured_only_on_the_callers_word() {
    on_stand_in(&["0"], |device| {
        let (x, mut y) = (device.zeros(1)?, device.stream().unwrap().alloc_zeros::<u8>(1).unwrap());
        let mut y = BorrowedMut::new(&mut y, 1)?;
        let refusal = capture(&device, || pick(&x, 0, &mut y).launch(&device)).err().unwrap();
        assert!(refusal.to_string().contains("assume_outlives_graphs"), "{refusal}");
        // SAFETY: the graph is dropped at once.
        let mut y = unsafe { y.assume_outlives_graphs() };
        capture(&device, || pick(&x, 0, &mut y).launch(&device)).map(drop)
    });
}

#[test]
fn a_failed_check_reaches_each_stream_that_uses_the_result_and_no_other() {
    on_stand_in(&["1"], |device| {
        let [first, second, bystander] = [(); 3].map(|()| device.new_stream().unwrap());
        for len in [1, MIB] {
            let (x, mut y, mut z) = (device.zeros(1)?, device.zeros(1)?, device.zeros(len)?);
            pick_and_fail(&first, &x, &mut y)?;
            pick(&y, 0, &mut z).launch(&second)?;
            bystander.download(&x)?;
            assert!(matches!(device.download(&z), Err(Error::Check(_))));
            assert!(first.synchronize().is_err() && second.synchronize().is_err());
            [&device, &first, &second].into_iter().try_for_each(|stream| stream.download(&z).map(drop))?;
        }
        Ok(())
    });
}

#[test]
fn a_stream_does_not_inherit_the_failures_of_one_that_had_its_handle() {
    on_stand_in(&["1"], |device| {
        let (x, mut y, gone) = (device.zeros(1)?, device.zeros(1)?, device.new_stream()?);
        let handle = gone.stream().unwrap().cu_stream();
        pick_and_fail(&gone, &x, &mut y)?;
        assert!(device.download(&y).is_err());
        drop((x, y, gone));
        let callers = device.stream().unwrap().context().new_stream().unwrap();
        assert_eq!(callers.cu_stream(), handle);
        Device::from_stream(callers)?.synchronize()
    });
}

#[test]
fn the_pool_keeps_a_thirty_second_of_the_gpus_memory_beside_what_is_in_use() {
    on_stand_in(&["1"], |device| {
        let _weights = device.uninit::<u8>(100 * MIB)?;
        for (temporary, kept) in [(20, 20..=20), (500, 24..=32)] {
            drop(device.uninit::<u8>(temporary * MIB)?);
            device.synchronize()?;
            assert!(kept.contains(&(call("stand_in_reserved_bytes", 0) / MIB - 100)));
        }
        Ok(())
    });
}

/// Lends up to 8 MiB at a time. Its count of references tells how many loans are out.
struct Lender(Arc<()>);

// SAFETY: the stand-in's kernels touch no memory, and nothing here is zeroed or copied.
unsafe impl Allocator for Lender {
    fn allocate(&self, bytes: usize) -> Result<Option<Loan>> {
        match bytes / MIB {
            0..=8 => Ok(Some(Loan::new(256 * Arc::strong_count(&self.0) as u64, self.0.clone()))),
            9..=64 => Ok(None),
            _ => Err(Error::Driver("the lender has run out".into())),
        }
    }
}

#[kernel]
fn through_scratch(x: In<u8>, y: Out<u8>) {
    let staged = warploom::scratch::<u8>(x.dim(0));
    staged[0] = x[0];
    y[0] = staged[0];
}

#[test]
fn an_allocator_lends_buffers_and_scratch_and_a_graph_keeps_only_earlier_loans() {
    on_stand_in(&["1"], |own| {
        let loans = Arc::new(());
        let device = Device::with_allocator(own.stream().unwrap().clone(), Lender(loans.clone()))?;
        let out = || Arc::strong_count(&loans) - 2;
        let (x, mut y) = (device.uninit(4 * MIB)?, device.uninit(MIB)?);
        through_scratch(&x, &mut y).launch(&device)?;
        assert_eq!((out(), used_mib()), (2, 0));

        let graph = capture(&device, || through_scratch(&x, &mut device.uninit(MIB)?).launch(&device))?;
        drop((x, y));
        assert_eq!((out(), used_mib()), (1, 0));
        drop(graph);
        device.synchronize()?;

        let _declined = device.uninit::<u8>(9 * MIB)?;
        assert_eq!((out(), used_mib()), (0, 9));
        assert!(device.uninit::<u8>(99 * MIB).unwrap_err().to_string().contains("run out"));
        Ok(())
    });
}
