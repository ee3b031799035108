//! GEMM and other kernels written in Warploom.
