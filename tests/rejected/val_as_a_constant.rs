use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    y[0] = registers::<f32>(n)[0];
}

fn main() {}
