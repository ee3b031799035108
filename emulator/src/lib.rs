//! Runs and checks Warploom kernels on the CPU.
