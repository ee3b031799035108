//! Kernels written in Warploom, through its public API alone.
//!
//! ```
//! use warploom::prelude::*;
//!
//! let device = Device::from_env()?;
//! let (a, mut d) = (device.upload(&[bf16::ONE; 64], (8, 8))?, device.zeros::<f32>((8, 8))?);
//! warploom_kernels::gemm(&device, &a, &a, &mut d)?;
//! assert_eq!(device.download(&d)?, [8.0; 64]);
//! # Ok::<(), warploom::Error>(())
//! ```

mod attention;
mod chain;
mod elementwise;
mod embedding;
mod experts;
mod gemm;
mod modes;
mod pointwise;
mod rope;
mod rows;
mod sampling;
pub mod sparse;
mod swiglu;
mod transpose;

pub use attention::{
    Attention, AttentionConfig, AttentionGradients, BlockMask, DecodeConfig, KvCache, MaskFn, PagedAttention,
    PagedCacheArgs, ScoreArgs, ScoreFn, ScorePlace, attention, masks, merge_attention, scores,
};
pub use elementwise::elementwise;
pub use embedding::embedding;
pub use experts::Routing;
pub use gemm::{
    AwqTensors, Engine, Epilogue, EpilogueFn, GateFn, Gemm, GemmConfig, GptqTensors, Projection, ProjectionWeights,
    QuantizedGemm, QuantizedWeights, Scales, WeightFormat, cost, epilogues, gemm, quantize_rows,
};
pub use rope::{PADDING_POSITION, RopeCache, RopeCacheArgs, RopeConfig, rope, rope_append, rope_backward};
pub use rows::{
    CrossEntropy, add_layer_norm, add_rms_norm, layer_norm, layer_norm_backward, rms_norm, rms_norm_backward, softmax,
    softmax_backward,
};
pub use sampling::{Sampler, Sampling};
pub use swiglu::{swiglu, swiglu_backward};
pub use transpose::transpose;

/// The kernels under the calls that choose a config and launch. Each gives a [`Call`](warploom::Call), to read, prepare
/// or export.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::raw::{RowConfig, softmax_rows};
///
/// let (x, mut y) = (Buffer::<f32>::stand_in((8, 256))?, Buffer::stand_in((8, 256))?);
/// assert!(softmax_rows(&x, &mut y, RowConfig::for_length(256)).source(Arch::Sm90)?.contains("softmax_rows_kernel"));
/// # Ok::<(), warploom::Error>(())
/// ```
pub mod raw {
    pub use crate::attention::{Score, hopper_attention};
    pub use crate::gemm::{
        FusionArgs, PackedWeights, PackedWeightsArgs, grouped_gemm, grouped_quantized_gemm, hopper_byte_gemm,
        hopper_gemm, multistage_gemm, quantized_gemm, tmem_gemm,
    };
    pub use crate::pointwise::PointwiseTile;
    pub use crate::rope::rope_tiles;
    pub use crate::rows::{
        LogitsTile, Norm, RowConfig, RowTile, cross_entropy_rows, norm_backward_rows, normalize_rows,
        softmax_backward_rows, softmax_rows,
    };
    pub use crate::sparse::csr::{prune_count, prune_fill};
    pub use crate::sparse::ell::{EllOperand, EllOperandArgs, ell_gather, ell_rows, ell_stream};
    pub use crate::sparse::two_four::{two_four_hopper, two_four_multistage};
    pub use crate::swiglu::{swiglu_backward_tiles, swiglu_tiles};
}

/// What Hopper's GEMMs are made of, for writing another.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::parts::matrix_of;
///
/// #[kernel]
/// fn first_elements(batch: In<f32>, out: Out<f32>) {
///     let number = grid(out.dim(0));
///     out[number] = matrix_of(&batch, number)[(0, 0)];
/// }
///
/// let device = Device::from_env()?;
/// let (batch, mut out) = (device.upload(&[1.0, 2.0, 3.0, 4.0], (2, 1, 2))?, device.zeros(2)?);
/// first_elements(&batch, &mut out).launch(&device)?;
/// assert_eq!(device.download(&out)?, [1.0, 3.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
pub mod parts {
    pub use crate::gemm::{Consumer, Fusion, MainLoop, Output, TileOrigin, matrix_of};
}
