use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>) {
    y[0] += 1.0;
}

fn main() {}
