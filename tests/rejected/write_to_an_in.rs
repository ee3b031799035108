use warploom::prelude::*;

#[kernel]
fn wrong(x: In<f32>) {
    x[0] = 1.0;
}

fn main() {}
