use warploom::prelude::*;

#[kernel]
fn wrong(x: In<f32>, y: Out<f32>) {
    y.store(&x);
}

fn main() {}
