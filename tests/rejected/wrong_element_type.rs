use warploom::prelude::*;

#[kernel]
fn wrong(x: In<f16>, y: Out<f32>) {
    y[0] = x[0];
}

fn main() {}
