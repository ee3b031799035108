//! The runtime against real libraries, files and processes.

mod disk_cache;
mod process;
mod records;
mod toolchain;
