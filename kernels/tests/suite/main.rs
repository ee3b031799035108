//! The shipped kernels: their results, their generated source, and what ptxas makes of it.

mod attention;
mod experts;
mod gemm;
mod gemm_bytes;
mod gemm_choice;
mod gemm_code;
mod gemm_costs;
mod gemm_fusion;
mod gemm_gated;
mod gemm_on_gpu;
mod gemm_settings;
mod profiles;
mod projection;
mod quantized;
mod rows;
mod sampling;
mod serving;
mod source;
mod sparse;
mod specialising;
mod targets;
mod transpose;

use warploom::{Arch, Device, Feature, Float};

/// The chosen device as `arch`, or else that emulator.
fn device_as(arch: Arch) -> Device {
    Device::from_env().unwrap().held_to(arch).unwrap_or_else(|_| Device::emulator(arch))
}

/// The chosen device, or Hopper if that lacks `feature`.
fn device_with(feature: Feature) -> Device {
    Some(Device::from_env().unwrap())
        .filter(|device| device.arch().has(feature))
        .unwrap_or_else(|| device_as(Arch::Sm90))
}

/// Seeded integers from -4 to 4: every type holds them, and f32 sums their products exactly.
pub fn small_integers<T: Float>(len: usize, seed: u64) -> Vec<T> {
    let mixed = |n: usize| {
        (n as u64 + (seed << 32))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    (0..len).map(|n| T::from_f32(((mixed(n) >> 40) % 9) as f32 - 4.0)).collect()
}
