//! The GEMM's engines other than wgmma, and the portable kernels, on each architecture that has them.

mod code;
mod portable;
mod results;
