//! A user's program, with each of the macros. It runs a kernel on the emulator, and compiles it with NVRTC.

use warploom::prelude::*;

#[derive(Argument)]
struct Affine {
    scale: Val<f32>,
    bias: In<f32>,
}

#[derive(Clone, Copy, DeviceValue)]
struct Magnitude {
    value: Val<f32>,
}

#[device]
fn magnitude(value: Val<f32>) -> Magnitude {
    if value < 0.0 { Magnitude { value: -value } } else { Magnitude { value } }
}

#[kernel]
fn apply(x: InOut<f32>, affine: Affine) {
    let i = grid(x.dim(0));
    x[i] = magnitude(x[i] * affine.scale + affine.bias[i]).value;
}

/// With a cudarc of its own, the program shares its streams with Warploom.
#[cfg(feature = "cudarc")]
const _: fn(std::sync::Arc<cudarc::driver::CudaStream>) -> warploom::Result<Device> = Device::from_stream;

fn main() -> warploom::Result<()> {
    let device = Device::emulator(Arch::Sm90);
    let (mut x, bias) = (device.upload(&[-1.0, 2.0], 2)?, device.upload(&[0.5, 1.0], 2)?);
    apply(&mut x, AffineArgs { scale: 3.0, bias: &bias }).launch(&device)?;
    assert_eq!(device.download(&x)?, [2.5, 7.0]);
    let cubin = apply(&mut x, AffineArgs { scale: 3.0, bias: &bias }).cubin(Arch::Sm90)?;
    assert!(cubin.starts_with(b"\x7fELF"));
    println!("ran on {device}, and compiled to {} bytes", cubin.len());
    Ok(())
}
