use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    let sum = y.dim(0);
    y[sum] = 0.0;
    sum = n;
    y[sum] = 0.0;
}

fn main() {}
