//! Warming, recording and uploads of bytes.

use std::thread;

use warploom::prelude::*;
use warploom::{Bundle, Error, Result, u4};

use super::{assert_refused, axpy, counting, device};

/// `block_size` is one that no other test loads.
fn serve(device: &Device, len: usize, block_size: usize) -> Result<Vec<f32>> {
    let (x, mut y) = (device.upload(&counting(len), len)?, device.zeros(len)?);
    device.capture(|| axpy(1.0, &x, &mut y, block_size).launch(device))?.replay()?;
    device.download(&y)
}

#[test]
fn after_warming_every_length_runs_frozen() -> Result<()> {
    let device = device();
    device.warm(1..=100, |len| serve(&device, len, 608).map(|zeros| assert_eq!(zeros, vec![0.0; len])))?;
    for len in [1, 2, 4, 999, 1000] {
        assert_eq!(serve(&device.frozen(), len, 608)?, counting(len));
    }
    Ok(())
}

#[test]
fn warming_changes_nothing_and_what_it_makes_cannot_pass_for_a_result() -> Result<()> {
    let device = device();
    let (mut x, mut y, mut kept) = (device.upload(&counting(8), 8)?, device.zeros(8)?, None);
    let graph = device.capture(|| axpy(1.0, &x, &mut y, 32).launch(&device))?;
    let revision = x.revision();
    device.warm([8], |len| {
        device.write(&mut x, &[9.0; 8])?;
        graph.replay()?;
        assert!(x.revision().is_some_and(|dry| Some(dry) != revision));
        let mut temporary = device.zeros(len)?;
        assert_eq!(
            device.autotune("warmed", len, [640, 672], |on, size| axpy(1.0, &x, &mut temporary, size).launch(on))?,
            640
        );
        kept = Some((temporary, device.capture(|| axpy(1.0, &x, &mut y, 32).launch(&device))?));
        Ok(())
    })?;
    assert_eq!([device.download(&x)?, device.download(&y)?], [counting(8), vec![0.0; 8]]);
    let (temporary, graph) = kept.unwrap();
    assert_refused(device.download(&temporary), "stand-in");
    assert_refused(graph.replay(), "inside `warm`");
    assert!(matches!(
        device.warm([2000], |size| axpy(1.0, &x, &mut y, size).launch(&device)),
        Err(Error::Specialize(_))
    ));
    assert_eq!(serve(&device, 8, 32)?, counting(8));
    Ok(())
}

#[test]
fn a_recorded_bundle_serves_a_frozen_device() -> Result<()> {
    let (device, fresh, folder) =
        (Device::emulator(Arch::Sm90), Device::emulator(Arch::Sm90).frozen(), tempfile::tempdir().unwrap());
    serve(&device, 4, 704)?;
    let bundle = device.record(|| {
        thread::scope(|scope| scope.spawn(|| serve(&device, 4, 704)).join().unwrap())?;
        serve(&Device::emulator(Arch::Sm90), 4, 736)?;
        device.warm([1, 3, 5], |len| serve(&device, len, 704).map(drop))
    })?;
    assert_eq!(bundle.kernels().collect::<Vec<_>>(), [("axpy", Arch::Sm90); 2]);
    bundle.save(folder.path())?;
    assert!(matches!(serve(&fresh, 7, 704), Err(Error::Frozen(_))));
    // SAFETY: the bundle is ours.
    unsafe { Bundle::open(folder.path())?.load(&fresh) }?;
    assert_eq!([serve(&fresh, 7, 704)?, serve(&fresh, 8, 704)?], [counting(7), counting(8)]);
    assert!(matches!(serve(&fresh, 8, 736), Err(Error::Frozen(_))));
    Ok(())
}

#[test]
fn bytes_upload_from_any_address() -> Result<()> {
    let (device, bytes) = (device(), [7, 0, 0, 0x80, 0x3F, 0x21, 0x03]);
    assert_eq!(device.download(&*device.upload_bytes::<f32>(&bytes[1..5], 1)?)?, [1.0]);
    assert_eq!(device.download(&*device.upload_bytes::<u4>(&bytes[5..], 3)?)?, [1, 2, 3].map(u4::from_raw));
    assert_refused(device.upload_bytes::<u16>(&bytes, (2, 2)), "takes 8 bytes, but 7");
    assert_refused(device.upload_bytes::<bool>(&bytes, 7), "0 or 1");
    Ok(())
}

#[kernel]
fn copy_early(x: In<f32>, y: Out<f32>) {
    let value = x[0];
    warploom::wait_for_previous_kernel();
    y[0] = value;
}

#[test]
fn only_a_settled_tensor_may_be_read_before_the_previous_kernel_has_ended() -> Result<()> {
    let device = Device::emulator(Arch::Sm90);
    let (ones, mut x, mut y) = (device.upload(&[1.0], 1)?, device.zeros(1)?, device.zeros(1)?);
    axpy(2.0, &ones, &mut x, 32).launch(&device)?;
    assert!(device.settled(&x).is_none());
    device.capture(|| axpy(1.0, &ones, &mut y, 32).launch(&device))?;
    assert!(device.settled(&x).is_none());
    axpy(1.0, &ones, &mut y, 32).launch(&device)?;
    copy_early(&device.settled(&x).unwrap(), &mut y).launch(&device)?;
    assert_eq!(device.download(&y)?, [2.0]);
    assert!(matches!(copy_early(&x, &mut y).launch(&device), Err(Error::Finding(_))));
    assert!(x.address().is_none() && device.settled(&x).is_none());
    Ok(())
}
