//! The attribute macros of Warploom.
