//! Warploom's kernel language, its IR and the CUDA printer.
