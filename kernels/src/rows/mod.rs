//! Kernels that reduce each row of a tensor and then rewrite it, at the speed of memory. A row is the last mode. They
//! compute f64 in f64, and all else in f32.

mod columns;
mod cross_entropy;
mod forward;
mod moments;
mod norm;
mod norm_backward;
mod row;
mod row_tile;
mod softmax;
mod softmax_backward;

pub use cross_entropy::{CrossEntropy, LogitsTile, cross_entropy_rows};
pub(crate) use forward::normalize;
pub use forward::{add_layer_norm, add_rms_norm, layer_norm, normalize_rows, rms_norm, softmax};
pub use moments::Norm;
pub use norm_backward::{layer_norm_backward, norm_backward_rows, rms_norm_backward};
pub use row::RowConfig;
pub use row_tile::RowTile;
pub use softmax::softmax_rows;
pub use softmax_backward::{softmax_backward, softmax_backward_rows};
