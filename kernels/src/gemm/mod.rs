//! Matrix multiplication.
//!
//! [`Gemm`] checks a problem, and `dispatch` gives it to a kernel with a config from `choice`. The kernels share
//! [`Fusion`].

mod batch;
mod block_scales;
mod broadcast;
mod call;
mod choice;
mod config;
pub mod cost;
mod dispatch;
mod engine;
mod epilogue;
pub mod epilogues;
mod fusion;
mod gemv;
mod hopper;
mod hopper_choices;
mod layer_configs;
mod main_loop;
mod other_choices;
mod output;
mod program;
mod projection;
mod quantize;
mod quantized;
mod repack;
mod scales;
mod setting;
mod shape;

pub use batch::{TileOrigin, matrix_of};
pub use call::{Gemm, gemm};
pub use config::GemmConfig;
pub use engine::Engine;
pub use epilogue::Epilogue;
pub use fusion::{EpilogueFn, Fusion, FusionArgs, GateFn};
pub use hopper::hopper_gemm;
pub use main_loop::{Consumer, MainLoop};
pub use output::Output;
pub use program::{grouped_gemm, hopper_byte_gemm, multistage_gemm, tmem_gemm};
pub use projection::{Projection, ProjectionWeights};
pub use quantize::quantize_rows;
pub use quantized::{
    AwqTensors, GptqTensors, PackedWeights, PackedWeightsArgs, QuantizedGemm, QuantizedWeights, WeightFormat,
    grouped_quantized_gemm, quantized_gemm,
};
pub(crate) use repack::{LINE_BYTES, Packed, padded_rows};
pub use scales::Scales;
pub(crate) use setting::Setting;
