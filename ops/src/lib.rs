//! Group operations for Warploom kernels: copies, MMAs, pipelines and schedulers.
