//! Functions for [`Epilogue::function`](super::Epilogue::function), and examples of how to write one.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom_kernels::{Epilogue, Gemm, epilogues};
//!
//! let device = Device::from_env()?;
//! let (a, bias) = (device.upload(&[bf16::ONE; 64], (8, 8))?, device.upload(&[0.5f32; 8], 8)?);
//! let mut d = device.zeros::<f32>((8, 8))?;
//! Gemm::new(&a, &a, &mut d).epilogue(Epilogue::default().function(epilogues::bias, [&bias])).launch(&device)?;
//! assert_eq!(device.download(&d)?, [8.5; 64]);
//! # Ok::<(), warploom::Error>(())
//! ```

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use warploom::prelude::*;

/// Adds a bias, or a residual.
#[device]
pub fn bias(x: Val<f32>, [bias]: [Val<f32>; 1]) -> Val<f32> {
    x + bias
}

/// Adds a bias and a residual.
#[device]
pub fn bias_residual(x: Val<f32>, [bias, residual]: [Val<f32>; 2]) -> Val<f32> {
    x + bias + residual
}

/// GELU in its tanh form, as in GPT-2 and cuBLASLt, within 2⁻¹¹ of `x`.
#[device]
pub fn gelu(x: Val<f32>, []: [Val<f32>; 0]) -> Val<f32> {
    const SLOPE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let half = 0.5 * x;
    half.mul_add((x * (x * x).mul_add(0.044715 * SLOPE, SLOPE)).tanh_approx(), half)
}

/// [`gelu`] after a bias.
#[device]
pub fn bias_gelu(x: Val<f32>, [bias]: [Val<f32>; 1]) -> Val<f32> {
    gelu(x + bias, [])
}

/// `x` times its sigmoid.
#[device]
pub fn silu(x: Val<f32>, []: [Val<f32>; 0]) -> Val<f32> {
    x * (1.0 + (-x).exp_approx()).recip_approx()
}

/// For [`Epilogue::gated`](super::Epilogue::gated): `silu(gate) * up`, where each column of the gate comes before that of `up`.
#[device]
pub fn swiglu(gate: Val<f32>, up: Val<f32>) -> Val<f32> {
    silu(gate, []) * up
}
