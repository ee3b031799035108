//! The GEMM's engines other than wgmma, and the portable kernels, on each architecture that has them.

mod auxiliary;
mod code;
mod portable;
mod results;
