//! All that a launch needs to know of a kernel, apart from its code. Bundles store it. This is no API.
//!
//! The host runs [`Plan::steps`] in order at each launch, and every other field that depends on the arguments names
//! the [`Slot`] of one step's result.

#![allow(missing_docs, reason = "no API: items are documented where their names do not say it all")]

mod build;
mod evaluate;
mod format;
mod validate;

pub(crate) use evaluate::{Machine, Values};
use serde::{Deserialize, Serialize};
use warploom_codegen::ir::{Scalar, TensorFacts};
use warploom_layout::DType;

use crate::Failure;

/// An index into [`Plan::steps`].
pub type Slot = usize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The Rust function's name.
    pub name: String,
    /// The name of the function in the cubin.
    pub entry: String,
    pub tensors: Vec<TensorArgument>,
    pub scalars: Vec<ScalarArgument>,
    pub steps: Vec<Step>,
    pub requirements: Vec<Requirement>,
    /// Each piece is aligned to 256 bytes. As buffers, they are numbered on from the tensors.
    pub scratch: Vec<Scratch>,
    pub tensor_maps: Vec<TensorMap>,
    /// Of the function in the cubin, in order.
    pub parameters: Vec<Parameter>,
    /// Zero means that there is nothing to launch.
    pub blocks: Slot,
    pub threads: u32,
    pub cluster: u32,
    pub shared_bytes: u32,
    /// Whether to ask for programmatic dependent launch.
    pub starts_early: bool,
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorArgument {
    pub name: String,
    #[serde(with = "format::dtype")]
    pub dtype: DType,
    pub writable: bool,
    /// What the code relies on.
    #[serde(with = "format::Facts")]
    pub facts: TensorFacts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalarArgument {
    pub name: String,
    #[serde(with = "format::dtype")]
    pub dtype: DType,
}

/// Gives the bits of one value, zero-extended to 64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Constant(u64),
    /// An index into [`Plan::scalars`].
    Scalar(usize),
    Extent {
        tensor: usize,
        mode: usize,
    },
    /// In elements.
    Stride {
        tensor: usize,
        mode: usize,
    },
    SmCount,
    /// How many clusters of the kernel the device holds at once.
    ResidentClusters,
    Apply {
        #[serde(with = "format::Operation")]
        op: Scalar,
        #[serde(with = "format::dtype")]
        dtype: DType,
        /// Of the first operand.
        #[serde(with = "format::dtype")]
        operand_dtype: DType,
        operands: Vec<Slot>,
    },
}

/// A launch is refused, with this one of [`Plan::failures`], if the value is zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    pub holds: Slot,
    pub failure: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scratch {
    #[serde(with = "format::dtype")]
    pub dtype: DType,
    pub elements: Slot,
    /// Whether it must be zero before each launch.
    pub zeroed: bool,
    /// Whether it is zero again after each.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_zeroed: bool,
}

/// A tiled TMA descriptor, innermost mode first. If an extent is zero, loads give zeros and stores do nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMap {
    pub buffer: usize,
    #[serde(with = "format::dtype")]
    pub dtype: DType,
    pub offset_bytes: Slot,
    pub extents: Vec<Slot>,
    /// Of every mode but the innermost.
    pub stride_bytes: Vec<Slot>,
    pub box_extents: Vec<u32>,
    pub swizzle_bytes: u32,
    pub is_stored_to: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    /// A pointer to a tensor or a piece of scratch.
    Buffer(usize),
    /// The low `bytes` bytes of a value.
    Value { slot: Slot, bytes: u32 },
    /// 128 bytes, by value.
    TensorMap(usize),
    /// A pointer to a host-mapped `u32`, in which a failed check stores its index in [`Plan::failures`] plus one.
    FailureWord,
}
