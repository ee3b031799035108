//! Products of 16-bit activations and 4-bit weights.
//!
//! The tensor cores have no 4-bit operand, and take only A from registers. So the kernel computes `Dᵀ = Bᵀ·Aᵀ`, and
//! each thread unpacks the weights that it must supply. `packing` stores them in that order.

mod call;
mod checkpoints;
mod choice;
mod convert;
mod format;
mod kernel;
mod packed_loop;
mod packing;
mod shape;
mod weights;

pub use call::QuantizedGemm;
pub use checkpoints::{AwqTensors, GptqTensors};
pub use format::WeightFormat;
pub use kernel::{grouped_quantized_gemm, quantized_gemm};
pub use packing::{PackedWeights, PackedWeightsArgs};
pub use weights::QuantizedWeights;
