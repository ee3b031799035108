//! Devices, buffers, compilation, caching and launches for Warploom.
