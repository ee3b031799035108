//! Tile programs.

mod examples;
mod exchanges;
mod failed_checks;
mod hints;
mod long_rows;
mod mistakes;
mod ordering;
mod overlap;
mod pages;
mod plans;
mod random;
mod stream_k;
mod values;
mod vocabulary;

use warploom::prelude::*;

/// The GPU if there is one, and otherwise an emulator for each way of lowering a program.
fn devices() -> Vec<Device> {
    let device = Device::from_env().unwrap();
    if device.is_emulator() {
        [Arch::Sm75, Arch::Sm80, Arch::Sm90, Arch::Sm120].map(Device::emulator).into()
    } else {
        vec![device]
    }
}
