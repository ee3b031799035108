//! The GEMM's engines other than wgmma, on each architecture that has them.

mod code;
mod results;
