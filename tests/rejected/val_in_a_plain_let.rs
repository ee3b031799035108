use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    let tiles: usize = n / 4;
    y[tiles] = 0.0;
}

fn main() {}
