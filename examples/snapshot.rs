//! Holds a kernel's CUDA C++ to a snapshot, with no GPU and no NVRTC.
//!
//! `cargo run --example snapshot` prints the source, `cargo test --example snapshot` compares it with the file in
//! `snapshots/`, and `cargo insta review` accepts a change.

use warploom::prelude::*;

#[kernel]
fn relu<T: Real>(x: In<T>, y: Out<T>) {
    let i = grid(x.dim(0).div_ceil(128)) * 128 + threads(128).thread();
    if i < x.dim(0) {
        y[i] = x[i].max(T::default());
    }
}

fn source() -> warploom::Result<String> {
    // Sizes stay run-time values, so the source serves any length that is as well aligned.
    let (x, mut y) = (Buffer::<f32>::stand_in(1024)?, Buffer::stand_in(1024)?);
    relu(&x, &mut y).source(Arch::Sm90)
}

fn main() -> warploom::Result<()> {
    print!("{}", source()?);
    Ok(())
}

#[test]
fn relu_source() {
    insta::assert_snapshot!(source().unwrap());
}
