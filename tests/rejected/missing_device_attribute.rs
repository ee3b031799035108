use warploom::prelude::*;

fn relu(value: Val<f32>) -> Val<f32> {
    if value > 0.0 { value } else { 0.0.into() }
}

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    y[0] = relu(n as f32);
}

fn main() {}
