use warploom::prelude::*;

#[kernel]
fn wrong(x: In<f32>) -> Val<f32> {
    x[0]
}

fn main() {}
