use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    let mut count = 0usize;
    count = n as f32;
    y[count] = 0.0;
}

fn main() {}
