use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    y[0] = match n {
        0 => 1.0,
        1 => 2.0,
    };
}

fn main() {}
